"""What a study, or a caller of the Python API, may choose about its forest."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from federation.settings import Settings

MAX_TREES = 5000
MAX_PERIODS = 8
MOST_DRAWN = 0.9
EVENTS_TO_SEARCH = 50
"""Among fewer events the best threshold mostly follows single patients, so a shared tree tries a random one.
That tells less about them, and the forest predicts as well."""


class Growth(Settings):
    """How trees are grown. Nothing here depends on who else takes part."""

    n_estimators: int = Field(default=100, ge=1, le=MAX_TREES)
    min_samples_leaf: PositiveInt = 5
    """The fewest distinct patients in a leaf. A site raises it to protect its patients."""
    max_features: Literal["sqrt", "log2"] | PositiveInt | Annotated[float, Field(gt=0, le=1)] | None = "sqrt"
    """The features tried at a split: a rule, a number, a share, or None for all."""
    max_depth: PositiveInt | None = None
    max_samples: float = Field(default=0.632, gt=0, le=MOST_DRAWN)
    """Each patient's chance of being drawn for a tree. Those left out calibrate the forest."""
    periods: tuple[PositiveFloat, ...] = Field(default=(), max_length=MAX_PERIODS - 1)
    """Times at which hazard ratios may change, for hazards that are not proportional."""

    @field_validator("periods")
    @classmethod
    def _ascending(cls, periods: tuple[float, ...]) -> tuple[float, ...]:
        if list(periods) != sorted(set(periods)):
            raise ValueError("list the times in ascending order, each once")
        return periods

    def features_tried(self, features: int) -> int:
        match self.max_features:
            case "sqrt":
                tried = math.sqrt(features)
            case "log2":
                tried = math.log2(max(features, 1))
            case float(share):
                tried = share * features
            case count:
                tried = count or features
        return max(1, min(int(tried), features))


class Selection(Settings):
    """Which of the pooled trees a site keeps."""

    compatibility: Literal["marginalize", "strict"] = "marginalize"
    """At a split on a feature that the site lacks, follow both branches, or drop the tree."""
    min_overlap: float | None = Field(default=None, ge=0, le=1)
    """The share of a tree's features that the site must hold: by default any of them, or all if strict."""
    update: Literal["all", "constant"] = "all"
    """Add the other sites' trees to one's own, or draw `n_estimators` trees from them and one's own."""
    weighting: Literal["equal", "site_size"] = "equal"
    """A tree's chance in the draw of a constant update."""
    max_received: PositiveInt | None = None
    """About the most trees that a site takes from others; by default ten times `n_estimators`."""

    @model_validator(mode="after")
    def _weighting_applies(self) -> Self:
        if self.weighting != "equal" and self.update != "constant":
            raise ValueError("`weighting` applies to `update: constant` only")
        return self

    @property
    def overlap_needed(self) -> float:
        return float(self.compatibility == "strict") if self.min_overlap is None else self.min_overlap


class ForestSettings(Growth, Selection):
    """The keys of `analyses: {forest: ...}`."""

    @property
    def growth(self) -> Growth:
        return Growth(**self.model_dump(include=set(Growth.model_fields)))
