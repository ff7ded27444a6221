"""The report's section on the participants."""

from collections.abc import Iterator, Mapping

from federation.methods.describe.characteristics import characteristics_table, missingness_table
from federation.methods.describe.figures import feature_map, flow_diagram, survival_figure, time_ticks
from federation.methods.describe.results import Description, SiteDescription, SurvivalCurve
from federation.methods.describe.steps import MIN_CELLS
from federation.report.blocks import Block, Figure, Section, Sheet, Table, Text
from federation.report.canvas import PALETTE
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, percent, short, sites_named
from federation.study.problems import counted

Sites = Mapping[str, SiteDescription]


def section(results: Results) -> Section:
    sites = results.by_site("describe", SiteDescription)
    blocks: list[Block] = [*_flow(results, sites)]
    if small := [name for name, site in sites.items() if site.characteristics is None]:
        blocks.append(
            Text(
                f"Too small to describe further without exposing patients: {sites_named(small, 20)}. "
                "Their patients are left out of the rest of this section, but not of the study."
            )
        )
    if len(small) < len(sites):
        blocks.append(characteristics_table(results, sites))
    blocks += [feature_map(results, sites), missingness_table(results, sites)]
    if not results.is_binary:
        blocks += _survival(results, sites, results.overall("describe", Description))
    return Section(
        "Participants",
        blocks,
        methods={"Participants": _methods(results)},
        released="Rounded counts of exclusions, levels and missing values, and rounded means and standard "
        "deviations"
        + ("." if results.is_binary else "; rounded counts of events and censorings by interval."),
    )


def _flow(results: Results, sites: Sites) -> Iterator[Block]:
    def rounded(site: str, count: int | None) -> str:
        return f"<{results.profiles[site].min_cell}" if count is None else f"{count:,}"

    rows = []
    for name, site in sites.items():
        profile = results.profiles[name]
        notes = [f"{reason}: {rounded(name, count)}" for reason, count in site.excluded.items()]
        rate = profile.events / profile.patients if profile.patients and profile.events is not None else None
        rows.append(
            [
                name,
                "; ".join(notes) or "none",
                results.patients(name),
                results.events(name),
                percent(rate),
            ]
        )
    header = ["Site", "Rows excluded", "Patients", "Events", "With event"]
    note = "Patients and events are exact; the other counts are rounded."
    if any(profile.events is None for profile in results.profiles.values()):
        note += (
            " Events are withheld where very few patients had the event, or very few did not, among all of a"
            " site's patients or among those who differ from an earlier round."
        )
    yield flow_diagram(results, sites)
    yield Table("participants", "Participants by site", header, rows, note, words=(0, 1))


def _survival(results: Results, sites: Sites, description: Description) -> Iterator[Block]:
    if description.curve is None:
        yield Text("No survival curve can be drawn: every site has too few patients or too little follow-up.")
        return
    curves = {name: site.curve for name, site in sites.items() if site.curve}
    note = (
        "The band is a pointwise 95% interval. Curves are drawn from rounded counts in time intervals, "
        "and each stops when few patients remain. Numbers at risk are approximate, "
        "and leave out a site once its curve has stopped."
    )
    if left_out := [name for name in sites if name not in description.curve_sites]:
        note += f" The overall curve leaves out {counted(len(left_out), 'small site')}."
    if disguised := [name for name in description.curve_sites if name not in curves]:
        note += (
            f" It includes {counted(len(disguised), 'site')} whose events are withheld; "
            "where only a few patients had the rarer outcome, they are placed at random."
        )
    named = [("All sites", description.curve), *curves.items()]
    sheet = Sheet(
        "survival",
        ["site", "time", "survival", "lower", "upper", "at_risk"],
        (
            [name, *point]
            for name, curve in named
            for point in zip(
                curve.times, curve.survival, curve.lower, curve.upper, curve.at_risk, strict=True
            )
        ),
    )
    canvas = survival_figure(description.curve, curves, results.study.time_unit)
    yield Figure("survival", "Kaplan-Meier survival, overall and by site", canvas, note, sheet)
    if len(curves) > len(PALETTE):
        times = time_ticks(description.curve)[1:]
        yield Table(
            "survival-by-site",
            f"Survival (number at risk) by site, at times in {results.study.time_unit}",
            ["Site", *map(short, times)],
            [[name, *(_survival_at(curve, time) for time in times)] for name, curve in named],
        )


def _survival_at(curve: SurvivalCurve, time: float) -> str:
    point = curve.at(time)
    return f"{percent(point[0])} ({point[1]:,})" if point and point[1] else NO_FIGURE


def _methods(results: Results) -> str:
    cells = sorted({profile.min_cell for profile in results.profiles.values()})
    cell = str(cells[0]) if len(cells) == 1 else f"{cells[0]} to {cells[-1]}, depending on the site"
    text = (
        f"Each of {counted(len(results.profiles), 'site')} aligned its own records to a common dictionary of "
        f"{counted(len(results.study.features), 'feature')} and released only summaries. Counts were rounded "
        f"to multiples of the smallest cell allowed ({cell}), so that no small count follows from "
        "the totals. Means and standard deviations were computed after pulling in extreme outliers, "
        f"and then rounded. A site with fewer patients than {MIN_CELLS} such cells was not described."
    )
    if results.is_binary:
        return text
    return text + (
        " Survival was estimated by the Kaplan-Meier method for grouped times (the actuarial estimator) from "
        "the sites' summed counts, with Greenwood's variance, widened for rounding, on the log-log scale."
    )
