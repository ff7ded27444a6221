"""The life table of all sites' patients together: the study's time grid, and its pooled hazards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveInt, model_validator

from federation.models.time_counts import (
    CENSORED,
    COMPETING,
    ENTERED,
    EVENT,
    START,
    Clock,
    Division,
    Divisions,
    Interval,
    Kind,
    agree_on_clock,
    count,
    intervals_of,
    recording,
    without_small_parts,
)
from federation.protocol.messages import Float64s, Message
from federation.protocol.sites import Sites
from federation.stats.curves import Curve

STEPS = (recording, count)

PATIENTS_PER_INTERVAL = 45
EVENTS_PER_INTERVAL = 18
"""An interval gives three exact figures, and the more patients share them, the less they tell of each."""
MOST_INTERVALS = 36
MOST_PASSES = 3
"""Of dividing, each a round trip."""
WEIGHTS = (3.0, 1.0, 1.0, 1.0)
"""How much it matters where an event, a competing event, a censoring and an entry fell."""

Cause = Literal["event", "competing"]


class LifeTable(Message):
    """Estimated numbers of patients at closely spaced times, none of which is a single patient's.

    Their running totals are exact at the `knots`. At a tie, events come first and entries last, except that
    those who enter at zero are at risk at zero.
    """

    times: Float64s
    events: Float64s
    competing: Float64s
    censored: Float64s
    entered: Float64s
    knots: Float64s
    """The times at which the number of events so far is exact. They include the horizons, if cells allow."""
    min_cell: PositiveInt
    exact: bool = True
    """False if the study has too few events to count, so that the hazard is no more than a rough guess."""
    blurred: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        counts = (self.events, self.competing, self.censored, self.entered)
        if self.times.ndim != 1 or not len(self.times) or (np.diff(self.times) <= 0).any():
            raise ValueError("a life table needs ascending times")
        if any(values.shape != self.times.shape or (values < 0).any() for values in counts):
            raise ValueError("a life table needs counts for each of its times")
        return self

    @classmethod
    def of(cls, intervals: Sequence[Interval], min_cell: int, blurred: bool = False) -> Self:
        times = np.unique(np.concatenate([[0.0], *(each.points[0] for each in intervals)]))
        counts = np.zeros((4, len(times)))
        for each in intervals:
            counts[each.kind, np.searchsorted(times, each.points[0])] += each.points[1]
        counts[ENTERED, 0] += max(0.0, counts[:ENTERED].sum() - counts[ENTERED].sum())
        return cls(
            times=times,
            events=counts[EVENT],
            competing=counts[COMPETING],
            censored=counts[CENSORED],
            entered=counts[ENTERED],
            knots=np.sort([each.high for each in intervals if each.kind == EVENT and each.high < math.inf]),
            min_cell=min_cell,
            blurred=blurred,
        )

    @cached_property
    def risk_sets(self) -> np.ndarray:
        """The number at risk at each of `times`."""
        change = self.entered - self.events - self.competing - self.censored
        return np.maximum(np.append(self.entered[0], np.cumsum(change)[:-1]), 0)

    @cached_property
    def end(self) -> float:
        """The last time at which `min_cell` patients are at risk."""
        return float(self.times[self.risk_sets >= self.min_cell - 1e-6].max(initial=0.0))

    def hazards(self, cause: Cause = "event") -> np.ndarray:
        """At each of `times`, the share of those at risk who have that event."""
        at_risk = np.maximum(np.maximum(self.risk_sets, self.events + self.competing), self.min_cell)
        return np.asarray((self.events if cause == "event" else self.competing) / at_risk)

    def cumulative_hazard(self, times: ArrayLike, cause: Cause = "event") -> np.ndarray:
        """Nelson and Aalen's estimate. It stays level once follow-up has ended."""
        return self._running(self.hazards(cause), times)

    def survival(self, times: ArrayLike) -> np.ndarray:
        """Kaplan and Meier's estimate of being free of every kind of event."""
        return Curve(self.times, self._event_free[1:], 1.0).at(np.asarray(times))

    def incidence(self, times: ArrayLike, cause: Cause = "event") -> np.ndarray:
        """Aalen and Johansen's estimate of the risk. It is one minus survival if no events compete."""
        return self._running(self._event_free[:-1] * self.hazards(cause), times)

    def at_risk(self, times: ArrayLike) -> np.ndarray:
        return np.asarray(np.append(self.risk_sets, 0.0)[np.searchsorted(self.times, times)])

    def totals(self, grid: np.ndarray) -> dict[str, np.ndarray]:
        """The "events", "competing", "censored" and "time_at_risk" between successive times of `grid`.

        The first interval includes its start if that is zero.
        """
        counts = {"events": self.events, "competing": self.competing, "censored": self.censored}
        ends = np.where(grid > 0, grid, START)
        lived = np.interp(grid, self.times, np.cumsum(self.risk_sets * np.diff(self.times, prepend=0)))
        totals = {name: np.diff(self._running(values, ends)) for name, values in counts.items()}
        return totals | {"time_at_risk": np.diff(lived)}

    def grouped(self, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Between the times of `grid`: (2, intervals) events of each cause, and those in effect at risk.

        Events over those at risk is the chance of an event in the interval, for someone who begins it.
        """
        totals, starts = self.totals(grid), np.where(grid > 0, grid, START)
        events = np.stack([totals["events"], totals["competing"]])
        log_free = np.log(np.maximum(1 - self.hazards() - self.hazards("competing"), 1e-12))
        chance = -np.expm1(np.diff(self._running(log_free, starts)))
        return events, np.divide(events.sum(axis=0), chance, out=self.at_risk(grid[1:]), where=chance > 1e-9)

    def grid(self, points: int = 100, include: Sequence[float] = ()) -> np.ndarray:
        """About so many times from zero to `end`, closest where events are, with `include` added."""
        levels = np.linspace(0, 1, points // 3 + 1)
        chosen = [self.times[np.searchsorted(self.times, levels * self.end)]]
        for counts in (self.events, self.events + self.competing):
            chosen.append(self.times[np.searchsorted(np.cumsum(counts)[:-1], levels * counts.sum())])
        times = np.concatenate([*chosen, self.knots]).clip(0, self.end)
        scale = 10.0 ** (3 - np.floor(np.log10(np.where(times > 0, times, 1))))
        # Rounding up keeps a tie on the right side of its time.
        times = np.round(np.ceil(times * scale - 1e-6) / scale, 12) + 0.0
        return np.unique(np.concatenate([[0.0, times.max() or 1.0], times, include]))

    @cached_property
    def _event_free(self) -> np.ndarray:
        return np.append(1.0, np.cumprod(np.maximum(1 - self.hazards() - self.hazards("competing"), 0)))

    def _running(self, values: np.ndarray, times: ArrayLike) -> np.ndarray:
        return Curve(self.times, np.cumsum(values), 0.0).at(np.asarray(times))


@dataclass(frozen=True)
class FollowUp:
    """All that the sites have released of their times."""

    clock: Clock
    counted_as: tuple[Kind, Kind, Kind]
    intervals: list[Interval]
    blurred: bool


def life_table(sites: Sites) -> LifeTable:
    """For a survival study. However many analyses call this, the sites are asked once a round."""
    return sites.once(_life_table)


def _life_table(sites: Sites) -> LifeTable:
    found, min_cell = sites.once(ask_follow_up), sites.members.min_cell
    table = LifeTable.of(found.intervals, min_cell, found.blurred)
    if found.intervals and found.counted_as[EVENT] == EVENT:
        return table
    if not found.intervals:
        guess = Interval(CENSORED, START, math.inf, 2 * min_cell * np.array([1, 1.5, 1.26]), found.clock)
        table = LifeTable.of([guess], min_cell)
    events = table.censored * min(1.0, min_cell / 2 / table.censored.sum())
    return LifeTable(**dict(table) | {"events": events, "censored": table.censored - events, "exact": False})


def ask_follow_up(sites: Sites) -> FollowUp:
    """Count each kind, then divide the intervals that hold many, up to `MOST_PASSES` times."""
    clock, min_cell = agree_on_clock(sites), sites.members.min_cell
    counted_as, intervals, blurred = _count_kinds(sites, clock)
    shares = _patients_per_interval(intervals, min_cell)
    retry: dict[Interval, tuple[float, ...]] = {}
    for _ in range(MOST_PASSES):
        asked = {}
        for each in intervals:
            keep = (0.0,) if each.kind == ENTERED else sites.study.horizons
            if cuts := retry[each] if each in retry else _cuts(each, shares[each.kind], keep, min_cell):
                asked[each] = each.divided(cuts), keep
        if not asked:
            break
        divisions = tuple(division for division, _ in asked.values())
        total = sites.total(count, Divisions(scale=clock.scale, counted_as=counted_as, divisions=divisions))
        for each, (division, keep) in asked.items():
            if division.name in total:
                intervals.remove(each)
                intervals += intervals_of(division, total[division.name][0], clock)
            else:
                retry[each] = without_small_parts(division, total.small[division.name][0], keep)
    return FollowUp(clock, counted_as, sorted(intervals, key=lambda each: (each.kind, each.low)), blurred)


def _count_kinds(sites: Sites, clock: Clock) -> tuple[tuple[Kind, Kind, Kind], list[Interval], bool]:
    """A kind with too few patients would follow from the others by subtraction, so it joins one of them."""
    kinds: list[Kind] = [EVENT, COMPETING, CENSORED, ENTERED]
    divisions = tuple(Division(kind=kind, low=START) for kind in kinds[: 3 + sites.delayed_entry])
    choices: list[tuple[Kind, Kind, Kind]] = [(0, 1, 2), (0, 2, 2), (0, 0, 0), (2, 2, 2)]
    while choices:
        counted_as = choices.pop(0)
        total = sites.total(count, Divisions(scale=clock.scale, counted_as=counted_as, divisions=divisions))
        if total.arrays:
            found = [intervals_of(division, total[division.name][0], clock)[0] for division in divisions]
            return counted_as, found, total.blurred
        if total.small[divisions[EVENT].name].any():
            choices = choices[-1:]
        elif counted_as == (0, 1, 2) and not total.small[divisions[COMPETING].name].any():
            choices.insert(0, (0, 1, 1))
    return counted_as, [], False


def _patients_per_interval(kinds: Sequence[Interval], min_cell: int) -> dict[int, float]:
    """Shares out the intervals that the study's size can carry."""
    patients = sum(each.count for each in kinds if each.kind != ENTERED)
    claims = {each.kind: WEIGHTS[each.kind] * math.sqrt(each.count) for each in kinds if each.count}
    intervals = min(MOST_INTERVALS, patients / PATIENTS_PER_INTERVAL)
    shares = dict.fromkeys(range(4), max(EVENTS_PER_INTERVAL, 3.0 * min_cell))
    for each in kinds:
        if each.count:
            own = intervals * claims[each.kind] / sum(claims.values())
            shares[each.kind] = max(shares[each.kind], each.count / own)
    return shares


def _cuts(interval: Interval, share: float, keep: Sequence[float], min_cell: int) -> tuple[float, ...]:
    """The times of `keep`, and round times that leave about `share` patients between them."""
    times, counts = interval.points
    if len(times) < 2 or interval.count < 2 * min_cell:
        return ()
    cuts = {time for time in keep if interval.low < time < interval.high}
    if interval.kind not in (EVENT, ENTERED) and interval.count < 1.5 * share:
        cuts.clear()
    running = np.cumsum(counts)
    parts = round(interval.count / share)
    # The spread within a long interval is a rough guess, so it is divided in stages.
    parts = parts if parts <= 3 else math.ceil(math.sqrt(parts))
    if not cuts:
        for aim in np.arange(1, parts) / parts:
            levels = interval.count * (aim + np.array([-0.15, 0, 0.15]) / parts)
            cuts.add(_roundest(*times[np.searchsorted(running[:-1], levels)]))
        if cuts and min(cuts) >= times[-1]:
            cuts = {times[-2]}
        cuts = {cut for cut in cuts if interval.low < cut < min(interval.high, times[-1])}
    return tuple(sorted(map(float, cuts)))


def _roundest(low: float, aim: float, high: float) -> float:
    rounded = (float(f"{aim:.{digits}g}") for digits in range(1, 6))
    return next((time for time in rounded if low <= time <= high), float(f"{aim:.6g}"))
