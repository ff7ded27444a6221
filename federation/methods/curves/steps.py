"""A site's shares of the groups' life tables and of the log-rank test."""

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from federation.errors import ProtocolError
from federation.intake.subgroups import members
from federation.models.feature_counts import Grouping, GroupNumber
from federation.models.time_counts import CountedAs, Division, endings, locate, time_table
from federation.protocol.messages import Message
from federation.protocol.releases import Cells, ExactSum, Products
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.stats.log_rank import log_rank_rows
from federation.study.limits import MAX_LEVELS


class Population(Message):
    by: Grouping | None = None
    subgroup: str | None = None

    def groups(self, site: Site) -> np.ndarray:
        return self.by.of(site) if self.by else np.zeros(len(site.cohort), dtype=np.int64)

    @property
    def features(self) -> list[str]:
        return [self.by.feature] if self.by else []

    def among(self, site: Site) -> tuple[str, np.ndarray] | None:
        if self.subgroup is not None and self.subgroup not in site.study.subgroups:
            raise ProtocolError(f"Site {site.name} was asked about a subgroup that is not in the study.")
        return None if self.subgroup is None else members(site.study, site.cohort, self.subgroup)


class GroupDivision(Message):
    group: NonNegativeInt
    counted_as: CountedAs
    division: Division

    @property
    def name(self) -> str:
        return f"{self.group} {self.division.name}"


class GroupDivisions(Population):
    scale: PositiveFloat
    remainder: NonNegativeInt | None
    """The group that the coordinator gets by subtraction. In a subgroup, each group's other patients are."""
    asked: tuple[GroupDivision, ...] = Field(max_length=200)


@step("curves.count")
def count_groups(site: Site, request: GroupDivisions) -> ExactSum:
    """What leaves the site: its share of the number, mean and variance of each group's times, by interval."""
    cohort, group, among = site.cohort, request.groups(site), request.among(site)
    ending, parts = endings(cohort), dict[str, Cells | Products]()
    kinds = {way: np.array(way, dtype=np.int8)[ending] for way in {each.counted_as for each in request.asked}}
    for each in request.asked:
        rows, part = locate(each.division, cohort, kinds[each.counted_as])
        is_own = (groups := group[rows]) == each.group
        remainder = is_own & ~among[1][rows] if among else groups == request.remainder
        own = np.flatnonzero(is_own & among[1][rows] if among else is_own)
        parts[each.name] = time_table(each.division, cohort, rows[own], part[own], request.scale)
        # Subtracting the group from all patients must leave no small cell either.
        size = len(each.division.cuts) + 1
        others = np.bincount(part, minlength=size) - np.bincount(part[own], minlength=size)
        counts = np.concatenate([others, np.bincount(part, remainder, size)])
        parts[f"{each.name} left"] = _lock(counts, site.members.min_cell)
    cuts = repr([each.division.cuts for each in request.asked])
    return ExactSum(parts, terms=0, among=among, features=request.features, cut_at=cuts)


def _lock(counts: np.ndarray, min_cell: int) -> Products:
    """A product of no figures, whose columns have so many contributors, as far as the gate cares."""
    return Products(np.arange(min_cell)[:, None] < counts, np.empty((min_cell, 0)))


class Compared(Population):
    tested: tuple[GroupNumber, ...] = Field(min_length=2, max_length=MAX_LEVELS)


@step("curves.log_rank")
def log_rank(site: Site, request: Compared) -> ExactSum:
    """What leaves the site: its share of each group's observed less expected events, and their covariance."""
    cohort, among = site.cohort, request.among(site)
    position = np.full(1 + MAX_LEVELS, -1)
    position[list(request.tested)] = range(len(request.tested))
    group = position[request.groups(site)]
    rows = np.flatnonzero((group >= 0) & (among[1] if among else True))
    indicators, excess, covariance = log_rank_rows(
        cohort.time[rows], cohort.event[rows], cohort.entry[rows], group[rows], len(request.tested)
    )
    parts = {"excess": Products(excess, patients=rows), "covariance": Products(indicators, covariance, rows)}
    return ExactSum(
        parts, terms=len(request.tested) - 1, among=among, used=group >= 0, features=request.features
    )
