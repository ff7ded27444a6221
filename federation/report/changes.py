"""What has changed since the study's last round."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from federation.report.blocks import Answer, Section, Table
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, listed, sites_named


def gist(answer: Answer) -> str:
    """The headline and its key numbers."""
    return " ".join([answer.headline, *answer.details[:1]])


def outline(results: Results, analyses: Sequence[Section]) -> dict[str, Any]:
    """What the next round keeps of this one, as `previous` in its results.json."""
    return {
        "round": results.document["round"],
        "sites": {name: [site.patients, site.events] for name, site in results.profiles.items()},
        "findings": {part.title: gist(part.answer) for part in analyses if part.answer},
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
    headlines = {part.title: _without_numbers(part.answer.headline) for part in analyses if part.answer}
    kept = [title for title in headlines if title in before["findings"]]
    revised = [
        title
        for title in kept
        if not _without_numbers(before["findings"][title]).startswith(headlines[title])
    ]
    moved = any(before["findings"][title] != now["findings"][title] for title in kept)
    details = [
        f"The finding has changed for {listed(revised)}."
        if revised
        else f"The findings stand{', though their numbers have moved' * moved}."
    ] * bool(kept)
    details += [
        f"{verb}: {sites_named(names)}."
        for verb, key, first, second in (
            ("New", "sites", now, before),
            ("No longer present", "sites", before, now),
            ("New analyses", "findings", now, before),
            ("No longer analysed", "findings", before, now),
        )
        if (names := [name for name in first[key] if name not in second[key]])
    ]
    tables = [Table("changes-by-site", "Events / patients by site", ["Site", *rounds], counts)]
    if findings:
        tables.append(
            Table("changes-in-findings", "Findings", ["Analysis", *rounds], findings, words=(0, 1, 2))
        )
    yield Section(f"Since round {before['round']}", tables, answer=Answer(_growth(before, now), details))


def _growth(before: dict[str, Any], now: dict[str, Any]) -> str:
    if before["sites"] == now["sites"]:
        return "The numbers of patients and events have not changed."
    (then, earlier), (since, later) = (_totals(each["sites"].values()) for each in (before, now))
    events = (
        f"from {earlier:,} to {later:,} events" if None not in (earlier, later) and earlier != later else ""
    )
    if then is None or since is None:
        return "Some sites' numbers of patients or events have changed."
    if then == since:
        change = f"has gone {events}" if events else "some sites' counts have changed"
        return f"The study has as many patients as before, but {change}."
    growth = f"The study has {'grown' if since > then else 'shrunk'} from {then:,} to {since:,} patients"
    return f"{growth}, and {events}." if events else f"{growth}."


def _totals(sites: Iterable[Sequence[int | None]]) -> list[int | None]:
    """Patients and events. A total is unknown if a site withheld its count."""
    return [None if None in counts else sum(counts) for counts in zip(*sites, strict=True)]


def _without_numbers(text: str) -> str:
    """Without the percentages and p-values, which move in every round."""
    return re.sub(r"[\d.]+% |p\xa0.\xa0[\d.]+", "", text)


def _counts(site: Sequence[int | None] | None) -> str:
    return (
        " / ".join("withheld" if count is None else f"{count:,}" for count in site[::-1])
        if site
        else "absent"
    )
