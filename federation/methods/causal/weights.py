"""Combinations of the sites' estimates, with the paper's weights and the comparators'.

The federated estimate is theta + sum(eta_k * chi_k), where theta is the target's own estimate and chi_k a
source's discrepancy from it. The weights are not negative and add up to at most one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from federation.methods.causal.curves import TINY, Moments

PAPER_PENALTIES = (0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100)
PAPER_FOLDS = 5


@dataclass(frozen=True)
class Evidence:
    """The sites' estimates for the target's patients, over cells.

    All share the error that comes from who the target's patients are. Otherwise they are independent.
    """

    theta: np.ndarray
    V: np.ndarray
    """The covariance of `theta`."""
    U: np.ndarray
    """The part of it that the sources do not share."""
    chi: np.ndarray
    """(sources, cells)."""
    W: np.ndarray
    """(sources, cells, cells): the covariance of each source's own error."""

    @classmethod
    def of(cls, target: Moments, unshared: np.ndarray, sources: Sequence[Moments]) -> Self:
        cells = len(target.mean)
        return cls(
            theta=target.mean,
            V=target.covariance,
            U=unshared,
            chi=np.reshape([source.mean - target.mean for source in sources], (-1, cells)),
            W=np.reshape([source.covariance for source in sources], (-1, cells, cells)),
        )

    @property
    def alone(self) -> Moments:
        """The target-only estimate."""
        return Moments(self.theta, self.V)

    def combine(self, eta: np.ndarray) -> Moments:
        """The estimate for (sources, cells) weights, and its covariance were they fixed in advance."""
        kept = 1 - eta.sum(axis=0)
        return Moments(
            self.theta + (eta * self.chi).sum(axis=0),
            self.V + self.U * (np.outer(kept, kept) - 1) + np.einsum("ki,kij,kj->ij", eta, self.W, eta),
        )

    def from_source(self, source: int) -> Moments:
        return Moments(self.theta + self.chi[source], self.V - self.U + self.W[source])


def solve(U: np.ndarray, W: np.ndarray, P: np.ndarray) -> np.ndarray:
    """The eta >= 0, with sum s <= 1, that minimises (1 - s)^2 U + sum(eta^2 W) + sum(eta P).

    Sources lie along the first axis of `W` and `P`; further axes hold separate problems. The solution is
    eta = (level - P/2)+ / W, where the level is the least of those that each set of cheapest sources gives.
    """
    W, P = np.broadcast_arrays(np.maximum(W, TINY), P)
    order = np.argsort(P, axis=0)
    a = np.cumsum(np.take_along_axis(1 / W, order, axis=0), axis=0)
    b = np.cumsum(np.take_along_axis(P / (2 * W), order, axis=0), axis=0)
    level = (U * (1 + b) / (1 + U * a)).min(axis=0)
    return np.asarray(np.maximum(level - P / 2, 0) / W)


def per_time_weights(evidence: Evidence, rng: np.random.Generator) -> np.ndarray:
    """The paper's weights, for each time and arm, with a cross-validated penalty on chi squared.

    A real fold's sums would rest on a fifth of the events between two knots. So the folds are drawn here,
    from the normal distribution that fold means have given their total.
    """
    V, U, W = (
        np.maximum(np.diagonal(M, axis1=-2, axis2=-1), TINY) for M in (evidence.V, evidence.U, evidence.W)
    )
    noise = rng.standard_normal((len(W) + 2, PAPER_FOLDS, len(V)))
    noise = (noise - noise.mean(axis=1, keepdims=True)) * np.sqrt(PAPER_FOLDS)
    held_residual = np.sqrt(U) * noise[0]
    held_theta = held_residual + np.sqrt(np.maximum(V - U, 0)) * noise[1]
    held_chi = np.sqrt(W)[:, None] * noise[2:] - held_residual

    others = PAPER_FOLDS - 1
    chi, grown = evidence.chi[:, None] - held_chi / others, PAPER_FOLDS / others
    errors = []
    for penalty in PAPER_PENALTIES:
        eta = solve(grown * U, grown * W[:, None], penalty * chi**2)
        errors.append((((eta * chi).sum(axis=0) - grown * held_theta) ** 2).sum(axis=0))
    chosen = np.take(PAPER_PENALTIES, np.argmin(errors, axis=0))
    return solve(U, W, chosen * evidence.chi**2)


def precision_shares(variances: np.ndarray) -> np.ndarray:
    """Inverse-variance weights over the first axis."""
    precision = 1 / np.maximum(variances, TINY)
    shares: np.ndarray = precision / precision.sum(axis=0)
    return shares


def inverse_variance(estimates: Sequence[Moments]) -> Moments:
    """IVW: each site's curves for its own patients, weighted by precision in each cell."""
    covariances = np.array([each.covariance for each in estimates])
    shares = precision_shares(np.diagonal(covariances, axis1=1, axis2=2))
    return Moments(
        mean=(shares * [each.mean for each in estimates]).sum(axis=0),
        covariance=np.einsum("ki,kij,kj->ij", shares, covariances, shares),
    )


def density_ratio_weights(evidence: Evidence) -> np.ndarray:
    """Density-ratio IVW: the estimates for the target, weighted by the precision of their own errors."""
    variances = np.vstack([np.diag(evidence.U), np.diagonal(evidence.W, axis1=1, axis2=2)])
    return precision_shares(variances)[1:]
