"""Complete trees of a few levels, compiled. Node v's children are 2v + 1 and 2v + 2.

A shape names a feature and a quantile level at each node, and no value. `resolve_split` turns that into a set
of bins, on a site's own bins while it grows the shape and on the study's once the shape is pooled.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from federation.stats.binning import MISSING
from federation.stats.kernels import kernel
from federation.stats.random import next_uniform, scrambled
from federation.stats.splitting import (
    ANY_CUT,
    MISSING_BIT,
    ONE,
    best_split,
    draw_features,
    fill_stats,
    partition,
)

LEVELS = 32
"""A number is cut at a multiple of 1 / LEVELS of the values that reach its node."""

SQUARED_EVENTS_PER_FEATURE = 160
"""The choice among features tells of the patients who made it. A node with O events compares O^2 over this
many features, so with few events it takes one at random."""
EVENTS_TO_SEARCH = 200
"""With fewer events a node publishes a cut that it has not looked at."""


@kernel
def grow_shapes(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    shares: np.ndarray,
    counts: np.ndarray,
    in_bag: np.ndarray,
    seeds: np.ndarray,
    most_tried: int,
    scratch: tuple,
    shapes: tuple,
) -> None:
    """Grow a shape for each seed. `counts` is (outputs, patients, 2): observed and expected events."""
    rows, spare, stats, candidates, bounds, right_bins, histogram, order = scratch
    feature, level, subset = shapes
    for tree in range(len(seeds)):
        state, drawn, focus = seeds[tree], 0, counts[tree % len(counts)]
        for row in range(in_bag.shape[1]):
            rows[drawn] = row
            drawn += in_bag[tree, row]
        for position in range(len(candidates)):
            candidates[position] = position
        bounds[0, 0], bounds[0, 1] = 0, drawn
        for node in range(feature.shape[1]):
            start, end = bounds[node, 0], bounds[node, 1]
            among = rows[start:end]
            events = fill_stats(focus, among, stats)
            tried = max(1, min(int(events**2 / SQUARED_EVENTS_PER_FEATURE), most_tried))
            state = draw_features(state, candidates, 0, tried)
            state, quantile = next_uniform(state)
            state, fresh = next_uniform(state)
            chosen, found, searches = candidates[0], np.uint64(0), events >= EVENTS_TO_SEARCH
            if tried > 1 or searches:
                cut = ANY_CUT if searches else quantile
                _, best, found = best_split(
                    X_binned, is_category, candidates[:tried], among, stats, 1.0, 1.0, cut, histogram, order
                )
                chosen, searches = (best, searches) if best >= 0 else (chosen, False)
            reaching = _reaching(feature[tree], right_bins, node, chosen)
            values = reaching & ~MISSING_BIT
            if searches and not is_category[chosen]:
                fresh = _share(shares[chosen], values & ~found) / max(_share(shares[chosen], values), 1e-300)
                level[tree, node] = min(max(int(LEVELS * fresh + 0.5), 1), LEVELS - 1)
            else:
                level[tree, node] = 1 + int(fresh * (LEVELS - 1))
            # Levels and missing values go where chance sends them: few patients may stand behind either.
            for _ in range(8):
                state, _uniform = next_uniform(state)
                subset[tree, node] = word = scrambled(state)
                if _share(shares[chosen], values & word) and _share(shares[chosen], values & ~word):
                    break
            feature[tree, node] = chosen
            right_bins[node] = resolve_split(
                shares[chosen], is_category[chosen], reaching, level[tree, node], subset[tree, node]
            )
            if 2 * node + 2 < feature.shape[1]:
                middle = start + partition(X_binned[chosen], right_bins[node], among, spare)
                bounds[2 * node + 1, 0], bounds[2 * node + 1, 1] = start, middle
                bounds[2 * node + 2, 0], bounds[2 * node + 2, 1] = middle, end


@kernel
def resolve_split(
    shares: np.ndarray, is_category: bool, reaching: np.uint64, level: int, subset: np.uint64
) -> np.uint64:
    """The bins that go right. A number is cut as near its level as leaves some values on either side.

    Missing values go right as often as others do, so over many trees they fare like the average patient.
    """
    total = _share(shares, reaching & ~MISSING_BIT)
    below, least, last = 0.0, np.inf, MISSING - 1
    for held in range(MISSING):
        if (reaching >> np.uint64(held)) & ONE and shares[held] > 0:
            below += shares[held]
            distance = abs(below - total * level / LEVELS)
            if below < total * (1 - 1e-9) and distance < least:
                least, last = distance, held
    right = (subset if is_category else ~ONE << np.uint64(last)) & ~MISSING_BIT
    _, chance = next_uniform(subset)
    return right | MISSING_BIT if chance * total < _share(shares, reaching & right) else right


@kernel
def resolve_shapes(
    shares: np.ndarray, is_category: np.ndarray, shapes: tuple, goes_right: np.ndarray, left_share: np.ndarray
) -> None:
    """Fill each node's bins that go right, and its share that goes left if features are independent."""
    feature, level, subset = shapes
    for tree in range(len(feature)):
        for node in range(feature.shape[1]):
            chosen = feature[tree, node]
            reaching = _reaching(feature[tree], goes_right[tree], node, chosen)
            right = resolve_split(
                shares[chosen], is_category[chosen], reaching, level[tree, node], subset[tree, node]
            )
            goes_right[tree, node] = right
            whole = max(_share(shares[chosen], reaching), 1e-300)
            left_share[tree, node] = _share(shares[chosen], reaching & ~right) / whole


