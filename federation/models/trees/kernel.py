"""The log-rank tree, compiled.

Each row brings its observed events, and those expected under the cohort's hazard. That covers delayed entry
and competing events alike, and a node costs O(rows + bins) for a feature. A cut's variance is approximated
from the expected counts on either side, as in grf's fast rule (arXiv 2510.03665).
"""

import numpy as np

from federation.models.trees.arrays import LEAF, MAX_LOG_RATIO, RATIO_STEPS, SHARE_STEPS
from federation.stats.kernels import inlined_kernel
from federation.stats.random import next_uniform, scrambled
from federation.stats.random_splits import random_split
from federation.stats.searched_splits import searched_split
from federation.stats.splitting import draw_features, partition

OBSERVED, EXPECTED, DRAWN = range(3)
"""The columns of `records`, for the tree that is being grown: the events that it splits on, and the share
of each row's weight that it drew."""

PRIOR_EVENTS = 1.0
"""Added to a leaf's observed and expected events, which shrinks its hazard ratio toward one."""
ROWS_TO_SEARCH = 400
"""A smaller node tries one random split for each feature, in place of all."""
ROWS_SAMPLED, EVENTS_SAMPLED = 4096, 1000
"""A larger node looks for its split in a sample, if that has enough events."""
MAX_DRAWS = 16
"""A weight counts patients, each drawn or not by themselves. A larger one is drawn in this many parts."""


@inlined_kernel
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
    cached_rows: int,
    scratch: tuple,
    trees: tuple,
    out_of_bag: np.ndarray,
) -> tuple[int, int]:
    """Grow a tree for each seed into the arrays of `trees`; return the numbers of splits and of leaves.

    Both `counts` are as `CauseSpecific` gives them. `out_of_bag[row]` gathers the
    leaf values of each output, and last their number, over the trees that did not draw the row. These are
    integers, so their total is the same however the trees are divided among threads.

    Deep in a large tree each row would cost a cache miss. So a first walk splits only the nodes of more than
    `cached_rows`, and notes their splits in `top`. All rows are then copied, node by node, into any room
    that follows the cohort's own, and a second walk finishes the tree.
    """
    rows, left_out, leaf_of, spare, origin, records, candidates, pending, top, histograms, order = scratch
    feature, goes_right, left_share, log_ratio, leaf_size = trees
    splits = leaves = 0
    # Unless outputs or weights make them differ from tree to tree, the records are written once.
    varies = len(counts_to_split) > 1
    for row in range(len(weight)):
        varies |= weight[row] > 1
        records[row, OBSERVED] = counts_to_split[0, row, 0]
        records[row, EXPECTED] = counts_to_split[0, row, 1]
        records[row, DRAWN] = 1
    for tree in range(len(seeds)):
        state, drawn, spared = seeds[tree], 0, 0
        focus = counts_to_split[state % np.uint64(len(counts_to_split))]
        for row in range(len(weight)):
            state, uniform = next_uniform(state)
            kept = int(uniform < share_drawn)
            if varies:
                parts = min(np.ceil(weight[row]), MAX_DRAWS)
                for _ in range(1, int(parts)):
                    state, uniform = next_uniform(state)
                    kept += uniform < share_drawn
                records[row, DRAWN] = share = kept / parts
                records[row, OBSERVED], records[row, EXPECTED] = share * focus[row, 0], share * focus[row, 1]
            rows[np.uint64(drawn)] = left_out[np.uint64(spared)] = row
            drawn += kept > 0
            spared += kept == 0
        for position in range(len(candidates)):
            candidates[position] = position

        for finishing in (False, True):
            # The node in hand is rows[start:end] and left_out[first:last]. Right children wait in `pending`.
            start, end, first, last, depth, waiting, large = 0, drawn, 0, spared, 0, 0, 0
            while True:
                node, is_large = rows[start:end], end - start + last - first > cached_rows
                chosen, right_bins, middle, between = LEAF, np.uint64(0), 0, 0
                if is_large and finishing:
                    chosen, right_bins = top[large, 0], np.uint64(top[large, 1])
                    middle, between = top[large, 2], top[large, 3]
                elif (is_large or finishing) and len(node) >= 2 * min_leaf and depth < max_depth:
                    state, chosen, right_bins = _choose_split(
                        X_binned,
                        is_category,
                        records,
                        node,
                        state,
                        tried,
                        min_leaf,
                        candidates,
                        spare,
                        histograms,
                        order,
                    )
                    if chosen != LEAF:
                        middle = start + partition(X_binned[chosen], right_bins, node, spare)
                        between = first + partition(X_binned[chosen], right_bins, left_out[first:last], spare)
                if is_large:
                    top[large, 0], top[large, 1] = chosen, np.int64(right_bins)
                    top[large, 2], top[large, 3] = middle, between
                    large += 1

                if finishing:
                    feature[splits + leaves] = chosen
                    if chosen == LEAF:
                        _fill_leaf(records, origin, counts, node, log_ratio[leaves])
                        leaf_size[leaves] = len(node)
                        for position in range(first, last):
                            left_out[position], leaf_of[position] = origin[left_out[position]], leaves
                        leaves += 1
                    else:
                        steps = int(SHARE_STEPS * (middle - start) / len(node) + 0.5)
                        left_share[splits] = min(max(steps, 1), SHARE_STEPS - 1)
                        goes_right[splits] = right_bins
                        splits += 1

                if chosen != LEAF:
                    depth += 1
                    pending[waiting, 0], pending[waiting, 1], pending[waiting, 2] = end, last, depth
                    end, last, waiting = middle, between, waiting + 1
                elif waiting:
                    start, first, waiting = end, last, waiting - 1
                    end, last, depth = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
                else:
                    break
            if not finishing and len(origin) > len(weight):
                _copy_rows(X_binned, records, origin, rows[:drawn], left_out[:spared], spare)
        # In a loop of its own, so that the processor overlaps the cache misses.
        for position in range(spared):
            row = left_out[position]
            for output in range(len(counts)):
                out_of_bag[row, output] += log_ratio[leaf_of[position], output]
            out_of_bag[row, len(counts)] += 1
    return splits, leaves


