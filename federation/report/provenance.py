"""The parts of the report that concern the round as a whole."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from federation.report.blocks import Block, Heading, Section, Sheet, Table, Text
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, listed, sites_named, size
from federation.study.problems import counted

ROLL_CALL = (
    "Numbers of patients and of events, the names of the features held, and the rough scale of each number "
    "and of follow-up, by which mismatched units are found."
)


def summary(results: Results) -> list[str]:
    """The line under the title."""
    profiles = results.profiles.values()
    patients, events = [profile.patients for profile in profiles], [profile.events for profile in profiles]
    known = counted(sum(filter(None, patients)), "patient")
    parts = [
        f"Round {results.document['round']}",
        str(results.document.get("finished", ""))[:10],
        counted(len(profiles), "site"),
        known if all(patients) else f"more than {known}" if any(patients) else "",
        "" if None in events else counted(sum(filter(None, events)), "event"),
        f"{results.study.outcome} outcome",
    ]
    return list(filter(None, parts))


def caveats(results: Results) -> Iterator[str]:
    if absent := results.document["absent"]:
        yield (
            f"Absent from this round: {sites_named(absent, len(absent))}. "
            "The results describe only the sites that took part."
        )
    if competing := [name for name, profile in results.profiles.items() if profile.competing]:
        yield (
            f"Competing events were declared as censoring at {sites_named(competing, len(competing))}. "
            "Risks are therefore those of patients who could not have the competing event, "
            "and overstate the share who will have the event itself."
        )
    if unchanged := results.document.get("unchanged_cohort"):
        yield (
            f"The figures of {sites_named(unchanged)} describe the patients of an earlier round, "
            "because too few records have changed since then to release anew."
        )


def sections(results: Results, analyses: Sequence[Section]) -> list[Section]:
    # A paragraph that several analyses share follows the last of them.
    backwards = {
        title: text for section in analyses[::-1] for title, text in [*section.methods.items()][::-1]
    }
    methods: list[Block] = []
    for title, text in reversed(backwards.items()):
        methods += [Heading(title), Text(text)]
    return [_releases(results, analyses), Section("Methods", methods), _repeating(results)]


def _releases(results: Results, analyses: Sequence[Section]) -> Section:
    sent = {name: site.get("released", {}) for name, site in results.document["sites"].items()}
    rows = []
    for name, steps in sent.items():
        total = Counter[str]()
        for traffic in steps.values():
            total.update(traffic | {"masked": traffic["masked"] * traffic["messages"]})
        cell = str(results.profiles[name].min_cell)
        rows.append([name, cell, f"{total['messages']:,}", f"{total['masked']:,}", size(total["bytes"])])
    contents = [["Roll call", ROLL_CALL]]
    contents += [[section.title, section.released] for section in analyses if section.released]
    blocks: list[Block] = [
        Text(
            "No patient's row left any site. Each reply passed the site's own disclosure policy and is "
            "listed in its audit log. This report was built from those replies alone."
        ),
        Table("released-contents", "What the replies held", ["Part", "Contents"], contents, words=(0, 1)),
        Table(
            "released",
            "Replies by site",
            ["Site", "Smallest cell allowed", "Replies", "Of which masked", "Size"],
            rows,
            note="The coordinator can read a masked reply only as part of a total over sites.",
            sheet=Sheet(
                "released",
                ["site", "step", "replies", "bytes", "masked"],
                (
                    [name, step, traffic["messages"], traffic["bytes"], traffic["masked"]]
                    for name, steps in sent.items()
                    for step, traffic in steps.items()
                ),
            ),
        ),
    ]
    return Section("What left each site", blocks)


def _repeating(results: Results) -> Section:
    document, study = results.document, results.study
    rows = [
        ["Software", ", ".join(f"{package} {version}" for package, version in document["versions"].items())],
        *([key.capitalize(), str(document[key])] for key in ("started", "finished") if key in document),
        ["Coordinator's seed", str(study.seed)],
        ["Horizons", listed(map(results.duration, study.horizons), 20) or NO_FIGURE],
        *([f"Settings: {name}", _settings(values)] for name, values in study.analyses.items() if values),
        ["Study dictionary", document["study_digest"]],
        *map(list, document.get("hashes", {}).items()),
    ]
    blocks: list[Block] = [
        Text(
            "The same study file, software, data and site secrets give the same results. Each site's "
            "resampling and noise come from its own secret, which the coordinator does not know."
        ),
        Table(
            "provenance",
            "Versions, settings and SHA-256 hashes",
            ["Item", "Value"],
            rows,
            words=(0, 1),
            limit=30,
        ),
    ]
    return Section("Repeating this round", blocks)


def _settings(values: Mapping[str, Any]) -> str:
    def written(value: Any) -> str:
        if isinstance(value, list):
            return listed(map(written, value), 20) or "none"
        if isinstance(value, Mapping):
            return f"({_settings(value)})"
        return "default" if value is None else str(value)

    return "; ".join(f"{key}: {written(value)}" for key, value in values.items())
