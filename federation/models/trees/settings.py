"""How survival trees are grown."""

import math
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from federation.study.settings import Settings

MAX_TREES = 5000
MAX_PERIODS = 8
MOST_DRAWN = 0.9

FeaturesTried = Literal["auto", "sqrt", "log2"] | PositiveInt | Annotated[float, Field(gt=0, le=1)] | None


class Growth(Settings):
    """How trees are grown. Nothing here depends on who else takes part."""

    n_estimators: int = Field(default=100, ge=1, le=MAX_TREES)
    min_samples_leaf: PositiveInt = 5
    """The fewest distinct patients in a leaf."""
    max_features: FeaturesTried = "sqrt"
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
            case "auto":
                tried = max(math.sqrt(features), features / 3)
            case "sqrt":
                tried = math.sqrt(features)
            case "log2":
                tried = math.log2(max(features, 1))
            case float(share):
                tried = share * features
            case count:
                tried = count or features
        return max(1, min(int(tried), features))
