"""Values as bin numbers, a byte each."""

import numpy as np

from federation.stats.kernels import kernel

MISSING = 63
"""The bin of a missing value. With 64 bins to a feature, any set of them is one 64-bit word."""
MAX_CUTS = MISSING - 1


@kernel
def fill_bins(
    by_feature: np.ndarray,
    columns: np.ndarray,
    is_category: np.ndarray,
    counts: np.ndarray,
    cuts: np.ndarray,
    X_binned: np.ndarray,
) -> None:
    padded = np.empty(MISSING + 1)
    first = 0
    for feature in range(len(columns)):
        for position in range(MISSING + 1):
            padded[position] = cuts[first + position] if position < counts[feature] else np.inf
        first += counts[feature]
        for row in range(X_binned.shape[1]):
            value = by_feature[columns[feature], row]
            below = 0
            for half in range(5, -1, -1):
                below += (padded[below + (1 << half) - 1] < value) << half
            known = padded[below] == value if is_category[feature] else value == value
            X_binned[feature, row] = below if known else MISSING
