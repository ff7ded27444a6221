"""The table of characteristics, from exact totals as far as the study's size carries them.

Each exact figure tells a little of who took part, in inverse proportion to the patients behind it. Counts and
means come first, then standard deviations. What is left is read from the noisy marginals.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from federation.models import marginals as noisy
from federation.models.feature_counts import (
    MISSING,
    NOT_COLLECTED,
    Grouping,
    Tabulation,
    Tabulations,
    cell_count,
    count_features,
    levels_of,
)
from federation.protocol.sites import Sites
from federation.study.dictionary import Feature

STEPS = (*noisy.STEPS, count_features)

PATIENTS_PER_FIGURE = 25
RESERVED_FIGURES = 6
"""For the exact sums of a regression in the same round, which weigh most in a small study."""
MOST_FEATURES = 100
"""No reader needs more of them exactly, and a site holds all their contributions at once."""
NOISIEST = 0.1
"""An estimate from the marginals is shown if the noise in its shares is no larger."""
ATTEMPTS = 3
SLIGHT = 0.05
"""To hide a small cell, up to this share of patients may be counted where they do not belong."""

ALL = "All"


class Entry(BaseModel):
    """One feature in one column of the table. A count of None is hidden."""

    patients: int
    """At the sites that collect the feature."""
    missing: int | None = 0
    levels: dict[str, int | None] = {}
    at_most: str | None = None
    """The level whose count includes the hidden ones."""
    mean: float | None = None
    sd: float | None = None
    approximate: bool = False
    approximate_sd: bool = False


class Column(BaseModel):
    name: str
    kind: Literal["all", "group", "site"]
    patients: int
    min_cell: int
    entries: dict[str, Entry | None]
    """For the features that are collected. None is one that cannot be described."""


@dataclass(frozen=True)
class Counted:
    """A feature's total, and the request that the gate let through."""

    asked: Tabulation
    total: np.ndarray
    """(groups, cells, 1 + sums)."""
    blurred: bool

    @property
    def counts(self) -> np.ndarray:
        return np.rint(self.total[..., 0]).astype(np.int64)


def exact_features(sites: Sites) -> dict[str, Counted]:
    """The features that are counted exactly over all patients. Call it through `sites.once`."""
    return tabulate(sites, _affordable(sites, sites.study.features, 1))


def overall_column(sites: Sites) -> Column:
    found, counted = noisy.marginals(sites), sites.once(exact_features)
    entries: dict[str, Entry | None] = {}
    for name in _collected(sites):
        feature = sites.study.features[name]
        entries[name] = entry = _entry(feature, counted[name], 0) if name in counted else None
        if found.error[found.positions[name]] <= NOISIEST:
            if entry is None:
                entries[name] = _noisy_entry(found, name, feature)
            elif entry.mean is not None and entry.sd is None:
                entry.sd, entry.approximate_sd = _noisy_entry(found, name, feature).sd, True
    patients, min_cell = sites.size.patients, sites.members.min_cell
    return Column(name=ALL, kind="all", patients=patients, min_cell=min_cell, entries=entries)


def group_columns(sites: Sites, by: Grouping, names: Sequence[str], sizes: np.ndarray) -> list[Column]:
    """A column for each known group. `sizes` ends with the number of patients whose group is unknown."""
    overall = sites.once(exact_features)
    others = [name for name in overall if name != by.feature]
    # Whatever the whole table hides stays hidden, or the groups would add up to it.
    asked = [
        overall[each.feature].asked.model_copy(update={"squares": each.squares})
        for each in _affordable(sites, others, max(int(np.count_nonzero(sizes)) - 1, 1))
    ]
    counted, features = tabulate(sites, asked, by, sizes), sites.study.features
    columns, min_cell = [], sites.members.min_cell
    for group, (label, size) in enumerate(zip(names, sizes.tolist(), strict=False)):
        entries: dict[str, Entry | None] = dict.fromkeys(_collected(sites))
        entries |= {name: _entry(features[name], counted[name], group) for name in counted}
        entries[by.feature] = Entry(patients=size, levels=dict.fromkeys(names, 0) | {label: size})
        columns.append(Column(name=label, kind="group", patients=size, min_cell=min_cell, entries=entries))
    return columns


def _collected(sites: Sites) -> list[str]:
    held = {name for names in sites.features.values() for name in names}
    return [name for name in sites.study.features if name in held]


