"""The study's bins, on which every site applies every shape."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
from pydantic import model_validator

from federation.models.bins import Bins
from federation.models.cuts import commonest_levels
from federation.models.marginals import Marginals, bounds
from federation.protocol.messages import Float64s, Message
from federation.stats.binning import MAX_CUTS, MISSING
from federation.study.dictionary import Feature

LEAST_SHARE = 1e-3
"""Of a bin. Noise can hide a rare level from the histograms, and a split must still be able to find it."""


class Grid(Message):
    bins: Bins
    shares: Float64s
    """(features, MISSING + 1): the patients in each bin, of those at sites that collect the feature."""
    collected: Float64s
    """(features,): the share of the study's patients who are at those sites."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shares.shape != (len(self.bins), MISSING + 1) or self.collected.shape != (len(self.bins),):
            raise ValueError("each feature needs the shares of its bins")
        if (self.shares < 0).any() or not np.allclose(self.shares.sum(axis=1), 1):
            raise ValueError("a feature's shares must add up to one")
        if ((self.collected <= 0) | (self.collected > 1)).any():
            raise ValueError("each feature must be collected somewhere")
        return self

    @classmethod
    def of(
        cls, marginals: Marginals, dictionary: Mapping[str, Feature], names: Sequence[str], patients: int
    ) -> Self:
        features = {name: dictionary[name] for name in names}
        shares, cuts = np.zeros((len(names), MISSING + 1)), []
        for row, (name, feature) in zip(shares, features.items(), strict=True):
            if feature.is_category:
                cuts.append(commonest_levels(marginals.shares(name)))
                found = marginals.shares(name)[cuts[-1]]
            else:
                cuts.append(_cuts(marginals, name, feature))
                found = np.diff(marginals.share_below(name, cuts[-1]), prepend=0, append=1)
            missing = marginals.missing[marginals.positions[name]]
            row[: len(found)] = np.maximum(found, LEAST_SHARE) * (1 - missing)
            row[MISSING] = 1 - found.sum() * (1 - missing)
        shares = np.where(shares > 1e-9, shares, 0)
        collecting = marginals.patients[[marginals.positions[name] for name in names]]
        return cls(
            bins=Bins.of(features, cuts),
            shares=shares / shares.sum(axis=1, keepdims=True),
            collected=np.clip((collecting + 1) / (patients + 1), 0, 1),
        )

    def draw(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """`X_binned` of synthetic rows, whose features are independent."""
        offset = np.arange(len(self.bins))[:, None]
        drawn = np.searchsorted(
            (self.shares.cumsum(axis=1) + offset).ravel(), offset + rng.random((len(offset), rows))
        )
        return np.clip(drawn - (MISSING + 1) * offset, 0, MISSING).astype(np.uint8)


def _cuts(marginals: Marginals, name: str, feature: Feature) -> np.ndarray:
    low, high = bounds(feature)
    if feature.integer and high - low <= MAX_CUTS:
        return np.arange(np.ceil(low), np.floor(high)) + 0.5
    return marginals.cutoffs(name, np.arange(1, MISSING) / MISSING)
