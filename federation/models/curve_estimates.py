"""What is read off a life table: curves with their bands, medians and restricted means.

A curve is survival, or with competing events the cumulative incidence of one cause.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from federation.models.life_table import Cause, LifeTable
from federation.stats.curves import Z_95, hazard
from federation.stats.time_grid import just_after

MOST_STEPS = 40
"""A curve with no more event times than this is drawn in steps."""


class Estimate(BaseModel):
    """With its 95% interval. A median or a limit that is not reached is None."""

    value: float | None
    lower: float | None
    upper: float | None


class SampledCurve(BaseModel):
    """A curve as results.json holds it, with a pointwise 95% interval."""

    name: str
    times: list[float]
    estimate: list[float]
    lower: list[float]
    upper: list[float]
    at_risk: list[int]
    stepped: bool = False

    def at(self, time: float) -> tuple[Estimate, int] | None:
        """The estimate and the number at risk, or None past the curve's end."""
        if time > self.times[-1]:
            return None
        read = (
            self.times[int(np.searchsorted(self.times, just_after(time), "right")) - 1]
            if self.stepped
            else time
        )
        value, lower, upper = (
            float(np.interp(read, self.times, values)) for values in (self.estimate, self.lower, self.upper)
        )
        at_risk = round(float(np.interp(time, self.times, self.at_risk)))
        return Estimate(value=value, lower=lower, upper=upper), at_risk


@dataclass(frozen=True)
class CurveEstimator:
    table: LifeTable
    competing: bool
    """Whether the study declares competing events."""
    cause: Cause = "event"

    @cached_property
    def _risk(self) -> np.ndarray:
        """(3, times): the cumulative incidence and its limits, which are symmetric on the log-log scale.

        The variance is the delta method's (Marubini and Valsecchi 1995), and Greenwood's if nothing competes.
        """
        table, own = self.table, self.table.hazards(self.cause)
        either, free = table.hazards() + table.hazards("competing"), table.event_free[:-1]
        risk = np.cumsum(free * own).clip(0, 1)
        greenwood = hazard(either, table.exposed * np.where(either < 1 - 1e-9, 1 - either, 0))
        cross = free * own / table.exposed
        variance = (
            risk**2 * np.cumsum(greenwood)
            - 2 * risk * np.cumsum(greenwood * risk + cross)
            + np.cumsum(greenwood * risk**2 + 2 * cross * risk + cross * free * (1 - own))
        )
        left = np.maximum(1 - risk, 1e-12)
        # A fraction of an event would give a wider band than any whole number of them can.
        spread = np.exp(Z_95 * np.minimum(hazard(np.sqrt(variance.clip(0)), -left * np.log(left)), 1))
        return np.stack([risk, 1 - left ** (1 / spread), 1 - left**spread])

    def at(self, times: ArrayLike) -> np.ndarray:
        """(3, times): the estimate and its lower and upper limit. NaN once too few patients are at risk."""
        times = np.asarray(times, dtype=np.float64)
        risk = np.pad(self._risk, ((0, 0), (1, 0)))[
            :, np.searchsorted(self.table.times, just_after(times), side="right")
        ]
        return np.where(times <= self.table.end, risk if self.competing else 1 - risk[[0, 2, 1]], np.nan)

    def sampled(self, name: str, include: Sequence[float] = ()) -> SampledCurve:
        table = self.table
        start = table.times[np.argmax(table.risk_sets > 0.5) - 1] if table.risk_sets[0] < 0.5 else 0.0
        grid = table.grid(150, include)
        grid = np.append(grid[grid < table.end], table.end)
        grid = grid[max(0, np.searchsorted(grid, start, side="right") - 1) :]
        estimate, lower, upper = np.round(self.at(grid), 5).tolist()
        return SampledCurve(
            name=name,
            times=grid.tolist(),
            estimate=estimate,
            lower=lower,
            upper=upper,
            at_risk=np.rint(table.at_risk(grid)).astype(int).tolist(),
            stepped=bool(np.count_nonzero(table.hazards(self.cause)) <= MOST_STEPS),
        )

    def median(self) -> Estimate:
        """When half have had the event. The limits are where the band says so (Brookmeyer and Crowley)."""
        times = self.table.times
        reached = [times[(risk >= 0.5 - 1e-9) & (times <= self.table.end)] for risk in self._risk]
        value, upper, lower = (float(f"{each[0]:.4g}") if len(each) else None for each in reached)
        return Estimate(value=value, lower=lower, upper=upper)

    def restricted_mean(self, limit: float) -> Estimate:
        """The area under the curve up to `limit`: time without the event or, if any compete, lost to it."""
        table, risk = self.table, self._risk[0]
        if limit > table.end:
            return Estimate(value=None, lower=None, upper=None)
        times = np.minimum(table.times, limit)
        areas = risk * np.diff(times, append=limit)
        own, either = table.hazards(self.cause), table.hazards() + table.hazards("competing")
        # How the area changes with the hazard of another cause at each time, and with that of this one.
        by_other = -hazard(np.cumsum(areas[::-1])[::-1] - risk * (limit - times), 1 - either)
        by_own = by_other + table.event_free[:-1] * (limit - times)
        mean = by_own * own + by_other * (either - own)
        variance = ((by_own**2 * own + by_other**2 * (either - own) - mean**2) / table.exposed).sum()
        value = float(areas.sum() if self.competing else limit - areas.sum())
        margin = Z_95 * float(np.sqrt(max(variance, 0)))
        return Estimate(value=value, lower=max(value - margin, 0), upper=min(value + margin, limit))
