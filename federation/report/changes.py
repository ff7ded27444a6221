"""What has changed since the study's last round."""

from collections.abc import Iterator, Sequence
from typing import Any

from federation.report.blocks import Answer, Section, Table
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, listed, sites_named


def outline(results: Results, analyses: Sequence[Section]) -> dict[str, Any]:
    """What the next round keeps of this one, as `previous` in its results.json."""
    return {
        "round": results.document["round"],
        "sites": {name: [site.patients, site.events] for name, site in results.profiles.items()},
        "findings": {
            part.title: " ".join([part.answer.headline, *part.answer.details[:2]])
            for part in analyses
            if part.answer
        },
    }


def section(results: Results, analyses: Sequence[Section]) -> Iterator[Section]:
    """One section, or none for a first round."""
    if not (before := results.document.get("previous")):
        return
    now = outline(results, analyses)
    rounds = [f"Round {each['round']}" for each in (before, now)]
    counts = [
        [name, *(_counts(each["sites"].get(name)) for each in (before, now))]
        for name in before["sites"] | now["sites"]
    ]
    findings = [
        [title, *(each["findings"].get(title, NO_FIGURE) for each in (before, now))]
        for title in before["findings"] | now["findings"]
    ]
    differing = [title for title, then, since in findings if then != since]
    details = [
        f"{verb}: {sites_named(names)}."
        for verb, first, second in (("New", now, before), ("No longer present", before, now))
        if (names := [name for name in first["sites"] if name not in second["sites"]])
    ]
    if findings:
        details.append(f"Findings that changed: {listed(differing) or 'none'}.")
    tables = [Table("changes-by-site", "Events / patients by site", ["Site", *rounds], counts)]
    if findings:
        tables.append(
            Table("changes-in-findings", "Findings", ["Analysis", *rounds], findings, words=(0, 1, 2))
        )
    yield Section(f"Since round {before['round']}", tables, answer=Answer(_growth(before, now), details))


def _growth(before: dict[str, Any], now: dict[str, Any]) -> str:
    if before["sites"] == now["sites"]:
        return "The numbers of patients and events have not changed."
    then, since = (sum(patients or 0 for patients, _ in each["sites"].values()) for each in (before, now))
    if then == since:
        return "The study has as many patients as before, but some sites' counts have changed."
    return f"The study has {'grown' if since > then else 'shrunk'} from {then:,} to {since:,} patients."


def _counts(site: Sequence[int | None] | None) -> str:
    return (
        " / ".join("withheld" if count is None else f"{count:,}" for count in site[::-1])
        if site
        else "absent"
    )
