"""The coarse hazard that a site lends to sites with too few events for a baseline."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from federation.protocol.messages import Float64s, Message
from federation.stats.baseline import round_step, smooth_baseline

MAX_INTERVALS = 12
BORROWED_EVENTS = 5
"""The other sites' level of hazard counts as this many of the site's own events."""


class CoarseHazard(Message):
    """A site's hazard in a few equal intervals of round length, while `min_cell` patients are at risk."""

    step: float = Field(gt=1e-100, lt=1e100)
    accrued: Float64s
    """The hazard that accrues in each interval, to two digits. Those with few events share one rate."""

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        accrued = self.accrued
        if (
            accrued.ndim != 1
            or not 0 < len(accrued) <= MAX_INTERVALS
            or not 0 <= min(accrued) <= max(accrued) < 100
        ):
            raise ValueError(f"a hazard has 1 to {MAX_INTERVALS} intervals, each between 0 and 100")
        return self

    @classmethod
    def of(cls, time: np.ndarray, event: np.ndarray, min_cell: int) -> Self:
        """From at least `min_cell` rows in ascending time."""
        follow_up = float(time[-min_cell]) or 1.0
        step = round_step(follow_up / (MAX_INTERVALS - 1))
        grid = step * np.arange(np.ceil(follow_up / step) + 1)
        accrued = np.diff(smooth_baseline(grid, time, event, min_events=min_cell))
        return cls(step=step, accrued=np.array([float(f"{each:.2g}") for each in accrued]))

    @property
    def follow_up(self) -> float:
        return self.step * len(self.accrued)


def pooled_hazard(grid: np.ndarray, hazards: Sequence[CoarseHazard], events: Sequence[int]) -> np.ndarray:
    """The cumulative hazard on `grid`, from the rates of the sites that still follow patients at each time.

    Where none does, the last rate continues.
    """
    middles = np.minimum((grid[:-1] + grid[1:]) / 2, 0.999 * max(hazard.follow_up for hazard in hazards))
    rates, weights = np.zeros((2, len(middles)))
    for hazard, weight in zip(hazards, events, strict=True):
        followed = middles < hazard.follow_up
        intervals = np.minimum(middles[followed] // hazard.step, len(hazard.accrued) - 1).astype(np.int64)
        rates[followed] += weight * hazard.accrued[intervals] / hazard.step
        weights[followed] += weight
    return np.append(0.0, np.cumsum(rates / weights * np.diff(grid)))


def borrowed_baseline(
    grid: np.ndarray, pooled: np.ndarray, time: np.ndarray, events: float, risk: np.ndarray
) -> np.ndarray:
    """The `pooled` cumulative hazard, scaled toward the site's own `events` among patients of this `risk`."""
    expected = risk @ np.interp(time, grid, pooled)
    return np.asarray(pooled * (events + BORROWED_EVENTS) / (expected + BORROWED_EVENTS))
