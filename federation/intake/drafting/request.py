"""What the user tells `fedsurv init` and `fedsurv describe` about the files."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from typing import Literal, Self

from pydantic import model_validator

from federation.intake.columns import fold
from federation.study.mapping import OneOrMore, Reading
from federation.study.settings import Settings


class Request(Settings):
    """Where several columns are named for one role, each file uses the first that fits it."""

    event: OneOrMore[str] = ()
    """`COLUMN` or `COLUMN=VALUE`."""
    time: OneOrMore[str] = ()
    start: OneOrMore[str] = ()
    end: OneOrMore[str] = ()
    closing_date: date | None = None
    entry: OneOrMore[str] = ()
    age_scale: OneOrMore[str] = ()
    """The column of ages at time zero, which makes age the time scale."""
    censored: OneOrMore[str] = ()
    competing: OneOrMore[str] = ()
    time_unit: Literal["hours", "days", "weeks", "months", "years"] | None = None
    id: OneOrMore[str] = ()
    """The patient's column, or "none". By default it is looked for."""
    keep: OneOrMore[str] = ()
    """`COLUMN=VALUE,...`, as are the next two."""
    missing: OneOrMore[str] = ()
    real: OneOrMore[str] = ()
    site_column: str | None = None
    features: OneOrMore[str] = ()
    """Column names, each entry holding one or several between commas. By default, every usable column."""
    treatment: str | None = None
    treated: str | None = None
    target: str | None = None
    anonymise: bool = False
    reading: Reading = Reading()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.start) != bool(self.end):
            raise ValueError("--start and --end go together")
        if (self.entry or self.age_scale) and not (self.time or self.start):
            raise ValueError("--entry and --age-scale need --time, or --start and --end")
        if not all("=" in given for given in (*self.keep, *self.missing, *self.real)):
            raise ValueError("--keep and --real take COLUMN=VALUE")
        if (self.target or self.treated) and not self.treatment:
            raise ValueError("--target and --treated need --treatment")
        return self

    @property
    def kept(self) -> dict[str, tuple[str, ...]]:
        return _by_column(self.keep, str)

    @property
    def missing_in(self) -> dict[str, tuple[str, ...]]:
        return _by_column(self.missing, fold)

    @property
    def real_in(self) -> dict[str, tuple[str, ...]]:
        return _by_column(self.real, fold)

    def feature_names(self, is_column: Callable[[str], bool]) -> list[str]:
        """Split at commas, except those that belong to a column's name."""
        names = []
        for entry in self.features:
            parts = entry.split(",")
            while parts:
                lengths = range(min(len(parts), 5), 1, -1)
                taken = next((length for length in lengths if is_column(",".join(parts[:length]))), 1)
                names.append(",".join(parts[:taken]).strip())
                del parts[:taken]
        return [name for name in names if name]


def _by_column(options: Iterable[str], name_of: Callable[[str], str]) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for column, _, values in (option.partition("=") for option in options):
        # A comma before a space belongs to its value, as in "Carcinoma, NOS".
        found[name_of(column)] = (*found.get(name_of(column), ()), *re.split(",(?! )", values))
    return found
