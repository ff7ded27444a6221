"""The report's tables of characteristics and of missing values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from federation.methods.describe.results import Characteristics, SiteDescription
from federation.protocol.participants import Profile
from federation.report.blocks import Indented, Sheet, Table
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, fixed, listed, percent, short
from federation.study.dictionary import Feature
from federation.study.problems import counted

MAX_FEATURES, MAX_LEVELS, MAX_SITES = 50, 10, 20
NOT_HELD = "n/c"
NOTABLE = 0.05
"""A count that may be inflated by this share of the patients is shown as an upper bound."""


@dataclass(frozen=True)
class Entry:
    """One feature at one site, or at several together."""

    patients: int
    min_cell: int
    missing: int
    levels: Sequence[int]
    absorbed: Sequence[int]
    """The most patients of small levels that each level's count can include."""
    mean: float | None
    sd: float | None

    @property
    def recorded(self) -> int:
        return self.patients - self.missing

    def level(self, position: int) -> str:
        count, out_of = self.levels[position], sum(self.levels)
        if not out_of:
            return NO_FIGURE
        # Such a count has absorbed the small ones, and a number would seem to give them away.
        if count == out_of and len(self.levels) > 1:
            return f"all but <{self.min_cell}" if len(self.levels) == 2 else "the rest"
        inflated = self.absorbed[position] > max(self.min_cell, NOTABLE * out_of)
        return f"{'≤' * (inflated and count > 0)}{self.written(count, out_of)}"

    def written(self, count: int, out_of: int) -> str:
        return f"{count:,} ({percent(min(count / out_of, 1))})" if count else f"<{self.min_cell}"


def characteristics_table(results: Results, sites: Mapping[str, SiteDescription]) -> Table:
    described = {name: site.characteristics for name, site in sites.items() if site.characteristics}
    features = dict(list(results.study.features.items())[:MAX_FEATURES])
    entries = {name: _entries(results.profiles[name], found, features) for name, found in described.items()}
    shown = results.largest(MAX_SITES, described)
    rows: list[Sequence[str]] = []
    for name, feature in features.items():
        if held := [site[name] for site in entries.values() if name in site]:
            rows += _rows(name, feature, _combined(held), [entries[site].get(name) for site in shown])
    note = (
        "Numbers are mean (SD), and categories n (% of those recorded). All are rounded, most coarsely at "
        f"small sites, and a count shown as small may be zero. {NOT_HELD}: not collected. "
        f"{NO_FIGURE}: too few values to describe. The first column adds up the sites that hold the feature; "
        "it understates a level that is small at some of them. Small levels are counted with the commonest."
    )
    if len(features) < len(results.study.features):
        note += f" Shown are the first {len(features)} features; the file holds all."
    if len(shown) < len(described):
        note += f" Shown are the {len(shown)} largest sites; the file holds all."
    patients = sum(results.profiles[name].patients or 0 for name in described)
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


def _entries(profile: Profile, found: Characteristics, wanted: Mapping[str, Feature]) -> dict[str, Entry]:
    entries, base = {}, profile.min_cell
    for at, feature in enumerate(profile.features):
        if feature in wanted:
            levels = found.levels.get(feature, [])
            commonest, hidden = max(levels, default=0), levels.count(0) * (base - 1)
            absorbed = [hidden * (count == commonest > 0) for count in levels]
            entries[feature] = Entry(
                profile.patients or 0, base, found.missing[at], levels, absorbed, found.mean[at], found.sd[at]
            )
    return entries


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
        absorbed=np.sum([entry.absorbed for entry in entries], axis=0).tolist(),
        mean=mean,
        sd=sd,
    )


def _rows(name: str, feature: Feature, overall: Entry, sites: Sequence[Entry | None]) -> Iterator[list[str]]:
    figures = [value for entry in (overall, *sites) if entry for value in (entry.mean, entry.sd) if value]
    digits = max((len(short(value).partition(".")[2]) for value in figures), default=0)

    def lead(entry: Entry | None) -> str:
        if entry is None:
            return NOT_HELD
        if entry.mean is None or entry.sd is None:
            return "" if feature.is_category else NO_FIGURE
        return f"{fixed(entry.mean, digits)} ({fixed(entry.sd, digits)})"

    def row(label: str, total: int, write: Callable[[Entry], str], otherwise: str = "") -> list[str]:
        # Small counts at several sites need not add up to a small one.
        return [
            label,
            write(overall) if total else NO_FIGURE,
            *(write(site) if site else otherwise for site in sites),
        ]

    if feature.levels == ("0", "1"):
        yield row(f"{name} = 1", overall.levels[1], partial(Entry.level, position=1), NOT_HELD)
    else:
        yield [f"{name}, {feature.unit}" if feature.unit else name, *map(lead, [overall, *sites])]
        commonest = sorted(np.argsort(np.negative(overall.levels), kind="stable")[:MAX_LEVELS])
        for level in commonest:
            yield row(
                Indented(feature.levels[level]), overall.levels[level], partial(Entry.level, position=level)
            )
        if rarer := len(overall.levels) - len(commonest):
            yield [Indented(f"and {counted(rarer, 'rarer level')}"), *[""] * (len(sites) + 1)]
    if overall.missing:
        yield row(
            Indented("missing"), overall.missing, lambda entry: entry.written(entry.missing, entry.patients)
        )


def _sheet_rows(
    results: Results, sites: Mapping[str, Characteristics]
) -> Iterator[Sequence[str | float | None]]:
    features = results.study.features
    for name, found in sites.items():
        profile = results.profiles[name]
        base, small = profile.min_cell, f"<{profile.min_cell}"
        for feature, missing, mean, sd in zip(
            profile.features, found.missing, found.mean, found.sd, strict=True
        ):
            yield name, feature, None, None, missing or small, mean, sd, base
            if any(found.levels.get(feature, ())):
                for level, count in zip(features[feature].levels, found.levels[feature], strict=True):
                    yield name, feature, level, count or small, None, None, None, base


def missingness_table(results: Results, sites: Mapping[str, SiteDescription]) -> Table:
    rows = []
    for name, site in sites.items():
        profile = results.profiles[name]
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
