"""The public time grid, and the knots on it at which a site releases figures.

A curve that steps at every event gives away when each happened. So a site releases an arm's figures only
at knots that lie `min_cell` events apart, and fills in the other times from those.
"""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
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
    times = grid.extended
    passed = np.searchsorted(cell, np.arange(len(times)), side="right")

    def before(position: int) -> int:
        return int(passed[position]) if position >= 0 else 0

    def hides(start: int, stop: int) -> bool:
        """Enough events, and none whose weight dominates: at most half of it when `min_cell` is 5."""
        inside = weight[before(start) : before(stop)]
        return min_cell == 1 or (len(inside) >= min_cell and inside.max() * min_cell <= 2.5 * inside.sum())

    end = next((stop for stop in range(len(grid) - 1, last + 1) if passed[stop] and hides(-1, stop)), None)
    if end is None:
        return None
    bounds = [-1, end]
    for position in (*_coarse_first(grid.requested), *_coarse_first(grid.even)):
        slot = bisect(bounds, position)
        if (
            bounds[slot - 1] < position
            and hides(bounds[slot - 1], position)
            and hides(position, bounds[slot])
        ):
            bounds.insert(slot, position)

    share = np.empty(len(times))
    for start, stop in pairwise(bounds):
        inside = slice(start + 1, stop + 1)
        elapsed = times[inside] - (times[start] if start >= 0 else 0.0)
        events = np.diff(passed[inside], prepend=before(start))
        share[inside] = _spread(elapsed / elapsed[-1], events, min_cell)
    counts = np.diff(passed[bounds[1:]], prepend=0)
    interval = np.searchsorted(bounds[1:], np.arange(len(grid)))
    return Knots(np.array(bounds[1:]), interval, share[: len(grid)], int(counts[counts > 0].min()))


def _coarse_first(positions: np.ndarray) -> list[int]:
    """Every sixteenth before every eighth, and so on."""
    rank = np.arange(1, len(positions) + 1)
    return list(positions[np.argsort(-(rank & -rank), kind="stable")].tolist())


def _spread(linear: np.ndarray, events: np.ndarray, min_cell: int) -> np.ndarray:
    """Linear in time, unless one cell holds nearly all of many events, as with yearly visits."""
    total, peak = events.sum(), events.argmax()
    if total <= 2 * min_cell or events[peak] < max(min_cell, total - 2 * min_cell):
        return linear
    rest = 2 * min_cell / total
    return rest * linear + (1 - rest) * (np.arange(len(events)) >= peak)
