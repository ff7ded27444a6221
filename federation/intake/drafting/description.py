"""All that drafting knows of one file. What `model_dump` gives of it is safe to send from a site."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, model_validator

from federation.intake.counts import Counts
from federation.study.dictionary import Feature, Label
from federation.study.mapping import Criterion, Endpoint, Reading
from federation.study.settings import Settings


class Sketch(Settings):
    """One column that could be a feature."""

    number: Feature | None = None
    """Set when the column holds numbers."""
    levels: tuple[Label, ...] = ()
    """Its values that enough patients share. A number has them only if it is a short scale."""
    has_rare: bool = False
    rare: tuple[str, ...] = Field(default=(), exclude=True)
    """Its other values, which would point at a patient."""
    constant: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.number and self.number.is_category:
            raise ValueError("`number` must be of type number")
        return self

    def holds_only(self, *levels: str) -> bool:
        return bool(self.levels) and not self.has_rare and set(self.levels) <= set(levels)


class SiteSketch(Settings):
    name: Label
    value: Label | None = None
    """What marks its rows in the site column."""
    follow_up: NonNegativeFloat = 0
    """A round time at which enough of its patients are still at risk."""
    lacks: tuple[Label, ...] = ()
    """Columns of the file that are empty, or nearly so, in its rows."""
    counts: Counts | None = Field(default=None, exclude=True)


class Description(Settings):
    format: Literal[1] = 1
    file: Label
    path: Path | None = Field(default=None, exclude=True)
    reading: Reading = Reading()
    id: Literal[False] | Label | None = None
    merge_rows: bool = False
    keep: dict[Label, Criterion] = Field(default_factory=dict)
    site_column: Label | None = None
    sites: tuple[SiteSketch, ...] = Field(min_length=1)
    outcome: Endpoint
    has_events: bool = Field(default=True, exclude=True)
    columns: dict[Label, Sketch]
    missing: dict[Label, tuple[Label, ...]] = Field(default_factory=dict)
    """By column, the codes that the user declared, as for `real`."""
    real: dict[Label, tuple[Label, ...]] = Field(default_factory=dict)
    left_out: dict[Label, str] = Field(default_factory=dict)
    """Columns that are no features, each with the reason."""
    glimpses: dict[str, tuple[str, ...]] = Field(default_factory=dict, exclude=True)
    """The values of those that have too few rows to show what they are, as another file may."""
    notes: tuple[str, ...] = Field(default=(), exclude=True)
    """For the person at the keyboard: they may quote cells."""
