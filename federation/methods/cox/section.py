"""The regression's part of the report."""

from collections.abc import Iterator, Sequence

from federation.methods.cox.figure import Line, forest_plot
from federation.methods.cox.results import CoxAtSite, CoxOverall
from federation.methods.cox.rows import Row, rows_of, term_label, written
from federation.methods.cox.settings import CoxSettings
from federation.methods.cox.tables import (
    model_blocks,
    ratio_name,
    ratios_table,
    sides,
    subgroups_table,
    tests_table,
)
from federation.report.accuracy import Assessment
from federation.report.blocks import Answer, Block, Figure, Heading, Section, Text
from federation.report.canvas import NARROW
from federation.report.results import Results
from federation.report.wording import listed, p_value
from federation.study.problems import counted

MAX_LINES = 40
SUSPECT = 0.05
"""The chance that any of the terms' tests of an assumption raises a false doubt."""
_TITLES = {"cox": "Cox regression", "fine_gray": "Fine-Gray regression", "logistic": "Logistic regression"}
_MODELS = {"cox": "Cox model", "fine_gray": "Fine-Gray model", "logistic": "logistic model"}


def section(results: Results) -> Section:
    found = results.overall("cox", CoxOverall)
    rows = [row for term in range(len(found.design.terms)) for row in rows_of(results, found.design, term)]
    assessment = Assessment(results, "cox", _MODELS[found.model], results.by_site("cox", CoxAtSite))
    verdict = assessment.answer()
    blocks: list[Block] = [ratios_table(results, found, rows), *tests_table(results, found)]
    if found.subgroups:
        blocks += [
            Heading("Subgroups"),
            subgroups_table(results, found),
            *_subgroups_figure(results, found, rows),
        ]
    blocks += [Heading("Accuracy of its predictions"), Text(" ".join([verdict.headline, *verdict.details]))]
    blocks += [*filter(None, [verdict.figure]), *assessment.blocks()]
    if found.consortium:
        blocks += model_blocks(results, found.consortium)
    return Section(
        _TITLES[found.model],
        blocks,
        methods={_TITLES[found.model]: " ".join(_methods(results, found)), **assessment.methods()},
        released="Masked shares of totals over all sites: the likelihood, score and information at each step "
        "of the fits, and numbers of patients; accuracy summaries.",
        answer=_answer(results, found, rows),
        caveats=[f"{_TITLES[found.model]}: {caveat}" for caveat in _caveats(results, found)],
    )


def _answer(results: Results, found: CoxOverall, rows: Sequence[Row]) -> Answer:
    """The first term is the one that the study asks about."""
    design, name, counts = found.design, ratio_name(found, results), found.counts
    first, label = design.names[0], term_label(results, design, 0)
    compared = _compared(rows)
    details = []
    if len(compared) == 1:
        [row] = compared
        levels = design.variables[first].levels if first in design.variables else ()
        subject = f"{label}, {levels[1]} against {levels[0]}," if levels else f"{row.label},"
        headline = f"The {name} of {subject} is {row.written(found.adjusted)}."
        if first in found.unadjusted and len(design.terms) > 1:
            details.append(f"Unadjusted, it is {row.written(found.unadjusted[first])}.")
    else:
        p = found.tests[first].effect.p
        headline = (
            f"{label} is {'' if p < SUSPECT else 'not clearly '}associated with the outcome (p {_is(p)})."
        )
    if partners := {name: None for term in design.terms if first in term for name in term if name != first}:
        named = listed(results.label(name, unit=False) for name in partners)
        headline = f"{headline[:-1]}, with {named} at zero or at the reference level."
    others = listed(term_label(results, design, term) for term in range(1, len(design.terms)))
    size = f"{counted(counts.events, 'event')} in {counted(counts.patients, 'patient')}"
    details.insert(
        0,
        f"The model allows for {f'{others}, and for ' if others else ''}the site. It rests on "
        f"{'about ' * counts.approximate}{size}.",
    )
    if found.imputed:
        imputed = listed(results.label(feature, unit=False) for feature in found.imputed)
        details.append(
            f"Missing values of {imputed} were imputed for {counted(found.incomplete, 'patient')}."
        )
    lines = [
        Line(
            row.label,
            row.written(found.adjusted),
            row.ratio(found.adjusted),
            row.ratio(found.unadjusted.get(row.term)),
        )
        for row in rows[:MAX_LINES]
    ]
    note = "Lines are 95% intervals. A ratio describes an association, which need not be a cause."
    if len(rows) > MAX_LINES:
        note += f" Shown are the first {MAX_LINES} rows of the table."
    return Answer(headline, details, _figure("cox-ratios", f"{name.capitalize()}s", name, lines, note))


