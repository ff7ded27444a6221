"""Prediction: trees folded once, for the features that a site holds, into one chain of splits.

A tree's value is its root's mean plus, at each split on the way, the step from the node's mean to the
child's. A split on a feature that the site lacks adds no step of its own. Both of its subtrees are walked,
one after the other, with their steps weighted by their shares of the patients. So each way out of a split
is a step and the next split to visit, and plain and marginalised trees run through the same loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from federation.models.bins import Bins
from federation.models.trees.arrays import LEAF, RATIO_STEPS, SHARE_STEPS, Trees
from federation.stats.kernels import kernel

ROWS_PER_BLOCK = 4096
CELLS_PER_BLOCK = 2**23

MAX_DETOUR = 1.6
"""Following both branches costs time exponential in depth. Past this many times the splits that a patient
meets in the plain trees, the subtrees with the smallest weighted steps are replaced by their means."""

MEAN, SHARE, WEIGHT, REACH, STRENGTH = range(5)
"""The rows of a survey. For each node: its mean value; the share that goes left; the product of the shares
at the splits above that the site lacks, and at those that it holds; and the largest weighted step below."""


@dataclass(frozen=True)
class Router:
    """The mean log hazard ratio of some trees, for matrices with given columns."""

    bins: Bins
    columns: np.ndarray
    """Where each of `bins.features` lies in a matrix."""
    chains: tuple["_Chain", ...]
    """One for each output."""

    @classmethod
    def of(cls, trees: Trees, features: Sequence[str | None], max_detour: float = MAX_DETOUR) -> Self:
        """Fold `trees`, at least one, for matrices whose columns are `features`. None is not read."""
        positions = {name: position for position, name in enumerate(features)}
        columns = np.array([positions.get(name, -1) for name in trees.bins.features], dtype=np.int64)
        held = columns >= 0
        chains = tuple(_Chain.of(trees, held, values, max_detour) for values in trees.log_ratio.T)
        return cls(trees.bins.only(held), columns[held], chains)

    @classmethod
    def total(cls, routers: Sequence[Self], weights: np.ndarray) -> Self:
        """The sum of routers at `weights`, (routers, outputs), as one: a patient then costs one call.

        A router with one output for a cause serves all of that cause's periods.
        """
        outputs = weights.shape[1]
        chains = tuple(
            _Chain.total(
                [router.chains[output * len(router.chains) // outputs] for router in routers], by_router
            )
            for output, by_router in enumerate(weights.T)
        )
        columns = np.concatenate([router.columns for router in routers])
        return cls(Bins.side_by_side([router.bins for router in routers]), columns, chains)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """(rows, outputs) from a matrix coded like `Cohort.X`."""
        totals = np.zeros((len(self.chains), len(X)))
        rows = min(ROWS_PER_BLOCK, 1 + CELLS_PER_BLOCK // (1 + len(self.columns)))
        walking = np.empty((2, min(len(X), rows)), dtype=np.uint32)
        for first in range(0, len(X), rows):
            block = slice(first, first + rows)
            X_binned = self.bins.apply(X[block], self.columns)
            for chain, total in zip(self.chains, totals[:, block], strict=True):
                total += chain.start
                _walk(
                    X_binned,
                    chain.feature,
                    chain.goes_right,
                    chain.onward,
                    chain.step,
                    chain.ends,
                    walking,
                    total,
                )
        return totals.T

    def influence(self, width: int) -> np.ndarray:
        """For each of a matrix's `width` columns, a rough measure of how far its splits move predictions."""
        return np.bincount(self.columns, np.sum([chain.influence for chain in self.chains], axis=0), width)


@dataclass(frozen=True)
class _Chain:
    start: float
    feature: np.ndarray
    goes_right: np.ndarray
    onward: np.ndarray
    """(splits, 2): the next split on either side, always a later one."""
    step: np.ndarray
    """(splits, 2), already divided by the number of trees."""
    ends: np.ndarray
    """The position after each tree's last split."""
    influence: np.ndarray
    """For each feature, the variance of its splits' steps in an average tree."""

    @classmethod
    def of(cls, trees: Trees, held: np.ndarray, leaf_values: np.ndarray, max_detour: float) -> Self:
        is_split = trees.feature != LEAF
        kept = np.append(held, False)[trees.feature]
        survey = np.zeros((5, len(is_split)), dtype=np.float32)
        survey[MEAN, ~is_split] = leaf_values / np.float32(RATIO_STEPS * len(trees))
        survey[SHARE, is_split] = trees.left_share / np.float32(SHARE_STEPS)
        roots = np.append(0, trees.ends[:-1])
        survey[WEIGHT, roots] = survey[REACH, roots] = 1
        subtree_ends = np.empty(len(is_split), dtype=np.int32)
        _survey(is_split, kept, survey, subtree_ends)
        if kept.any() and not held.all():
            kept &= survey[STRENGTH] > _strength_to_drop(survey, is_split, kept, max_detour)

        kept_before = np.zeros(len(kept) + 1, dtype=np.uint32)
        np.cumsum(kept, out=kept_before[1:])
        after = np.empty(len(kept), dtype=np.uint32)
        after[roots] = ends = kept_before[trees.ends]
        onward = np.empty((ends[-1], 2), dtype=np.uint32)
        step = np.empty((ends[-1], 2), dtype=np.float32)
        _link(is_split, kept_before, subtree_ends, survey, after, onward, step)
        feature = (np.cumsum(held) - 1).astype(np.uint32)[trees.feature[kept]]
        influence = np.bincount(feature, -survey[REACH, kept] * step[:, 0] * step[:, 1], int(held.sum()))
        start = float(survey[MEAN, roots].sum(dtype=np.float64))
        return cls(
            start, feature, trees.goes_right[kept[is_split]], onward, step, ends, influence * len(trees)
        )

    @classmethod
    def total(cls, chains: Sequence[Self], weights: np.ndarray) -> Self:
        parts, features, splits = [], 0, 0
        for chain, weight in zip(chains, weights.tolist(), strict=True):
            feature, onward, ends = chain.feature + features, chain.onward + splits, chain.ends + splits
            parts.append(
                (feature, chain.goes_right, onward, weight * chain.step, ends, weight * chain.influence)
            )
            features, splits = features + len(chain.influence), splits + len(chain.feature)
        start = float(weights @ [chain.start for chain in chains])
        return cls(start, *map(np.concatenate, zip(*parts, strict=True)))


