"""The lasso on a quadratic model of the loss, and its conditions for an optimum."""

import numpy as np

from federation.stats.kernels import kernel

MAX_SWEEPS = 1000
REPEATS = 3.0
"""The variance inflation factor of a rule that nearly repeats others."""
NEEDED = 4.0
"""The chi-squared statistic that keeps such a rule in."""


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


def eliminate(hessian: np.ndarray, beta: np.ndarray, most: int, rules: np.ndarray) -> np.ndarray:
    """Backward elimination from `beta`, whose terms are all active, until at most `most` remain.

    It also drops those of the `rules` that nearly repeat other terms and that the loss hardly needs, since
    the lasso shares an uncertain cut-off out among its neighbours.
    """
    inverse, beta, kept = np.linalg.inv(hessian), beta.copy(), np.ones(len(beta), dtype=bool)
    while kept.any():
        # What the objective loses without a term, twice over, once the others have made up for it.
        needed = np.divide(beta**2, inverse.diagonal(), out=np.full(len(beta), np.inf), where=kept)
        if kept.sum() <= most:
            repeats = rules & (inverse.diagonal() * hessian.diagonal() > REPEATS) & (needed < NEEDED)
            if not repeats.any():
                break
            needed[~repeats] = np.inf
        term = int(needed.argmin())
        column = inverse[term] / inverse[term, term]
        beta -= column * beta[term]
        inverse -= np.outer(column, inverse[term])
        kept[term] = False
    return np.asarray(beta * kept)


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
