"""The regression's tables in the report."""

from collections.abc import Iterator, Sequence

import numpy as np

from federation.methods.cox.model import FILE_NAME, SavedCox
from federation.methods.cox.results import ChiSquared, CoxOverall, Estimates, Ratio, Subset
from federation.methods.cox.rows import Row, rows_of, term_label
from federation.models.baseline import Baseline
from federation.report.blocks import Block, Heading, Indented, Sheet, Table, Text
from federation.report.canvas import ticks
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, listed, p_value, short

_RATIO = list(Ratio.model_fields)


def ratio_name(found: CoxOverall, results: Results) -> str:
    cox = "cause-specific hazard ratio" if results.competing else "hazard ratio"
    return {"cox": cox, "fine_gray": "subdistribution hazard ratio", "logistic": "odds ratio"}[found.model]


def ratios_table(results: Results, found: CoxOverall, rows: Sequence[Row]) -> Table:
    complete = found.complete_cases and found.complete_cases.estimates
    further = {"Complete cases only": complete, "Competing events": found.competing}
    beside = {title: estimates for title, estimates in further.items() if estimates}
    cells = []
    for row in rows:
        ratio, patients = row.ratio(found.adjusted), found.counts.levels.get(row.level)
        p = found.tests[row.term].effect.p if row.weights is None else ratio.p if ratio else None
        cells.append(
            [
                row.label,
                "" if patients is None else f"{patients:,}",
                row.written(found.unadjusted.get(row.term)),
                row.written(found.adjusted),
                "" if p is None else p_value(p),
                *map(row.written, beside.values()),
            ]
        )
    note = "Intervals are 95%. The p values are adjusted, and one beside a heading tests the whole term."
    if any(len(term) > 1 for term in found.design.terms):
        note += (
            " An interaction is a ratio of ratios, and the ratios of its features hold where the other "
            "feature is zero or at its reference."
        )
    if found.imputed and found.counts.levels:
        note += " The numbers of patients are those of the first imputation."
    header = ["Term", "Patients", "Unadjusted", "Adjusted", "p", *beside]
    caption = f"{ratio_name(found, results).capitalize()}s"
    return Table("cox", caption, header, cells, note, limit=len(cells), sheet=_sheet(found, complete or None))


def _sheet(found: CoxOverall, complete: Estimates | None) -> Sheet:
    fits = {
        "": found.adjusted.ratios,
        "unadjusted_": {
            label: ratio for fit in found.unadjusted.values() for label, ratio in fit.ratios.items()
        },
        **({"complete_": complete.ratios} if complete else {}),
        **({"competing_": found.competing.ratios} if found.competing else {}),
    }
    rows = [
        [label, *(getattr(ratios.get(label), column, None) for ratios in fits.values() for column in _RATIO)]
        for label in found.adjusted.ratios
    ]
    return Sheet("cox", ["term", *(prefix + column for prefix in fits for column in _RATIO)], rows)


def tests_table(results: Results, found: CoxOverall) -> Iterator[Table]:
    titles = {
        "nonlinearity": "Is a straight line",
        "proportional_hazards": "Is constant over time",
        "heterogeneity": "Is alike at all sites",
    }
    shown = [name for name in titles if any(getattr(tests, name) for tests in found.tests.values())]
    if not shown:
        return
    rows = [
        [term_label(results, found.design, term), *(_p(getattr(tests, name)) for name in shown)]
        for term, tests in enumerate(found.tests.values())
    ]
    if whole := found.proportional_hazards:
        rows.append(["All terms", *(_p(whole) if name == "proportional_hazards" else "" for name in shown)])
    by_term = {term: dict(tests) for term, tests in found.tests.items()} | {
        "": {"proportional_hazards": whole}
    }
    values = [
        [term, name, test.statistic, test.df, test.p]
        for term, tests in by_term.items()
        for name, test in tests.items()
        if test
    ]
    note = "A small p value speaks against the assumption. With many terms, some are small by chance."
    yield Table(
        "cox-tests",
        "Tests of the model's assumptions about each effect (p values)",
        ["Term", *map(titles.__getitem__, shown)],
        rows,
        note + " Time and sites were tested on the complete cases." * bool(found.imputed),
        sheet=Sheet("cox-tests", ["term", "test", "statistic", "df", "p"], values),
    )


