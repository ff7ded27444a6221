"""The life table of all sites' patients together: the study's time grid, and its pooled hazards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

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
    CountedAs,
    Divisions,
    Interval,
    agree_on_clock,
    count,
    entered_before,
    intervals_of,
    recording,
    whole_kinds,
)
from federation.models.time_cuts import (
    Resolution,
    choose_cuts,
    separated,
    without_small_kind,
    without_small_parts,
)
from federation.protocol.messages import Float64s, Message
from federation.protocol.sites import Sites
from federation.stats.curves import Curve
from federation.stats.hazards import PooledHazards
from federation.stats.time_grid import just_after, rounded_up

STEPS = (recording, count)

SHARED = Resolution(patients=35, least=18, most_intervals=36)
"""Of the life table that every round releases."""
TIES = 200
"""A time is a large tie if at least one patient in so many has an event at it."""
PASSES = 3
"""Of dividing intervals, each a round trip."""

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
    def of(cls, times: np.ndarray, counts: np.ndarray, **fields: Any) -> Self:
        """From (kinds, times) counts. Patients who are not counted as entering do so at zero."""
        events, competing, censored, entered = counts.copy()
        entered[0] += max(0.0, counts[:ENTERED].sum() - entered.sum())
        return cls(
            times=times, events=events, competing=competing, censored=censored, entered=entered, **fields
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

    @cached_property
    def exposed(self) -> np.ndarray:
        """The risk sets, but never so small that an error in them could end the curve."""
        return np.asarray(np.maximum(self.risk_sets, np.maximum(self.events + self.competing, self.min_cell)))

    def hazards(self, cause: Cause = "event") -> np.ndarray:
        """At each of `times`, the share of those at risk who have that event."""
        return np.asarray((self.events if cause == "event" else self.competing) / self.exposed)

    def cumulative_hazard(self, times: ArrayLike, cause: Cause = "event") -> np.ndarray:
        """Nelson and Aalen's estimate. It stays level once follow-up has ended."""
        return self._running(self.hazards(cause), times)

    def survival(self, times: ArrayLike) -> np.ndarray:
        """Kaplan and Meier's estimate of being free of every kind of event."""
        return Curve(self.times, self.event_free[1:], 1.0).at(just_after(times))

    def incidence(self, times: ArrayLike, cause: Cause = "event") -> np.ndarray:
        """Aalen and Johansen's estimate of the risk. It is one minus survival if no events compete."""
        return self._running(self.event_free[:-1] * self.hazards(cause), times)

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

    def influence(self, times: np.ndarray) -> np.ndarray:
        """Roughly how much it matters to curves and hazards where a time falls, if it is near these."""
        return np.interp(times, self.times, self._influence)

    @cached_property
    def _influence(self) -> np.ndarray:
        return np.asarray(np.clip(np.sqrt(self.event_free[:-1]) * self.exposed.max() / self.exposed, 1, 8))

    def grid(self, points: int = 100, include: Sequence[float] = ()) -> np.ndarray:
        """About so many times from zero to `end`, closest where events are, with `include` added."""
        levels = np.linspace(0, 1, points // 3 + 1)
        chosen = [self.times[np.searchsorted(self.times, levels * self.end)]]
        for counts in (self.events, self.events + self.competing):
            chosen.append(self.times[np.searchsorted(np.cumsum(counts)[:-1], levels * counts.sum())])
        times = np.concatenate([*chosen, self.knots]).clip(0, self.end)
        # A curve steps at a large tie, so the grid holds that very time.
        tied = self.events + self.competing >= max(self.min_cell, self.entered.sum() / TIES) - 1e-6
        ties = self.times[tied & (self.times <= self.end)]
        times = np.append(rounded_up(times[~np.isin(times, ties)], 4), ties)
        return np.unique(np.concatenate([[0.0, times.max() or 1.0], times, include]))

    @cached_property
    def event_free(self) -> np.ndarray:
        """Survival just before each of `times`, and after the last."""
        return np.append(1.0, np.cumprod(np.maximum(1 - self.hazards() - self.hazards("competing"), 0)))

    @cached_property
    def pooled_hazards(self) -> dict[tuple[float, ...], PooledHazards]:
        """Where baselines keep what they take from this table."""
        return {}

    def _running(self, values: np.ndarray, times: ArrayLike) -> np.ndarray:
        return Curve(self.times, np.cumsum(values), 0.0).at(just_after(times))


@dataclass(frozen=True)
class FollowUp:
    """All that the sites have released of their times."""

    clock: Clock
    min_cell: int
    counted_as: CountedAs
    few: frozenset[int]
    """The kinds with too few patients to count."""
    intervals: tuple[Interval, ...]
    """Empty if the whole study has too few."""
    blurred: bool

    @cached_property
    def spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Ascending times, and the (kinds, times) counts as they were released."""
        guess = Interval(CENSORED, START, math.inf, 2 * self.min_cell * np.array([1, 1.6, 1.4]), self.clock)
        intervals = self.intervals or (guess,)
        times = np.unique(np.concatenate([[0.0], *(each.points[0] for each in intervals)]))
        counts = np.zeros((4, len(times)))
        for each in sorted(intervals, key=lambda each: each.kind != ENTERED):
            at, spread = np.searchsorted(times, each.points[0]), each.points[1]
            if each.kind != ENTERED and each.count > 0 and counts[ENTERED].any():
                spread = each.spread_over(times[at], spread * entered_before(counts)[at])
            counts[each.kind, at] += spread
        return times, counts

    def edges(self, kind: int) -> np.ndarray:
        return np.sort([each.high for each in self.intervals if each.kind == kind and each.high < math.inf])

    @cached_property
    def table(self) -> LifeTable:
        times, counts = self.spread
        return LifeTable.of(
            times,
            separated(counts, self.counted_as, self.few, self.min_cell),
            knots=self.edges(EVENT),
            min_cell=self.min_cell,
            exact=self.counted_as[EVENT] == EVENT,
            blurred=self.blurred,
        )


def life_table(sites: Sites) -> LifeTable:
    """For a survival study. However many analyses call this, the sites are asked once a round."""
    return sites.once(follow_up).table


def follow_up(sites: Sites) -> FollowUp:
    """Call it through `sites.once`."""
    return refined(sites, _count_kinds(sites, agree_on_clock(sites)), SHARED)


def refined(sites: Sites, found: FollowUp, resolution: Resolution) -> FollowUp:
    """Divide the intervals that hold more than their share, and merge parts that the gate finds small."""
    allowed = resolution.intervals(found.spread[1].sum(axis=1).tolist(), found.min_cell)
    retry: dict[Interval, tuple[float, ...]] = {}
    for done in range(PASSES):
        weight, asked = found.table.influence, {}
        weights = found.spread[1] @ weight(found.spread[0])
        for each in filter(lambda each: each.count > 0, found.intervals):
            keep = (0.0,) if each.kind == ENTERED else sites.study.horizons
            if (cuts := retry.get(each)) is None:
                share = each.points[1] @ weight(each.points[0]) / weights[each.kind]
                parts = round(share * allowed[each.kind])
                cuts = choose_cuts(each, parts, weight, () if done else keep, found.min_cell)
            if cuts:
                asked[each] = each.divided(cuts), keep
        if not asked:
            break
        divisions = tuple(division for division, _ in asked.values())
        request = Divisions(scale=found.clock.scale, counted_as=found.counted_as, divisions=divisions)
        total, intervals = sites.total(count, request), list(found.intervals)
        for each, (division, keep) in asked.items():
            if division.name in total:
                intervals.remove(each)
                intervals += intervals_of(division, total[division.name], found.clock)
            else:
                retry[each] = without_small_parts(division, total.small[division.name], keep)
        found = replace(found, intervals=tuple(intervals))
    return found


def _count_kinds(sites: Sites, clock: Clock) -> FollowUp:
    divisions, min_cell = whole_kinds(sites), sites.members.min_cell
    counted_as: CountedAs | None = (EVENT, COMPETING, CENSORED)
    few: frozenset[int] = frozenset()
    while counted_as:
        total = sites.total(count, Divisions(scale=clock.scale, counted_as=counted_as, divisions=divisions))
        if total.arrays:
            intervals = tuple(intervals_of(each, total[each.name], clock)[0] for each in divisions)
            if not any(each.count for each in intervals):
                break
            return FollowUp(clock, min_cell, counted_as, few, intervals, total.blurred)
        small = frozenset(each.kind for each in divisions if total.small[each.name].any())
        counted_as, few = without_small_kind(counted_as, small, sites.competing), few or small
    return FollowUp(clock, min_cell, (CENSORED, CENSORED, CENSORED), frozenset([EVENT]), (), False)
