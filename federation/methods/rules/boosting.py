"""Candidate rules: every node but the root of small boosted trees, grown on the shared cut-offs."""

import numpy as np

from federation.methods.rules.conditions import UNUSED, Rules
from federation.methods.rules.settings import MAX_CONDITIONS
from federation.models.bins import Bins
from federation.stats.binning import MISSING
from federation.stats.kernels import kernel
from federation.stats.likelihoods import Likelihood
from federation.stats.splitting import (
    ANY_CUT,
    COUNT,
    EXPECTED,
    MISSING_BIT,
    ONE,
    RESIDUAL,
    best_split,
    partition,
    workspace,
)

LEARNING_RATE = 0.05
MAX_LEAVES = 8
MAX_NODES = 2 * MAX_LEAVES - 1
MEAN_EXTRA_LEAVES = 2.5
MAX_UPDATES = 50
"""With more trees than this, several are grown on the same residuals, which spares the likelihood."""
FEATURES_PER_TREE = 200


def boost(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    likelihood: Likelihood,
    start: float,
    *,
    trees: int,
    depth: int,
    min_leaf: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The features and admitted bins of the conditions that lead to each node, (nodes, MAX_CONDITIONS).

    Each tree sees half of the patients or, if that is fewer, Friedman and Popescu's 100 + 6 sqrt(n).
    """
    count, patients = X_binned.shape
    sampled = int(max(min(patients / 2, 100 + 6 * np.sqrt(patients)), min(patients, 4 * min_leaf)))
    leaves = np.minimum(MAX_LEAVES, 2 + rng.exponential(MEAN_EXTRA_LEAVES, trees).astype(np.int64))
    features = np.full((trees, MAX_NODES, MAX_CONDITIONS), UNUSED, dtype=np.int32)
    admitted = np.full(features.shape, ~np.uint64(0))
    f, rows, stats = np.full(patients, start), np.arange(patients, dtype=np.uint32), np.zeros((patients, 4))
    stats[:, COUNT] = 1.0
    histogram, order = workspace()
    together = max(1, -(-trees // MAX_UPDATES))
    for first in range(0, trees, together):
        batch = slice(first, first + together)
        stats[:, RESIDUAL], stats[:, EXPECTED] = likelihood.residuals(f)
        offered = rng.permutation(count)[:FEATURES_PER_TREE]
        draws = rng.random((len(leaves[batch]), sampled))
        _grow_trees(
            X_binned, is_category, offered, rows, draws, stats, leaves[batch], depth, float(min_leaf),
            histogram, order, features[batch], admitted[batch], f,
        )  # fmt: skip
    grown = features[:, :, 0] != UNUSED
    return features[grown], admitted[grown]


@kernel
def _grow_trees(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    offered: np.ndarray,
    rows: np.ndarray,
    draws: np.ndarray,
    stats: np.ndarray,
    leaves: np.ndarray,
    depth: int,
    min_leaf: float,
    histogram: np.ndarray,
    order: np.ndarray,
    features: np.ndarray,
    admitted: np.ndarray,
    f: np.ndarray,
) -> None:
    """Grow each tree best split first, write its nodes' conditions, and add its shrunken values to `f`."""
    sampled = draws.shape[1]
    spare, in_node = np.empty(sampled, dtype=np.uint32), np.empty((sampled, 4))
    start, stop = np.empty(MAX_NODES, dtype=np.int64), np.empty(MAX_NODES, dtype=np.int64)
    level, child = np.empty(MAX_NODES, dtype=np.int64), np.empty(MAX_NODES, dtype=np.int64)
    split_on, goes_right = np.empty(MAX_NODES, dtype=np.int64), np.empty(MAX_NODES, dtype=np.uint64)
    gain, value = np.empty(MAX_NODES), np.empty(MAX_NODES)
    for tree in range(len(leaves)):
        for i in range(sampled):
            other = i + int(draws[tree, i] * (len(rows) - i))
            rows[i], rows[other] = rows[other], rows[i]
        start[0], stop[0], level[0] = 0, sampled, 0
        searched, nodes = 0, 1
        while searched < nodes:
            full = nodes == 2 * leaves[tree] - 1
            for node in range(searched, nodes):
                members = rows[start[node] : stop[node]]
                residual = expected = 0.0
                for i in range(len(members)):
                    for column in range(COUNT + 1):
                        in_node[i, column] = stats[members[i], column]
                    residual += in_node[i, RESIDUAL]
                    expected += in_node[i, EXPECTED]
                value[node], gain[node] = LEARNING_RATE * residual / (1 + expected), 0.0
                # A leaf leads to itself, so that every patient can take `depth` steps.
                child[node], split_on[node], goes_right[node] = node, 0, 0
                if not full and level[node] < depth and len(members) >= 2 * min_leaf:
                    gain[node], split_on[node], goes_right[node] = best_split(
                        X_binned,
                        is_category,
                        offered,
                        members,
                        in_node,
                        min_leaf,
                        1.0,
                        ANY_CUT,
                        histogram,
                        order,
                    )
            searched, best = nodes, 0
            for node in range(nodes):
                best = node if gain[node] > gain[best] else best
            if full or gain[best] <= 0:
                break
            left = partition(
                X_binned[split_on[best]], goes_right[best], rows[start[best] : stop[best]], spare
            )
            start[nodes], stop[nodes] = start[best], start[best] + left
            start[nodes + 1], stop[nodes + 1] = start[best] + left, stop[best]
            for node in range(nodes, nodes + 2):
                for place in range(level[best]):
                    features[tree, node, place] = features[tree, best, place]
                    admitted[tree, node, place] = admitted[tree, best, place]
                features[tree, node, level[best]] = split_on[best]
                admitted[tree, node, level[best]] = goes_right[best] if node > nodes else ~goes_right[best]
                level[node] = level[best] + 1
            gain[best], child[best] = 0.0, nodes
            nodes += 2

        for node in range(nodes):
            if child[node] == node:
                split_on[node], goes_right[node] = 0, 0
        for patient in range(len(f)):
            node = 0
            for _ in range(depth):
                side = (goes_right[node] >> np.uint64(X_binned[split_on[node], patient])) & ONE
                node = child[node] + np.int64(side)
            f[patient] += value[node]


def as_rules(
    features: np.ndarray,
    admitted: np.ndarray,
    bins: Bins,
    X_binned: np.ndarray,
    held: np.ndarray,
    min_cell: int,
) -> Rules:
    """The distinct rules among `boost`'s nodes, and a rule for each level of each category.

    A condition admits missing values only of a feature that `min_cell` of these patients lack.
    """
    positions = np.flatnonzero(held)
    sizes = bins.counts[held].astype(np.int64) + ~bins.is_category[held]
    possible = (ONE << sizes.astype(np.uint64)) - ONE
    possible[np.count_nonzero(X_binned == MISSING, axis=1) >= min_cell] |= MISSING_BIT

    # A 0/1 number is a rule in all but name, and must be among them to be screened against them.
    owners = np.repeat(np.arange(len(sizes)), np.where(bins.is_category[held] | (sizes <= 3), sizes, 0))
    levels = ONE << (np.arange(len(owners)) - np.searchsorted(owners, owners)).astype(np.uint64)
    features = np.vstack([features, np.repeat(owners[:, None], MAX_CONDITIONS, axis=1)])
    admitted = np.vstack([admitted, np.repeat(levels[:, None], MAX_CONDITIONS, axis=1)])
    rules = Rules.canonical(np.append(positions, UNUSED)[features], admitted & possible[features])
    return Rules.union([rules])[0]
