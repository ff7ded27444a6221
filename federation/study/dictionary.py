"""The public description of a study: who takes part, what is recorded and what is asked."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, field_validator, model_validator

from federation.study.limits import MAX_ENDPOINTS, MAX_FEATURES, MAX_LEVELS, MAX_SITES, MAX_SUBGROUPS
from federation.study.operation import StudyOperation
from federation.study.settings import Settings

Label = Annotated[
    str, BeforeValidator(lambda given: str(given).lower() if isinstance(given, bool) else given)
]
"""A name or a code, which YAML may have read as a number or as true or false."""


class Feature(Settings):
    """One common variable: a number with a public range, or a category with declared levels.

    Args:
        type: "number" or "category".
        levels: a category's.
        range: a number's lowest and highest possible values, which everybody may know.
        unit: a number's.
        label: what reports call it.
        integer: the number takes whole values only, like a count or a short scale.
        log_scale: the number is skewed to the right, so public bins are spaced by ratio.
        strict: a value outside `range` is refused. Otherwise the range only places the public bins.

    Examples:
        >>> import fedsurv
        >>> from sksurv.datasets import load_gbsg2
        >>> age = fedsurv.Feature(type="number", range=(18, 100), unit="years", label="Age at surgery")
        >>> cox = fedsurv.fit_cox({"north": load_gbsg2()}, ["age"], features={"age": age})
    """

    type: Literal["number", "category"]
    levels: tuple[Label, ...] = Field(default=(), max_length=MAX_LEVELS)
    range: tuple[float, float] | None = None
    unit: str = ""
    label: str = Field(default="", exclude_if=lambda label: not label)
    """It is stored only where given, so that earlier digests stay valid."""
    integer: bool = False
    log_scale: bool = False
    strict: bool = True

    @property
    def is_category(self) -> bool:
        return self.type == "category"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.is_category and (not self.levels or len(set(self.levels)) < len(self.levels)):
            raise ValueError("a category needs `levels`, each listed once")
        if not self.is_category and (self.range is None or self.range[0] >= self.range[1]):
            raise ValueError("a number needs `range: [low, high]`, with low below high")
        if self.range if self.is_category else self.levels:
            raise ValueError("`levels` belongs to a category and `range` to a number; give only one")
        return self


class Study(StudyOperation):
    """The contents of `study.yaml`."""

    format: Literal[1] = 1
    name: str
    sites: tuple[str, ...] = Field(min_length=1, max_length=MAX_SITES)
    outcome: Literal["survival", "binary"] = "survival"
    time_unit: str = "days"
    time_scale: Literal["follow-up", "age"] = "follow-up"
    """On the scale of age, time zero is birth and every patient enters late."""
    horizons: tuple[PositiveFloat, ...] = ()
    """The times at which accuracy is judged, in `time_unit`."""
    features: dict[Label, Feature] = Field(max_length=MAX_FEATURES)
    leave_out: tuple[Label, ...] = ()
    """Features that site files may still map, but that are not in `features` for now."""
    auxiliary: dict[Label, Feature] = Field(default_factory=dict)
    """Those of them that an expression reads, which `load_study` moves here."""
    derived: dict[Label, str] = Field(default_factory=dict)
    """By feature, how a site that does not map it works it out from others."""
    eligibility: dict[Label, str] = Field(default_factory=dict)
    """Named conditions that every patient must meet, in the order of the flow of exclusions."""
    subgroups: dict[Label, str] = Field(default_factory=dict, max_length=MAX_SUBGROUPS)
    """Named conditions, for whose patients analyses give results of their own."""
    secondary_endpoints: tuple[Label, ...] = Field(default=(), max_length=MAX_ENDPOINTS)
    """The names of further outcomes, for each of which every analysis runs again."""
    landmark: PositiveFloat | None = None
    """Only patients who are still at risk after this time count, and time starts anew there."""
    max_follow_up: PositiveFloat | None = None
    """Whoever is still at risk at this time is censored there."""
    analyses: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Each analysis with its settings, which the analysis itself validates."""
    seed: int = Field(default=0, ge=0)
    """Seeds the coordinator's choices only. A site's randomness comes from its own secret."""

    @field_validator("horizons")
    @classmethod
    def _ascending(cls, horizons: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(horizons)))

    @field_validator("analyses", mode="before")
    @classmethod
    def _with_default_settings(cls, given: Any) -> Any:
        """Accept `[forest, rules]`, and `forest:` with nothing after it."""
        if isinstance(given, list) and all(isinstance(name, str) for name in given):
            given = dict.fromkeys(given)
        if isinstance(given, dict):
            return {name: {} if settings is None else settings for name, settings in given.items()}
        return given

    @property
    def endpoints(self) -> tuple[str, ...]:
        """The primary endpoint, which has no name, and then the others."""
        return ("", *self.secondary_endpoints)

    @property
    def cohort_rules(self) -> dict[str, Any]:
        """Whichever are given of the keys that shape a site's cohort, besides the features."""
        keys = {"time_scale", "auxiliary", "derived", "eligibility", "landmark", "max_follow_up"}
        given = self.model_dump(mode="json", include=keys, exclude_defaults=True)
        return given | ({"eligibility": list(self.eligibility.items())} if self.eligibility else {})

    @cached_property
    def digest(self) -> str:
        """Identifies what the words in a message mean; all parties of a round must agree on it."""
        meaning = self.model_dump(mode="json", include={"name", "outcome", "time_unit", "features"})
        # Only where given, so that what a site stored for a study without them stays valid.
        meaning |= self.cohort_rules
        meaning |= self.model_dump(include={"subgroups", "secondary_endpoints"}, exclude_defaults=True)
        return hashlib.sha256(json.dumps(meaning, sort_keys=True).encode()).hexdigest()
