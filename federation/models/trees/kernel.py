"""The log-rank tree, compiled.

Each row brings its observed events, and those expected under the cohort's hazard. That covers delayed entry
and competing events alike, and a node costs O(rows + bins) for a feature. A cut's variance is approximated
from the expected counts on either side, as in grf's fast rule (arXiv 2510.03665).
"""

import numpy as np

from federation.models.trees.arrays import LEAF, MAX_LOG_RATIO, RATIO_STEPS, SHARE_STEPS
from federation.stats.kernels import kernel
from federation.stats.random import next_uniform, scrambled
from federation.stats.random_splits import random_split
from federation.stats.splitting import ANY_CUT, best_split, draw_features, fill_stats, partition

OBSERVED, EXPECTED, DRAWN = range(3)
"""The columns of `records`, for the tree that is being grown: the events that it splits on, and the share
of each row's weight that it drew."""

PRIOR_EVENTS = 1.0
"""Added to a leaf's observed and expected events, which shrinks its hazard ratio toward one."""
SPLIT_RIDGE = 1e-6
ROWS_TO_SEARCH = 400
"""A smaller node tries one random split for each feature, in place of all."""
ROWS_SAMPLED, EVENTS_SAMPLED = 4096, 1000
"""A larger node looks for its split in a sample, if that has enough events."""
MAX_DRAWS = 16
"""A weight counts patients, each drawn or not by themselves. A larger one is drawn in this many parts."""

CACHED_ROWS = 4096
SPARSITY = 8
"""Deep in a large tree each row would cost a cache miss. So once a node holds one in SPARSITY of a stretch of
more than CACHED_ROWS rows, its rows are copied side by side, into spare room after the cohort's own."""


@kernel
def grow_trees(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    counts: np.ndarray,
    counts_to_split: np.ndarray,
    weight: np.ndarray,
    seeds: np.ndarray,
    share_drawn: float,
    tried: int,
    min_leaf: int,
    max_depth: int,
    scratch: tuple,
    trees: tuple,
    out_of_bag: np.ndarray,
) -> tuple[int, int]:
    """Grow a tree for each seed into the arrays of `trees`; return the numbers of splits and of leaves.

    Both `counts` are as `CauseSpecific` gives them. `out_of_bag[row]` gathers the
    leaf values of each output, and last their number, over the trees that did not draw the row. These are
    integers, so their total is the same however the trees are divided among threads.
    """
    rows, left_out, spare, origin, records, stats, candidates, pending, histogram, order = scratch
    feature, goes_right, left_share, log_ratio, leaf_size = trees
    splits = leaves = 0
    for tree in range(len(seeds)):
        state, drawn, spared = seeds[tree], 0, 0
        focus = counts_to_split[state % np.uint64(len(counts_to_split))]
        for row in range(len(weight)):
            parts, kept = min(np.ceil(weight[row]), MAX_DRAWS), 0
            for _ in range(int(parts)):
                state, uniform = next_uniform(state)
                kept += uniform < share_drawn
            records[row, DRAWN] = share = kept / parts
            records[row, OBSERVED], records[row, EXPECTED] = share * focus[row, 0], share * focus[row, 1]
            rows[drawn] = left_out[spared] = row
            drawn += kept > 0
            spared += kept == 0
        for position in range(len(candidates)):
            candidates[position] = position

        # The node in hand is rows[start:end] and left_out[first:last]. Right children wait in `pending`.
        start, end, first, last, depth, waiting = 0, drawn, 0, spared, 0, 0
        stretch = filled = len(weight)
        while True:
            node, chosen, right_bins = rows[start:end], LEAF, np.uint64(0)
            size = end - start + last - first
            if stretch > max(CACHED_ROWS, SPARSITY * size) and filled + size <= len(origin):
                _copy_rows(X_binned, records, origin, node, filled)
                _copy_rows(X_binned, records, origin, left_out[first:last], filled + len(node))
                stretch, filled = size, filled + size
            may_split = len(node) >= 2 * min_leaf and depth < max_depth
            searches = len(node) >= ROWS_TO_SEARCH
            events, sample = 1.0 * may_split, node
            if may_split and searches:
                sample = _sample(records, node, min_leaf, spare)
                events = fill_stats(records, sample, stats)
            # Where the features tried cannot split the node, others are.
            begin = 0
            while events and chosen == LEAF and begin < len(candidates):
                stop = min(begin + tried, len(candidates))
                state = draw_features(state, candidates, begin, stop)
                among, begin = candidates[begin:stop], stop
                if searches:
                    _, chosen, right_bins = best_split(
                        X_binned,
                        is_category,
                        among,
                        sample,
                        stats,
                        float(min_leaf),
                        SPLIT_RIDGE,
                        ANY_CUT,
                        histogram,
                        order,
                    )
                else:
                    events, chosen, right_bins = random_split(
                        X_binned, is_category, among, node, records, min_leaf, scrambled(~state)
                    )
            feature[splits + leaves] = chosen

            if chosen == LEAF:
                _fill_leaf(records, origin, counts, node, log_ratio[leaves])
                leaf_size[leaves] = len(node)
                for position in range(first, last):
                    row = origin[left_out[position]]
                    for output in range(len(counts)):
                        out_of_bag[row, output] += log_ratio[leaves, output]
                    out_of_bag[row, -1] += 1
                leaves += 1
                if not waiting:
                    break
                waiting -= 1
                start, first = end, last
                end, last, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
                stretch, filled = pending[waiting, 3], pending[waiting, 4]
            else:
                depth += 1
                pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = end, last, depth
                pending[waiting, 3], pending[waiting, 4] = stretch, filled
                waiting += 1
                end = start + partition(X_binned[chosen], right_bins, node, spare)
                last = first + partition(X_binned[chosen], right_bins, left_out[first:last], spare)
                goes_right[splits] = right_bins
                steps = int(SHARE_STEPS * (end - start) / len(node) + 0.5)
                left_share[splits] = min(max(steps, 1), SHARE_STEPS - 1)
                splits += 1
    return splits, leaves