def subgroups_table(results: Results, found: CoxOverall) -> Table:
    compared = [
        row for row in rows_of(results, found.design, 0) if row.weights is not None and not row.is_reference
    ]
    cells = []
    values: list[list[str | float]] = []
    for name, subgroup in found.subgroups.items():
        cells.append(
            [f"{name}: {results.study.subgroups[name]}", "", *[""] * len(compared), _p(subgroup.difference)]
        )
        for side, subset in sides(subgroup.inside, subgroup.outside):
            counts = subset.counts
            size = f"{counts.events:,} / {counts.patients:,}" if counts else "withheld"
            cells.append([side, size, *(row.written(subset.estimates) for row in compared), ""])
            values += [
                [name, side.lower(), label, counts.patients, counts.events, *dict(ratio).values()]
                for label, ratio in (subset.estimates.ratios.items() if subset.estimates else ())
                if counts
            ]
    titles = [row.label if len(compared) > 1 else "Adjusted" for row in compared]
    return Table(
        "cox-subgroups",
        f"The {ratio_name(found, results)} of {term_label(results, found.design, 0)} in subgroups",
        ["Subgroup", "Events / patients", *titles, "p for the difference"],
        cells,
        "The whole model was fitted on each side. The p values do not allow for the number of subgroups.",
        sheet=Sheet("cox-subgroups", ["subgroup", "side", "term", "patients", "events", *_RATIO], values),
    )


def sides(inside: Subset, outside: Subset) -> list[tuple[Indented, Subset]]:
    return [(Indented("Inside"), inside), (Indented("Outside"), outside)]


def model_blocks(results: Results, saved: SavedCox) -> Iterator[Block]:
    """All that it takes to work out a prediction by hand."""
    equation, baseline = saved.equation, saved.baseline
    causes = ["Coefficient", "Coefficient, competing events"][: len(equation.coefficients)]
    yield Heading("The consortium's model")
    yield Text(
        f"This is model/{FILE_NAME}. A patient's score is the sum over the columns of the coefficient times "
        f"the column's distance from its mean, to which a missing value adds nothing. {_formula(baseline)}"
    )
    values = list(zip(equation.design.labels, equation.centre, *equation.coefficients, strict=True))
    variables = equation.design.variables.items()
    notes = [f"{name} is divided by {short(each.per)}." for name, each in variables if each.per != 1] + [
        f"{name} has Harrell's spline basis, with knots at {listed(map(short, each.knots), 7)}."
        for name, each in variables
        if each.knots
    ]
    yield Table(
        "cox-model",
        "The columns of the score",
        ["Column", "Mean", *causes],
        [[label, *map(_figure, figures)] for label, *figures in values],
        " ".join(notes),
        limit=len(values),
        sheet=Sheet("cox-model", ["column", "mean", *["coef", "competing_coef"][: len(causes)]], values),
    )
    if isinstance(baseline, Baseline):
        grid, hazards = baseline.grid, baseline.hazard[:, 0]
        divisor = results.time_axis(grid[-1])[0]
        times = {*results.study.horizons} or {divisor * mark for mark in ticks([0, grid[-1] / divisor], 8)}
        rows = [
            [results.duration(time), *map(_figure, hazards[:, np.searchsorted(grid, time, side="right") - 1])]
            for time in sorted(times)
            if 0 < time <= grid[-1]
        ]
        header = ["time", "hazard", "competing_hazard"][: 1 + len(hazards)]
        yield Table(
            "cox-baseline",
            "The cumulative hazard at a score of zero",
            ["Time", "Event", "Competing events"][: len(header)],
            rows,
            "The table's file holds every time.",
            sheet=Sheet("cox-baseline", header, np.column_stack([grid, *hazards]).tolist()),
        )


def _formula(baseline: Baseline | float) -> str:
    if not isinstance(baseline, Baseline):
        return f"The log odds are the score plus {_figure(baseline)}."
    if baseline.causes > 1:
        return (
            "Each cause's cumulative hazard is the one below times the exponential of its score. The risk "
            "adds up, over time, the event's hazard times the chance of being still free of both."
        )
    return "The risk by a time is 1 - exp(-H exp(score)), with H from the second table."


def _figure(value: float) -> str:
    return short(float(f"{value:.5g}"))


def _p(test: ChiSquared | None) -> str:
    return p_value(test.p) if test else NO_FIGURE
