"""Non-parametric curves. Rows censored at t still count as at risk at t."""

from dataclasses import dataclass
from typing import Self

import numpy as np

Z_95 = 1.959963984540054
"""Standard errors from an estimate to either end of its 95% interval."""


@dataclass(frozen=True)
class Curve:
    """A right-continuous step function, equal to `start` before its first time."""

    times: np.ndarray
    values: np.ndarray
    start: float

    def at(self, times: np.ndarray | float) -> np.ndarray:
        return np.append(self.start, self.values)[np.searchsorted(self.times, times, side="right")]

    def before(self, times: np.ndarray | float) -> np.ndarray:
        """The limit from the left."""
        return np.append(self.start, self.values)[np.searchsorted(self.times, times, side="left")]


@dataclass(frozen=True)
class RiskTable:
    """Weighted counts at each distinct time."""

    times: np.ndarray
    events: np.ndarray
    leaving: np.ndarray
    """Events and censorings together."""
    index: np.ndarray
    """Each row's position in `times`."""

    @classmethod
    def of(cls, time: np.ndarray, event: np.ndarray, weight: np.ndarray | None = None) -> Self:
        times, index = np.unique(time, return_inverse=True)
        weight = np.ones(len(time)) if weight is None else weight
        return cls(times, np.bincount(index, weight * event), np.bincount(index, weight), index)

    @property
    def at_risk(self) -> np.ndarray:
        return tail_sums(self.leaving)


def tail_sums(values: np.ndarray) -> np.ndarray:
    """Along the first axis, the sum of each entry and all later ones."""
    return np.cumsum(values[::-1], axis=0)[::-1]


def hazard(events: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """Events over those at risk, and zero where nobody is."""
    return np.divide(events, at_risk, out=np.zeros(np.shape(events)), where=at_risk > 0)


def kaplan_meier(time: np.ndarray, event: np.ndarray, weight: np.ndarray | None = None) -> Curve:
    table = RiskTable.of(time, event, weight)
    return Curve(table.times, np.cumprod(1 - hazard(table.events, table.at_risk)), 1.0)


def censoring_survival(time: np.ndarray, event: np.ndarray) -> Curve:
    """The reverse Kaplan-Meier curve. At a tie, events come before censorings."""
    table = RiskTable.of(time, event)
    censored = table.leaving - table.events
    return Curve(table.times, np.cumprod(1 - hazard(censored, table.at_risk - table.events)), 1.0)


def nelson_aalen(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray | None = None, log_risk: np.ndarray | None = None
) -> Curve:
    """The cumulative hazard. With `log_risk` it is Breslow's baseline, that of a patient at zero."""
    table = RiskTable.of(time, event, weight)
    if log_risk is None:
        at_risk = table.at_risk
    else:
        at_risk = tail_sums(np.bincount(table.index, np.exp(log_risk) * (1.0 if weight is None else weight)))
    return Curve(table.times, np.cumsum(hazard(table.events, at_risk)), 0.0)
