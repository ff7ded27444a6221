"""The report's tables of characteristics and of missing values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from federation.describe.results import SiteDescription
from federation.report.blocks import Indented, Sheet, Table
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, fixed, listed, percent, short
from federation.study.dictionary import Feature

MAX_FEATURES, MAX_LEVELS, MAX_SITES = 30, 10, 20
NOT_HELD = "n/c"


@dataclass(frozen=True)
class Entry:
    """One feature at one site, or at several together."""

    patients: int
    min_cell: int
    missing: int
    levels: Sequence[int]
    mean: float | None
    sd: float | None

    @property
    def recorded(self) -> int:
        return self.patients - self.missing

    def count(self, count: int, out_of: int) -> str:
        """Rounding up can pass the total, which would only puzzle a reader."""
        count = min(count, out_of)
        return f"{count:,} ({percent(count / out_of)})" if count > 0 else f"<{self.min_cell}"


def characteristics_table(results: Results, sites: Mapping[str, SiteDescription]) -> Table:
    described = {name: site for name, site in sites.items() if site.characteristics}
    features = dict(list(results.study.features.items())[:MAX_FEATURES])
    entries = {name: _entries(results, name, site, features) for name, site in described.items()}
    shown = results.largest(MAX_SITES, described)
    rows: list[Sequence[str]] = []
    for name, feature in features.items():
        if held := [site[name] for site in entries.values() if name in site]:
            rows += _rows(name, feature, _combined(held), [entries[site].get(name) for site in shown])
    note = (
        "Numbers are mean (SD), and categories n (% of those recorded). Counts are rounded up or down, so "
        f"they may not add up; a count shown as small may be zero. {NOT_HELD}: not collected. "
        f"{NO_FIGURE}: too few values to describe. The first column adds up the sites that hold the feature, "
        "taking small counts as zero."
    )
    if len(features) < len(results.study.features) or len(shown) < len(described):
        note += f" Shown are {len(features)} features at the {len(shown)} largest sites; the file holds all."
    patients = sum(results.roster[name].patients or 0 for name in described)
    header = [
        "Feature",
        f"All\nn = {patients:,}",
        *(f"{name}\nn = {results.patients(name)}" for name in shown),
    ]
    columns = ["site", "feature", "level", "count", "missing", "mean", "sd", "counts_rounded_to"]
    sheet = Sheet("characteristics", columns, _sheet_rows(results, described))
    return Table(
        "characteristics", "Characteristics by site", header, rows, note, limit=len(rows), sheet=sheet
    )


def _entries(
    results: Results, name: str, site: SiteDescription, wanted: Mapping[str, Feature]
) -> dict[str, Entry]:
    profile, found = results.roster[name], site.characteristics
    assert found is not None
    return {
        feature: Entry(
            profile.patients or 0, profile.min_cell, missing, found.levels.get(feature, ()), mean, sd
        )
        for feature, missing, mean, sd in zip(
            profile.features, found.missing, found.mean, found.sd, strict=True
        )
        if feature in wanted
    }


def _combined(entries: Sequence[Entry]) -> Entry:
    mean = sd = None
    if numbers := [(entry.recorded, entry.mean, entry.sd) for entry in entries if entry.sd]:
        weights, means, sds = np.array(numbers).T
        mean = np.average(means, weights=weights)
        sd = np.sqrt(np.average(sds**2 + (means - mean) ** 2, weights=weights))
        digits = 1 - int(np.floor(np.log10(sd / 2)))
        mean, sd = round(float(mean), digits), round(float(sd), digits)
    return Entry(
        patients=sum(entry.patients for entry in entries),
        min_cell=max(entry.min_cell for entry in entries),
        missing=sum(entry.missing for entry in entries),
        levels=np.sum([entry.levels for entry in entries], axis=0).tolist(),
        mean=mean,
        sd=sd,
    )


def _rows(name: str, feature: Feature, overall: Entry, sites: Sequence[Entry | None]) -> Iterator[list[str]]:
    def lead(entry: Entry | None) -> str:
        if entry is None:
            return NOT_HELD
        if entry.mean is None or entry.sd is None:
            return "" if feature.is_category else NO_FIGURE
        digits = max(len(short(value).partition(".")[2]) for value in (entry.mean, entry.sd))
        return f"{fixed(entry.mean, digits)} ({fixed(entry.sd, digits)})"

    def row(label: str, total: int, cells: list[str]) -> list[str]:
        # Small counts at several sites may add up to one that is not small.
        return [Indented(label), *(cells if total else ["few", *cells[1:]])]

    columns = [overall, *sites]
    yield [f"{name}, {feature.unit}" if feature.unit else name, *map(lead, columns)]
    commonest = sorted(np.argsort(np.negative(overall.levels), kind="stable")[:MAX_LEVELS])
    for level in commonest:
        cells = [entry.count(entry.levels[level], entry.recorded) if entry else "" for entry in columns]
        yield row(feature.levels[level], overall.levels[level], cells)
    if len(commonest) < len(overall.levels):
        yield [Indented(f"and {len(overall.levels) - len(commonest):,} rarer levels"), *[""] * len(columns)]
    if overall.missing:
        cells = [entry.count(entry.missing, entry.patients) if entry else "" for entry in columns]
        yield row("missing", overall.missing, cells)


def _sheet_rows(results: Results, sites: Mapping[str, SiteDescription]) -> Iterator[list[str | float | None]]:
    features = results.study.features
    for name, site in sites.items():
        for feature, entry in _entries(results, name, site, features).items():
            small = f"<{entry.min_cell}"
            yield [name, feature, None, None, entry.missing or small, entry.mean, entry.sd, entry.min_cell]
            for level, count in zip(features[feature].levels, entry.levels, strict=False):
                yield [name, feature, level, count or small, None, None, None, entry.min_cell]


def missingness_table(results: Results, sites: Mapping[str, SiteDescription]) -> Table:
    rows = []
    for name, site in sites.items():
        profile = results.roster[name]
        shares = site.missing_shares(profile)
        worst = sorted(filter(shares.__getitem__, shares), key=lambda feature: -shares[feature])
        gaps = listed((f"{feature} ({percent(shares[feature])})" for feature in worst), 4)
        rows.append(
            [
                name,
                f"{len(profile.features):,} of {len(results.study.features):,}",
                percent(sum(shares.values()) / len(shares), 1)
                if worst
                else "few or none"
                if shares
                else NO_FIGURE,
                gaps or NO_FIGURE,
                listed(site.sparse, 4) or "none",
            ]
        )
    header = ["Site", "Features held", "Values missing", "Most often missing", "Too sparse to use"]
    note = "Among the features that the site holds. Gaps too few to release are not counted."
    return Table("missingness", "Missing data by site", header, rows, note, words=(0, 3, 4))
