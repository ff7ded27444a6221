"""Grows a forest on one site's rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from federation.intake.cohort import hash_rows
from federation.models.cuts import choose_bins
from federation.models.trees.arrays import RATIO_STEPS, Trees
from federation.models.trees.kernel import CACHED_ROWS, HAZARD, PERIOD, SPARSITY, TIME, grow_trees
from federation.models.trees.settings import Growth
from federation.models.trees.threads import in_threads
from federation.stats.binning import MISSING
from federation.stats.curves import nelson_aalen
from federation.stats.splitting import workspace
from federation.study.dictionary import Feature

ROWS_PER_BATCH = 250_000
"""A kernel call grows trees on about this many rows in all: enough to hide its overhead, and few enough for
an interruption to be felt at once."""
ROWS_PER_THREAD = 25_000
MAX_FEATURES_COPIED = 100
"""With more features, copying a node's rows side by side costs more than the cache misses that it saves."""


@dataclass(frozen=True)
class Grown:
    trees: Trees
    out_of_bag: np.ndarray
    """(rows, periods): the mean log hazard ratio of the trees that did not draw the row; NaN if all did."""
    order: np.ndarray
    """A row for each distinct record, in ascending time."""
    weight: np.ndarray
    """Each of those records' total weight."""


def grow_forest(
    X: np.ndarray,
    features: Mapping[str, Feature],
    time: np.ndarray,
    event: np.ndarray,
    rng: np.random.Generator,
    growth: Growth,
    *,
    weight: np.ndarray | None = None,
    min_cell: int = 5,
    private: bool = False,
    events_to_search: int = 0,
    threads: int = 1,
) -> Grown:
    """Grow on at least one row of a matrix coded like `Cohort.X`. Row order and `threads` change nothing.

    Equal rows become one record with their weights added. So weight two equals a duplicated row, weight zero
    an absent one, and a leaf's size counts distinct patients. `min_cell` patients lie behind each cut.
    Trees that stay `private` are always cut at quantiles. A node with fewer than `events_to_search` events
    tries one random threshold for each number, in place of all.
    """
    weight = np.ones(len(time)) if weight is None else weight
    rows, record_of = _distinct_records(X, time, event, weight)
    present = record_of >= 0
    weight = np.bincount(record_of[present], weight[present])
    bins = choose_bins(X, features, rows, min_cell, None if private else rng)
    X_binned = bins.apply(X).take(rows, axis=1)
    _hide_rare_missing(X_binned, min_cell)
    records, period_hazard = _outcomes(time[rows], event[rows], weight, growth.periods)
    batch = _Batch(X_binned, bins.is_category, records, weight, period_hazard, growth, events_to_search)

    seeds = rng.integers(2**64, size=growth.n_estimators, dtype=np.uint64)
    totals = np.zeros((len(rows), len(period_hazard)), dtype=np.int32)
    pieces = []
    for piece, out_of_bag in in_threads(batch.grow, _batches(seeds, len(rows), threads), threads):
        pieces.append(piece)
        totals += out_of_bag
    feature, goes_right, left_share, log_ratio = map(np.concatenate, zip(*pieces, strict=True))
    trees = Trees(
        bins=bins, feature=feature, goes_right=goes_right, left_share=left_share, log_ratio=log_ratio
    )
    with np.errstate(invalid="ignore"):
        means = totals[:, :-1] / (RATIO_STEPS * totals[:, -1:])
    return Grown(trees, np.where(present[:, None], means[record_of], np.nan), rows, weight)


