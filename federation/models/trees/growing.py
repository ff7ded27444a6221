"""Grows a forest on one site's rows."""

import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from federation.intake.cohort import hash_rows
from federation.models.cuts import choose_bins
from federation.models.trees.arrays import RATIO_STEPS, Trees
from federation.models.trees.kernel import grow_trees
from federation.models.trees.settings import Growth
from federation.models.trees.threads import in_threads
from federation.progress import within_work
from federation.stats.cause_specific import CauseSpecific
from federation.stats.hazards import Patients
from federation.stats.splitting import workspace
from federation.study.dictionary import Feature

ROWS_PER_BATCH = 250_000
"""A kernel call grows trees on about this many rows in all: enough to hide its overhead, and few enough for
an interruption to be felt at once."""
TREES_PER_BATCH = 10
"""But at least so many, or setting up its arrays would slow a large forest."""
ROWS_PER_THREAD = 25_000
CACHED_ROWS = 65_536
"""About as many rows as the processor's cache holds."""
MAX_FEATURES_COPIED = 100
"""With more features, copying a node's rows side by side costs more than the cache misses that it saves."""


@dataclass(frozen=True)
class Records(Patients):
    """The distinct records among some rows, in ascending time."""

    rows: np.ndarray
    """A row for each."""
    weight: np.ndarray


@dataclass(frozen=True)
class Grown:
    trees: Trees
    out_of_bag: np.ndarray
    """(rows, outputs): the mean log hazard ratio of the trees that did not draw the row; NaN if all did."""
    records: Records
    leaf_sizes: np.ndarray
    """The distinct records behind each leaf."""


def grow_forest(
    X: np.ndarray,
    features: Mapping[str, Feature],
    time: np.ndarray,
    event: np.ndarray,
    rng: np.random.Generator,
    growth: Growth,
    *,
    weight: np.ndarray | None = None,
    competing_event: np.ndarray | None = None,
    entry: np.ndarray | None = None,
    min_cell: int = 5,
    threads: int = 1,
) -> Grown:
    """Grow on at least one row of a matrix coded like `Cohort.X`. Row order and `threads` change nothing.

    Equal rows become one record with their weights added. So weight two equals a duplicated row, weight zero
    an absent one, and a leaf's size counts distinct patients. `min_cell` patients lie behind each cut.
    A leaf has an output for each period and, with `competing_event`, for either cause.
    """
    records, record_of = _distinct_records(X, time, event, competing_event, entry, weight)
    rows = records.rows
    bins = choose_bins(X, features, rows, min_cell)
    outputs = CauseSpecific(records, 1 + records.competing, growth.periods, records.weight)
    counts = outputs.counts().astype(np.float32)
    X_binned = bins.apply(X).take(rows, axis=1)
    seeds = rng.integers(2**64, size=growth.n_estimators, dtype=np.uint64)
    batches, to_split = _batches(seeds, len(rows), threads), outputs.counts_to_split(counts)
    batch = _Batch(X_binned, bins.is_category, counts, to_split, records.weight, growth, len(batches[0]))

    totals = np.zeros((len(rows), len(counts) + 1), dtype=np.int32)
    pieces = []
    with within_work("growing trees", len(seeds)) as stage:
        for grown, (piece, out_of_bag) in zip(batches, in_threads(batch.grow, batches, threads), strict=True):
            pieces.append(piece)
            totals += out_of_bag
            stage.done += len(grown)
    del batch
    feature, goes_right, left_share, log_ratio, leaf_sizes = map(np.concatenate, zip(*pieces, strict=True))
    trees = Trees(
        bins=bins, feature=feature, goes_right=goes_right, left_share=left_share, log_ratio=log_ratio
    )
    with np.errstate(invalid="ignore"):
        means = totals[:, :-1] / (RATIO_STEPS * totals[:, -1:])
    return Grown(trees, np.where(record_of[:, None] >= 0, means[record_of], np.nan), records, leaf_sizes)


