"""Features as bytes: the representation that every tree is grown on."""

from collections.abc import Mapping, Sequence

import numpy as np

from federation.study.dictionary import Feature

MISSING = 255
"""The bin of a missing value, which leaves 255 bins or levels to a feature."""


def bin_columns(X: np.ndarray, features: Mapping[str, Feature], cuts: Sequence[np.ndarray]) -> np.ndarray:
    """`X_binned`, (features, patients) uint8, from a matrix coded like `Cohort.X`.

    A number's bin counts its ascending `cuts` strictly below it, so `bin <= k` means `value <= cuts[k]`.
    A category's bin is its level, and its cuts are ignored.
    """
    X_binned = np.empty(X.shape[::-1], dtype=np.uint8)
    for position, feature in enumerate(features.values()):
        column = X[:, position]
        bins = column if feature.is_category else np.searchsorted(cuts[position], column)
        X_binned[position] = np.where(np.isnan(column), MISSING, bins)
    return X_binned
