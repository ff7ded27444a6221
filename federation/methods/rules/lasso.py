"""The lasso on a quadratic model of the loss, and its conditions for an optimum."""

import numpy as np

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


def least_needed(hessian: np.ndarray, beta: np.ndarray, fixed: np.ndarray, count: int) -> list[int]:
    """The `count` terms, none of them `fixed`, that backward elimination drops from an optimum `beta`."""
    inverse, beta, fixed, dropped = np.linalg.inv(hessian), beta.copy(), fixed.copy(), []
    for _ in range(count):
        free = np.flatnonzero(~fixed)
        # What the objective loses without a term, once the others have made up for it.
        term = int(free[np.argmin(beta[free] ** 2 / inverse.diagonal()[free])])
        column = inverse[term] / inverse[term, term]
        beta -= column * beta[term]
        inverse -= np.outer(column, inverse[term])
        fixed[term] = True
        dropped.append(term)
    return dropped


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
