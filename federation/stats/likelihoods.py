"""The Cox and logistic losses that prediction models are trained on, and the ridge fit that serves both.

They take weights, and give each patient's residual for any score, with no design matrix and no compiled code.
Estimates that are reported with an interval come from the exact `efron.EfronLikelihood` instead.
"""

from typing import Protocol

import numpy as np

from federation.stats.curves import Curve, RiskTable, tail_sums, times_before_entry


class Likelihood(Protocol):
    """A negative log likelihood of the linear predictor `f`, summed over patients."""

    def loss(self, f: np.ndarray) -> float: ...

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per patient: observed minus expected, which is minus the gradient, and a bound on curvature."""

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        """With respect to the coefficients of the columns of `Z`, (patients, terms)."""


class BreslowLikelihood:
    """The partial likelihood with Breslow's ties, for rows in ascending time.

    Weight zero removes a row. A row is at risk after its `entry`, or from the very start if that is zero.
    """

    def __init__(
        self,
        time: np.ndarray,
        event: np.ndarray,
        weight: np.ndarray | None = None,
        entry: np.ndarray | None = None,
    ) -> None:
        self.weight = np.ones(len(time)) if weight is None else np.asarray(weight, dtype=np.float64)
        self.observed = self.weight * event
        table = RiskTable.of(time, event, self.weight)
        self.times = table.times[table.events > 0]
        self.events = table.events[table.events > 0]
        self._first_at_risk = np.searchsorted(time, self.times)
        self._times_passed = np.searchsorted(self.times, time, side="right")
        self._times_missed = None
        if entry is not None and entry.any():
            self._times_missed = times_before_entry(self.times, entry)
            self._latest_first = np.argsort(-self._times_missed, kind="stable")
            self._yet_to_enter = np.searchsorted(
                -self._times_missed[self._latest_first], -np.arange(len(self.times))
            )

    def sum_at_risk(self, values: np.ndarray) -> np.ndarray:
        """(event times, ...) from (rows, ...): the sum over each risk set."""
        sums = tail_sums(values)[self._first_at_risk]
        if self._times_missed is not None:
            waiting = np.insert(np.cumsum(values[self._latest_first], axis=0), 0, 0.0, axis=0)
            sums -= waiting[self._yet_to_enter]
        return np.asarray(sums)

    def sum_while_at_risk(self, values: np.ndarray) -> np.ndarray:
        """(rows, ...) from (event times, ...): the sum over the times at which each row is at risk."""
        passed = np.zeros((len(values) + 1, *values.shape[1:]))
        values.cumsum(axis=0, out=passed[1:])
        sums = passed[self._times_passed]
        return np.asarray(sums if self._times_missed is None else sums - passed[self._times_missed])

    def _risk_sets(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Each row's risk and each event time's total, both divided by exp(shift) against overflow."""
        shift = float(f.max()) if len(f) else 0.0
        risk = np.subtract(f, shift, dtype=np.float64)
        np.exp(np.maximum(risk, -300.0, out=risk), out=risk)
        risk *= self.weight
        # Subtracting those who have yet to enter can cancel every digit of a total.
        return risk, np.maximum(self.sum_at_risk(risk), 1e-150), shift

    def baseline(self, f: np.ndarray) -> Curve:
        """Breslow's cumulative hazard for a patient with `f` of zero."""
        _, at_risk, shift = self._risk_sets(f)
        return Curve(self.times, np.cumsum(self.events / at_risk) * np.exp(-shift), 0.0)

    def loss(self, f: np.ndarray) -> float:
        _, at_risk, shift = self._risk_sets(f)
        return float(self.events @ (np.log(at_risk) + shift) - self.observed @ f)

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        risk, at_risk, _ = self._risk_sets(f)
        expected = risk * self.sum_while_at_risk(self.events / at_risk)
        return self.observed - expected, expected

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        risk, at_risk, _ = self._risk_sets(f)
        means = self.sum_at_risk(Z * risk[:, None]) / at_risk[:, None]
        expected = risk * self.sum_while_at_risk(self.events / at_risk)
        return _weighted_gram(Z, expected) - _weighted_gram(means, self.events)


class AveragedEfronLikelihood(BreslowLikelihood):
    """Patients whose events are tied count in that risk set for the average of Efron's shares.

    Breslow's rule counts them in full, which shrinks hazard ratios when follow-up is in whole years.
    """

    def __init__(
        self, time: np.ndarray, event: np.ndarray, weight: np.ndarray | None, entry: np.ndarray
    ) -> None:
        super().__init__(time, event, weight, entry)
        rows = np.flatnonzero(self.observed)
        at = np.searchsorted(self.times, time[rows])
        tied = self.events[at] > 1
        self._rows, self._at = rows[tied], at[tied]
        self._gone = (1 - 1 / self.events[self._at]) / 2
        self._starts = np.flatnonzero(np.diff(self._at, prepend=-1))

    def sum_at_risk(self, values: np.ndarray) -> np.ndarray:
        sums = super().sum_at_risk(values)
        if len(self._rows):
            sums[self._at[self._starts]] -= np.add.reduceat(
                (values[self._rows].T * self._gone).T, self._starts
            )
        return sums

    def sum_while_at_risk(self, values: np.ndarray) -> np.ndarray:
        sums = super().sum_while_at_risk(values)
        sums[self._rows] -= (values[self._at].T * self._gone).T
        return sums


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
