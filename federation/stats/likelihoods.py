"""The Cox and logistic losses, each written once, and the ridge fit that serves both."""

from typing import Protocol

import numpy as np

from federation.stats.curves import RiskTable, tail_sums


class Likelihood(Protocol):
    """A negative log likelihood of the linear predictor `f`, summed over patients."""

    def loss(self, f: np.ndarray) -> float: ...

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per patient: observed minus expected, which is minus the gradient, and a bound on curvature."""

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """With respect to the coefficients of the columns of `Z`, (patients, terms)."""


class CoxLikelihood:
    """The partial likelihood with Breslow's ties, for rows in ascending time. Weight zero removes a row."""

    def __init__(self, time: np.ndarray, event: np.ndarray, weight: np.ndarray | None = None) -> None:
        self.weight = np.ones(len(time)) if weight is None else np.asarray(weight, dtype=np.float64)
        self.observed = self.weight * event
        table = RiskTable.of(time, event, self.weight)
        self.times = table.times[table.events > 0]
        self.events = table.events[table.events > 0]
        self._first_at_risk = np.searchsorted(time, self.times)
        self._times_passed = np.searchsorted(self.times, time, side="right")

    def _risk_sets(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Each row's risk and each event time's total, both divided by exp(shift) against overflow."""
        shift = float(f.max()) if len(f) else 0.0
        risk = np.subtract(f, shift, dtype=np.float64)
        np.exp(np.maximum(risk, -300.0, out=risk), out=risk)
        risk *= self.weight
        return risk, tail_sums(risk)[self._first_at_risk], shift

    def _expected(self, risk: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
        baseline = np.zeros(len(at_risk) + 1)
        (self.events / at_risk).cumsum(out=baseline[1:])
        return risk * baseline[self._times_passed]

    def loss(self, f: np.ndarray) -> float:
        _, at_risk, shift = self._risk_sets(f)
        return float(self.events @ (np.log(at_risk) + shift) - self.observed @ f)

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risk, at_risk, _ = self._risk_sets(f)
        expected = self._expected(risk, at_risk)
        return self.observed - expected, expected

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        risk, at_risk, _ = self._risk_sets(f)
        means = tail_sums(Z * risk[:, None])[self._first_at_risk] / at_risk[:, None]
        return _weighted_gram(Z, self._expected(risk, at_risk)) - _weighted_gram(means, self.events)


class LogisticLikelihood:
    """Weight zero removes a row."""

    def __init__(self, outcome: np.ndarray, weight: np.ndarray | None = None) -> None:
        self.weight = np.ones(len(outcome)) if weight is None else np.asarray(weight, dtype=np.float64)
        self.observed = self.weight * outcome

    def loss(self, f: np.ndarray) -> float:
        return float(self.weight @ np.logaddexp(0, f) - self.observed @ f)

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probability = expit(f)
        expected = self.weight * probability
        return self.observed - expected, expected * (1 - probability)

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        return _weighted_gram(Z, self.residuals(f)[1])


def expit(f: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * f)


def _weighted_gram(Z: np.ndarray, weight: np.ndarray) -> np.ndarray:
    scaled = Z * np.sqrt(weight)[:, None]
    return scaled.T @ scaled


def fit_ridge(
    likelihood: Likelihood,
    Z: np.ndarray,
    penalty: float | np.ndarray = 1e-6,
    start: np.ndarray | None = None,
    offset: np.ndarray | float = 0.0,
    tolerance: float = 1e-9,
) -> np.ndarray:
    """Minimise loss(offset + Z @ beta) + sum(penalty * beta**2) / 2 by Newton's method with halving.

    A logistic intercept is a column of ones with a tiny penalty. Stops once a step promises to lower
    the objective by less than `tolerance`.
    """
    beta = np.zeros(Z.shape[1]) if start is None else start
    penalty = np.broadcast_to(penalty, beta.shape)

    def objective(beta: np.ndarray) -> tuple[float, np.ndarray]:
        f = offset + Z @ beta
        return likelihood.loss(f) + penalty @ beta**2 / 2, f

    value, f = objective(beta)
    for _ in range(50):
        descent = Z.T @ likelihood.residuals(f)[0] - penalty * beta
        step = np.linalg.solve(likelihood.hessian(f, Z) + np.diag(penalty), descent)
        if not step @ descent / 2 > tolerance:
            return beta + step
        for _ in range(30):
            tried, f = objective(beta + step)
            if tried <= value:
                break
            step = step / 2
        else:
            break
        beta, value = beta + step, tried
    return beta
