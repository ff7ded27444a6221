"""The public description of a study: who takes part, what is recorded and what is asked."""

import hashlib
import json
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from federation.settings import Settings
from federation.study.operation import StudyOperation


class Feature(Settings):
    """One common variable: a number with a public range, or a category with declared levels."""

    type: Literal["number", "category"]
    levels: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    unit: str = ""
    integer: bool = False
    """The number takes whole values only, like a count or a short scale."""
    log_scale: bool = False
    """The number is skewed to the right, so public bins are spaced by ratio."""

    @property
    def is_category(self) -> bool:
        return self.type == "category"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.is_category and (not self.levels or len(set(self.levels)) < len(self.levels)):
            raise ValueError("a category needs `levels`, each listed once")
        if not self.is_category and (self.range is None or self.range[0] >= self.range[1]):
            raise ValueError("a number needs `range: [low, high]`, with low below high")
        return self


class Study(StudyOperation):
    """The contents of `study.yaml`."""

    format: Literal[1] = 1
    name: str
    sites: tuple[str, ...] = Field(min_length=1)
    outcome: Literal["survival", "binary"] = "survival"
    time_unit: str = "days"
    horizons: tuple[PositiveFloat, ...] = ()
    """The times at which accuracy is judged, in `time_unit`."""
    features: dict[str, Feature]
    analyses: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each analysis with its settings, which the analysis itself validates."""
    seed: int = Field(default=0, ge=0)
    """Seeds the coordinator's choices only. A site's randomness comes from its own secret."""

    @cached_property
    def digest(self) -> str:
        """Identifies what the words in a message mean; all parties of a round must agree on it."""
        meaning = self.model_dump(mode="json", include={"name", "outcome", "time_unit", "features"})
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()
