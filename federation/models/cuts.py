"""Cuts from a site's own rows: round numbers that no single patient sets."""

from collections.abc import Mapping

import numpy as np

from federation.models.bins import Bins
from federation.stats.binning import MAX_CUTS
from federation.study.dictionary import Feature


def choose_bins(X: np.ndarray, features: Mapping[str, Feature], rows: np.ndarray, min_cell: int) -> Bins:
    """Bins for those `rows` of a matrix coded like `Cohort.X`.

    A cut is the roundest number between two quantiles that lie at least `min_cell` patients apart, and has
    as many patients on either side. A level gets a bin when `min_cell` patients have it, so with zero
    every declared level does, up to the limit.
    """
    is_category = np.array([feature.is_category for feature in features.values()], dtype=bool)
    cuts = np.full((len(features), MAX_CUTS), np.nan)
    for position, feature in enumerate(features.values()):
        if feature.is_category:
            codes = X[rows, position]
            patients = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(feature.levels))
            levels = commonest_levels(patients, min_cell)
            cuts[position, : len(levels)] = levels
    numbers = np.flatnonzero(~is_category)
    # Many short columns at a time, or one long one.
    width = max(1, 2**18 // max(len(rows), 1))
    for first in range(0, len(numbers) if len(rows) else 0, width):
        block = numbers[first : first + width]
        ascending = np.sort(X.T[block].take(rows, axis=1))
        found = _quantile_cuts(ascending, max(min_cell, 1))
        whole = ((ascending == np.floor(ascending)) | np.isnan(ascending)).all(axis=1)
        found[whole] = np.floor(found[whole]) + 0.5
        found[:, 1:][found[:, 1:] == found[:, :-1]] = np.nan
        cuts[block, : found.shape[1]] = found
    made = ~np.isnan(cuts)
    return Bins(features=tuple(features), is_category=is_category, counts=made.sum(axis=1), cuts=cuts[made])


def commonest_levels(patients: np.ndarray, min_cell: int = 0) -> np.ndarray:
    """The positions of the levels that get a bin, from each level's patients or share."""
    commonest = np.argsort(-patients, kind="stable")[:MAX_CUTS]
    return np.sort(commonest[patients[commonest] >= min_cell])


def _quantile_cuts(ascending: np.ndarray, min_cell: int) -> np.ndarray:
    """(features, MAX_CUTS), with NaN for no cut, from each feature's sorted values, NaN last."""
    span = np.maximum(_recorded(ascending) - 2 * min_cell + 1, 0)
    gaps = np.clip(span // min_cell, 1, MAX_CUTS)
    ranks = min_cell - 1 + np.minimum(np.arange(MAX_CUTS + 1), gaps) * span // gaps
    quantiles = _at(ascending, ranks)
    apart = quantiles[:, :-1] < quantiles[:, 1:]
    cuts = np.full(apart.shape, np.nan)
    cuts[apart] = _roundest(quantiles[:, :-1][apart], quantiles[:, 1:][apart])
    return cuts


def _recorded(ascending: np.ndarray) -> np.ndarray:
    return np.asarray((~np.isnan(ascending)).sum(axis=1, keepdims=True))


def _at(ascending: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return np.take_along_axis(ascending, np.minimum(ranks, ascending.shape[1] - 1), axis=1)


def _roundest(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The multiple of the largest round step strictly between each pair; NaN where floats hold none."""
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log10(high - low)) - 1
        # Dividing by a power of ten gives the float that prints as the round number.
        up, down = 10 ** np.maximum(exponent, 0), 10 ** np.maximum(-exponent, 0)
        middle = (low + high) / 2 * down / up
        roundest = np.full(low.shape, np.nan)
        for step in (5, 10, 20, 50, 100):
            cut = np.rint(middle / step) * step * up / down
            roundest = np.where((low < cut) & (cut < high), cut, roundest)
    return roundest
