"""The regression's part of the report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from federation.methods.cox.results import CoxAtSite, CoxOverall, Ratio
from federation.methods.cox.rows import Row, rows_of, step, term_label, written
from federation.methods.cox.settings import CoxSettings
from federation.methods.cox.tables import (
    ratio_name,
    ratios_table,
    sides,
    subgroups_table,
    tests_table,
)
from federation.methods.cox.worksheet import worksheet
from federation.report.accuracy import Assessment
from federation.report.blocks import Answer, Block, Figure, Heading, Section, Text
from federation.report.estimates import Estimate
from federation.report.ratios import Line, ratios_figure
from federation.report.results import Results
from federation.report.wording import BLURRED, listed, p_is, percent
from federation.study.problems import counted

SUSPECT = 0.05
"""The chance that any of the terms' tests of an assumption raises a false doubt."""
_TITLES = {"cox": "Cox regression", "fine_gray": "Fine-Gray regression", "logistic": "Logistic regression"}
_SUBJECTS = {
    "cox": "The rate of the event is",
    "fine_gray": "The risk of the event is",
    "logistic": "The odds of the outcome are",
}
MODELS = {"cox": "Cox model", "fine_gray": "Fine-Gray model", "logistic": "logistic model"}


def section(results: Results) -> Section:
    found, regression = results.overall("cox", CoxOverall), ratios_section(results)
    assessment = Assessment(results, "cox", MODELS[found.model], results.by_site("cox", CoxAtSite))
    verdict = assessment.answer()
    blocks = [
        *regression.blocks,
        Heading("Accuracy of its predictions"),
        Text(" ".join([verdict.headline, *verdict.details])),
        *filter(None, [verdict.figure]),
        *assessment.blocks(),
    ]
    return replace(
        regression,
        blocks=blocks,
        methods={regression.title: " ".join(_methods(results, found)), **assessment.methods()},
        released="Masked shares of totals over all sites: the likelihood, score and information at each step "
        "of the fits, and numbers of patients; accuracy summaries.",
        model=list(worksheet(results, found.consortium, MODELS[found.model])) if found.consortium else (),
    )


def ratios_section(results: Results) -> Section:
    """The part that does not concern prediction."""
    found = results.overall("cox", CoxOverall)
    rows = [row for term in range(len(found.design.terms)) for row in rows_of(results, found.design, term)]
    blocks: list[Block] = [ratios_table(results, found, rows), *tests_table(results, found)]
    if found.subgroups:
        blocks += [
            Heading("Subgroups"),
            subgroups_table(results, found),
            *_subgroups_figure(results, found, rows),
        ]
    answer = _answer(results, found, rows)
    return Section(_TITLES[found.model], blocks, answer=answer, caveats=list(_caveats(results, found)))


def _finding(results: Results, found: CoxOverall, rows: Sequence[Row]) -> list[str]:
    """The headline and key numbers of the first term, which is the one that the study asks about."""
    design, name = found.design, ratio_name(found, results)
    first, label, compared = design.names[0], term_label(results, design, 0), _compared(rows)
    adjusted = "adjusted " * (len(design.terms) > 1)
    ratio = compared[0].ratio(found.adjusted) if len(compared) == 1 else None
    if ratio is None or first not in design.variables:
        p = found.tests[first].effect.p
        headline = f"{label} is {'' if p < SUSPECT else 'not clearly '}associated with the outcome."
        return [headline, f"Its {adjusted}{name}s, tested together, have {p_is(p)}."]
    variable, gap = design.variables[first], abs(ratio.hr - 1)
    where = f"for each {step(variable)} more of {label}"
    if levels := variable.levels:
        where = f"when {label} is “{levels[1]}” than when it is “{levels[0]}”"
    subject, change = _SUBJECTS[found.model], "higher" if ratio.hr > 1 else "lower"
    # A subdistribution hazard ratio gives the direction of the change in risk, but not its size.
    if found.model != "fine_gray" and 0.001 <= gap < 1:
        change = f"{percent(gap, int(gap < 0.095))} {change}"
    headline = f"{subject} {change} {where}."
    if ratio.lower <= 1 <= ratio.upper:
        headline = f"{label} is not clearly associated with the outcome."
    estimate, ends = written(ratio).split(" (")
    said = [headline, f"The {adjusted}{name} is {estimate} (95% interval {ends}."]
    if first in found.unadjusted and adjusted:
        said.append(f"Unadjusted, it is {compared[0].written(found.unadjusted[first])}.")
    return said


