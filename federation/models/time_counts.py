"""When the study's events, competing events, censorings and entries fell, from exact sums over all sites.

Each kind has intervals of its own, so that a rare kind does not coarsen the others. Of each interval the
coordinator learns the number of times, and their mean and variance. It starts from one interval, and divides
those that hold many. Parts add up to the interval that they divide, so subtracting totals shows nothing new,
and a division that the gate locks leaves its interval whole.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from federation.intake.cohort import Cohort
from federation.protocol.messages import Message, Nothing
from federation.protocol.releases import Cells, ExactSum, Public, Statement
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from federation.stats.moments import positions, spread

EVENT, COMPETING, CENSORED, ENTERED = range(4)
Kind = Annotated[int, Field(ge=EVENT, le=ENTERED)]
UNITS = (365.25, 365, 30.4375, 30, 12, 7, 6, 3, 1, 0.5, 0.25)
"""Follow-up is often recorded in multiples of one of these."""
START = -1.0
"""The lower end of the first interval, which includes time zero."""


class Recording(Message):
    """How a site records follow-up."""

    magnitude: int | None = Field(default=None, ge=-200, le=200)
    """The power of two nearest to its median."""
    units: Annotated[tuple[float, ...], Public] = UNITS
    """Those of which nearly all its distinct times are multiples."""


@step("follow_up.recording", stage="describe")
def recording(site: Site, request: Nothing) -> Statement[Recording]:
    """What leaves the site: its median follow-up to a factor of two, and whether times are whole numbers."""
    followed = site.cohort.time > 0
    if not followed.any():
        return Statement(Recording())
    time = site.cohort.time[followed]
    distinct = np.unique(time[:: 1 + len(time) // 2000])
    units = tuple(unit for unit in UNITS if np.mean(distinct % unit == 0) >= 0.8)
    said = Recording(magnitude=round(math.log2(np.median(time))), units=units)
    return Statement(said, behind=[np.ones(len(followed), dtype=bool)], otherwise=Recording())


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
    counted_as: tuple[Kind, Kind, Kind]
    """For events, competing events and censorings. A kind with too few patients counts as another."""
    divisions: tuple[Division, ...] = Field(max_length=1000)

    def tables(self, cohort: Cohort, group: np.ndarray, groups: int) -> dict[str, Cells]:
        """For each division, the (groups, parts) table of the patients whose `group` is not -1."""
        ending = np.where(cohort.event, EVENT, np.where(cohort.competing_event, COMPETING, CENSORED))
        ending, counted = np.array(self.counted_as)[ending], group >= 0
        tables, sorted_rows = {}, {}
        for division in self.divisions:
            kind, edges = division.kind, division.edges
            if kind not in sorted_rows:
                time = cohort.entry if kind == ENTERED else cohort.time
                rows = np.flatnonzero(counted if kind == ENTERED else counted & (ending == kind))
                rows = rows[np.argsort(time[rows], kind="stable")]
                sorted_rows[kind] = time[rows], rows
            within = slice(*np.searchsorted(sorted_rows[kind][0], edges[[0, -1]], side="right"))
            time, rows = (values[within] for values in sorted_rows[kind])
            part = np.searchsorted(edges, time) - 1
            position = positions(time, edges[part], edges[part + 1], self.scale)
            # Adding one keeps a time at the very start from counting as no contribution.
            values = 1 + np.column_stack([position, position**2])
            shape = groups, len(edges) - 1
            tables[division.name] = Cells(group[rows] * shape[1] + part, shape, values, rows)
        return tables

    @property
    def apart(self) -> bool:
        """Whole kinds add up to the known number of patients, so they are read together or not at all."""
        return all(division.cuts for division in self.divisions)


@step("follow_up.count", stage="describe")
def count(site: Site, request: Divisions) -> ExactSum:
    """What leaves the site: its share of the number, mean and variance of the times in some intervals."""
    everybody = np.zeros(len(site.cohort), dtype=np.int64)
    return ExactSum(request.tables(site.cohort, everybody, 1), apart=request.apart)


@dataclass(frozen=True)
class Clock:
    scale: float
    """A typical time."""
    unit: float
    """Times are multiples of this, unless it is zero."""


def agree_on_clock(sites: Sites) -> Clock:
    said = [each for each in sites.ask(recording, Nothing()).values() if each.magnitude is not None]
    if not said:
        return Clock(max(sites.study.horizons, default=100.0), 0.0)
    scale = 2.0 ** float(np.median([each.magnitude for each in said if each.magnitude is not None]))
    return Clock(scale, max((unit for unit in UNITS if all(unit in each.units for each in said)), default=0))


@dataclass(frozen=True, eq=False)
class Interval:
    """The times of one kind in (low, high], for one group of patients."""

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
        mean, square = self.sums[1:] / self.count - 1
        times, shares = spread(self.low, self.high, mean, square, self.clock.scale, self.clock.unit)
        kept = shares > 1e-6
        return times[kept], self.count * shares[kept] / shares[kept].sum()

    def divided(self, cuts: Iterable[float]) -> Division:
        high = None if self.high == math.inf else self.high
        return Division(kind=self.kind, low=self.low, cuts=tuple(cuts), high=high)


def intervals_of(division: Division, table: np.ndarray, clock: Clock) -> list[Interval]:
    """From one group's (parts, 3) total."""
    edges = division.edges.tolist()
    return [Interval(division.kind, *edges[part : part + 2], sums, clock) for part, sums in enumerate(table)]


def without_small_parts(division: Division, small: np.ndarray, keep: Sequence[float]) -> tuple[float, ...]:
    """The cuts left once each small part has joined a neighbour, if it can across no time in `keep`."""
    dropped: set[int] = set()
    for part in np.flatnonzero(small).tolist():
        sides = [cut for cut in (part, part - 1) if 0 <= cut < len(division.cuts)]
        if not dropped.intersection(sides):
            dropped.update(sorted(sides, key=lambda cut: division.cuts[cut] in keep)[:1])
    return tuple(cut for position, cut in enumerate(division.cuts) if position not in dropped)
