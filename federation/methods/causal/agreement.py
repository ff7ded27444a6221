"""The default weights, which borrow as far as the sources agree with the target.

The constants were chosen for a low mean squared error on other replications of the paper's simulation than
the reported ones. The intervals do not depend on them.
"""

import numpy as np

from federation.methods.causal.curves import TINY
from federation.methods.causal.grid import Grid
from federation.methods.causal.weights import Evidence, solve

LAST_TIME_SHARE = 0.3
"""Stressing the last time makes a sum over the grid nearly a log-rank test."""
SOURCE_PENALTY = 0.25
SOURCE_TOLERANCE = 0.25
POOL_TOLERANCE = 1.25
ARM_TOLERANCE = 2.0
GROSS_TOLERANCE = 2.5
"""A tolerance is the z score up to which a contrast costs no weight."""
CLEARLY_DIFFERENT = 4.0
"""A source with such a z score has no part in the intervals, so that it does not cost the others theirs."""


def _scale(evidence: Evidence, grid: Grid) -> np.ndarray:
    """For each cell, one over the target's standard error on the even grid, and zero elsewhere."""
    variance = np.diag(evidence.V)
    even = np.isin(np.arange(len(variance)) % len(grid), grid.even)
    return np.asarray((even & (variance > TINY)) / np.sqrt(np.maximum(variance, TINY)))


def disagreement(evidence: Evidence, grid: Grid, pools: np.ndarray | None = None) -> np.ndarray:
    """(pools, contrasts) absolute z scores. A pool gives each source a share; by default each is one.

    The contrasts are over all curves, then over each arm's, then of each arm's late times against its early.
    """
    pools = np.eye(len(evidence.chi)) if pools is None else pools
    arms = np.eye(len(evidence.theta) // len(grid))
    level = np.full(len(grid), (1 - LAST_TIME_SHARE) / len(grid.even))
    level[-1] += LAST_TIME_SHARE
    late = grid.times / grid.times[grid.even].mean() - 1
    shapes = np.vstack([np.tile(level, len(arms)), np.kron(arms, level), np.kron(arms, late)])
    contrasts = shapes * _scale(evidence, grid)
    of_target, of_sources = (np.sum(contrasts @ M * contrasts, axis=-1) for M in (evidence.U, evidence.W))
    variance = np.maximum(of_target + pools**2 @ of_sources, TINY)
    return np.asarray(np.abs(pools @ evidence.chi @ contrasts.T) / np.sqrt(variance))


def _variances(evidence: Evidence, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The target's and each source's own, as a share of the target's whole variance over the grid."""
    precision = _scale(evidence, grid) ** 2
    precision /= max(np.count_nonzero(precision), 1)
    return np.diag(evidence.U) @ precision, np.diagonal(evidence.W, axis1=1, axis2=2) @ precision


def _excess(z: np.ndarray, tolerance: float) -> np.ndarray:
    return np.maximum(z - tolerance, 0) ** 2


def shared_weights(evidence: Evidence, grid: Grid) -> np.ndarray:
    """(sources, cells) weights that are the same at all times.

    First the L1-penalised problem shares the weight among the sources. It favours those that chance has
    put near the target, and cannot see a small shift that they all have. So their weighted pool is then
    tested as one, and each arm borrows less as that disagrees.
    """
    z = disagreement(evidence, grid)
    gross = _excess(z[:, 1:], GROSS_TOLERANCE).max(axis=1)
    weights = solve(
        *_variances(evidence, grid), SOURCE_PENALTY * (_excess(z[:, 0], SOURCE_TOLERANCE) + gross)
    )

    pooled = disagreement(evidence, grid, weights[None] / max(weights.sum(), TINY))[0]
    level, crossing = pooled[1:].reshape(2, -1)
    doubt = (
        _excess(pooled[0], POOL_TOLERANCE)
        + _excess(level, ARM_TOLERANCE)
        + _excess(crossing, GROSS_TOLERANCE)
    )
    return np.outer(weights, np.repeat(1 / (1 + doubt), len(grid)))


def trusting_weights(evidence: Evidence, grid: Grid) -> np.ndarray:
    """(sources,): the best weights if the sources agree with the target. The intervals test that pool."""
    U, W = _variances(evidence, grid)
    precision = (disagreement(evidence, grid).max(axis=1) < CLEARLY_DIFFERENT) / np.maximum(W, TINY)
    return np.asarray(U * precision / (1 + U * precision.sum()))
