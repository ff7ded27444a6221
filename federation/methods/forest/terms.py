"""A site's patients in the pooled shapes: the matrix of their terms, which is never built."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from federation.methods.forest.descent import PooledShapes
from federation.methods.forest.shapes import bags
from federation.methods.forest.splits import COINS, along_paths, on_sides, weighted
from federation.protocol.site import Site
from federation.stats.binning import MISSING


@dataclass(frozen=True)
class Paths:
    """Where some of a site's patients leave each tree."""

    leaf: np.ndarray
    """(trees, rows)."""
    own: slice
    """The site's own shapes."""
    out_of_bag: np.ndarray
    """(own shapes, rows): whether the shape was grown without the patient."""

    def among(self, rows: np.ndarray) -> Self:
        return type(self)(self.leaf.take(rows, axis=1), self.own, self.out_of_bag.take(rows, axis=1))

    def unseen(self, steps: np.ndarray) -> np.ndarray:
        """`along_paths`, in which the own shapes that did not draw a patient stand in for those that did."""
        totals = along_paths(self.leaf[self.own] * self.out_of_bag, steps[:, self.own])
        totals *= len(self.out_of_bag) / np.maximum(self.out_of_bag.sum(axis=0, dtype=np.int16), 1)
        for foreign in (slice(self.own.start), slice(self.own.stop, None)):
            totals += along_paths(self.leaf[foreign], steps[:, foreign])
        return totals


class SiteTerms:
    """Terms are centred at the site, and zero at splits on a feature that it lacks."""

    def __init__(self, site: Site, pool: PooledShapes) -> None:
        self.splits, patients = pool.splits, len(site.cohort)
        self.held = self.splits.held(tuple(site.cohort.features))
        self.steps = self.splits.steps * self.held[..., None]
        self.columns = np.array([site.cohort.positions.get(name, -1) for name in pool.shapes.features])
        counts, names = [*pool.sources.values(), 0], [*pool.sources, site.name]
        first, trees = sum(counts[: names.index(site.name)]), counts[names.index(site.name)]
        in_bag = (
            bags(site, trees, pool.context.settings.max_samples) if trees else np.empty((0, patients), bool)
        )
        self.X_binned = self._binned(site)
        self.paths = Paths(self.leaves(self.X_binned), slice(first, first + trees), ~in_bag)

        self._mean = self._sums(np.full((1, patients), 1 / patients))
        (self.squared_norms,) = self.weighted_squares(np.ones(self._mean.shape))
        self.shrinkage = pool.clip / np.maximum(np.sqrt(self.squared_norms), pool.clip)
        """Long rows are shortened before they meet a residual, or clipping would shrink only their events."""

    def leaves(self, X_binned: np.ndarray) -> np.ndarray:
        return self.splits.leaves(X_binned, None if self.held.all() else self.held)

    def weighted_squares(self, weights: np.ndarray) -> np.ndarray:
        """(outputs, patients): each patient's squared terms, added up with (outputs, trees, splits)."""
        squares = weighted(self.steps**2 - 2 * self._mean[0, ..., None] * self.steps, weights)
        constant = (weights * self._mean**2).sum(axis=(1, 2))
        return np.asarray(np.maximum(along_paths(self.paths.leaf, squares) + constant[:, None], 0))

    def log_ratios(self, coefficients: np.ndarray) -> np.ndarray:
        """(outputs, patients), up to a constant, from (outputs, trees, splits)."""
        return along_paths(self.paths.leaf, weighted(self.steps, coefficients))

    def weighted_sums(self, weights: np.ndarray) -> np.ndarray:
        """(outputs, trees, splits) from (outputs, patients)."""
        return self._sums(weights - weights.mean(axis=1, keepdims=True))

    def _sums(self, weights: np.ndarray) -> np.ndarray:
        sides = on_sides(self.paths.leaf, weights, self.held.shape[1])
        sides *= self.steps
        return np.asarray(sides[..., 0] + sides[..., 1])

    def _binned(self, site: Site) -> np.ndarray:
        bins, held, X = self.splits.grid.bins, self.columns >= 0, site.cohort.X
        if held.all():
            return bins.apply(X, self.columns)
        X_binned = np.zeros((len(bins) + COINS, len(X)), dtype=np.uint8)
        X_binned[: len(bins)][held] = bins.only(held).apply(X, self.columns[held])
        X_binned[len(bins) :] = site.rng("forest coins").integers(
            MISSING + 1, size=(COINS, len(X)), dtype=np.uint8
        )
        return X_binned


@dataclass(frozen=True)
class Gradient:
    """For the gate: a patient contributes their terms times their residual, once for each output."""

    terms: SiteTerms
    residuals: np.ndarray
    """(outputs, patients)."""

    def norms(self) -> np.ndarray:
        return np.asarray(np.sqrt(self.terms.squared_norms * (self.residuals**2).sum(axis=0)))

    def weighted_sum(self, weight: np.ndarray) -> np.ndarray:
        return self.terms.weighted_sums(self.residuals * weight).ravel()

    def dot(self, coefficients: np.ndarray) -> np.ndarray:
        products = self.terms.log_ratios(coefficients.reshape(-1, *self.terms.held.shape))
        return np.asarray(((products - products.mean(axis=1, keepdims=True)) * self.residuals).sum(axis=0))
