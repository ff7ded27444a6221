"""Each patient's doubly robust residual, and the sums over patients that alone leave the site."""

from collections.abc import Iterable, Iterator

import numpy as np

from federation.methods.causal.hazards import FollowUp, Hazards
from federation.methods.causal.messages import Moments
from federation.stats.curves import hazard

BATCH = 8192
MAX_HAZARD = 200.0
MAX_CENSORING_RATIO = 20.0
"""No patient's censoring weight is more than this many times the arm's Kaplan-Meier one."""


class Residuals:
    """The augmentation r(S) of one arm at each grid time, for any survival model S.

    With W(u) = 1{not censored before u} / G(u-), stopped at the event, and propensity weight w,

        r(t) = w * [1{T > t} W(t) - S(t) - S(t) * integral to t of dW(u) / S(u)].

    This is the efficient influence function in its censoring-weighted form. W uses each patient's exact
    time. Only 1/S(u) is held fixed within a cell, so a right G and w leave no bias however coarse the grid.
    """

    def __init__(self, events: FollowUp, censorings: FollowUp, model: Hazards, weight: np.ndarray) -> None:
        self._events, self._censorings, self._model, self._weight = events, censorings, model, weight
        cell = events.cell[censorings.observed]
        passed = np.bincount(cell, events.passed[censorings.observed], events.columns)
        count = np.bincount(cell, minlength=events.columns)
        # 1/S is read where the cell's censorings fall on average, which is exact for tied times.
        self._read_at = np.where(count > 0, hazard(passed, count), 0.5)

    def of(self, batch: slice, cumulative_hazard: np.ndarray) -> np.ndarray:
        """(batch, grid), zero for the other arm's patients."""
        events, censorings = self._events, self._censorings
        own = np.flatnonzero(events.members[batch])
        rows = own + batch.start
        cell = events.cell[rows]
        outlived = np.arange(events.columns) < cell[:, None]

        censoring = np.minimum(self._model.at(rows), censorings.marginal + np.log(MAX_CENSORING_RATIO))
        at_cell = np.arange(len(rows)), np.minimum(cell, events.columns - 1)
        at_event = censoring[at_cell] - (1 - censorings.passed[rows]) * _steps(censoring, 0.0)[at_cell]
        W = np.where(outlived, np.exp(censoring), (events.observed[rows] * np.exp(at_event))[:, None])

        H = np.minimum(cumulative_hazard[own], MAX_HAZARD)
        integral = np.cumsum(_steps(W, 1.0) * np.exp(H - (1 - self._read_at) * _steps(H, 0.0)), axis=1)
        residuals = np.zeros(cumulative_hazard.shape)
        residuals[own] = self._weight[rows, None] * (outlived * W - np.exp(-H) * (1 + integral))
        return residuals


def _steps(curves: np.ndarray, start: float) -> np.ndarray:
    steps = curves - start
    np.subtract(curves[:, 1:], curves[:, :-1], out=steps[:, 1:])
    return steps


def batches(patients: int) -> Iterator[slice]:
    return (slice(start, start + BATCH) for start in range(0, patients, BATCH))


def moments_of(values: Iterable[np.ndarray]) -> Moments:
    """From batches of (patients, columns), so that memory does not grow with patients."""
    count, sums, products = 0, np.zeros(1), np.zeros((1, 1))
    for batch in values:
        count, sums, products = count + len(batch), sums + batch.sum(axis=0), products + batch.T @ batch
    mean = sums / count
    return Moments(mean=mean, covariance=(products / count - np.outer(mean, mean)) / (count - 1))
