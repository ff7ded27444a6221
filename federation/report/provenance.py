"""The parts of the report that concern the round as a whole."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from federation.report.blocks import Block, Heading, Section, Sheet, Table, Text
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, listed, sites_named, size
from federation.study.problems import counted

OPENING = (
    "Numbers of patients and of events, the names of the features held, and the rough scale of each number "
    "and of follow-up, by which mismatched units are found."
)
KINDS = {"noisy sum": "Noisy sums", "exact sum": "Exact sums", "statement": "Statements"}
PROTECTION = (
    "A reply is one of three kinds. In a noisy sum, each patient's contribution is limited and each site "
    "adds its share of random noise. An exact sum can be read only if enough patients, over all sites, stand "
    "behind every figure. A sum over two or more sites is masked, so that the coordinator reads only the "
    "total. A "
    "statement is a site's own, such as its accuracy: it is rounded, and each figure rests on at least the "
    "smallest cell. This is not differential privacy."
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
        "yes-or-no outcome" if results.is_binary else "",
        f"times count from a landmark at {results.duration(results.study.landmark)}"
        if results.study.landmark
        else "",
        "risks allow for competing events" if results.competing else "",
    ]
    return list(filter(None, parts))


def caveats(results: Results) -> Iterator[str]:
    if absent := results.document["absent"]:
        yield (
            f"Absent from this round: {sites_named(absent, len(absent))}. "
            "The results describe only the sites that took part."
        )
    declaring = [name for name, profile in results.profiles.items() if profile.competing]
    if declaring and results.is_format_1:
        yield (
            f"Competing events were declared as censoring at {sites_named(declaring, len(declaring))}. "
            "Risks are therefore those of patients who could not have the competing event, "
            "and overstate the share who will have the event itself."
        )
    elif declaring and (silent := [name for name in results.profiles if name not in declaring]):
        yield (
            f"No competing events were declared at {sites_named(silent)}, unlike elsewhere. If they happened "
            "there and were recorded as censoring, risks are overstated."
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
    # The first release had no kinds of reply.
    kinds = {} if results.is_format_1 else KINDS
    rows = []
    for name, steps in sent.items():
        total = Counter[str]()
        for traffic in steps.values():
            for key in ("all", traffic.get("kind", ""), "masked" if traffic["masked"] else "plain"):
                total[key] += traffic["messages"]
        counts = [f"{total[key]:,}" for key in ("all", *kinds, "masked")]
        sent_bytes = sum(traffic["bytes"] for traffic in steps.values())
        rows.append([name, str(results.profiles[name].min_cell), *counts, size(sent_bytes)])
    contents = [["Opening of the round", OPENING]]
    contents += [[section.title, section.released] for section in analyses if section.released]
    blocks: list[Block] = [
        Text(
            "No patient's row left any site. Each reply passed the site's own disclosure policy and is "
            "listed in its audit log. This report was built from those replies alone."
        ),
        *([Text(PROTECTION)] if kinds else []),
        Table("released-contents", "What the replies held", ["Part", "Contents"], contents, words=(0, 1)),
        Table(
            "released",
            "Replies by site",
            ["Site", "Smallest cell allowed", "Replies", *kinds.values(), "Masked", "Size"],
            rows,
            note="The smallest cell is the fewest patients whom a site's policy lets one figure describe. "
            "The coordinator can read a masked reply only as part of a total over sites.",
            sheet=Sheet(
                "released",
                ["site", "step", "replies", "bytes", "masked", "kind"],
                (
                    [
                        name,
                        step,
                        traffic["messages"],
                        traffic["bytes"],
                        traffic["masked"],
                        traffic.get("kind"),
                    ]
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
        ["Horizons", listed(map(results.times.exact, study.horizons), 20) or NO_FIGURE],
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
