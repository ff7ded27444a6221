"""The pooled shapes as a linear model. Each split is a term: left against right, within its node.

A patient who reaches a split has the term `scale * (left - q)`, where q is the share expected to go left.
Everything here follows from the coordinator's request, so each site works out the noise for itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from federation.methods.forest.grid import Grid
from federation.methods.forest.shapes import Shapes
from federation.models.trees.arrays import LEAF, MAX_LOG_RATIO, RATIO_STEPS, SHARE_STEPS, Trees
from federation.models.trees.complete import add_paths, find_leaves, resolve_shapes, sum_sides
from federation.protocol.members import Size
from federation.stats.binning import MISSING

SETTLED_EVENTS = 25
"""A split with so many events' worth of information counts half as much as one with plenty."""
COINS = 64
"""Rows of random bins, which stand in for the features that a site lacks."""


@dataclass(frozen=True)
class Splits:
    """Arrays are (trees, splits)."""

    grid: Grid
    feature: np.ndarray
    goes_right: np.ndarray
    left_share: np.ndarray
    steps: np.ndarray
    """(trees, splits, 2): the term's value on the left and on the right."""
    variance: float
    """The terms' variances, added up."""

    @classmethod
    def of(cls, shapes: Shapes, grid: Grid, size: Size, min_leaf: int) -> Self:
        """A split that leaves fewer than `min_leaf` of the study's patients on a side has no term."""
        goes_right, share = np.empty_like(shapes.subset), np.empty(shapes.subset.shape)
        arrays = (shapes.feature.copy(), shapes.level.copy(), shapes.subset.copy())
        resolve_shapes(grid.shares.copy(), grid.bins.is_category.copy(), arrays, goes_right, share)
        q = np.clip(np.rint(share * SHARE_STEPS), 1, SHARE_STEPS - 1) / SHARE_STEPS
        reach = np.ones(q.shape)
        for node in range(q.shape[1] // 2):
            reach[:, 2 * node + 1] = reach[:, node] * share[:, node]
            reach[:, 2 * node + 2] = reach[:, node] * (1 - share[:, node])
        divides = (share > 1e-9) & (share < 1 - 1e-9) & (size.patients * reach >= 2 * min_leaf)
        variance = divides * grid.collected[shapes.feature] * reach * q * (1 - q)
        scale = divides / np.sqrt(len(q) * (size.events * variance + SETTLED_EVENTS))
        steps = scale[..., None] * np.stack([1 - q, -q], axis=-1)
        return cls(grid, arrays[0], goes_right, q, steps, float(np.sum(scale**2 * variance)))

    def held(self, features: Sequence[str]) -> np.ndarray:
        """Whether each split is on one of these features."""
        return np.asarray(np.isin(self.grid.bins.features, list(features))[self.feature])

    def leaves(self, X_binned: np.ndarray, held: np.ndarray | None = None) -> np.ndarray:
        """(trees, rows): the node at which each row leaves each tree.

        With `held`, the last COINS rows of `X_binned` are random, and decide the other splits. Over many
        trees that equals following both branches, as a finished model does.
        """
        feature, goes_right = self.feature, self.goes_right
        if held is not None:
            turn, coin = np.divmod(np.arange(held.size, dtype=np.uint64).reshape(held.shape), COINS)
            by_chance = ~np.uint64(0) << np.rint(self.left_share * (MISSING + 1)).astype(np.uint64)
            turn = 1 + 23 * turn % MISSING
            by_chance = (by_chance << turn) | (by_chance >> (MISSING + 1 - turn))
            feature = np.where(held, feature, len(X_binned) - 1 - coin).astype(np.int32)
            goes_right = np.where(held, goes_right, by_chance)
        leaf = np.empty((len(feature), X_binned.shape[1]), dtype=np.uint8)
        find_leaves(X_binned, feature, goes_right, leaf)
        return leaf

    def log_ratios(self, coefficients: np.ndarray, leaf: np.ndarray) -> np.ndarray:
        """(outputs, rows) from (outputs, trees, splits), for rows that hold every feature."""
        return along_paths(leaf, weighted(self.steps, coefficients))

    def matrix(self, leaf: np.ndarray) -> np.ndarray:
        """(rows, terms), for a few rows. A feature's terms shrink with the share of sites that lack it."""
        steps = self.steps * np.sqrt(self.grid.collected[self.feature])[..., None]
        terms = np.zeros((leaf.shape[1], *self.feature.shape), dtype=np.float32)
        node, tree, row = leaf.astype(np.int64), np.arange(len(leaf))[:, None], np.arange(leaf.shape[1])
        while node.any():
            node, side = np.divmod(node - 1, 2)
            terms[row, tree, node] = steps[tree, node, side]
        return terms.reshape(len(terms), -1)

    def trees(self, coefficients: np.ndarray, kept: np.ndarray) -> tuple[Trees, np.ndarray]:
        """The `kept` trees with their leaves, and the weight that gives their mean the scale of the sum.

        `coefficients` is (outputs, trees, splits).
        """
        steps, splits = weighted(self.steps, coefficients)[:, kept], self.feature.shape[1]
        value = np.zeros((*steps.shape[:2], 2 * splits + 1))
        for node in range(splits):
            value[..., 2 * node + 1 : 2 * node + 3] = value[..., node, None] + steps[:, :, node]
        leaves = value[..., splits:].reshape(len(value), -1).T
        unit = np.maximum(np.abs(leaves).max(axis=0), 1e-12) / MAX_LOG_RATIO
        order = np.array(_depth_first(0, 2 * splits + 1))
        inner = order[order < splits]
        trees = Trees(
            bins=self.grid.bins,
            feature=np.pad(self.feature[kept], ((0, 0), (0, splits + 1)), constant_values=LEAF)[
                :, order
            ].ravel(),
            goes_right=self.goes_right[kept][:, inner].ravel(),
            left_share=np.rint(self.left_share[kept][:, inner] * SHARE_STEPS).ravel(),
            log_ratio=np.rint(leaves / unit * RATIO_STEPS),
        )
        return trees, unit * len(trees)


def _depth_first(node: int, nodes: int) -> list[int]:
    return (
        [node, *_depth_first(2 * node + 1, nodes), *_depth_first(2 * node + 2, nodes)] if node < nodes else []
    )


def weighted(steps: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """(outputs, trees, splits, 2). Broadcasting along so short an axis would take twice as long."""
    return np.asarray(np.stack([coefficients, coefficients], axis=-1) * steps)


def along_paths(leaf: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(outputs, rows): the sum of the `steps`, (outputs, trees, splits, 2), on each row's paths."""
    totals, value = np.zeros((len(steps), leaf.shape[1])), np.empty(2 * steps.shape[2] + 1)
    for each, total in zip(steps, totals, strict=True):
        add_paths(leaf, np.ascontiguousarray(each), value, total)
    return totals


def on_sides(leaf: np.ndarray, weights: np.ndarray, splits: int) -> np.ndarray:
    """(outputs, trees, splits, 2): the total of `weights`, (outputs, rows), on either side of a split."""
    sides, value = np.empty((len(weights), len(leaf), splits, 2)), np.empty(2 * splits + 1)
    for weight, each in zip(weights, sides, strict=True):
        sum_sides(leaf, np.ascontiguousarray(weight), value, each)
    return sides
