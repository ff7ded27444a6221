"""Non-parametric curves.

Rows censored at t still count as at risk at t. A row is at risk after its `entry`, or from the very start if
that is zero.
"""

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
    at_risk: np.ndarray

    @classmethod
    def of(
        cls,
        time: np.ndarray,
        event: np.ndarray,
        weight: np.ndarray | None = None,
        entry: np.ndarray | None = None,
    ) -> Self:
        times, index = np.unique(time, return_inverse=True)
        weight = np.ones(len(time)) if weight is None else weight
        leaving = np.bincount(index, weight)
        at_risk = tail_sums(leaving)
        if entry is not None and entry.any():
            entering = np.bincount(times_before_entry(times, entry), weight, len(times) + 1)
            at_risk = np.maximum(at_risk - tail_sums(entering)[1:], leaving)
        return cls(times, np.bincount(index, weight * event), leaving, index, at_risk)


def times_before_entry(times: np.ndarray, entry: np.ndarray) -> np.ndarray:
    """For each row, how many of the ascending `times` pass before it is at risk."""
    return np.where(entry > 0, np.searchsorted(times, entry, side="right"), 0)


def tail_sums(values: np.ndarray) -> np.ndarray:
    """Along the first axis, the sum of each entry and all later ones."""
    return np.cumsum(values[::-1], axis=0)[::-1]


def hazard(events: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """Events over those at risk, and zero where nobody is."""
    return np.divide(events, at_risk, out=np.zeros(np.shape(events)), where=at_risk > 0)


def censoring_survival(time: np.ndarray, event: np.ndarray) -> Curve:
    """The reverse Kaplan-Meier curve. At a tie, events come before censorings."""
    table = RiskTable.of(time, event)
    censored = table.leaving - table.events
    return Curve(table.times, np.cumprod(1 - hazard(censored, table.at_risk - table.events)), 1.0)
