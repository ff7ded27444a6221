"""Each group's life table.

The sites have released the life table of all patients, so a group's gives away that of everybody else. Each
group is therefore counted on that table's intervals, merged until neither it nor what it leaves has a small
cell. The largest is not counted at all, but found by subtraction, so that a small group coarsens no other.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from federation.methods.curves.steps import GroupDivision, GroupDivisions, Population, count_groups
from federation.models.life_table import FollowUp, LifeTable
from federation.models.time_counts import (
    ENTERED,
    EVENT,
    CountedAs,
    Division,
    Interval,
    entered_before,
    intervals_of,
    whole_kinds,
)
from federation.models.time_cuts import Resolution, separated, without_small_kind, without_small_parts
from federation.protocol.releases import ExactTotal
from federation.protocol.sites import Sites

MERGES = 2
"""How often small parts are merged before their interval is left whole."""
REMAINDERS = 3
"""How many of the largest groups are tried as the one that is found by subtraction."""


@dataclass
class _Group:
    counted_as: CountedAs
    few: frozenset[int]
    """The kinds with too few patients to count."""
    intervals: dict[int, list[Interval]] = field(default_factory=dict)
    """By kind."""


@dataclass(frozen=True)
class GroupTables:
    tables: dict[int, LifeTable]
    """For the groups that the gate let through."""
    counted: frozenset[int]
    """The groups whose number of events is exact."""


@dataclass(frozen=True)
class GroupCounter:
    sites: Sites
    overall: FollowUp
    population: Population
    resolution: Resolution

    def all_patients(self, sizes: np.ndarray) -> GroupTables:
        """`sizes` has each group's number of patients, the unknown group's last."""
        largest = [group for group in np.argsort(-sizes, kind="stable").tolist() if sizes[group]]
        for remainder in largest[:REMAINDERS]:
            others = [group for group in largest if group != remainder]
            if len(groups := self._count_kinds(others, remainder)) == len(others):
                self._divide(groups, remainder)
                return self._tables(groups, remainder)
        return GroupTables({}, frozenset())

    def in_subgroup(self, candidates: Iterable[int]) -> GroupTables:
        groups = self._count_kinds(candidates, None)
        self._divide(groups, None)
        return self._tables(groups, None)

    def _ask(self, asked: list[GroupDivision], remainder: int | None) -> ExactTotal:
        scale = self.overall.clock.scale
        request = GroupDivisions(
            **dict(self.population), scale=scale, remainder=remainder, asked=tuple(asked)
        )
        return self.sites.total(count_groups, request)

    def _count_kinds(self, numbers: Iterable[int], remainder: int | None) -> dict[int, _Group]:
        """Leaves out the groups that are too small, or that leave too few."""
        groups = {number: _Group(self.overall.counted_as, frozenset()) for number in numbers}
        while groups:
            asked = [
                GroupDivision(group=number, counted_as=group.counted_as, division=division)
                for number, group in groups.items()
                for division in whole_kinds(self.sites)
            ]
            total = self._ask(asked, remainder)
            if total.overlaps:
                return {}
            if total.arrays:
                self._keep(groups, asked, total)
                break
            for number, group in list(groups.items()):
                own = [each for each in asked if each.group == number]
                small = frozenset(each.division.kind for each in own if total.small[each.name].any())
                if merged := without_small_kind(group.counted_as, small, self.sites.competing):
                    groups[number] = _Group(merged, group.few or small)
                elif small or any(total.small[f"{each.name} left"].any() for each in own):
                    del groups[number]
                    if remainder is not None:
                        return {}
        return groups

    def _divide(self, groups: dict[int, _Group], remainder: int | None) -> None:
        asked = [
            GroupDivision(group=number, counted_as=group.counted_as, division=division)
            for number, group in groups.items()
            for division in self._divisions(group)
        ]
        for merges in range(MERGES + 2):
            if not (asked := [each for each in asked if each.division.cuts]):
                return
            if (total := self._ask(asked, remainder)).arrays:
                return self._keep(groups, asked, total)
            for position, each in enumerate(asked):
                small = total.small[each.name] | total.small[f"{each.name} left"].reshape(2, -1).any(axis=0)
                if small.any():
                    cuts = without_small_parts(each.division, small, self.sites.study.horizons)
                    division = each.division.model_copy(update={"cuts": cuts if merges < MERGES else ()})
                    asked[position] = each.model_copy(update={"division": division})

    def _keep(self, groups: dict[int, _Group], asked: list[GroupDivision], total: ExactTotal) -> None:
        for each in asked:
            found = intervals_of(each.division, total[each.name], self.overall.clock)
            groups[each.group].intervals[each.division.kind] = found

    def _divisions(self, group: _Group) -> Iterable[Division]:
        """Of the edges of all patients' table, those that divide the group's times about evenly."""
        times, counts = self.overall.spread[0], self._spread(group)
        allowed = self.resolution.intervals(counts.sum(axis=1).tolist(), self.overall.min_cell)
        for kind, (whole,) in group.intervals.items():
            edges, parts = self.overall.edges(kind), round(allowed[kind])
            if parts > 1 and len(edges):
                weight = counts[kind] * self.overall.table.influence(times)
                reached = np.interp(edges, times, np.cumsum(weight) / weight.sum())
                distance = np.abs(reached - np.arange(1, parts)[:, None] / parts)
                distance -= np.isin(edges, self.sites.study.horizons) * 0.5 / parts
                yield whole.divided(np.unique(edges[distance.argmin(axis=1)]).tolist())

    def _spread(self, group: _Group) -> np.ndarray:
        """(kinds, times). Within an interval, a group's times are as like everybody's as its sums allow."""
        times, overall = self.overall.spread
        counts = np.zeros_like(overall)
        for kind, intervals in sorted(group.intervals.items(), reverse=True):
            everybody = overall[np.array([*group.counted_as, ENTERED]) == kind].sum(axis=0)
            if kind != ENTERED and counts[ENTERED].any():
                everybody = everybody * entered_before(counts) / entered_before(overall)
            for each in intervals:
                inside = (times > each.low) & (times <= each.high) & (everybody > 0)
                if each.count > 0 and inside.any():
                    counts[kind, inside] = each.spread_over(times[inside], everybody[inside])
        return counts

    def _tables(self, groups: dict[int, _Group], remainder: int | None) -> GroupTables:
        overall, min_cell = self.overall, self.overall.min_cell
        counts = {
            number: separated(self._spread(group), group.counted_as, group.few, min_cell)
            for number, group in groups.items()
        }
        counted = {number for number, group in groups.items() if not group.few}
        if remainder is not None:
            left = np.cumsum(overall.spread[1] - sum(counts.values()), axis=1)
            left = np.maximum.accumulate(np.minimum(left, left[:, -1:]).clip(0), axis=1)
            counts[remainder] = np.diff(left, prepend=0, axis=1)
            counted |= {remainder} if len(counted) == len(groups) else set()
        tables = {
            number: LifeTable.of(
                overall.spread[0],
                separated(
                    each, overall.counted_as, overall.few, min_cell * each.sum() / overall.spread[1].sum()
                ),
                knots=np.empty(0),
                min_cell=min_cell,
                exact=number not in groups or groups[number].counted_as[EVENT] == EVENT,
            )
            for number, each in sorted(counts.items())
            if each.any()
        }
        return GroupTables(tables, frozenset(() if overall.few else counted))
