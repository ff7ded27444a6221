"""The lasso on a quadratic model of the loss, its conditions for an optimum, and backward elimination."""

import numpy as np
from scipy.linalg import lapack

from federation.stats.kernels import kernel

MAX_SWEEPS = 1000


def soft_threshold(values: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.maximum(np.abs(values) - threshold, 0.0)


def violations(beta: np.ndarray, gradient: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """How far each term is from its condition for an optimum, in units of the gradient."""
    slack = np.abs(soft_threshold(gradient, penalties))
    active = beta != 0
    slack[active] = np.abs(gradient[active] + penalties[active] * np.sign(beta[active]))
    return slack


def quadratic_lasso(
    hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray, penalties: np.ndarray, tolerance: float
) -> np.ndarray:
    """Minimise g'd + d'Hd / 2 + sum(penalties |start + d|), and return start + d.

    Coordinate descent stops once no update changes its own term's gradient by `tolerance`.
    """
    beta = start.copy()
    _descend(np.ascontiguousarray(hessian), gradient.copy(), penalties, tolerance, beta)
    return beta


def eliminate(metric: np.ndarray, beta: np.ndarray, most: int, lost: float) -> np.ndarray:
    """Backward elimination, in which the remaining terms make up for each that goes.

    It goes on while over `most` remain, or the squared distance from `beta` in `metric` stays within `lost`.
    """
    active, shorter = np.flatnonzero(beta), beta.copy()
    if len(active):
        root = lapack.dpotrf(metric[np.ix_(active, active)], lower=True)[0]
        inverse, kept = lapack.dpotri(root, lower=True)[0], beta[active]
        _eliminate(np.ascontiguousarray(inverse + np.tril(inverse, -1).T), kept, most, lost)
        shorter[active] = kept
    return shorter


@kernel
def _eliminate(inverse: np.ndarray, beta: np.ndarray, most: int, lost: float) -> None:
    kept = np.arange(len(beta))
    while len(kept):
        needed = beta[kept] ** 2 / np.diag(inverse)[kept]
        term, lost = kept[needed.argmin()], lost - needed.min()
        if len(kept) <= most and lost < 0:
            return
        kept, column = kept[kept != term], inverse[term] / inverse[term, term]
        for each in kept:
            beta[each] -= column[each] * beta[term]
            row, factor = inverse[each], inverse[each, term]
            for other in range(len(row)):
                row[other] -= factor * column[other]
        beta[term] = 0


@kernel
def _descend(
    hessian: np.ndarray, gradient: np.ndarray, penalties: np.ndarray, tolerance: float, beta: np.ndarray
) -> None:
    for _ in range(MAX_SWEEPS):
        largest = 0.0
        for term in range(len(beta)):
            row = hessian[term]
            pull = beta[term] * row[term] - gradient[term]
            shrunk = max(abs(pull) - penalties[term], 0.0) / row[term]
            updated = shrunk if pull > 0 else -shrunk
            change = updated - beta[term]
            if change != 0:
                beta[term] = updated
                for other in range(len(beta)):
                    gradient[other] += change * row[other]
                largest = max(largest, abs(change) * row[term])
        if largest < tolerance:
            return
