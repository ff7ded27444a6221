"""The search for a node's best split, and the partition of its rows.

A split is a feature and the set of its bins that go right, held as the bits of one word. That one form
covers a threshold, a subset of levels and the direction of missing values.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from federation.stats.binning import MISSING
from federation.stats.kernels import inlined_kernel, kernel
from federation.stats.random import next_uniform

RESIDUAL, EXPECTED, COUNT = range(3)
"""The columns of `stats`: observed minus expected, the expected count or curvature, and patients."""

ONE = np.uint64(1)
MISSING_BIT = ONE << np.uint64(MISSING)

ANY_CUT = -1.0
"""The `quantile` that lets `best_split` try every threshold."""

LEAST_GAIN = 1e-12
FREE_LEVELS = 5
GAIN_PER_LEVEL = 0.6
"""By chance alone, the best subset of k levels gains about 0.6 k. Past the few levels at which that equals
a number's best cut, it is taken off, or a category with many levels would win every node."""


def workspace(*histograms: int) -> tuple[np.ndarray, np.ndarray]:
    """The `histogram`, or so many, and the `order` that a search works in. Each thread needs its own."""
    shape = (*histograms, MISSING + 1, 4)
    # A bin that straddles two cache lines takes several times as long to add to.
    room = np.zeros(math.prod(shape) + 3)
    aligned = room[-room.ctypes.data % 32 // room.itemsize :][: math.prod(shape)]
    return aligned.reshape(shape), np.zeros(MISSING + 1, dtype=np.uint64)


@intrinsic
def add_to_bin(typing: Any, histogram: Any, at: Any, terms: Any) -> Any:
    """`histogram[at] += terms`, four floats, as the one vector instruction that numba does not find."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), 4)
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.gep(
            builder.bitcast(array.data, vector.as_pointer()), [arguments[1]], source_etype=vector
        )
        term = ir.Constant(vector, None)
        for lane in range(4):
            term = builder.insert_element(
                term, builder.extract_value(arguments[2], lane), ir.IntType(32)(lane)
            )
        builder.store(builder.fadd(builder.load(address, typ=vector, align=8), term), address, align=8)

    return types.void(types.float64[:, ::1], types.uint64, types.UniTuple(types.float64, 4)), generate


@kernel
def fill_stats(counts: np.ndarray, rows: np.ndarray, stats: np.ndarray) -> float:
    """A node's log-rank `stats`, from each row's observed and expected events; return its events.

    The node's hazard is taken to be a multiple of the cohort's, so no node needs risk sets of its own.
    """
    observed, expected = 0.0, 1e-300
    for row in rows:
        observed += counts[row, 0]
        expected += counts[row, 1]
    ratio = observed / expected
    for i in range(len(rows)):
        stats[i, EXPECTED] = ratio * counts[rows[i], 1]
        stats[i, RESIDUAL], stats[i, COUNT] = counts[rows[i], 0] - stats[i, EXPECTED], 1.0
    return observed


@inlined_kernel
def draw_features(state: np.uint64, candidates: np.ndarray, begin: int, stop: int) -> np.uint64:
    """Fill `candidates[begin:stop]` at random from those not yet drawn; return the generator's state."""
    for position in range(begin, stop):
        state, uniform = next_uniform(state)
        other = position + int(uniform * (len(candidates) - position))
        candidates[position], candidates[other] = candidates[other], candidates[position]
    return state


@kernel
def best_split(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    features: np.ndarray,
    rows: np.ndarray,
    stats: np.ndarray,
    min_leaf: float,
    ridge: float,
    quantile: float,
    histogram: np.ndarray,
    order: np.ndarray,
) -> tuple[float, int, np.uint64]:
    """The best split of a node on one of `features`: (gain, feature, the bins that go right).

    `stats[i]`, four float64 wide, describes `rows[i]`. With R and E the sums of its first two columns, a
    side scores R^2 / (E + ridge), and the gain is what the two sides score above the whole node. Each side
    holds a COUNT of at least `min_leaf`. The feature is -1 when no split gains anything.
    Unless it is ANY_CUT, a number is cut only at that `quantile` of the range that `min_leaf` allows.

    Low values go left. A threshold lies midway across bins that are empty in this node, and levels or
    missing values that the node has not seen follow the larger side.
    """
    residual = expected = count = 0.0
    for i in range(len(rows)):
        residual += stats[i, RESIDUAL]
        expected += stats[i, EXPECTED]
        count += stats[i, COUNT]
    best_gain, best_feature, best_right = LEAST_GAIN, -1, np.uint64(0)
    for feature in features:
        seen = np.uint64(0)
        for i in range(len(rows)):
            held = np.uint64(X_binned[np.uint64(feature), rows[i]])
            seen |= ONE << held
            add_to_bin(histogram, held, (stats[i, 0], stats[i, 1], stats[i, 2], stats[i, 3]))
        totals, by_risk = (residual, expected, count), is_category[feature]
        gain, right = best_cut(histogram, seen, totals, by_risk, best_gain, min_leaf, ridge, quantile, order)
        if right:
            best_gain, best_feature, best_right = gain, feature, right
    return best_gain * (best_feature >= 0), best_feature, best_right


@inlined_kernel
def best_cut(
    histogram: np.ndarray,
    seen: np.uint64,
    totals: tuple[float, float, float],
    by_risk: bool,
    best_gain: float,
    min_leaf: float,
    ridge: float,
    quantile: float,
    order: np.ndarray,
) -> tuple[float, np.uint64]:
    """The gain and the bins that go right: none, unless it beats `best_gain`. It empties `histogram`."""
    residual, expected, count = totals
    floor, too_few = residual**2 / (expected + ridge), max(min_leaf, 1e-6) * (1 - 1e-9)
    if by_risk:
        floor += GAIN_PER_LEVEL * max(0, _sort_by_risk(histogram, seen, order) - FREE_LEVELS)
    allowed = seen
    if quantile >= 0 and not by_risk:
        allowed = _nearest_cut(histogram, seen, min_leaf, quantile)
    to_beat, best_left, best_count = best_gain + floor, np.uint64(0), 0.0
    # A number's missing values come last among its bins, so an extra scan starts with them on the left.
    missing_left = np.uint64(0) if by_risk else seen & MISSING_BIT
    while True:
        left, position, is_extra = missing_left, 0, missing_left > 0
        left_residual = is_extra * histogram[MISSING, RESIDUAL]
        left_expected = is_extra * histogram[MISSING, EXPECTED] + ridge
        left_count = is_extra * histogram[MISSING, COUNT]
        pending = seen ^ missing_left
        while pending:
            held = order[position] if by_risk else np.uint64(trailing_zeros(pending))
            pending &= pending - ONE
            position += 1
            left |= ONE << held
            left_residual += histogram[held, RESIDUAL]
            left_expected += histogram[held, EXPECTED]
            left_count += histogram[held, COUNT]
            if not is_extra:
                histogram[held, RESIDUAL] = histogram[held, EXPECTED] = histogram[held, COUNT] = 0.0
            # Compared as a fraction, since dividing at every bin would take most of the time.
            right_expected = expected + 2 * ridge - left_expected
            above = left_residual**2 * right_expected + (residual - left_residual) ** 2 * left_expected
            below = left_expected * right_expected
            margin = min(above - to_beat * below, min(left_count, count - left_count) - too_few)
            if margin > 0 and (allowed >> held) & ONE:
                to_beat, best_left, best_count = above / below, left, left_count
        if not is_extra:
            break
        missing_left = np.uint64(0)

    if not best_left:
        return best_gain, np.uint64(0)
    right = seen & ~best_left
    unseen_right = ~seen if 2 * best_count < count else np.uint64(0)
    if by_risk:
        return to_beat - floor, right | unseen_right
    return to_beat - floor, _above_gap(best_left, right) | ((right | unseen_right) & MISSING_BIT)


@kernel
def _nearest_cut(histogram: np.ndarray, seen: np.uint64, min_leaf: float, quantile: float) -> np.uint64:
    """The bins that may end the left side: the one nearest the quantile, and the last, before the missing."""
    recorded = 0.0
    for held in range(MISSING):
        recorded += histogram[held, COUNT]
    beyond = -min_leaf - quantile * (recorded - 2 * min_leaf)
    least, nearest, last = np.inf, np.uint64(0), np.uint64(0)
    pending = seen & ~MISSING_BIT
    while pending:
        # Leaving out the last bin keeps a cut for a number that most patients have at its highest value.
        if last and abs(beyond) < least:
            least, nearest = abs(beyond), last
        last = ONE << np.uint64(trailing_zeros(pending))
        beyond += histogram[trailing_zeros(pending), COUNT]
        pending ^= last
    return nearest | last


@kernel
def _sort_by_risk(histogram: np.ndarray, seen: np.uint64, order: np.ndarray) -> int:
    """List the levels `seen` by shrunken residual, so that the best subset is a prefix; return how many."""
    levels = 0
    while seen:
        held = trailing_zeros(seen)
        seen &= seen - ONE
        risk = histogram[held, 3] = histogram[held, RESIDUAL] / (histogram[held, EXPECTED] + 1.0)
        place = levels
        while place and histogram[order[place - 1], 3] > risk:
            order[place] = order[place - 1]
            place -= 1
        order[place] = held
        levels += 1
    return levels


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


@inlined_kernel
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
    return np.int64(left)  # type: ignore[return-value]  # numba's `int` keeps a word unsigned
