"""A site's share of the table of characteristics."""

import math
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from federation.errors import ProtocolError
from federation.protocol.messages import Message
from federation.protocol.releases import Cells, ExactSum
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.study.dictionary import Feature
from federation.study.limits import MAX_LEVELS

SHORT_SCALE = 8
"""A whole number with at most so many possible values is counted like a category."""
MISSING, NOT_COLLECTED = -2, -1
"""A feature's last two cells. Before them come its levels, or one cell for all its recorded numbers."""


def levels_of(feature: Feature) -> tuple[str, ...]:
    """Empty for a number that is not counted by value."""
    if feature.range is None or not feature.integer or feature.range[1] - feature.range[0] >= SHORT_SCALE:
        return feature.levels
    return tuple(map(str, range(math.ceil(feature.range[0]), math.floor(feature.range[1]) + 1)))


def cell_count(feature: Feature) -> int:
    return max(len(levels_of(feature)), 1) + 2


def cells_of(site: Site, name: str) -> np.ndarray:
    """Each patient's cell of this feature."""
    if name not in site.study.features:
        raise ProtocolError(f"Site {site.name} was asked about a feature that is not in the study.")
    feature = site.study.features[name]
    cells = cell_count(feature)
    if name not in site.cohort.features:
        return np.full(len(site.cohort), cells + NOT_COLLECTED)
    column = site.cohort.column(name)
    level = np.clip(column - math.ceil(feature.range[0] if feature.range else 0), 0, cells - 3)
    return np.where(np.isnan(column), cells + MISSING, level).astype(np.int64)


GroupNumber = Annotated[int, Field(ge=0, le=MAX_LEVELS)]


class Grouping(Message):
    """Groups of patients by a feature's cells."""

    feature: str
    group_of: tuple[GroupNumber, ...] = Field(min_length=3, max_length=MAX_LEVELS + 2)
    """For each cell."""
    unknown: GroupNumber
    """The last group, that of patients without a level of their own, even if there are none."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if max(self.group_of) > self.unknown:
            raise ValueError("no group comes after the unknown one")
        return self

    def of(self, site: Site) -> np.ndarray:
        return np.take(self.group_of, cells_of(site, self.feature), mode="clip")


class Tabulation(Message):
    """How one feature is counted."""

    feature: str
    centre: float = 0.0
    """A number's sums are taken about this typical value, so the gate sees if only a few differ from it."""
    squares: bool = False
    hidden: tuple[NonNegativeInt, ...] = ()
    """Cells that are too small in some group. In every group their patients count in the cell `into`."""
    into: NonNegativeInt = 0
    unknown_into: NonNegativeInt | None = None
    """The group in which the patients of unknown group count, if they are too few to count apart."""


class Tabulations(Message):
    features: tuple[Tabulation, ...]
    by: Grouping | None = None


@step("characteristics.count")
def count_features(site: Site, request: Tabulations) -> ExactSum:
    """What leaves the site: its share of the counts of levels and missing values, and of means and SDs."""
    group = request.by.of(site) if request.by else np.zeros(len(site.cohort), dtype=np.int64)
    groups = request.by.unknown + 1 if request.by else 1
    parts = {each.feature: _table(site, each, group, groups) for each in request.features}
    return ExactSum(parts, features=[request.by.feature] if request.by else list(parts), apart=True)


def _table(site: Site, asked: Tabulation, group: np.ndarray, groups: int) -> Cells:
    cell, feature = cells_of(site, asked.feature), site.study.features[asked.feature]
    cells = cell_count(feature)
    cell[np.isin(cell, asked.hidden)] = min(asked.into, cells - 1)
    if asked.unknown_into is not None:
        group = np.where(group == groups - 1, min(asked.unknown_into, groups - 1), group)
    if feature.range is None or levels_of(feature):
        return Cells(group * cells + cell, (groups, cells))
    scaled = np.zeros(len(cell))
    if asked.feature in site.cohort.features:
        low, high = feature.range
        scaled = (site.cohort.column(asked.feature).clip(low, high) - asked.centre) / (high - low)
        # The few missing values that count as recorded take the site's mean, which moves the total least.
        scaled = np.where(cell == 0, np.nan_to_num(scaled, nan=np.nanmean(scaled)), 0.0)
    values = np.column_stack([scaled, scaled**2][: 1 + asked.squares])
    return Cells(group * cells + cell, (groups, cells), values)
