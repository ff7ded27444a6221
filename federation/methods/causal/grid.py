"""The public time grid of the curves, and the knots on it at which sites release figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

STEPS = 30
MAX_KNOTS = 24
AMPLE_KNOTS = 8


@dataclass(frozen=True)
class Grid:
    """Even steps up to the last requested time, with the times that may be knots. Time zero is implied."""

    times: np.ndarray
    requested: np.ndarray
    """Positions in `times`, as are the others."""
    further: np.ndarray
    """Knots that may join the requested times, if there are events to spare."""
    even: np.ndarray
    """The even steps, over which evidence is pooled wherever the requested times cluster."""

    @classmethod
    def of(cls, requested: Sequence[float], further: Sequence[float] = ()) -> Self:
        wanted = np.unique(np.asarray(requested, dtype=np.float64))
        extra = np.setdiff1d([time for time in further if time < wanted[-1]], wanted)
        named = np.union1d(wanted, extra)
        steps = wanted[-1] * np.arange(1, STEPS + 1) / STEPS
        nearest = named[np.abs(steps[:, None] - named).argmin(axis=1)]
        steps = np.where(np.isclose(steps, nearest, rtol=1e-9, atol=0), nearest, steps)
        times = np.union1d(steps, named)
        return cls(times, *(np.searchsorted(times, each) for each in (wanted, extra, steps)))

    def __len__(self) -> int:
        return len(self.times)


def choose_knots(hazard: np.ndarray, first: Sequence[int], then: Sequence[int], most: int) -> list[int]:
    """The last position, and those that divide the study's events best, from its cumulative `hazard`.

    Up to `most` are taken from `first`. Those from `then` are added only up to half as many.
    """
    risk, knots = -np.expm1(-hazard), [len(hazard) - 1]
    for candidates, limit in ((first, most), (then, min(most // 2, AMPLE_KNOTS))):
        left = sorted(set(map(int, candidates)) - set(knots))
        while left and len(knots) < min(limit, MAX_KNOTS):
            distance = np.abs(risk[left, None] - np.append(0, risk[knots])).min(axis=1)
            knots.append(left.pop(int(distance.argmax())))
    return sorted(knots)


def merge_intervals(knots: Sequence[int], small: np.ndarray, keep: Sequence[int]) -> list[int]:
    """Join each `small` interval to a neighbour, by dropping a knot outside `keep` where there is one."""
    dropped: set[int] = set()
    for interval in np.flatnonzero(small).tolist():
        ends = [knots[end] for end in (interval, interval - 1) if 0 <= end < len(knots) - 1]
        if ends and not dropped.intersection(ends):
            dropped.add(min(ends, key=lambda knot: knot in keep))
    return [knot for knot in knots if knot not in dropped]
