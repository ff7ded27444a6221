"""Cut-offs that all sites share: round numbers near the quantiles of the study's noisy histograms."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import model_validator

from federation.models.bins import Bins
from federation.models.marginals import Marginals, bounds, public_edges
from federation.protocol.messages import Float64s, Message
from federation.stats.binning import MAX_CUTS
from federation.study.dictionary import Feature

QUANTILES = np.arange(1, MAX_CUTS) / MAX_CUTS
FINE_BINS = 250
"""Quantiles are rounded to a public grid this fine."""
WINSORISED = 0.025
SHORT_SCALE = 32
"""A whole number with so few values is cut at each of them."""


class Cutoffs(Message):
    bins: Bins
    low: Float64s
    high: Float64s
    """Where each feature's linear term is winsorised."""
    centre: Float64s
    scale: Float64s
    """The mean and standard deviation of the winsorised value."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        shapes = {values.shape for values in (self.low, self.high, self.centre, self.scale)}
        if shapes != {(len(self.bins),)} or (self.low > self.high).any() or (self.scale <= 0).any():
            raise ValueError("each feature needs ascending bounds, a centre and a positive scale")
        return self

    @classmethod
    def of(cls, features: Mapping[str, Feature], marginals: Marginals, grid: bool = False) -> Self:
        """With `grid`, numbers are cut evenly across their declared ranges."""
        cuts, limits = [], np.empty((4, len(features)))
        levels = np.clip((np.arange(200) + 0.5) / 200, WINSORISED, 1 - WINSORISED)
        for position, (name, feature) in enumerate(features.items()):
            low, high = bounds(feature)
            values = marginals.quantiles(name, levels)
            if feature.is_category:
                cuts.append(np.sort(np.argsort(-marginals.shares(name), kind="stable")[:MAX_CUTS]) + 0.0)
            elif grid or (feature.integer and high - low <= SHORT_SCALE):
                cuts.append(public_edges(feature, MAX_CUTS))
            else:
                cuts.append(_rounded(marginals.quantiles(name, QUANTILES), feature))
                rounded = _rounded(values[[0, -1]], feature)
                low, high = rounded if len(rounded) == 2 else (low, high)
            values = values.clip(low, high)
            limits[:, position] = low, high, values.mean(), values.std() if np.ptp(values) else high - low
        return cls(
            bins=Bins.of(features, cuts), low=limits[0], high=limits[1], centre=limits[2], scale=limits[3]
        )


def _rounded(values: np.ndarray, feature: Feature) -> np.ndarray:
    grid = public_edges(feature, FINE_BINS)
    return np.asarray(grid[np.unique(np.searchsorted((grid[1:] + grid[:-1]) / 2, values))])
