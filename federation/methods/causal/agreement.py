"""The default weights, which borrow as far as the sources agree with the target, and the federated variance.

The constants are empirical, tuned on replications of the paper's simulation apart from the reported ones.
There is no coverage theorem.
"""

import numpy as np

from federation.methods.causal.grid import Grid
from federation.methods.causal.messages import Moments
from federation.methods.causal.weights import TINY, Evidence, solve

LAST_TIME_SHARE = 0.3
"""Stressing the last time makes a sum over the grid nearly a log-rank test."""
BOTH, LEVEL, CROSSING = slice(0, 1), slice(1, 3), slice(3, 5)
"""The contrasts of the discrepancy: over both curves, over each arm's, and each arm's late against early."""

SOURCE_PENALTY = 0.15
SOURCE_TOLERANCE = 0.5
POOL_TOLERANCE = 1.0
ARM_TOLERANCE = 1.3
GROSS_TOLERANCE = 2.5
"""A tolerance is the z score up to which a contrast costs no weight."""

CLAIMED_GAIN = 0.6
BIAS_TOLERANCE = 1.75
BIAS_VARIANCE = 12.0


def _scale(evidence: Evidence, grid: Grid) -> np.ndarray:
    """For each cell, one over the target's standard error on the even grid, and zero elsewhere."""
    variance = np.diag(evidence.V)
    pooled = np.zeros(len(variance), dtype=bool)
    pooled[grid.cells(grid.even)] = True
    return (pooled & (variance > TINY)) / np.sqrt(np.maximum(variance, TINY))


def disagreement(evidence: Evidence, grid: Grid, pools: np.ndarray | None = None) -> np.ndarray:
    """(pools, contrasts) absolute z scores. A pool gives each source a share; by default each is one."""
    pools = np.eye(len(evidence.chi)) if pools is None else pools
    level = np.full(len(grid), (1 - LAST_TIME_SHARE) / len(grid.even))
    level[-1] += LAST_TIME_SHARE
    late = grid.times / grid.times[grid.even].mean() - 1
    shapes = np.vstack([np.tile(level, 2), np.kron(np.eye(2), level), np.kron(np.eye(2), late)])
    contrasts = shapes * _scale(evidence, grid)
    of_target, of_sources = (np.sum(contrasts @ M * contrasts, axis=-1) for M in (evidence.U, evidence.W))
    variance = np.maximum(of_target + pools**2 @ of_sources, TINY)
    return np.abs(pools @ evidence.chi @ contrasts.T) / np.sqrt(variance)


def _pool_disagreement(evidence: Evidence, grid: Grid, weights: np.ndarray) -> np.ndarray:
    pooled: np.ndarray = disagreement(evidence, grid, weights[None] / max(weights.sum(), TINY))[0]
    return pooled


def _excess(z: np.ndarray, tolerance: float) -> np.ndarray:
    return np.maximum(z - tolerance, 0) ** 2


def shared_weights(evidence: Evidence, grid: Grid) -> np.ndarray:
    """(sources, cells) weights that are the same at all times.

    First the L1-penalised problem shares the weight among the sources. It favours those that chance has
    put near the target, and cannot see a small shift that they all have. So their weighted pool is then
    tested as one, and each arm borrows less as that disagrees.
    """
    precision = _scale(evidence, grid) ** 2
    precision /= max(np.count_nonzero(precision), 1)
    U, B, W = (np.diagonal(M, axis1=-2, axis2=-1) @ precision for M in (evidence.U, evidence.B, evidence.W))
    z = disagreement(evidence, grid)
    gross = _excess(z[:, 1:], GROSS_TOLERANCE).max(axis=1)
    weights = solve(U, B, W, SOURCE_PENALTY * (_excess(z[:, 0], SOURCE_TOLERANCE) + gross))

    z = _pool_disagreement(evidence, grid, weights)
    doubt = (
        _excess(z[BOTH], POOL_TOLERANCE)
        + _excess(z[LEVEL], ARM_TOLERANCE)
        + _excess(z[CROSSING], GROSS_TOLERANCE)
    )
    return np.outer(weights, np.repeat(1 / (1 + doubt), len(grid)))


def federated(evidence: Evidence, eta: np.ndarray, grid: Grid) -> Moments:
    """The combined estimate, with a covariance that allows for weights chosen from the same data.

    It claims part of the gain over the target alone, and less as the pool disagrees. Past a tolerance it
    adds a variance for the bias that the remaining weight may carry, so it can exceed the target's own.
    """
    fixed = evidence.combine(eta)
    scores = _pool_disagreement(evidence, grid, eta.mean(axis=1))
    z = np.repeat(np.maximum(scores[BOTH], scores[LEVEL]), len(grid))
    trust = np.exp(-(z**2) / 2)
    gain = CLAIMED_GAIN * np.outer(trust, trust) * (evidence.V - fixed.covariance)
    bias = eta.sum(axis=0) * np.sqrt(BIAS_VARIANCE * np.maximum(z - BIAS_TOLERANCE, 0))
    return Moments(mean=fixed.mean, covariance=evidence.V * (1 + np.outer(bias, bias)) - gain)
