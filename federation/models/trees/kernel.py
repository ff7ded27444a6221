"""The log-rank tree, compiled.

Rows arrive in ascending time and every partition is stable, so each node stays sorted and costs
O(rows + bins) for a feature. A cut's numerator is the log-rank test's. Its variance is approximated from
the expected counts on either side, as in grf's fast rule (arXiv 2510.03665).
"""

import numpy as np

from federation.models.trees.arrays import LEAF, MAX_LOG_RATIO, RATIO_STEPS, SHARE_STEPS
from federation.stats.kernels import kernel
from federation.stats.splitting import ANY_CUT, COUNT, EXPECTED, RESIDUAL, best_split, partition

TIME, PERIOD, HAZARD, DRAWN = range(4)
"""The columns of `records`: the rank of a row's time; the period of its event from 1, or 0 if censored;
the cohort's cumulative hazard at its time; and its weight in the tree that is being grown."""

PRIOR_EVENTS = 1.0
"""Added to a leaf's observed and expected events, which shrinks its hazard ratio toward one."""
SPLIT_RIDGE = 1e-6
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
    records: np.ndarray,
    weight: np.ndarray,
    period_hazard: np.ndarray,
    seeds: np.ndarray,
    focus: np.ndarray,
    share_drawn: float,
    tried: int,
    min_leaf: int,
    max_depth: int,
    events_to_search: float,
    scratch: tuple,
    trees: tuple,
    out_of_bag: np.ndarray,
) -> tuple[int, int]:
    """Grow a tree for each seed into the arrays of `trees`; return the numbers of splits and of leaves.

    A tree splits on the events of the period that is its `focus`, or at zero on all of them.
    A node with fewer than `events_to_search` of those tries one random threshold for each number.
    `period_hazard` is the cohort's cumulative hazard at the periods' bounds. `out_of_bag[row]` gathers the
    leaf values of each period, and last their number, over the trees that did not draw the row. These are
    integers, so their total is the same however the trees are divided among threads.
    """
    rows, left_out, spare, origin, stats, candidates, pending, histogram, order = scratch
    feature, goes_right, left_share, log_ratio = trees
    splits = leaves = 0
    for tree in range(len(seeds)):
        state, drawn, spared = seeds[tree], 0, 0
        for row in range(len(weight)):
            parts, kept = min(np.ceil(weight[row]), MAX_DRAWS), 0
            for _ in range(int(parts)):
                state, uniform = _next_uniform(state)
                kept += uniform < share_drawn
            records[row, DRAWN] = kept * weight[row] / parts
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
            events = _log_rank_terms(records, node, focus[tree], stats) if may_split else 0.0
            if events:
                quantile = ANY_CUT
                if events < events_to_search:
                    state, quantile = _next_uniform(state)
                # Where the features tried cannot split the node, others are.
                for begin in range(0, len(candidates), tried):
                    stop = min(begin + tried, len(candidates))
                    for position in range(begin, stop):
                        state, uniform = _next_uniform(state)
                        other = position + int(uniform * (len(candidates) - position))
                        candidates[position], candidates[other] = candidates[other], candidates[position]
                    _, chosen, right_bins = best_split(
                        X_binned,
                        is_category,
                        candidates[begin:stop],
                        node,
                        stats,
                        float(min_leaf),
                        SPLIT_RIDGE,
                        quantile,
                        histogram,
                        order,
                    )
                    if chosen != LEAF:
                        break
            feature[splits + leaves] = chosen

            if chosen == LEAF:
                _fill_leaf(records, node, period_hazard, log_ratio[leaves])
                for position in range(first, last):
                    row = origin[left_out[position]]
                    for period in range(log_ratio.shape[1]):
                        out_of_bag[row, period] += log_ratio[leaves, period]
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
                share = int(SHARE_STEPS * (end - start) / len(node) + 0.5)
                left_share[splits] = min(max(share, 1), SHARE_STEPS - 1)
                splits += 1
    return splits, leaves


@kernel
def _next_uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """SplitMix64: a generator of one word, so that seeding a tree costs nothing."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state, np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@kernel
def _log_rank_terms(records: np.ndarray, node: np.ndarray, focus: int, stats: np.ndarray) -> float:
    """Each row's expected events and residual under the node's Nelson-Aalen hazard; return its events."""
    # Backward in time the risk set grows, and a time's hazard is known once all rows tied at it are in.
    at_risk, events, hazard, later = 1e-300, 0.0, 0.0, np.float32(-1.0)
    for step in range(len(node)):
        i = np.uint64(len(node) - 1 - step)
        row = node[i]
        drawn = np.float64(records[row, DRAWN])
        observed = drawn * (records[row, PERIOD] == focus if focus else records[row, PERIOD] > 0)
        if records[row, TIME] != later:
            hazard += events / at_risk
            events, later = 0.0, records[row, TIME]
        events += observed
        at_risk += drawn
        stats[i, RESIDUAL], stats[i, EXPECTED], stats[i, COUNT], stats[i, 3] = observed, drawn, 1.0, hazard
    hazard += events / at_risk
    total = 0.0
    for j in range(len(node)):
        total += stats[j, RESIDUAL]
        expected = stats[j, EXPECTED] * (hazard - stats[j, 3])
        stats[j, RESIDUAL] -= expected
        stats[j, EXPECTED] = expected
    return total


@kernel
def _copy_rows(
    X_binned: np.ndarray, records: np.ndarray, origin: np.ndarray, rows: np.ndarray, to: int
) -> None:
    """Copy `rows` to the positions from `to` on, and make `rows` point there."""
    for feature in range(len(X_binned)):
        for i in range(len(rows)):
            X_binned[feature, np.uint64(to + i)] = X_binned[feature, rows[i]]
    for i in range(len(rows)):
        for column in range(4):
            records[to + i, column] = records[rows[i], column]
        origin[to + i] = origin[rows[i]]
        rows[i] = to + i


@kernel
def _fill_leaf(
    records: np.ndarray, node: np.ndarray, period_hazard: np.ndarray, log_ratio: np.ndarray
) -> None:
    """Set the leaf's shrunken log of observed over expected events in each period."""
    for period in range(len(log_ratio)):
        opens, closes = period_hazard[period], period_hazard[period + 1]
        observed = expected = PRIOR_EVENTS
        for row in node:
            observed += records[row, DRAWN] * (records[row, PERIOD] == period + 1)
            expected += records[row, DRAWN] * (min(max(records[row, HAZARD], opens), closes) - opens)
        value = min(max(np.log(observed / expected), -MAX_LOG_RATIO), MAX_LOG_RATIO)
        log_ratio[period] = np.rint(value * RATIO_STEPS)
