"""The report's section on the participants."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from federation.methods.describe.figures import feature_map, flow_diagram
from federation.methods.describe.results import Description
from federation.methods.describe.steps import Exclusions
from federation.models.characteristics import Column
from federation.report import curves
from federation.report.blocks import Answer, Block, Figure, Section, Table, Text
from federation.report.characteristics import characteristics_table
from federation.report.results import Results
from federation.report.wording import BLURRED, listed, percent
from federation.study.problems import counted

Sites = Mapping[str, Exclusions]

ROUNDED = (
    "Each site rounded its counts to multiples of its smallest cell, and its means and standard deviations "
    "coarsely, so a count that is shown as small may be zero. Curves are actuarial estimates from those."
)


def section(results: Results) -> Section:
    sites, description = results.by_site("describe", Exclusions), results.overall("describe", Description)
    blocks: list[Block] = [flow_diagram(results, sites), _participants(results, sites)]
    blocks += [Text(ROUNDED)] * results.is_format_1 + [Text(BLURRED)] * description.blurred
    blocks += [_characteristics(results, description), feature_map(results, sites), _features(results, sites)]
    if not results.is_binary:
        blocks += _curves(results, description)
    released = "Counts of excluded rows. " + (
        "Rounded counts, means and standard deviations."
        if results.is_format_1
        else "Shares of totals over sites: histograms with noise, and exact counts, means and variances"
        + ("." if results.is_binary else ", of features and of the times in some intervals.")
    )
    answer = None if results.study.analyses.keys() - {"describe"} else _answer(results, description, blocks)
    blocks = [block for block in blocks if not answer or block is not answer.figure]
    return Section("Participants", blocks, {"Participants": _methods(results, description)}, released, answer)


def _answer(results: Results, description: Description, blocks: Sequence[Block]) -> Answer | None:
    """The finding of a study that has no other analysis."""
    overall = description.curves[:1]
    if not (overall and (latest := curves.latest_estimates(results, overall))):
        return None
    subject = "the risk of the event" if results.competing else "survival"
    headline = f"Over all sites, {subject} at {results.duration(latest[0])} is {curves.shares(latest[1])[0]}."
    return Answer(headline, figure=[block for block in blocks if isinstance(block, Figure)][-1])


def _participants(results: Results, sites: Sites) -> Table:
    rows = []
    for name, site in sites.items():
        profile = results.profiles[name]
        small = f"<{profile.min_cell}"
        notes = [
            f"{results.labelled(reason)}: {f'{count:,}' if count else small}"
            for reason, count in site.excluded.items()
        ]
        rate = profile.events / profile.patients if profile.patients and profile.events is not None else None
        rows.append(
            [name, "; ".join(notes) or "none", results.patients(name), results.events(name), percent(rate)]
        )
    header, note = ["Site", "Rows excluded", "Patients", "Events", "With event"], ""
    if any(profile.events is None for profile in results.profiles.values()):
        note = (
            "Events are withheld where very few patients had the event, or very few did not, and where "
            "subtraction from the total or from an earlier round would show such a count."
        )
    return Table("participants", "Participants by site", header, rows, note, words=(0, 1))


def _characteristics(results: Results, description: Description) -> Block:
    """A paper has one such table, so it takes in the groups that the analysis `curves` compares."""
    compared = results.document.get("curves", {})
    columns = [*description.characteristics, *map(Column.model_validate, compared.get("characteristics", ()))]
    by = "site" if results.is_format_1 else results.label(compared["by"], unit=False) if columns[1:] else None
    return characteristics_table(results, columns, f"Characteristics by {by}" if by else "Characteristics")


def _features(results: Results, sites: Sites) -> Table:
    features, rows = results.study.features, []
    named = partial(results.label, unit=False)
    for name, site in sites.items():
        held, sparse = (
            set(results.profiles[name].features),
            [each for each in site.sparse if each in features],
        )
        lacking = (each for each in features if each not in held and each not in sparse)
        rows.append(
            [
                name,
                f"{len(held):,} of {len(features):,}",
                listed(map(named, lacking), 4) or "none",
                listed(map(named, sparse), 4) or "none",
            ]
        )
    header = ["Site", "Features held", "Not collected", "Too sparse to use"]
    return Table("missingness", "Features that sites lack", header, rows, words=(0, 2, 3))


def _curves(results: Results, description: Description) -> Iterator[Block]:
    drawn, incidence = description.curves, results.competing
    if not drawn:
        yield Text("No curve can be drawn: the study has too few events or too little follow-up.")
        return
    name, estimate = ("cumulative-incidence", "incidence") if incidence else ("survival", "survival")
    sheet = curves.curves_sheet(name, ("cause" if incidence else "site", estimate), drawn)
    yield curves.curves_figure(results, sheet, curves.estimator_name(incidence), drawn, overall=True)
    yield curves.curves_table(results, f"{name}-at-times", drawn)


def _methods(results: Results, description: Description) -> str:
    text = (
        f"Each of {counted(len(results.profiles), 'site')} aligned its own records to a common dictionary of "
        f"{counted(len(results.study.features), 'feature')} and released only summaries. "
    )
    if results.is_format_1:
        return text + ROUNDED
    text += (
        "Characteristics were summed securely over the sites. A cell with fewer than "
        f"{description.characteristics[0].min_cell} patients was counted with another."
    )
    if results.is_binary:
        return text
    late = any(profile.delayed_entry for profile in results.profiles.values())
    return text + (
        " The number, mean and variance of the times of events and of censorings were summed within "
        "intervals, and times were spread over each interval by maximum entropy. From these the "
        f"{curves.estimator_name(results.competing)} was estimated"
        f"{', with patients at risk only after their entry' * late}. Its variance is "
        + ("the delta method's" if results.competing else "Greenwood's")
        + ", and intervals are on the log-log scale."
    )
