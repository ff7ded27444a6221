"""Where to divide an interval of times, and what to do when the gate locks a division."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from federation.models.time_counts import CENSORED, COMPETING, ENTERED, EVENT, CountedAs, Division, Interval

IMPORTANCE = (3.0, 1.0, 1.0, 1.5)
"""How much it matters where an event, a competing event, a censoring and an entry fell."""
CALENDAR = (30.0, 90.0, 180.0, 365.0, 730.0, 1095.0, 1825.0, 3650.0)
"""Times at which follow-up often stops, and at which curves are read."""

Weight = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Resolution:
    """An interval gives three exact figures, and the more patients share them, the less they tell of each."""

    patients: float
    """The patients that there must be for each interval, of whatever kind."""
    least: float
    """The fewest that an interval aims to hold."""
    most_intervals: int

    def intervals(self, counts: Sequence[float], min_cell: int) -> np.ndarray:
        """How many intervals each kind of time gets, from the number of times of each."""
        claims = np.multiply(IMPORTANCE, np.sqrt(counts))
        total = min(self.most_intervals, sum(counts[:ENTERED]) / self.patients)
        claimed = total * claims / (claims.sum() or 1)
        return np.asarray(np.minimum(claimed, np.divide(counts, max(self.least, 2 * min_cell))))


def choose_cuts(
    interval: Interval, parts: int, weight: Weight, wanted: Sequence[float], min_cell: int
) -> tuple[float, ...]:
    """Times that divide the interval into `parts` of about equal weight: `wanted` ones, or round ones."""
    times, counts = interval.points
    parts = min(parts, int(interval.count / (2 * min_cell)))
    if len(times) < 2 or parts < 2:
        return ()
    running = np.cumsum(counts * weight(times))
    running /= running[-1]
    wanted = [time for time in wanted if interval.low < time < interval.high]
    cuts = {
        wanted[index] for index in np.linspace(0, len(wanted) - 1, min(parts - 1, len(wanted)), dtype=int)
    }
    taken = np.interp(sorted(cuts), times, running)
    # The spread within a long interval is a rough guess, so it is divided in stages.
    stage = parts if parts <= 3 else math.ceil(math.sqrt(parts))
    for aim in np.arange(1, stage) / stage:
        if len(cuts) < parts - 1 and (np.abs(taken - aim) > 0.75 / stage).all():
            near = times[np.searchsorted(running[:-1], aim + np.array([-0.15, 0, 0.15]) / stage)]
            cuts.add(_roundest(*np.minimum(near, times[-2])))
    return tuple(sorted(float(cut) for cut in cuts if interval.low < cut < interval.high))


def _roundest(low: float, aim: float, high: float) -> float:
    rounded = [float(f"{aim:.{digits}g}") for digits in range(1, 7)]
    return next((time for time in (*CALENDAR, *rounded) if low <= time <= high), rounded[-1])


def without_small_parts(division: Division, small: np.ndarray, keep: Sequence[float]) -> tuple[float, ...]:
    """The cuts left once each small part has joined a neighbour, if it can across no time in `keep`."""
    dropped: set[int] = set()
    for part in np.flatnonzero(small).tolist():
        sides = [cut for cut in (part, part - 1) if 0 <= cut < len(division.cuts)]
        if not dropped.intersection(sides):
            dropped.update(sorted(sides, key=lambda cut: division.cuts[cut] in keep)[:1])
    return tuple(cut for position, cut in enumerate(division.cuts) if position not in dropped)


def without_small_kind(counted_as: CountedAs, small: Collection[int], competing: bool) -> CountedAs | None:
    """A kind with too few patients would follow from the others by subtraction, so it joins one of them.

    None when there is no other.
    """
    kind = next((kind for kind in (COMPETING, EVENT, CENSORED) if kind in small), None)
    others = [other for other in (CENSORED, *[COMPETING] * competing, EVENT) if other in counted_as]
    if kind is None or not (others := [other for other in others if other != kind]):
        return None
    event, rival, censored = (others[0] if each == kind else each for each in counted_as)
    return event, rival, censored


def separated(counts: np.ndarray, counted_as: CountedAs, few: Collection[int], min_cell: float) -> np.ndarray:
    """Gives each of the kinds with `few` patients half of `min_cell` back. `counts` is (kinds, times)."""
    counts = counts.copy()
    for kind in few:
        if kind != ENTERED and (host := counted_as[kind]) != kind:
            moved = counts[host] * min_cell / 2 / max(counts[host].sum(), min_cell)
            counts[kind] += moved
            counts[host] -= moved
    return counts
