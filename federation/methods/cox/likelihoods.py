"""Logistic and linear regression with an intercept for each site, which never leaves it.

A site finds the intercept that suits the given coefficients best, and contributes what is left of the
likelihood. The totals are then those of the pooled model with a term for every site.
"""

from abc import ABC, abstractmethod

import numpy as np

from federation.stats.efron import Contributions
from federation.stats.likelihoods import expit


class OwnIntercept(ABC):
    """`rows` is a mask of the patients who take part. The others contribute zeros."""

    def __init__(self, response: np.ndarray, rows: np.ndarray) -> None:
        self.response, self.rows = np.where(rows, response, 0.0), rows

    @abstractmethod
    def intercept(self, eta: np.ndarray) -> float:
        """The best one for this linear predictor."""

    @abstractmethod
    def fitted(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each patient's log likelihood, residual and variance, at the best intercept."""

    def contributions(self, Z: np.ndarray, eta: np.ndarray) -> Contributions:
        log_likelihood, residual, variance = self.fitted(eta)
        centred = Z - variance @ Z / (variance.sum() or 1)
        return Contributions(log_likelihood, centred * residual[:, None], centred * variance[:, None])

    @staticmethod
    def residuals(found: Contributions) -> np.ndarray:
        return found.score


class Logistic(OwnIntercept):
    """A site whose patients all fare alike says nothing about any term, and contributes zeros."""

    def __init__(self, response: np.ndarray, rows: np.ndarray) -> None:
        super().__init__(response, rows & (0 < response[rows].sum() < rows.sum()))

    def intercept(self, eta: np.ndarray) -> float:
        return intercept_for(eta[self.rows], self.response.sum()) if self.rows.any() else 0.0

    def fitted(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        eta = eta + self.intercept(eta)
        chance = expit(eta) * self.rows
        log_likelihood = self.response * eta - np.logaddexp(0, eta) * self.rows
        return log_likelihood, self.response - chance, chance * (1 - chance)


class Linear(OwnIntercept):
    """With a variance of one."""

    def intercept(self, eta: np.ndarray) -> float:
        return float((self.response - eta) @ self.rows / (self.rows.sum() or 1))

    def fitted(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        residual = (self.response - eta - self.intercept(eta)) * self.rows
        return -(residual**2) / 2, residual, self.rows * 1.0


def intercept_for(eta: np.ndarray, events: float) -> float:
    """The logistic intercept with which these patients expect so many events, more than none and not all."""
    from scipy.optimize import brentq  # Slow to load, and only a binary outcome needs it.

    odds = np.log(events / (len(eta) - events))
    return float(
        brentq(lambda shift: expit(eta + shift).sum() - events, odds - eta.max() - 1, odds - eta.min() + 1)
    )
