"""The density ratio between the target's patients and a source's, from the target's means alone."""

import numpy as np

from federation.stats.likelihoods import fit_ridge

PENALTY = 1e-3
"""Keeps the tilt finite when no weights can reach the target's means. The imbalance left shows that."""


class _LogMeanExp:
    """The convex dual of entropy balancing, in the shape of a `Likelihood`."""

    def loss(self, f: np.ndarray) -> float:
        return float(f.max() + np.log(np.exp(f - f.max()).mean()))

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shares = _softmax(f)
        return -shares, shares

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        shares = _softmax(f)
        centred = Z - shares @ Z
        return centred.T @ (centred * shares[:, None])


def _softmax(f: np.ndarray) -> np.ndarray:
    shares = np.exp(f - f.max())
    return shares / shares.sum()


def tilt(Z: np.ndarray) -> np.ndarray:
    """Weights of mean one, proportional to exp(Z @ gamma), under which the columns of `Z` average zero."""
    return len(Z) * _softmax(Z @ fit_ridge(_LogMeanExp(), Z, PENALTY))


def effective_size(weight: np.ndarray) -> float:
    """Kish's."""
    return float(weight.sum() ** 2 / max(weight @ weight, 1e-300))
