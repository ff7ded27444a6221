"""Features as bytes: the representation that every tree is grown on."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from federation.protocol.messages import Bools, Float64s, Message, UInt8s
from federation.protocol.releases import Public
from federation.stats.binning import MAX_CUTS, fill_bins
from federation.study.dictionary import Feature


class Bins(Message):
    """How each of some features is cut into bins.

    A number's bin counts its cuts strictly below it, so `bin <= k` means `value <= cuts[k]`. A category's
    cuts are the levels that have a bin, in the order of their bins; any other level counts as missing.
    """

    features: tuple[str, ...]
    is_category: Bools
    counts: UInt8s
    """How many cuts each feature has."""
    cuts: Annotated[Float64s, Public]
    """Each feature's ascending cuts, one after another. They are round already, and must stay apart."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.counts.shape == self.is_category.shape == (len(set(self.features)),) == (len(self),):
            raise ValueError("each feature must be listed once, with its type and number of cuts")
        if (self.counts > MAX_CUTS).any() or self.cuts.shape != (self.counts.sum(),):
            raise ValueError(f"each feature must have the cuts that it announces, at most {MAX_CUTS}")
        return self

    @classmethod
    def of(cls, features: Mapping[str, Feature], cuts: Sequence[np.ndarray]) -> Self:
        return cls(
            features=tuple(features),
            is_category=np.array([feature.is_category for feature in features.values()], dtype=bool),
            counts=np.array([len(each) for each in cuts], dtype=np.int64),
            cuts=np.concatenate([np.empty(0), *cuts]),
        )

    @staticmethod
    def side_by_side(parts: Sequence["Bins"]) -> "Bins":
        """For applying several sites' bins at once. Features may repeat, so it is no message to send."""
        return Bins.model_construct(
            features=tuple(name for part in parts for name in part.features),
            is_category=np.concatenate([part.is_category for part in parts]),
            counts=np.concatenate([part.counts for part in parts]),
            cuts=np.concatenate([part.cuts for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.features)

    def only(self, kept: np.ndarray) -> "Bins":
        """The features where `kept`, a boolean mask, is true."""
        return Bins.model_construct(
            features=tuple(compress(self.features, kept)),
            is_category=self.is_category[kept],
            counts=self.counts[kept],
            cuts=self.cuts[np.repeat(kept, self.counts)],
        )

    def apply(self, X: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """`X_binned`, (features, patients) uint8, from those `columns` of a matrix coded like `Cohort.X`."""
        columns = np.arange(len(self)) if columns is None else columns
        X_binned = np.empty((len(self), len(X)), dtype=np.uint8)
        by_feature = np.require(X.T, np.float64, ["C", "W"])
        fill_bins(by_feature, columns, self.is_category, self.counts, self.cuts, X_binned)
        return X_binned
