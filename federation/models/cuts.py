"""Cuts from a site's own rows that are safe to share: round numbers that no single patient sets."""

from collections.abc import Mapping

import numpy as np

from federation.models.bins import Bins
from federation.stats.binning import MAX_CUTS
from federation.study.dictionary import Feature

PATIENTS_PER_FEATURE = 200
"""Quantiles of many features, each of few patients, would together tell who is among those patients."""

_OUTWARD = np.array([*range(12), 13, 15, 17, 20, 25, 30, 40, 50, 70, 100, 150, 200, 300, 500, 1000])
_LATTICE = np.concatenate([-_OUTWARD[::-1] - 0.5, _OUTWARD + 0.5])
"""In steps from a centre: even where most patients are, and ever wider into the tails."""


def choose_bins(
    X: np.ndarray,
    features: Mapping[str, Feature],
    rows: np.ndarray,
    min_cell: int,
    secret: np.random.Generator | None = None,
) -> Bins:
    """Bins for those `rows` of a matrix coded like `Cohort.X`.

    A cut is the roundest number between two quantiles that lie at least `min_cell` patients apart, and has
    as many patients on either side. A level gets a bin when `min_cell` patients have it.

    Bins that will be shared take a `secret`. A site with fewer than PATIENTS_PER_FEATURE then cuts on a
    lattice instead, which follows its patients only through a dithered, round centre and step.
    """
    is_category = np.array([feature.is_category for feature in features.values()], dtype=bool)
    cuts = np.full((len(features), MAX_CUTS), np.nan)
    for position in np.flatnonzero(is_category):
        levels = _common_levels(X[rows, position], min_cell)
        cuts[position, : len(levels)] = levels
    numbers = np.flatnonzero(~is_category)
    # Many short columns at a time, or one long one.
    width = max(1, 2**18 // max(len(rows), 1))
    for first in range(0, len(numbers) if len(rows) else 0, width):
        block = numbers[first : first + width]
        ascending = np.sort(X.T[block].take(rows, axis=1))
        if secret is not None and len(rows) < PATIENTS_PER_FEATURE * len(numbers):
            found = _lattice_cuts(ascending, min_cell, secret)
        else:
            found = _quantile_cuts(ascending, min_cell)
        whole = ((ascending == np.floor(ascending)) | np.isnan(ascending)).all(axis=1)
        found[whole] = np.floor(found[whole]) + 0.5
        found[:, 1:][found[:, 1:] == found[:, :-1]] = np.nan
        cuts[block, : found.shape[1]] = found
    made = ~np.isnan(cuts)
    return Bins(features=tuple(features), is_category=is_category, counts=made.sum(axis=1), cuts=cuts[made])


def _common_levels(codes: np.ndarray, min_cell: int) -> np.ndarray:
    patients = np.bincount(codes[~np.isnan(codes)].astype(np.int64))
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


def _lattice_cuts(ascending: np.ndarray, min_cell: int, secret: np.random.Generator) -> np.ndarray:
    """As `_quantile_cuts`. The step follows the lower quartile of the distances from the median."""
    recorded = _recorded(ascending)
    median = _at(ascending, recorded // 2)
    distances = np.sort(np.where(ascending == median, np.nan, np.abs(ascending - median)))
    scale = _at(distances, np.maximum(_recorded(distances) // 4, min_cell - 1))
    scale[(recorded < 2 * min_cell) | (_recorded(distances) < min_cell)] = np.nan
    stretch, shift = secret.uniform(-0.5, 0.5, (2, *scale.shape))
    rough = scale / np.clip(np.sqrt(recorded) / 6, 1.5, 5) * 2**stretch
    # A feature with two values needs a cut between them, however few its patients.
    rough = np.where(scale == _at(distances, _recorded(distances) - 1), np.minimum(rough, scale / 1.6), rough)
    with np.errstate(all="ignore"):
        power = 10 ** np.floor(np.log10(rough))
        step = power * np.array([1, 2, 5, 10])[np.searchsorted([1.4, 3.2, 7.1], rough / power)]
        centre = 5 * np.rint(median / (5 * step) + shift)
        cuts = (centre + _LATTICE) * step
    return np.where(np.isfinite(cuts), cuts, np.nan)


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
