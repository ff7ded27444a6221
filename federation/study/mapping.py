"""How a site's own columns and codes correspond to the study's."""

import codecs
from datetime import date
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from federation.study.dictionary import Feature, Label
from federation.study.problems import suggestion
from federation.study.settings import Settings
from federation.study.units import factor

T = TypeVar("T")

OneOrMore = Annotated[
    tuple[T, ...], BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])
]
Mark = Literal[".", ","]


class Reading(Settings):
    """What cannot be told from a file itself."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: Mark | None = None
    """Settles that this mark in a cell like 1,234 or 1.234 is a decimal one."""
    thousands: Mark | None = None
    """Settles that it groups thousands."""
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    missing: OneOrMore[Label] = ()
    """Codes that mean missing in every column."""

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            name = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise ValueError("no such encoding is known; try cp1252, latin-1 or utf-16") from None
        return None if name == "utf-8" else name

    @model_validator(mode="after")
    def _distinct_marks(self) -> Self:
        if self.decimal and self.decimal == self.thousands:
            raise ValueError("`decimal` and `thousands` must differ")
        return self


class Source(Settings):
    """The local column behind a feature. A bare name stands for `{column: name}`."""

    column: Label
    missing: OneOrMore[Label] = ()
    real: OneOrMore[Label] = ()
    """Numbers like 99 that look like codes for unknown, and are not."""
    unit: str = ""
    multiply: float = 1.0
    add: float = 0.0
    """Applied after `multiply`."""
    codes: dict[Label, Label] = Field(default_factory=dict)
    """From a local spelling to the study's level, or to a number."""
    bins: tuple[float, ...] = ()
    """Cuts that turn a number into the study's levels, in their order."""
    bins_include: Literal["upper", "lower"] = "upper"
    """The end of a class that belongs to it: with `upper`, a cut at 20 makes a class of 20 or less."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str | int | float) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(low >= high for low, high in pairwise(self.bins)):
            raise ValueError("`bins` must ascend")
        if self.multiply == 0:
            raise ValueError("`multiply` cannot be zero")
        if self.unit and self.multiply != 1:
            raise ValueError("give `unit` or `multiply`, not both")
        return self

    @property
    def is_converted(self) -> bool:
        return bool(self.unit or self.multiply != 1 or self.add)

    def scale(self, feature: Feature) -> float | None:
        """What the column is multiplied by, or None if its unit cannot be converted."""
        return factor(self.unit, feature.unit) if self.unit else self.multiply

    def conflicts(self, feature: Feature) -> list[str]:
        """Why this column cannot give that feature, whatever it holds."""
        found = []
        if self.scale(feature) is None:
            target = f"`{feature.unit}`" if feature.unit else "a feature with no `unit` in the study file"
            found.append(f"`{self.unit}` cannot be converted to {target}; give `multiply` instead.")
        if self.bins and len(self.bins) != len(feature.levels) - 1:
            found.append("`bins` needs a category in the study file, and one cut fewer than its levels.")
        if feature.is_category and not self.bins:
            if self.is_converted:
                found.append("a category cannot be rescaled; add `bins`, or remove the conversion.")
            found += [
                f"`codes` leads to `{level}`, which is not one of the study's levels."
                + suggestion(level, feature.levels)
                for level in dict.fromkeys(self.codes.values())
                if level not in feature.levels
            ]
        elif not all(_is_number(value) for value in self.codes.values()):
            found.append("the `codes` of a number must lead to numbers.")
        return found


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < float("inf")
    except ValueError:
        return False


class Endpoint(Settings):
    """An event column with its codes, and the follow-up that goes with it."""

    event: Label
    event_codes: OneOrMore[Label] = ()
    censored_codes: OneOrMore[Literal[""] | Label] = ()
    """The codes of a patient without the event, of which an empty cell may be one."""
    competing_codes: OneOrMore[Label] = ()
    """Events that rule out the one under study."""
    time: Label | None = None
    time_unit: str = ""
    start: Label | None = None
    end: Label | None = None
    last_contact: Label | None = None
    """Stands in for `time` or `end` where that is empty and the patient did not have the event."""
    closing_date: date | None = None
    """The end of follow-up of a censored patient who has no date of their own."""
    entry: Literal[False] | Label | None = None
    """When observation began: a number like `time`, or a date like `end`.

    Without it, an unused column that looks like it is refused. False says that none is.
    """
    age: Label | None = None
    """The age in years at time zero, which is added to follow-up and entry on the time scale of age."""
    missing: dict[Label, OneOrMore[Label]] = Field(default_factory=dict)
    """By column, its codes for missing."""
    real: OneOrMore[Label] = ()
    """Times like 999 that look like codes for unknown, and are not."""
    exclude_incomplete: bool = False
    """Whether a row with only one of event and time is excluded, and counted, rather than refused."""

    @property
    def has_time(self) -> bool:
        return bool(self.time or self.start)

    @property
    def columns(self) -> list[str]:
        roles = (self.event, self.time, self.start, self.end, self.last_contact, self.entry, self.age)
        return [name for name in roles if name]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.start) != bool(self.end) or (self.start and (self.time or self.time_unit)):
            raise ValueError("give follow-up either as `time` or as the two dates `start` and `end`")
        if (self.last_contact or self.entry or self.age) and not self.has_time:
            raise ValueError("`last_contact`, `entry` and `age` need `time`, or `start` and `end`")
        if self.closing_date and not self.start:
            raise ValueError("`closing_date` needs `start` and `end`")
        if self.censored_codes and not (self.event_codes or self.competing_codes):
            raise ValueError("`censored_codes` needs `event_codes` beside it")
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("the event and each part of follow-up need a column of their own")
        return self


class Share(Settings):
    """This site's rows in a file that holds several sites."""

    column: Label
    value: OneOrMore[Label] = Field(min_length=1)
    count_unassigned: bool = True
    """Whether rows with no site count among this site's exclusions. One site per file should."""


class Criterion(Settings):
    """What a row must hold in a column to be kept. A bare list stands for `{values: list}`."""

    values: OneOrMore[Label] = ()
    min: float | None = None
    max: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_values(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"values": given}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.values) == (self.min is not None or self.max is not None):
            raise ValueError("give either a list of values, or `min` and `max`")
        return self
