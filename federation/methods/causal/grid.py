"""The public time grid, and the knots on it at which a site releases figures.

A curve that steps at every event gives away when each happened. So a site releases an arm's figures only
at knots that lie `min_cell` events apart, and fills in the other times from those.
"""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

STEPS = 30
LATER = (1.25, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0)
"""Multiples of the last time, where an arm with too few events so far may place its only knot."""


@dataclass(frozen=True)
class Grid:
    """Even steps up to the last requested time, with the requested times added. Time zero is implied."""

    times: np.ndarray
    requested: np.ndarray
    """Positions in `times`."""
    even: np.ndarray
    """Positions of the even steps, over which evidence is pooled wherever the requested times cluster."""

    @classmethod
    def of(cls, requested: Sequence[float]) -> Self:
        wanted = np.unique(np.asarray(requested, dtype=np.float64))
        steps = wanted[-1] * np.arange(1, STEPS + 1) / STEPS
        nearest = wanted[np.abs(steps[:, None] - wanted).argmin(axis=1)]
        steps = np.where(np.isclose(steps, nearest, rtol=1e-9, atol=0), nearest, steps)
        times = np.union1d(steps, wanted)
        return cls(times, np.searchsorted(times, wanted), np.searchsorted(times, steps))

    def __len__(self) -> int:
        return len(self.times)

    @property
    def extended(self) -> np.ndarray:
        return np.append(self.times, self.times[-1] * np.array(LATER))

    def cells(self, positions: np.ndarray) -> np.ndarray:
        """Where these positions lie in a vector that holds the control curve, then the treated one."""
        return np.concatenate([positions, positions + len(self)])


@dataclass(frozen=True)
class Knots:
    """One arm's knots, and how each time of the grid is read from them."""

    positions: np.ndarray
    """Ascending, in `Grid.extended`."""
    interval: np.ndarray
    """For each time of the grid, the first knot at or after it."""
    share: np.ndarray
    """For each time of the grid, how much of that interval's change has passed."""
    fewest_events: int

    def increments(self, columns: int) -> np.ndarray:
        """(knots, columns): turns a curve that starts at zero into its change over each interval."""
        return np.diff(np.eye(columns)[self.positions], axis=0, prepend=0)

    def fill(self, columns: int) -> np.ndarray:
        """(grid, columns): reads a curve that starts at zero at the knots alone, and fills in the grid."""
        passed = (np.arange(len(self.positions)) < self.interval[:, None]).astype(np.float64)
        passed[np.arange(len(passed)), self.interval] = self.share
        return passed @ self.increments(columns)

    def bridge(self, covariance: np.ndarray) -> np.ndarray:
        """The covariance that filling in hides: a Brownian bridge over each interval's own variance."""
        increments = self.increments(len(covariance))
        variance = np.sum(increments @ covariance * increments, axis=1)[self.interval]
        within = np.minimum.outer(self.share, self.share) - np.outer(self.share, self.share)
        return within * variance * (self.interval[:, None] == self.interval)


def place_knots(grid: Grid, cell: np.ndarray, weight: np.ndarray, last: int, min_cell: int) -> Knots | None:
    """Knots for one arm, or None if its events cannot fill one interval by the position `last`.

    `cell` and `weight` describe the arm's events, in ascending time. Candidates are tried in a public
    order, requested times first and coarse before fine, so that a knot does not settle next to an event.
    """
    # Here a position counts from time zero, so it is one more than in the grid.
    times = np.append(0.0, grid.extended)
    passed = np.searchsorted(cell, np.arange(len(times)))
    heaviest = np.zeros(len(times) + 1)
    np.maximum.at(heaviest, cell + 1, weight)
    count, mass, peak = passed.tolist(), np.append(0, np.cumsum(weight))[passed].tolist(), heaviest.tolist()

    def hides(start: int, stop: int) -> bool:
        """Enough events, and none whose weight dominates: at most half of it when `min_cell` is 5."""
        return min_cell == 1 or (
            count[stop] - count[start] >= min_cell
            and max(peak[start + 1 : stop + 1]) * min_cell <= 2.5 * (mass[stop] - mass[start])
        )

    end = next((stop for stop in range(len(grid), last + 2) if count[stop] and hides(0, stop)), None)
    if end is None:
        return None
    bounds = [0, end]
    for position in (*_coarse_first(grid.requested + 1), *_coarse_first(grid.even + 1)):
        slot = bisect(bounds, position)
        if (
            bounds[slot - 1] < position
            and hides(bounds[slot - 1], position)
            and hides(position, bounds[slot])
        ):
            bounds.insert(slot, position)

    interval = np.searchsorted(bounds[1:], np.arange(1, end + 1))
    share = np.interp(times[1 : end + 1], times[bounds], np.arange(len(bounds))) - interval
    # Change is linear in time, unless one cell holds nearly all of many events, as with yearly visits.
    in_cell, in_interval = np.diff(passed), np.diff(passed[bounds])
    for crowded in np.flatnonzero(in_interval > 2 * min_cell):
        inside = slice(bounds[crowded], bounds[crowded + 1])
        events, rest = in_cell[inside], 2 * min_cell / in_interval[crowded]
        if events.max() >= max(min_cell, in_interval[crowded] - 2 * min_cell):
            share[inside] = rest * share[inside] + (1 - rest) * (np.arange(len(events)) >= events.argmax())
    fewest = int(in_interval[in_interval > 0].min())
    return Knots(np.array(bounds[1:]) - 1, interval[: len(grid)], share[: len(grid)], fewest)


def _coarse_first(positions: np.ndarray) -> list[int]:
    """Every sixteenth before every eighth, and so on."""
    rank = np.arange(1, len(positions) + 1)
    return list(positions[np.argsort(-(rank & -rank), kind="stable")].tolist())