@kernel
def _reaching(feature: np.ndarray, goes_right: np.ndarray, node: int, chosen: int) -> np.uint64:
    """The bins of the `chosen` feature that the splits above let through to a node."""
    reaching = ~np.uint64(0)
    while node:
        parent = (node - 1) // 2
        if feature[parent] == chosen:
            reaching &= ~goes_right[parent] if node % 2 else goes_right[parent]
        node = parent
    return reaching


@kernel
def _share(shares: np.ndarray, bins: np.uint64) -> float:
    total = 0.0
    for held in range(MISSING + 1):
        total += shares[held] * np.int64((bins >> np.uint64(held)) & ONE)
    return total


@kernel
def draw_bags(patients: np.ndarray, seeds: np.ndarray, share: float, in_bag: np.ndarray) -> None:
    """Whether each tree draws each patient, by their keys alone. A larger share only adds patients."""
    limit = np.uint64(share * 2.0**32)
    for tree in range(len(seeds)):
        for row in range(len(patients)):
            in_bag[tree, row] = scrambled(patients[row] ^ seeds[tree]) >> np.uint64(32) < limit


@kernel
def find_leaves(X_binned: np.ndarray, feature: np.ndarray, goes_right: np.ndarray, leaf: np.ndarray) -> None:
    """Fill `leaf`, (trees, patients), with the node at which each patient leaves each tree."""
    for tree in range(len(feature)):
        node, splits, rights = leaf[tree], feature[tree], goes_right[tree]
        node[:] = 0
        # A node at a time, for every patient: no load depends on the data, so the loop is vectorised.
        for split in range(len(splits)):
            column, here, left = X_binned[splits[split]], np.uint8(split), np.uint8(2 * split + 1)
            word = rights[split]
            below = word & ~MISSING_BIT
            if below and (below | (below - ONE)) == ~MISSING_BIT:
                first = np.uint8(trailing_zeros(below))
                width = np.uint8(MISSING - first + (word >= MISSING_BIT))
                for row in range(len(node)):
                    onward = np.uint8(left + (np.uint8(column[row] - first) < width))
                    node[row] = onward if node[row] == here else node[row]
            else:
                for row in range(len(node)):
                    onward = np.uint8(left + ((word >> np.uint64(column[row])) & ONE))
                    node[row] = onward if node[row] == here else node[row]


@kernel
def add_paths(leaf: np.ndarray, steps: np.ndarray, value: np.ndarray, total: np.ndarray) -> None:
    """Add to `total` the `steps`, (trees, nodes, 2), on each patient's paths. Node 0 stands for no path."""
    value[0] = 0.0
    for tree in range(len(leaf)):
        for node in range(steps.shape[1]):
            value[2 * node + 1] = value[node] + steps[tree, node, 0]
            value[2 * node + 2] = value[node] + steps[tree, node, 1]
        for row in range(len(total)):
            total[row] += value[leaf[tree, row]]


@kernel
def sum_sides(leaf: np.ndarray, weight: np.ndarray, value: np.ndarray, sides: np.ndarray) -> None:
    """Fill `sides`, (trees, nodes, 2), with the patients' total weight on either side of each split."""
    for tree in range(len(leaf)):
        value[:] = 0.0
        for row in range(len(weight)):
            value[leaf[tree, row]] += weight[row]
        for node in range(sides.shape[1] - 1, -1, -1):
            sides[tree, node, 0], sides[tree, node, 1] = value[2 * node + 1], value[2 * node + 2]
            value[node] = value[2 * node + 1] + value[2 * node + 2]