def _answer(results: Results, found: CoxOverall, rows: Sequence[Row]) -> Answer:
    design, name, counts = found.design, ratio_name(found, results), found.counts
    (headline, *details), first = _finding(results, found, rows), design.names[0]
    if partners := {name: None for term in design.terms if first in term for name in term if name != first}:
        held = listed(
            f"{results.label(name, unit=False)} is {next(iter(design.variables[name].levels), 'zero')}"
            for name in partners
        )
        headline = f"{headline[:-1]}, where {held}."
    others = [term_label(results, design, term) for term in range(1, len(design.terms))]
    size = f"{counted(counts.events, 'event')} in {counted(counts.patients, 'patient')}"
    details.append(
        f"The model allows for {listed(['the site', *others], 7)}. It rests on "
        f"{'about ' * counts.approximate}{size}."
    )
    if found.imputed:
        imputed = listed(results.label(feature, unit=False) for feature in found.imputed)
        details.append(
            f"Missing values of {imputed} were imputed for {counted(found.incomplete, 'patient')}."
        )
    lines = [
        _line(
            row.label,
            row.written(found.adjusted),
            row.ratio(found.adjusted),
            row.ratio(found.unadjusted.get(row.term)),
        )
        for row in rows
    ]
    note = (
        "A ratio over 1 means more events. Lines are 95% intervals. A ratio describes an association, "
        "which need not be a cause."
    )
    return Answer(headline, details, ratios_figure("cox-ratios", name, lines, note))


def _compared(rows: Sequence[Row]) -> list[Row]:
    return [
        row for row in rows if row.term == rows[0].term and row.weights is not None and not row.is_reference
    ]


def _line(label: str, text: str, *ratios: Ratio | None) -> Line:
    return Line(
        label, text, *(Estimate(each.hr, each.lower, each.upper) if each else None for each in ratios)
    )


def _subgroups_figure(results: Results, found: CoxOverall, rows: Sequence[Row]) -> Iterator[Figure]:
    if len(_compared(rows)) > 1:
        return
    [row] = _compared(rows)
    lines = [_line("All patients", row.written(found.adjusted), row.ratio(found.adjusted))]
    for name, subgroup in found.subgroups.items():
        lines.append(Line(name))
        for side, subset in sides(subgroup.inside, subgroup.outside):
            lines.append(_line(side, written(row.ratio(subset.estimates)), row.ratio(subset.estimates)))
    caption = f"{term_label(results, found.design, 0)}, by subgroup"
    note = "Lines are 95% intervals. The ratios are adjusted as in the whole model."
    yield ratios_figure("cox-by-subgroup", ratio_name(found, results), lines, note, caption)


def _caveats(results: Results, found: CoxOverall) -> Iterator[str]:
    if found.blurred:
        yield f"{BLURRED} The intervals and p-values allow for that."
    if found.missing == "left out":
        yield f"The model leaves out {counted(found.incomplete, 'patient')} with a value missing."
    doubts = {
        "proportional_hazards": "seems to change over time, so its ratio is an average over follow-up",
        "heterogeneity": "seems to differ between sites, so its ratio is an average over them",
    }
    for test, doubt in doubts.items():
        for term, tests in enumerate(found.tests.values()):
            if (result := getattr(tests, test)) and result.p < SUSPECT / len(found.tests):
                yield f"The effect of {term_label(results, found.design, term)} {doubt} ({p_is(result.p)})."
    yield from map(results.labelled, found.notes)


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
        f"those of the pooled rows{', but for random weights that blur the sums' * found.blurred}."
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
