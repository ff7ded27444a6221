"""When the study's events, competing events, censorings and entries fell, from exact sums over all sites.

Each kind has intervals of its own, so that a rare kind does not coarsen the others. Of each interval the
coordinator learns the number of times, and their mean and variance. It starts from one interval, and divides
those that hold many. Parts add up to the interval that they divide, so subtracting totals shows nothing new,
and a division that the gate locks leaves its interval whole.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from federation.intake.cohort import Cohort
from federation.protocol.messages import Message, Nothing
from federation.protocol.releases import Cells, ExactSum, Public, Statement
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from federation.stats.moments import candidates, matching_shares, positions
from federation.stats.time_grid import just_after
from federation.study.units import DAYS

EVENT, COMPETING, CENSORED, ENTERED = range(4)
Kind = Annotated[int, Field(ge=EVENT, le=ENTERED)]
CountedAs = tuple[Kind, Kind, Kind]
"""For events, competing events and censorings. A kind with too few patients counts as another."""
_IN_DAYS = (365.25, 365, 182.625, 180, 91.3125, 90, 30.4375, 30, 28, 14, 7, 1, 1 / 24)
UNITS = tuple(sorted({12, 6, 3, *(days / unit for days in _IN_DAYS for unit in DAYS.values())}))
"""Follow-up is often recorded in multiples of one of these: a usual span, in any of the study's units."""
POINTS = 600
"""The study's patients are spread over about so many times, so that the curves' steps are slight."""
START = -1.0
"""The lower end of the first interval, which includes time zero."""


class Recording(Message):
    """How a site records follow-up."""

    magnitude: int | None = Field(default=None, ge=-200, le=200)
    """The power of two nearest to its median."""
    units: Annotated[tuple[float, ...], Public] = UNITS
    """Those of which nearly all its distinct times are multiples."""
    event_units: Annotated[tuple[float, ...] | None, Public] = None
    """Events may be found only at visits. None from a site with too few to say."""
    entry_units: Annotated[tuple[float, ...], Public] = UNITS


