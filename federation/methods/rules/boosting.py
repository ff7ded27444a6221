"""The paper's candidate rules: every node but the root of small trees that each site boosts."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field, PositiveFloat

from federation.evaluation.held_out import FOLDS
from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.outcome import Outcome
from federation.methods.rules.settings import MAX_CONDITIONS, RulesSettings
from federation.methods.rules.terms import EVERY_BIN, NOT_COLLECTED, RECORDED, Rows, Term, conjunction
from federation.protocol.messages import Message
from federation.protocol.releases import Statement
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.stats.binning import MISSING
from federation.stats.kernels import kernel
from federation.stats.splitting import (
    ANY_CUT,
    COUNT,
    EXPECTED,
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
MIN_TREES = 60
"""A small site proposes noisy rules, so it proposes more than its share, and the lasso chooses."""
MIN_LEAF = 5
UNUSED = -1


class Plan(Message):
    cutoffs: Cutoffs
    cause: int = Field(ge=0, le=1)
    patients: PositiveFloat
    """At all the sites."""
    settings: RulesSettings
    fits: int = Field(ge=1, le=1 + FOLDS)


class Proposal(Message):
    fits: tuple[tuple[Term, ...], ...]
    """For the full fit, and then for each that leaves out a fold."""


def training_rows(site: Site, fit: int) -> np.ndarray:
    """Fit 0 has all the site's patients, and each later one leaves out a fold."""
    return np.flatnonzero(site.folds(FOLDS) != fit - 1)


@step("rules.propose", needs="allow_exact_rules")
def propose(site: Site, request: Plan) -> Statement[Proposal]:
    """What leaves the site: conditions on shared cut-offs, with no size, gain or leaf value."""
    rows, fits, behind = Rows.at_site(site.cohort, request.cutoffs), [], []
    for fit in range(request.fits):
        chosen = training_rows(site, fit)
        training, rules = rows.take(chosen), []
        for rule in dict.fromkeys(_boosted_rules(site, request, training, chosen, fit)):
            applies = training.design([rule])[0] > 0
            if min(applies.sum(), (~applies).sum()) >= site.policy.min_cell:
                rules.append(rule)
                behind += [applies, ~applies]
        fits.append(rules)
    return Statement(Proposal(fits=fits), behind=behind)


def _boosted_rules(site: Site, plan: Plan, rows: Rows, chosen: np.ndarray, fit: int) -> Iterator[Term]:
    outcome, trees = Outcome(site, plan.cause, chosen), plan.settings.trees
    held = np.flatnonzero((rows.X_binned < NOT_COLLECTED).any(axis=1))
    # Trees grown on a few events would be drawn around those patients.
    if not len(held) or outcome.event.sum() < site.policy.min_cell:
        return
    features, admitted = boost(
        rows.X_binned[held],
        plan.cutoffs.bins.is_category[held],
        outcome,
        trees=max(min(MIN_TREES, trees), round(trees * min(1, len(site.cohort) / plan.patients))),
        depth=plan.settings.max_conditions,
        min_leaf=max(MIN_LEAF, site.policy.min_cell),
        rng=site.rng("rules.boost", str(fit)),
    )
    # A condition speaks of missing values only if they are common enough to have shaped it.
    common = np.count_nonzero(rows.X_binned == MISSING, axis=1) >= site.policy.min_cell
    possible = [EVERY_BIN if each else RECORDED for each in common]
    for places, bins in zip(features.tolist(), admitted.tolist(), strict=True):
        conditions = [(int(held[at]), each) for at, each in zip(places, bins, strict=True) if at != UNUSED]
        rule = conjunction((feature, each & possible[feature]) for feature, each in conditions)
        if all(each for _, each in rule):
            yield rule


def boost(
    X_binned: np.ndarray,
    is_category: np.ndarray,
    outcome: Outcome,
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
    f, rows, stats = np.zeros(patients), np.arange(patients, dtype=np.uint32), np.zeros((patients, 4))
    stats[:, COUNT] = 1.0
    histogram, order = workspace()
    together = max(1, -(-trees // MAX_UPDATES))
    for first in range(0, trees, together):
        batch = slice(first, first + together)
        stats[:, RESIDUAL], stats[:, EXPECTED] = outcome.residuals(f)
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
