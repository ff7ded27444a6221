"""The regression's tables in the report."""

from collections.abc import Iterator, Sequence

from federation.methods.cox.results import ChiSquared, CoxOverall, Estimates, Ratio, Subset
from federation.methods.cox.rows import Row, rows_of, term_label
from federation.report.blocks import Indented, Sheet, Table
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, p_value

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
    note = (
        "Intervals are 95%. The p values are those of the adjusted ratios, and one beside a heading tests "
        "the whole term."
    )
    if any(len(term) > 1 for term in found.design.terms):
        note += (
            " An interaction is a ratio of ratios, and the ratios of its features hold where the other "
            "feature is zero or at its reference."
        )
    if found.imputed and found.counts.levels:
        note += " The numbers of patients are those of the first imputation."
    if any(variable.knots for variable in found.design.variables.values()):
        note += " A number with a curved effect has a row for each of a few values, against the middle one."
    if found.competing:
        note += " The last column has the adjusted ratios for the competing event."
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
        note + " Tests over time or sites use only the patients with no value missing." * bool(found.imputed),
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
        "The whole model was fitted to the patients inside each subgroup, and again to those outside it. "
        "The p values do not allow for the number of subgroups.",
        sheet=Sheet("cox-subgroups", ["subgroup", "side", "term", "patients", "events", *_RATIO], values),
    )


def sides(inside: Subset, outside: Subset) -> list[tuple[Indented, Subset]]:
    return [(Indented("Inside"), inside), (Indented("Outside"), outside)]


def _p(test: ChiSquared | None) -> str:
    return p_value(test.p) if test else NO_FIGURE
