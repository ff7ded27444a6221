"""Exponential tilts: weights that give one group of patients the means of another."""

import numpy as np

from federation.methods.causal.patients import Patients
from federation.stats.likelihoods import fit_ridge

PENALTY = 1e-3
"""Keeps the tilt finite when no weights can reach the target's means. The imbalance left shows that."""
MOST_STOOD_FOR = 10
"""An arm stands for at most so many times its number of its own site's other patients."""
WITHIN_SITE = 0.99
"""A little weight always crosses sites, so that the intercept of that part is finite."""
MAX_LOG_WEIGHT = 8.0


class _LogMeanExp:
    """The convex dual of entropy balancing, in the shape of a `Likelihood`."""

    def loss(self, f: np.ndarray) -> float:
        return float(f.max() + np.log(np.exp(f - f.max()).mean()))

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = softmax(f)
        return -shares, shares

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        shares = softmax(f)
        centred = Z - shares @ Z
        return centred.T @ (centred * shares[:, None])


def softmax(f: np.ndarray) -> np.ndarray:
    """Along the last axis."""
    shares = np.exp(f - f.max(axis=-1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=-1, keepdims=True))


def tilt(Z: np.ndarray) -> np.ndarray:
    """Weights of mean one, proportional to exp(Z @ gamma), under which the columns of `Z` average zero."""
    return len(Z) * softmax(Z @ fit_ridge(_LogMeanExp(), Z, PENALTY))


def balancing_weights(patients: Patients, Z: np.ndarray, tilts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For how many patients of other arms each patient stands: at their own site, and at any site.

    Both are proportional to exp(Z @ tilt), as the odds of a logistic propensity are. Those at the own site
    add up to the number that it has, so the site is balanced too, as far as it has patients in the arm.
    """
    within, across = np.zeros((2, len(Z)))
    for rows, (intercept, *slopes) in zip(patients.in_arm.T, tilts, strict=True):
        if rows.any():
            others, log_odds = (patients.population & ~rows).sum(), Z[rows] @ np.array(slopes)
            within[rows] = WITHIN_SITE * min(others, MOST_STOOD_FOR * rows.sum()) * softmax(log_odds)
            across[rows] = np.exp(np.minimum(intercept + log_odds, MAX_LOG_WEIGHT))
    return within, across


def effective_size(weight: np.ndarray) -> float:
    """Kish's."""
    return float(weight.sum() ** 2 / max(weight @ weight, 1e-300))
