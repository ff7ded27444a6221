"""The split of a large node of a forest: the best cut of any feature tried, by the log-rank score."""

import numpy as np

from federation.stats.binning import MISSING
from federation.stats.kernels import inlined_kernel
from federation.stats.splitting import (
    ANY_CUT,
    COUNT,
    EXPECTED,
    LEAST_GAIN,
    RESIDUAL,
    add_to_bin,
    best_cut,
)

SPLIT_RIDGE = 1e-6


@inlined_kernel
def searched_split(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    features: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    min_leaf: int,
    histograms: np.ndarray,
    order: np.ndarray,
) -> tuple[float, int, np.uint64]:
    """(the node's events, feature, the bins that go right), as `fill_stats` and `best_split` would give.

    One pass over the rows fills the four `histograms`, each for a feature.
    """
    best_gain, best_feature, best_right = LEAST_GAIN, np.int64(-1), np.uint64(0)
    observed, last = 0.0, len(features) - 1
    for first in range(0, len(features), 4):
        a, b = np.uint64(features[first]), np.uint64(features[min(first + 1, last)])
        c, d = np.uint64(features[min(first + 2, last)]), np.uint64(features[min(first + 3, last)])
        observed, expected = 0.0, 1e-300
        for row in rows:
            own = np.float64(counts[row, 0]), np.float64(counts[row, 1]), 1.0, 0.0
            observed, expected = observed + own[0], expected + own[1]
            add_to_bin(histograms[0], np.uint64(X_binned[a, row]), own)
            add_to_bin(histograms[1], np.uint64(X_binned[b, row]), own)
            add_to_bin(histograms[2], np.uint64(X_binned[c, row]), own)
            add_to_bin(histograms[3], np.uint64(X_binned[d, row]), own)
        ratio, totals = observed / expected, (0.0, observed, float(len(rows)))
        for place in range(4):
            histogram, feature, seen = histograms[place], features[min(first + place, last)], np.uint64(0)
            for held in range(MISSING + 1):
                histogram[held, EXPECTED] *= ratio
                histogram[held, RESIDUAL] -= histogram[held, EXPECTED]
                seen |= np.uint64(histogram[held, COUNT] > 0) << np.uint64(held)
            gain, right = best_cut(
                histogram,
                seen,
                totals,
                is_category[feature],
                best_gain,
                float(min_leaf),
                SPLIT_RIDGE,
                ANY_CUT,
                order,
            )
            if right and first + place <= last:
                best_gain, best_feature, best_right = gain, np.int64(feature), right
    return observed, int(best_feature), best_right
