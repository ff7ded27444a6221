"""The report's section on curves by group."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from federation.methods.curves.results import Comparison, CurveResults, LogRank
from federation.models.curve_estimates import Estimate, SampledCurve
from federation.report import curves
from federation.report.blocks import Answer, Block, Figure, Heading, Section, Sheet, Table, Text
from federation.report.results import Results
from federation.report.wording import BLURRED, NO_FIGURE, fixed, listed, p_is, p_value


def section(results: Results) -> Section:
    found = results.overall("curves", CurveResults)
    by = results.label(found.by, unit=False) if found.by else None
    everybody, *subgroups = found.comparisons
    blocks: list[Block] = [Text(BLURRED)] * found.blurred
    blocks += _tables(results, found, everybody, "curves")
    for number, comparison in enumerate(subgroups, 1):
        name = f"curves-subgroup-{number}"
        blocks += [
            Heading(f"Subgroup: {comparison.subgroup}"),
            *(Text(results.labelled(note)) for note in comparison.notes),
        ]
        blocks += filter(None, [_figure(results, found, comparison, name)])
        blocks += _tables(results, found, comparison, name)
    if tests := [(each.subgroup or "All patients", each.test) for each in found.comparisons if each.test]:
        blocks.append(_tests(tests))
    return Section(
        f"Curves by {by}" if by else "Curves",
        blocks,
        methods={"Curves": _methods(found, by)},
        released="Shares of exact totals over sites: the number, mean and variance of each group's times "
        "in some intervals, its observed less expected events, and its characteristics.",
        answer=Answer(
            _headline(found, by), list(_details(results, found)), _figure(results, found, everybody, "curves")
        ),
        caveats=[*map(results.labelled, everybody.notes)],
    )


def _labelled(results: Results, found: CurveResults, curve: SampledCurve) -> SampledCurve:
    """A level such as "1" or "yes" says nothing without its feature."""
    bare = curve.name.lstrip("-").isdigit() or curve.name.casefold() in ("yes", "no", "true", "false")
    name = f"{results.label(found.by or '', unit=False)} = {curve.name}"
    return curve.model_copy(update={"name": name}) if bare else curve


def _headline(found: CurveResults, by: str | None) -> str:
    subject, test = "The rate of the event" if found.incidence else "Survival", found.comparisons[0].test
    if test:
        verb = "differs" if test.p < 0.05 else "does not clearly differ"
        return f"{subject} {verb} by {by} (log-rank {p_is(test.p)})."
    if by or not found.comparisons[0].groups:
        return f"{subject} could not be {f'compared by {by}' if by else 'estimated'}."
    return f"{'The risk of the event' if found.incidence else 'Survival'} was estimated over all sites."


def _details(results: Results, found: CurveResults) -> Iterator[str]:
    comparison = found.comparisons[0]
    drawn = [_labelled(results, found, group.curve) for group in comparison.groups]
    if drawn and (latest := curves.latest_estimates(results, drawn, comparison.restricted_to)):
        time, values = latest
        pairs = zip(curves.shares(values), drawn, strict=True)
        said = listed(share + f" for {curve.name}" * bool(found.by) for share, curve in pairs)
        if len(drawn) > 4:
            said = f"between {listed(curves.shares([min(values), max(values)]))} in the {len(drawn)} groups"
        yield f"At {results.duration(time)}, {'the risk' if found.incidence else 'survival'} is {said}."
    if found.by:
        yield "The comparison is not adjusted for other differences between the groups."


def _figure(results: Results, found: CurveResults, comparison: Comparison, name: str) -> Figure | None:
    if not (drawn := [group.curve for group in comparison.groups]):
        return None
    caption = curves.estimator_name(found.incidence)
    caption += f" by {results.label(found.by, unit=False)}" if found.by else ""
    caption += f", subgroup {comparison.subgroup}" if comparison.subgroup else ""
    sheet = curves.curves_sheet(name, ("group", "estimate"), drawn)
    figure = curves.curves_figure(
        results, sheet, caption, [_labelled(results, found, curve) for curve in drawn], overall=not found.by
    )
    return (
        replace(figure, note=f"Log-rank {p_is(comparison.test.p)}. {figure.note}")
        if comparison.test
        else figure
    )


def _tables(results: Results, found: CurveResults, comparison: Comparison, name: str) -> list[Block]:
    if not (groups := comparison.groups):
        return []
    limit = comparison.restricted_to
    divisor, unit = results.times.handy(limit)
    digits, unit = (
        0 if limit / divisor >= 200 else 1 if limit / divisor >= 20 else 2,
        f", {unit}" * bool(unit),
    )

    def written(estimate: Estimate, otherwise: str) -> str:
        value, lower, upper = (
            otherwise if each is None else fixed(each / divisor, digits) for _, each in estimate
        )
        return value if estimate.lower is None else f"{value} ({lower} to {upper})"

    mean = "Mean time lost to the event" if found.incidence else "Restricted mean survival"
    header = ["Group", "Patients", "Events", f"Median{unit}", mean + unit]
    rows = [
        [
            _labelled(results, found, group.curve).name,
            f"{group.patients:,}",
            "withheld" if group.events is None else f"{group.events:,}",
            written(group.median, "NR"),
            written(group.restricted_mean, NO_FIGURE),
        ]
        for group in groups
    ]
    note = (
        "With 95% intervals. The median is the time by which half have had the event. The mean is the time "
        f"{'that follows' if found.incidence else 'spent free of'} the event, on average, up to "
        f"{results.duration(limit)}."
    )
    note += " NR: not reached." * any("NR" in row[3] for row in rows)
    within = f", subgroup {comparison.subgroup}" * bool(comparison.subgroup)
    sheet = Sheet(f"{name}-summary", SUMMARY, summary_rows(comparison))
    return [
        Table(sheet.name, f"Median and mean times{within}", header, rows, note, sheet=sheet),
        curves.curves_table(results, f"{name}-at-times", [group.curve for group in groups]),
    ]


SUMMARY = (
    *("group", "patients", "events", "median", "median_lower", "median_upper"),
    *("restricted_mean", "restricted_mean_lower", "restricted_mean_upper", "restricted_to"),
)


def summary_rows(comparison: Comparison) -> Iterator[list[str | float | None]]:
    for group in comparison.groups:
        estimates = (value for estimate in (group.median, group.restricted_mean) for _, value in estimate)
        yield [group.curve.name, group.patients, group.events, *estimates, comparison.restricted_to]


def _tests(tests: Sequence[tuple[str, LogRank]]) -> Table:
    rows = [[name, fixed(test.statistic, 2), str(test.df), p_value(test.p)] for name, test in tests]
    values = [(name, test.statistic, test.df, test.p) for name, test in tests]
    return Table(
        "log-rank",
        "Log-rank tests, stratified by site",
        ["Patients", "Chi-square", "Degrees of freedom", "p"],
        rows,
        "A difference in one subgroup and none in another does not show that they differ." * (len(tests) > 1),
        sheet=Sheet("log-rank", ["patients", "statistic", "df", "p"], values),
    )


def _methods(found: CurveResults, by: str | None) -> str:
    text = (
        f"The {curves.estimator_name(found.incidence)} was estimated{f' by {by}' * bool(by)} as described "
        "for the participants, with all sites' patients pooled. Intervals for medians are those of "
        "Brookmeyer and Crowley, and intervals for restricted means are by the delta method."
    )
    if by:
        text += " Groups were compared by the log-rank test on exact times, stratified by site."
        text += " It compares cause-specific hazards, with competing events as censoring." * found.incidence
    return text
