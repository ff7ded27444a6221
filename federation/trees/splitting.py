"""The search for a node's best split, and the partition of its rows.

A split is a feature and the set of its bins that go right, held as the bits of one word. That one form
covers a threshold, a subset of levels and the direction of missing values.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from federation.kernels import kernel
from federation.trees.binning import MISSING

RESIDUAL, EXPECTED, COUNT = range(3)
"""The columns of `stats`: observed minus expected, the expected count or curvature, and patients."""

ONE = np.uint64(1)
MISSING_BIT = ONE << np.uint64(MISSING)

FREE_LEVELS = 5
GAIN_PER_LEVEL = 0.6
"""By chance alone, the best subset of k levels gains about 0.6 k. Past the few levels at which that equals
a number's best cut, it is taken off, or a category with many levels would win every node."""


def workspace() -> tuple[np.ndarray, np.ndarray]:
    """The `histogram` and `order` that `best_split` works in. Each thread needs its own."""
    return np.zeros((MISSING + 1, 4)), np.zeros(MISSING + 1, dtype=np.uint64)


@kernel
def best_split(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    features: np.ndarray,
    rows: np.ndarray,
    stats: np.ndarray,
    min_leaf: float,
    ridge: float,
    histogram: np.ndarray,
    order: np.ndarray,
) -> tuple[float, int, np.uint64]:
    """The best split of a node on one of `features`: (gain, feature, the bins that go right).

    `stats[i]`, four float64 wide, describes `rows[i]`. With R and E the sums of its first two columns, a
    side scores R^2 / (E + ridge), and the gain is what the two sides score above the whole node. Each side
    holds a COUNT of at least `min_leaf`. The feature is -1 when no split gains anything.

    Low values go left. A threshold lies midway across bins that are empty in this node, and levels or
    missing values that the node has not seen follow the larger side.
    """
    residual = expected = count = 0.0
    for i in range(len(rows)):
        residual += stats[i, RESIDUAL]
        expected += stats[i, EXPECTED]
        count += stats[i, COUNT]
    unsplit = residual**2 / (expected + ridge)
    best_gain, best_feature, best_count = 1e-12, -1, 0.0
    best_left = best_seen = np.uint64(0)

    for feature in features:
        seen = np.uint64(0)
        for i in range(len(rows)):
            held = np.uint64(X_binned[np.uint64(feature), rows[i]])
            seen |= ONE << held
            histogram[held, RESIDUAL] += stats[i, RESIDUAL]
            histogram[held, EXPECTED] += stats[i, EXPECTED]
            histogram[held, COUNT] += stats[i, COUNT]

        bins, pending = 0, seen
        while pending:
            order[bins] = trailing_zeros(pending)
            pending &= pending - ONE
            bins += 1
        floor = unsplit
        if is_category[feature]:
            _sort_by_risk(histogram, order, bins)
            floor += GAIN_PER_LEVEL * max(0, bins - FREE_LEVELS)

        # A number's missing values come last in `order`, so a second scan starts with them on the left.
        scans = 2 if seen & MISSING_BIT and not is_category[feature] else 1
        for scan in range(scans):
            left = MISSING_BIT if scan else np.uint64(0)
            left_residual = scan * histogram[MISSING, RESIDUAL]
            left_expected = scan * histogram[MISSING, EXPECTED]
            left_count = scan * histogram[MISSING, COUNT]
            for position in range(bins - 1 - scan):
                held = order[position]
                left |= ONE << held
                left_residual += histogram[held, RESIDUAL]
                left_expected += histogram[held, EXPECTED]
                left_count += histogram[held, COUNT]
                gain = (
                    left_residual**2 / (left_expected + ridge)
                    + (residual - left_residual) ** 2 / (expected - left_expected + ridge)
                    - floor
                )
                if (gain > best_gain) & (min(left_count, count - left_count) >= min_leaf):
                    best_gain, best_feature, best_count = gain, feature, left_count
                    best_left, best_seen = left, seen

        for position in range(bins):
            for column in range(4):
                histogram[order[position], column] = 0.0

    if best_feature < 0:
        return 0.0, -1, np.uint64(0)
    right = best_seen & ~best_left
    unseen_right = ~best_seen if 2 * best_count < count else np.uint64(0)
    if is_category[best_feature]:
        return best_gain, best_feature, right | unseen_right
    return best_gain, best_feature, _above_gap(best_left, right) | ((right | unseen_right) & MISSING_BIT)


@kernel
def _sort_by_risk(histogram: np.ndarray, order: np.ndarray, bins: int) -> None:
    """Order levels by shrunken residual, after which the best subset is a prefix."""
    for position in range(bins):
        held = order[position]
        risk = histogram[held, RESIDUAL] / (histogram[held, EXPECTED] + 1.0)
        histogram[held, 3] = risk
        place = position
        while place and histogram[order[place - 1], 3] > risk:
            order[place] = order[place - 1]
            place -= 1
        order[place] = held


@kernel
def _above_gap(left: np.uint64, right: np.uint64) -> np.uint64:
    """A number's bins from midway between those seen on the left and those seen on the right."""
    if not right & ~MISSING_BIT:
        return np.uint64(0)
    first_right = np.int64(trailing_zeros(right))
    last_left = first_right - 1
    while not (left >> np.uint64(last_left)) & ONE:
        last_left -= 1
    return MISSING_BIT - (ONE << np.uint64((last_left + first_right + 1) // 2))


@kernel
def partition(column: np.ndarray, goes_right: np.uint64, rows: np.ndarray, spare: np.ndarray) -> int:
    """Move the rows that go left to the front of `rows`, keeping each side's order; return their number."""
    left = right = np.uint64(0)
    for i in range(len(rows)):
        row = rows[i]
        side = (goes_right >> np.uint64(column[row])) & ONE
        rows[left] = spare[right] = row
        left += ONE - side
        right += side
    for moved in range(right):
        rows[left + np.uint64(moved)] = spare[moved]
    return np.int64(left)