def _batches(seeds: np.ndarray, rows: int, threads: int) -> list[np.ndarray]:
    """The seeds in equal batches, the same number for each thread that has enough to do."""
    work = rows * len(seeds)
    threads = max(1, min(threads, work // ROWS_PER_THREAD))
    batches = min(work / ROWS_PER_BATCH, len(seeds) / TREES_PER_BATCH)
    return np.array_split(seeds, min(len(seeds), threads * math.ceil(batches / threads)))


def _distinct_records(
    X: np.ndarray,
    time: np.ndarray,
    event: np.ndarray,
    competing_event: np.ndarray | None,
    entry: np.ndarray | None,
    weight: np.ndarray | None,
) -> tuple[Records, np.ndarray]:
    """With each row's record, or -1 at weight zero."""
    competes = np.zeros(len(time), dtype=bool) if competing_event is None else competing_event
    entry = np.zeros(len(time)) if entry is None else entry
    weight = np.ones(len(time)) if weight is None else weight
    hashes = hash_rows([time, event + 2 * competes, entry, *X.T])
    order = np.flatnonzero(weight > 0)
    order = order[np.argsort(hashes[order])]
    order = order[np.argsort(time[order], kind="stable")]
    is_first = np.append(True, np.diff(hashes[order]) != 0)
    record_of = np.full(len(time), -1)
    record_of[order] = np.cumsum(is_first) - 1
    rows, totals = order[is_first], np.bincount(record_of[order], weight[order])
    outcomes = time[rows], event[rows], competes[rows], entry[rows]
    return Records(*outcomes, competing_event is not None, rows, totals), record_of


@dataclass(frozen=True)
class _Batch:
    """Allocates for the kernel, which compiles faster when it does not."""

    X_binned: np.ndarray
    is_category: np.ndarray
    counts: np.ndarray
    counts_to_split: np.ndarray
    weight: np.ndarray
    growth: Growth
    most_trees: int
    _kept: threading.local = field(default_factory=threading.local)

    def grow(self, seeds: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        growth, (features, rows) = self.growth, self.X_binned.shape
        min_leaf = min(growth.min_samples_leaf, rows)
        # A thread keeps its arrays, since the system takes long to hand out large ones afresh.
        if not hasattr(self._kept, "arrays"):
            self._kept.arrays = self._allocate(most_leaves=rows // min_leaf)
        X_binned, scratch, trees = self._kept.arrays
        out_of_bag = np.zeros((rows, len(self.counts) + 1), dtype=np.int32)
        splits, leaves = grow_trees(
            X_binned,
            self.is_category,
            self.counts,
            self.counts_to_split,
            self.weight,
            seeds,
            growth.max_samples,
            growth.features_tried(features),
            min_leaf,
            min(growth.max_depth or rows, rows),
            CACHED_ROWS,
            scratch,
            trees,
            out_of_bag,
        )
        filled = (splits + leaves, splits, splits, leaves, leaves)
        return tuple(array[:size].copy() for array, size in zip(trees, filled, strict=True)), out_of_bag

    def _allocate(self, most_leaves: int) -> tuple[np.ndarray, tuple, tuple]:
        (features, rows), capacity = self.X_binned.shape, most_leaves * self.most_trees
        room = rows if rows > CACHED_ROWS and features <= MAX_FEATURES_COPIED else 0
        scratch = (
            *np.empty((4, rows), dtype=np.uint32),
            np.arange(rows + room, dtype=np.uint32),
            np.empty((rows + room, 3), dtype=np.float32),
            np.empty(features, dtype=np.int64),
            np.empty((most_leaves, 3), dtype=np.int64),
            np.empty((2 * most_leaves, 4), dtype=np.int64),
            *workspace(4),
        )
        trees = (
            np.empty(2 * capacity, dtype=np.int32),
            np.empty(capacity, dtype=np.uint64),
            np.empty(capacity, dtype=np.uint8),
            np.empty((capacity, len(self.counts)), dtype=np.int16),
            np.empty(capacity, dtype=np.int32),
        )
        return np.pad(self.X_binned, ((0, 0), (0, room))) if room else self.X_binned, scratch, trees