@step("follow_up.recording")
def recording(site: Site, request: Nothing) -> Statement[Recording]:
    """What leaves the site: its median follow-up to a factor of two, and whether times are whole numbers."""
    cohort = site.cohort
    if not len(time := cohort.time[cohort.time > 0]):
        return Statement(Recording())
    magnitude = round(math.log2(time[len(time) // 2]))
    events, late = (rows & (rows.sum() >= site.policy.min_cell) for rows in (cohort.event, cohort.entry > 0))
    said = Recording(
        magnitude=magnitude,
        units=_units(time),
        event_units=_units(cohort.time[events]) if events.any() else None,
        entry_units=_units(cohort.entry[late]) if late.any() else UNITS,
    )
    return Statement(said, behind=[np.ones(len(cohort), dtype=bool), events, late], otherwise=Recording())


def _units(times: np.ndarray) -> tuple[float, ...]:
    distinct = np.unique(times[:: 1 + len(times) // 1000])
    multiples = distinct[:, None] / UNITS
    return tuple(compress(UNITS, np.mean(np.abs(multiples - np.rint(multiples)) < 1e-7, axis=0) >= 0.8))


class Division(Message):
    """An interval of one kind of time, cut into parts that include their upper ends."""

    kind: Kind
    low: float
    cuts: tuple[float, ...] = Field(default=(), max_length=200)
    high: float | None = None

    @model_validator(mode="after")
    def _ascending(self) -> Self:
        if (np.diff(self.edges) <= 0).any():
            raise ValueError("an interval's cuts must ascend within it")
        return self

    @property
    def edges(self) -> np.ndarray:
        return np.array([self.low, *self.cuts, math.inf if self.high is None else self.high])

    @property
    def name(self) -> str:
        return f"{self.kind} {self.low} {self.high}"


class Divisions(Message):
    scale: PositiveFloat
    counted_as: CountedAs
    divisions: tuple[Division, ...] = Field(max_length=1000)


def endings(cohort: Cohort) -> np.ndarray:
    """The kind of each patient's last time."""
    return np.where(cohort.event, EVENT, np.where(cohort.competing_event, COMPETING, CENSORED))


def locate(division: Division, cohort: Cohort, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The patients who fall in a division, and the part of each. `kinds` is how each one's end counts."""
    edges = just_after(division.edges)
    if division.kind == ENTERED:
        rows = np.flatnonzero((cohort.entry > edges[0]) & (cohort.entry <= edges[-1]))
        return rows, np.searchsorted(edges[1:], cohort.entry[rows])
    starts = np.searchsorted(cohort.time, edges, side="right")
    rows = starts[0] + np.flatnonzero(kinds[starts[0] : starts[-1]] == division.kind)
    return rows, np.repeat(np.arange(len(edges) - 1), np.diff(np.searchsorted(rows, starts)))


def time_table(division: Division, cohort: Cohort, rows: np.ndarray, part: np.ndarray, scale: float) -> Cells:
    """For each part, the count, and the sums of one plus `positions` and of one plus their squares."""
    time = (cohort.entry if division.kind == ENTERED else cohort.time)[rows]
    position = positions(time, division.edges, part, scale)
    # Adding one keeps a time at the very start from counting as no contribution.
    return Cells(part, (len(division.cuts) + 1,), (1 + np.stack([position, position**2])).T, patients=rows)


@step("follow_up.count")
def count(site: Site, request: Divisions) -> ExactSum:
    """What leaves the site: its share of the number, mean and variance of the times in some intervals."""
    kinds = np.array(request.counted_as, dtype=np.int8)[endings(site.cohort)]
    parts = {
        each.name: time_table(each, site.cohort, *locate(each, site.cohort, kinds), request.scale)
        for each in request.divisions
    }
    # Whole kinds add up to the known number of patients, so they are read together or not at all.
    cuts = repr([division.cuts for division in request.divisions])
    return ExactSum(parts, cut_at=cuts, apart=all(division.cuts for division in request.divisions))


@dataclass(frozen=True)
class Clock:
    scale: float
    """A typical time."""
    units: tuple[float, ...]
    """For each kind, its times are multiples of this, unless it is zero."""
    patients: int


def agree_on_clock(sites: Sites) -> Clock:
    said = sites.ask(recording, Nothing()).values()
    if not (magnitudes := [each.magnitude for each in said if each.magnitude is not None]):
        return Clock(max(sites.study.horizons, default=100.0), (0.0,) * 4, sites.size.patients)
    unit = _common([each.units for each in said])
    of_events = [each.event_units for each in said if each.event_units is not None]
    units = (
        _common(of_events) if of_events else unit,
        unit,
        unit,
        _common([each.entry_units for each in said]),
    )
    return Clock(2.0 ** float(np.median(magnitudes)), units, sites.size.patients)


def _common(units: Iterable[tuple[float, ...]]) -> float:
    return max(set(UNITS).intersection(*units), default=0.0)


@dataclass(frozen=True, eq=False)
class Interval:
    """The times of one kind in (low, high]."""

    kind: Kind
    low: float
    high: float
    sums: np.ndarray
    """A cell of the total: the count, and the sums of its two values."""
    clock: Clock

    @property
    def count(self) -> float:
        return float(self.sums[0])

    @cached_property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        """Ascending times, and the estimated number of patients at each."""
        if self.count <= 0:
            return np.empty(0), np.empty(0)
        unit = self.clock.units[self.kind]
        points = int(np.clip(POINTS * self.count / max(self.clock.patients, 1), 16, 100))
        times, weight = candidates(self.low, self.high, self._moments, self.clock.scale, unit, points)
        counts = self.spread_over(times, weight)
        kept = counts > 1e-6 * self.count
        return times[kept], self.count * counts[kept] / counts[kept].sum()

    def spread_over(self, times: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """The patients at each of some times in the interval, as like `weight` as the sums allow."""
        position = positions(times, np.array([self.low, self.high]), 0, self.clock.scale)
        return self.count * matching_shares(position, weight, self._moments)

    @property
    def _moments(self) -> tuple[float, float]:
        mean, square = self.sums[1:] / self.count - 1
        return float(np.clip(mean, 0, 1)), float(square - mean**2)

    def divided(self, cuts: Iterable[float]) -> Division:
        high = None if self.high == math.inf else self.high
        return Division(kind=self.kind, low=self.low, cuts=tuple(cuts), high=high)


def intervals_of(division: Division, total: np.ndarray, clock: Clock) -> list[Interval]:
    edges = division.edges.tolist()
    return [Interval(division.kind, edges[at], edges[at + 1], sums, clock) for at, sums in enumerate(total)]


def entered_before(counts: np.ndarray) -> np.ndarray:
    """From (kinds, times) counts, a weight for where follow-up can end: nobody's ends before it begins."""
    return np.append(counts[ENTERED, 0], np.cumsum(counts[ENTERED])[:-1]) + 1e-9


def whole_kinds(sites: Sites) -> tuple[Division, ...]:
    """One undivided interval for each kind of time that the study has."""
    return tuple(Division(kind=kind, low=START) for kind in range(ENTERED + sites.delayed_entry))
