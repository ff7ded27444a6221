"""Federated Dual Averaging (Yuan, Zaheer and Reddi 2021), the solver of the Federated RuleFit paper."""

from collections.abc import Callable

import numpy as np

from federation.errors import ProtocolError
from federation.methods.rules.derivatives import Drift, Dual
from federation.methods.rules.lasso import violations
from federation.methods.rules.newton import TOLERANCE, Descent, Solution

BARRED = 1e6
"""A penalty that keeps a term out. Messages hold no infinity."""


def dual_averaging(
    drift: Callable[[Dual], Drift], path_end: Descent, penalty: float, patients: int, steps: int, rounds: int
) -> Solution:
    """Start from zero and average the sites' dual vectors, with a server rate of one.

    Of `path_end` it takes only the terms that a binding `max_rules` allows, and the curvature that sets
    the sites' rate.
    """
    penalties = np.minimum(path_end.penalties(penalty), BARRED)
    rate = 1 / (steps * max(np.linalg.eigvalsh(path_end.best.hessian)[-1], 1e-3))
    z = np.zeros(len(penalties))
    for done in range(rounds):
        dual = Dual(z=z, rate=rate, elapsed=done * steps * rate, penalties=penalties, steps=steps)
        beta, total = dual.primal(z), drift(dual)
        if (total.loss.shape, total.gradient.shape) != ((1,), z.shape):
            raise ProtocolError("The sites sent dual vectors that do not fit the terms of the rule ensemble.")
        gradient = total.gradient / patients
        converged = bool(violations(beta, gradient, penalties).max() < TOLERANCE * penalty)
        if converged:
            break
        z = z - steps * rate * gradient
    return Solution(beta, total.loss[0] / patients + penalty * np.abs(beta[1:]).sum(), converged)
