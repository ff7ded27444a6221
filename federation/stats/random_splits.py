"""The split of a small node: the best of one random split for each feature, as in extremely randomised trees.

Among few patients the best threshold mostly follows chance, and finding it would take most of a tree's time.
"""

import numpy as np

from federation.stats.binning import MISSING
from federation.stats.kernels import inlined_kernel
from federation.stats.random import scrambled
from federation.stats.splitting import MISSING_BIT, ONE

_HALF, _LOW = np.uint64(32), np.uint64(2**32 - 1)


@inlined_kernel
def random_split(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    features: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
    min_leaf: int,
    state: np.uint64,
) -> tuple[float, int, np.uint64]:
    """(the node's events, feature, the bins that go right), by the score that `best_split` uses.

    One pass over the rows serves four features, since their sums do not wait for each other.
    """
    best_gain, best_feature, best_right = 1e-9, np.int64(-1), np.uint64(0)
    observed, last = 0.0, len(features) - 1
    for first in range(0, len(features), 4):
        a, b = np.uint64(features[first]), np.uint64(features[min(first + 1, last)])
        c, d = np.uint64(features[min(first + 2, last)]), np.uint64(features[min(first + 3, last)])
        seed = state ^ np.uint64(first)
        right_a = _part_two_rows(X_binned, is_category, a, rows, seed)
        right_b = _part_two_rows(X_binned, is_category, b, rows, seed ^ np.uint64(1))
        right_c = _part_two_rows(X_binned, is_category, c, rows, seed ^ np.uint64(2))
        right_d = _part_two_rows(X_binned, is_category, d, rows, seed ^ np.uint64(3))
        whole = on_a = on_b = on_c = on_d = (0.0, 0.0, 0.0)
        for row in rows:
            own = np.float64(counts[row, 0]), np.float64(counts[row, 1])
            whole = _added(whole, own, ONE)
            on_a = _added(on_a, own, right_a >> np.uint64(X_binned[a, row]))
            on_b = _added(on_b, own, right_b >> np.uint64(X_binned[b, row]))
            on_c = _added(on_c, own, right_c >> np.uint64(X_binned[c, row]))
            on_d = _added(on_d, own, right_d >> np.uint64(X_binned[d, row]))
        observed, expected, count = whole
        for feature, right, side in (
            (a, right_a, on_a),
            (b, right_b, on_b),
            (c, right_c, on_c),
            (d, right_d, on_d),
        ):
            excess = side[0] * expected - side[1] * observed
            gain = excess**2 / (side[1] * (expected - side[1]) + 1e-12)
            gain *= min(side[2], count - side[2]) >= min_leaf
            if gain > best_gain:
                best_gain, best_feature, best_right = gain, np.int64(feature), right
    return observed, int(best_feature), best_right


@inlined_kernel
def _added(totals: tuple, own: tuple, bits: np.uint64) -> tuple:
    """Observed events, expected events and patients, with a row's `own` if the lowest bit is set."""
    side = np.float64(np.int64(bits & ONE))
    return totals[0] + side * own[0], totals[1] + side * own[1], totals[2] + side


@inlined_kernel
def _part_two_rows(
    X_binned: np.ndarray, is_category: np.ndarray, feature: np.uint64, rows: np.ndarray, seed: np.uint64
) -> np.uint64:
    """The bins that go right in a split between two random rows. Other levels, and a tie, toss a coin.

    Missing values follow a third row, so that over many trees they fare like the average patient.
    """
    drawn, coins, size = scrambled(seed), scrambled(~seed), np.uint64(len(rows))
    one = X_binned[feature, rows[((drawn & _LOW) * size) >> _HALF]]
    other = X_binned[feature, rows[((drawn >> _HALF) * size) >> _HALF]]
    low, high = np.uint64(min(one, other)), np.uint64(max(one, other))
    last_left = low if high == MISSING else (low + high) >> ONE
    right = coins if is_category[feature] else ~ONE << last_left
    right = (right & ~(ONE << low)) | ((ONE << high) & (coins if low == high else ~np.uint64(0)))
    third = np.uint64(X_binned[feature, rows[(((drawn ^ coins) & _LOW) * size) >> _HALF]])
    return right if high == MISSING else (right & ~MISSING_BIT) | ((right >> third) << np.uint64(MISSING))