def _compared(rows: Sequence[Row]) -> list[Row]:
    return [
        row for row in rows if row.term == rows[0].term and row.weights is not None and not row.is_reference
    ]


def _figure(name: str, caption: str, ratio: str, lines: Sequence[Line], note: str) -> Figure:
    title = ratio.capitalize()
    return Figure(name, caption, forest_plot(lines, title), note, narrow=forest_plot(lines, title, NARROW))


def _subgroups_figure(results: Results, found: CoxOverall, rows: Sequence[Row]) -> Iterator[Figure]:
    if len(_compared(rows)) > 1:
        return
    [row] = _compared(rows)
    lines = [Line("All patients", row.written(found.adjusted), row.ratio(found.adjusted))]
    for name, subgroup in found.subgroups.items():
        lines.append(Line(name))
        for side, subset in sides(subgroup.inside, subgroup.outside):
            lines.append(Line(side, written(row.ratio(subset.estimates)), row.ratio(subset.estimates)))
    caption = f"{term_label(results, found.design, 0)}, by subgroup"
    yield _figure("cox-by-subgroup", caption, ratio_name(found, results), lines, "Lines are 95% intervals.")


def _caveats(results: Results, found: CoxOverall) -> Iterator[str]:
    if found.blurred:
        yield (
            "other totals of this study cover nearly the same patients, so each patient was given a "
            "random weight. That typically moves an estimate by half its standard error or less, which the "
            "intervals do not allow for."
        )
    if found.missing == "left out":
        yield f"the model leaves out {counted(found.incomplete, 'patient')} with a value missing."
    doubts = {
        "proportional_hazards": "seems to change over time, so its ratio is an average over follow-up",
        "heterogeneity": "seems to differ between sites, so its ratio is an average over them",
    }
    for test, doubt in doubts.items():
        for term, tests in enumerate(found.tests.values()):
            if (result := getattr(tests, test)) and result.p < SUSPECT / len(found.tests):
                yield f"the effect of {term_label(results, found.design, term)} {doubt} (p {_is(result.p)})."
    yield from (note[0].lower() + note[1:] for note in found.notes)


def _is(p: float) -> str:
    return p_value(p) if p_value(p).startswith("<") else f"= {p_value(p)}"


def _methods(results: Results, found: CoxOverall) -> Iterator[str]:
    settings = results.settings("cox", CoxSettings)
    strata = listed(["site", *(results.label(name, unit=False) for name in settings.strata)], 20)
    yield {
        "cox": f"We fitted a Cox model stratified by {strata}, with Efron's method for ties.",
        "fine_gray": f"We fitted Fine and Gray's model stratified by {strata}, with Efron's method for ties "
        "and each stratum's own censoring weights.",
        "logistic": "We fitted a logistic regression with an intercept for each site.",
    }[found.model]
    yield (
        "The sites added up the likelihood and its derivatives by secure summation, so the estimates are "
        f"those of the pooled rows{', but for the random weights' * found.blurred}."
    )
    if found.model == "cox" and results.competing:
        yield "Each cause's hazard was fitted with the other causes as censoring."
    if any(profile.delayed_entry for profile in results.profiles.values()):
        yield "Patients joined the risk sets when they came under observation."
    if splines := [name for name, variable in found.design.variables.items() if variable.knots]:
        yield f"Restricted cubic splines were used for {listed(map(results.label, splines), 20)}."
    yield f"Tests of terms are Wald's, with the {'robust' if found.robust else 'model-based'} variance."
    if found.proportional_hazards:
        yield "Proportional hazards were checked by a score test against the logarithm of time."
    if any(tests.heterogeneity for tests in found.tests.values()):
        yield "Heterogeneity was checked by a score test among the sites with enough events."
    if found.imputed:
        yield (
            f"For {counted(found.incomplete, 'patient')}, missing values of "
            f"{listed(map(results.label, found.imputed), 20)} were imputed {settings.imputations} times by "
            "chained equations, from regressions on the other terms and the outcome among the complete "
            "patients of all sites. One-step estimates were combined by Rubin's rules. This assumes that "
            "those features relate to the rest alike at every site, and in complete and incomplete patients."
        )
    if found.missing == "filled":
        yield "The few values that were missing were set to their site's median."