def _strength_to_drop(
    survey: np.ndarray, is_split: np.ndarray, usable: np.ndarray, max_detour: float
) -> float:
    """The strength up to which splits are left out, for the expected visits to stay within the detour."""
    plain_visits = (survey[WEIGHT] * survey[REACH])[is_split].sum(dtype=np.float64)
    strength, reach = survey[STRENGTH, usable], survey[REACH, usable]
    if reach.sum(dtype=np.float64) <= max_detour * plain_visits:
        return -1.0
    order = np.argsort(-strength)
    affordable = np.searchsorted(np.cumsum(reach[order], dtype=np.float64), max_detour * plain_visits)
    return float(np.nextafter(strength[order[min(affordable, len(order) - 1)]], np.float32(-1)))


@kernel
def _survey(is_split: np.ndarray, usable: np.ndarray, survey: np.ndarray, ends: np.ndarray) -> None:
    """Complete a survey that has the leaves' means, the splits' shares and the roots' weight and reach."""
    for node in range(len(ends) - 1, -1, -1):
        ends[node] = node + 1
        if is_split[node]:
            right, share = ends[node + 1], survey[SHARE, node]
            ends[node] = ends[right]
            survey[MEAN, node] = share * survey[MEAN, node + 1] + (1 - share) * survey[MEAN, right]
    for node in range(len(ends)):
        if is_split[node]:
            right, share = ends[node + 1], survey[SHARE, node]
            divided, copied = (REACH, WEIGHT) if usable[node] else (WEIGHT, REACH)
            survey[copied, node + 1] = survey[copied, right] = survey[copied, node]
            survey[divided, node + 1] = survey[divided, node] * share
            survey[divided, right] = survey[divided, node] * (1 - share)
    for node in range(len(ends) - 1, -1, -1):
        if is_split[node]:
            right, share = ends[node + 1], survey[SHARE, node]
            gap = survey[WEIGHT, node] * (survey[MEAN, right] - survey[MEAN, node + 1])
            below = max(survey[STRENGTH, node + 1], survey[STRENGTH, right])
            survey[STRENGTH, node] = max(usable[node] * gap * gap * share * (1 - share), below)


@kernel
def _link(
    is_split: np.ndarray,
    kept_before: np.ndarray,
    ends: np.ndarray,
    survey: np.ndarray,
    after: np.ndarray,
    onward: np.ndarray,
    step: np.ndarray,
) -> None:
    """Fill `onward` and `step`. `after[node]`, given for the roots, is where a walk goes once it is done."""
    for node in range(len(ends)):
        if not is_split[node]:
            continue
        left, right, position = node + 1, ends[node + 1], kept_before[node]
        into_right = kept_before[right] if kept_before[ends[node]] > kept_before[right] else after[node]
        after[right] = after[node]
        if kept_before[left] == position:
            after[left] = into_right
            continue
        after[left] = after[node]
        onward[position, 0] = kept_before[left] if kept_before[right] > kept_before[left] else after[node]
        onward[position, 1] = into_right
        step[position, 0] = survey[WEIGHT, node] * (survey[MEAN, left] - survey[MEAN, node])
        step[position, 1] = survey[WEIGHT, node] * (survey[MEAN, right] - survey[MEAN, node])


@kernel
def _walk(
    X_binned: np.ndarray,
    feature: np.ndarray,
    goes_right: np.ndarray,
    onward: np.ndarray,
    step: np.ndarray,
    ends: np.ndarray,
    walking: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add each row's steps to `total`.

    All rows take a step before any takes the next, and no branch depends on the data, so that the processor
    overlaps their memory accesses.
    """
    start = np.uint32(0)
    for end in ends:
        unfinished = np.uint64(len(total) if end > start else 0)
        for i in range(unfinished):
            walking[0, i], walking[1, i] = i, start
        while unfinished:
            count, unfinished = unfinished, np.uint64(0)
            for i in range(count):
                row, split = walking[0, i], walking[1, i]
                side = (goes_right[split] >> np.uint64(X_binned[feature[split], row])) & np.uint64(1)
                total[row] += step[split, side]
                split = onward[split, side]
                walking[0, unfinished], walking[1, unfinished] = row, split
                unfinished += np.uint64(split < end)
        start = end