def _affordable(sites: Sites, names: Iterable[str], groups: int) -> list[Tabulation]:
    found, features = noisy.marginals(sites), sites.study.features
    reserved = RESERVED_FIGURES / max(sites.size.patients, 1) if "cox" in sites.study.analyses else 0
    left, chosen = (1 / PATIENTS_PER_FIGURE - reserved) / groups + 1e-12, dict[str, int]()
    for name in names:
        position = found.positions[name]
        if patients := int(found.patients[position]):
            in_use = np.count_nonzero(found.shares(name) * patients > 1) if levels_of(features[name]) else 2
            cost = (max(in_use - 1, 1) + bool(found.missing[position])) / patients
            if cost <= left and len(chosen) < MOST_FEATURES:
                left, chosen[name] = left - cost, patients
    asked = []
    for name, patients in chosen.items():
        squares = not levels_of(features[name]) and 1 / patients <= left
        left -= squares / patients
        asked.append(Tabulation(feature=name, centre=float(found.quantiles(name, 0.5)), squares=squares))
    return asked


def tabulate(
    sites: Sites, asked: Sequence[Tabulation], by: Grouping | None = None, sizes: np.ndarray | None = None
) -> dict[str, Counted]:
    """Ask, hide the cells that the gate finds small, and ask again. What stays locked is left out."""
    counted = {}
    for _ in range(ATTEMPTS):
        if not asked:
            break
        total, locked = sites.total(count_features, Tabulations(features=tuple(asked), by=by)), []
        for each in asked:
            if each.feature in total:
                counted[each.feature] = Counted(each, total[each.feature], total.blurred)
            elif coarser := _coarser(sites, each, total.small[each.feature], sizes):
                locked.append(coarser)
        asked = locked
    return {name: counted[name] for name in sites.study.features if name in counted}


def _coarser(
    sites: Sites, asked: Tabulation, small: np.ndarray, sizes: np.ndarray | None
) -> Tabulation | None:
    """A small cell would follow from the others by subtraction, so it is counted in one of them."""
    feature = sites.study.features[asked.feature]
    cells, hidden = cell_count(feature), sorted({*asked.hidden, *np.flatnonzero(small.any(axis=0)).tolist()})
    if sizes is None:
        shares = np.append(noisy.marginals(sites).shares(asked.feature)[: cells - 2], [0, 0])
    else:
        if small[-1].any() and sizes[-1] <= 2 * SLIGHT * sizes[:-1].max() and asked.unknown_into is None:
            return asked.model_copy(update={"unknown_into": int(np.argmax(sizes[:-1]))})
        shares = sites.once(exact_features)[asked.feature].counts[0] / sizes.sum()
        if shares[[cell for cell in hidden if cell >= cells + MISSING]].sum() > SLIGHT:
            return None
    levels = [cell for cell in range(cells + MISSING) if cell not in hidden]
    if len(hidden) > 2 and not asked.hidden and levels:
        into = hidden[0]
    elif levels:
        into = max(levels, key=shares.__getitem__)
        # Small cells that had joined an empty level are small still.
        if sizes is not None and not shares[into]:
            return None
    else:
        return None
    return asked.model_copy(update={"hidden": tuple(hidden), "into": into})


def _entry(feature: Feature, counted: Counted, group: int) -> Entry:
    asked, counts, levels = counted.asked, counted.counts[group].tolist(), levels_of(feature)
    shown = [None if cell in asked.hidden else count for cell, count in enumerate(counts)]
    entry = Entry(
        patients=sum(counts) - counts[NOT_COLLECTED],
        missing=shown[MISSING],
        approximate=asked.unknown_into == group,
    )
    if levels:
        in_use = counted.counts.sum(axis=0)
        entry.levels = {
            level: shown[cell]
            for cell, level in enumerate(levels)
            if feature.is_category or in_use[cell] or cell in asked.hidden
        }
        entry.at_most = levels[asked.into] if asked.hidden and asked.into not in asked.hidden else None
    elif feature.range and counts[0]:
        width, (mean, *square) = feature.range[1] - feature.range[0], counted.total[group, 0, 1:] / counts[0]
        entry.mean = float(f"{asked.centre + width * mean:.6g}")
        if square and counts[0] > 1:
            variance = max(square[0] - mean**2, 0) * counts[0] / (counts[0] - 1)
            entry.sd = float(f"{width * math.sqrt(variance):.5g}")
    return entry


def _noisy_entry(found: noisy.Marginals, name: str, feature: Feature) -> Entry:
    position = found.positions[name]
    patients = int(found.patients[position])
    entry = Entry(patients=patients, missing=round(patients * found.missing[position]), approximate=True)
    if levels := levels_of(feature):
        counts = np.rint(found.shares(name) * patients * (1 - found.missing[position])).astype(int).tolist()
        entry.levels = {level: count for level, count in zip(levels, counts, strict=False) if count}
    else:
        entry.mean, entry.sd = (float(f"{value:.3g}") for value in found.moments(name))
    return entry