def _batches(seeds: np.ndarray, rows: int, threads: int) -> list[np.ndarray]:
    """The seeds in equal batches, the same number for each thread that has enough to do."""
    work = rows * len(seeds)
    threads = max(1, min(threads, work // ROWS_PER_THREAD))
    return np.array_split(seeds, min(len(seeds), threads * math.ceil(work / ROWS_PER_BATCH / threads)))


def _distinct_records(
    X: np.ndarray, time: np.ndarray, event: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A row for each distinct record, in ascending time; and each row's record, or -1 at weight zero."""
    hashes = hash_rows([time, event, *X.T])
    order = np.flatnonzero(weight > 0)
    order = order[np.argsort(hashes[order])]
    order = order[np.argsort(time[order], kind="stable")]
    is_first = np.append(True, np.diff(hashes[order]) != 0)
    record_of = np.full(len(time), -1)
    record_of[order] = np.cumsum(is_first) - 1
    return order[is_first], record_of


def _hide_rare_missing(X_binned: np.ndarray, min_cell: int) -> None:
    """Put the few patients who lack a value in the middle bin: their direction would tell their outcome."""
    for column in X_binned:
        missing = column == MISSING
        if 0 < np.count_nonzero(missing) < min_cell:
            column[missing] = np.sort(column)[len(column) // 2]


def _outcomes(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray, periods: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's `records` and `period_hazard`. An event at a period's bound falls in the earlier one."""
    hazard = nelson_aalen(time, event, weight)
    rank = np.cumsum(np.diff(time, prepend=time[0]) > 0)
    records = np.zeros((len(time), 4), dtype=np.float32)
    records[:, TIME] = rank
    records[:, PERIOD] = event * (1 + np.searchsorted(periods, time))
    records[:, HAZARD] = hazard.values[rank]
    return records, hazard.at(np.array([-np.inf, *periods, np.inf]))


@dataclass(frozen=True)
class _Batch:
    """Allocates for the kernel, which compiles faster when it does not."""

    X_binned: np.ndarray
    is_category: np.ndarray
    records: np.ndarray
    weight: np.ndarray
    period_hazard: np.ndarray
    growth: Growth
    events_to_search: int

    def grow(self, seeds: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        growth, (features, rows), periods = self.growth, self.X_binned.shape, len(self.period_hazard) - 1
        min_leaf = min(growth.min_samples_leaf, rows)
        most_leaves = rows // min_leaf
        capacity = most_leaves * len(seeds)
        room = rows // (SPARSITY - 1) if rows > CACHED_ROWS and features <= MAX_FEATURES_COPIED else 0
        scratch = (
            *np.empty((3, rows), dtype=np.uint32),
            np.arange(rows + room, dtype=np.uint32),
            np.empty((rows, 4)),
            np.empty(features, dtype=np.int64),
            np.empty((most_leaves, 5), dtype=np.int64),
            *workspace(),
        )
        trees = (
            np.empty(2 * capacity, dtype=np.int32),
            np.empty(capacity, dtype=np.uint64),
            np.empty(capacity, dtype=np.uint8),
            np.empty((capacity, periods), dtype=np.int16),
        )
        out_of_bag = np.zeros((rows, periods + 1), dtype=np.int32)
        splits, leaves = grow_trees(
            np.pad(self.X_binned, ((0, 0), (0, room))) if room else self.X_binned,
            self.is_category,
            np.pad(self.records, ((0, room), (0, 0))),
            self.weight,
            self.period_hazard,
            seeds,
            self._focus(seeds),
            growth.max_samples,
            growth.features_tried(features),
            min_leaf,
            min(growth.max_depth or rows, rows),
            float(self.events_to_search),
            scratch,
            trees,
            out_of_bag,
        )
        filled = (splits + leaves, splits, splits, leaves)
        return tuple(array[:size].copy() for array, size in zip(trees, filled, strict=True)), out_of_bag

    def _focus(self, seeds: np.ndarray) -> np.ndarray:
        """The log-rank test is blind to curves that cross, so most trees split on one period's events."""
        with_events = np.flatnonzero(np.diff(self.period_hazard) > 0) + 1
        choices = np.append(0, with_events if len(with_events) > 1 else with_events[:0])
        return np.asarray(choices[seeds % np.uint64(len(choices))])