@inlined_kernel
def _choose_split(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    records: np.ndarray,
    node: np.ndarray,
    state: np.uint64,
    tried: int,
    min_leaf: int,
    candidates: np.ndarray,
    spare: np.ndarray,
    histograms: np.ndarray,
    order: np.ndarray,
) -> tuple[np.uint64, int, np.uint64]:
    """The generator's state, a feature or LEAF, and the bins that go right."""
    searches = len(node) >= ROWS_TO_SEARCH
    sampled = _sample(records, node, min_leaf, spare) if searches else 0
    sample = spare[:sampled] if sampled else node
    events, chosen, right_bins, begin = 1.0, LEAF, np.uint64(0), 0
    # Where the features tried cannot split the node, others are.
    while events and chosen == LEAF and begin < len(candidates):
        stop = min(begin + tried, len(candidates))
        state = draw_features(state, candidates, begin, stop)
        among, begin = candidates[begin:stop], stop
        if searches:
            events, chosen, right_bins = searched_split(
                X_binned, is_category, among, sample, records, min_leaf, histograms, order
            )
        else:
            events, chosen, right_bins = random_split(
                X_binned, is_category, among, node, records, min_leaf, scrambled(~state)
            )
    return state, chosen, right_bins


@inlined_kernel
def _sample(records: np.ndarray, node: np.ndarray, min_leaf: int, spare: np.ndarray) -> int:
    """Put evenly spaced rows of a node, and so of its times, in `spare`. Return how many, or 0 to use all."""
    stride = len(node) // max(ROWS_SAMPLED, 100 * min_leaf)
    while stride > 1:
        events, size = 0, len(node) // stride
        for i in range(size):
            spare[i] = node[i * stride]
            events += records[spare[i], OBSERVED] > 0
        if events >= EVENTS_SAMPLED:
            return size
        stride //= 4
    return 0


@inlined_kernel
def _copy_rows(
    X_binned: np.ndarray,
    records: np.ndarray,
    origin: np.ndarray,
    drawn: np.ndarray,
    left_out: np.ndarray,
    place: np.ndarray,
) -> None:
    """Copy every row into the spare room, in the order of the two lists, and make those point there."""
    to = len(place)
    for listed in (drawn, left_out):
        for i in range(len(listed)):
            place[listed[i]], origin[to], listed[i] = to, listed[i], to
            to += 1
    # Read in their first order, the rows pass through the cache once.
    for row in range(len(place)):
        for column in range(3):
            records[place[row], column] = records[row, column]
    for feature in range(len(X_binned)):
        bins = X_binned[feature]
        for row in range(len(place)):
            bins[place[row]] = bins[row]


@inlined_kernel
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