@kernel
def _sample(records: np.ndarray, node: np.ndarray, min_leaf: int, spare: np.ndarray) -> np.ndarray:
    """Evenly spaced rows of a node, and so evenly spaced in time; or else all of them."""
    stride = len(node) // max(ROWS_SAMPLED, 100 * min_leaf)
    while stride > 1:
        events, size = 0, len(node) // stride
        for i in range(size):
            spare[i] = node[i * stride]
            events += records[spare[i], OBSERVED] > 0
        if events >= EVENTS_SAMPLED:
            return spare[:size]
        stride //= 4
    return node


@kernel
def _copy_rows(
    X_binned: np.ndarray, records: np.ndarray, origin: np.ndarray, rows: np.ndarray, to: int
) -> None:
    """Copy `rows` to the positions from `to` on, and make `rows` point there."""
    for feature in range(len(X_binned)):
        for i in range(len(rows)):
            X_binned[feature, np.uint64(to + i)] = X_binned[feature, rows[i]]
    for i in range(len(rows)):
        for column in range(3):
            records[to + i, column] = records[rows[i], column]
        origin[to + i] = origin[rows[i]]
        rows[i] = to + i


@kernel
def _fill_leaf(
    records: np.ndarray, origin: np.ndarray, counts: np.ndarray, node: np.ndarray, log_ratio: np.ndarray
) -> None:
    """Set the leaf's shrunken log of observed over expected events for each output."""
    for output in range(len(counts)):
        observed = expected = PRIOR_EVENTS
        for row in node:
            if len(counts) == 1:
                observed += records[row, OBSERVED]
                expected += records[row, EXPECTED]
            else:
                observed += records[row, DRAWN] * counts[output, origin[row], 0]
                expected += records[row, DRAWN] * counts[output, origin[row], 1]
        value = min(max(np.log(observed / expected), -MAX_LOG_RATIO), MAX_LOG_RATIO)
        log_ratio[output] = np.rint(value * RATIO_STEPS)
