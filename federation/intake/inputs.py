"""What a model needs to turn a site's own table into its feature matrix."""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from federation.intake import cells
from federation.intake.caller_tables import as_frame
from federation.intake.columns import Column, Table, rescale
from federation.intake.levels import differ_by_a_slip
from federation.intake.tables import describe_file, read_table
from federation.study.dictionary import Feature, Study
from federation.study.expressions import Expression
from federation.study.limits import MAX_LEVELS
from federation.study.mapping import Reading, Source
from federation.study.problems import Problems, listed
from federation.study.settings import Settings

_TRUTHS = {"1": "true", "0": "false", "true": "1", "false": "0"}


@dataclass(frozen=True, eq=False)
class _Coder:
    """Turns one local column into one column of the matrix."""

    feature: Feature
    source: Source
    meanings: dict[str, float]
    """By a cell's spelling or key: its level's position, its number, or NaN if it is a missing code."""

    @classmethod
    def of(cls, feature: Feature, source: Source, reading: Reading) -> Self:
        missing = dict.fromkeys(map(cells.key, (*reading.missing, *source.missing)), np.nan)
        if not feature.is_category or source.bins:
            return cls(
                feature, source, missing | {cells.key(code): float(n) for code, n in source.codes.items()}
            )
        positions = {level: float(position) for position, level in enumerate(feature.levels)}
        meanings: dict[str, float] = {}
        # A local code overrides a level that is spelled the same, as when 0/1 is recoded to 1/2.
        for spellings in (positions, {code: positions[level] for code, level in source.codes.items()}):
            meanings |= {cells.key(code): position for code, position in spellings.items()}
            meanings |= {cells.spelling(code): position for code, position in spellings.items()}
        aliases = {alias: meanings[code] for code, alias in _TRUTHS.items() if code in meanings}
        hidden = {spelled: np.nan for spelled in meanings if cells.key(spelled) in missing}
        return cls(feature, source, aliases | meanings | missing | hidden)

    @cached_property
    def reads_labels(self) -> bool:
        return self.feature.is_category and not self.source.bins

    @cached_property
    def is_plain(self) -> bool:
        """Whether a number in the table is already the number in the matrix."""
        source = self.source
        return (
            not (self.feature.is_category or self.meanings or source.add) and source.scale(self.feature) == 1
        )

    def code(self, column: Column) -> np.ndarray:
        source = self.source
        if self.reads_labels:
            return column.levels(self.meanings)
        values = rescale(column.numbers(self.meanings), source.scale(self.feature) or 1, source.add)
        if not source.bins:
            return values
        classes = np.searchsorted(
            source.bins, values, side="left" if source.bins_include == "upper" else "right"
        )
        return np.where(np.isnan(values), np.nan, classes)

    @property
    def bounds(self) -> tuple[float, float]:
        """An undeclared level is coded as infinity, so it lies outside them too."""
        largest = sys.float_info.max
        return self.feature.range if self.feature.range and self.feature.strict else (-largest, largest)

    def refuse(self, column: Column) -> None:
        """Note the cells that are coded outside the bounds."""
        low, high = self.bounds
        values = self.code(column)
        outside = (values < low) | (values > high)
        if self.feature.is_category:
            strays = sorted(set(map(cells.spelling, column.values[outside])))[:MAX_LEVELS]
            slips = [
                f'"{stray}": {level}'
                for stray in strays
                for level in self.feature.levels
                if differ_by_a_slip(stray, level)
            ]
            column.refuse(
                outside,
                "has an undeclared level in {}",
                f"the levels are {listed(self.feature.levels, 12)}: correct it, declare it, or map it under "
                "the column's `codes` or `missing`",
                f"If it is a slip, give `codes: {{{', '.join(slips)}}}`" if slips else "",
            )
        else:
            column.refuse(
                outside,
                f"lies outside the declared range, {low:g} to {high:g}, in {{}}",
                "check its unit, declare a `missing` code, or widen the range",
            )


class Inputs(Settings):
    """Stored inside every model, so that it predicts from the site's columns as they are.

    It holds what the site declared, and neither a file's path nor anything read from a patient's row.
    """

    site: str
    features: dict[str, Feature]
    """In the order of the matrix's columns."""
    sources: dict[str, Source] = Field(default_factory=dict)
    """A feature without one is the column of its own name."""
    reading: Reading = Reading()
    optional: bool = Field(default=False, exclude_if=lambda optional: not optional)
    """Whether a column that a table lacks counts as missing, as it does in the consortium's models."""
    derived: dict[str, str] = Field(default_factory=dict)
    """Features that are worked out from others, in this order, each with its expression."""
    auxiliary: dict[str, Feature] = Field(default_factory=dict)
    """Features that are read for those expressions, and have no column in the matrix."""
    time_unit: str = ""
    """That of the model's times. Empty if it was fitted to arrays, is of format 1 or has a binary outcome."""
    time_scale: Literal["follow-up", "age"] = "follow-up"

    @classmethod
    def of(cls, study: Study, **fields: Any) -> Self:
        """With the study's times."""
        unit = study.time_unit if study.outcome == "survival" else ""
        return cls(time_unit=unit, time_scale=study.time_scale, **fields)

    @classmethod
    def of_consortium(cls, study: Study, names: Iterable[str]) -> Self:
        """For tables in the study's own names, units and levels, which may lack columns."""
        features = {name: study.features[name] for name in names}
        return cls.of(study, site="consortium", features=features, optional=True)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        known = self.features | self.auxiliary
        for name, source in self.sources.items():
            if name not in known or source.conflicts(known[name]):
                raise ValueError(f"the source of `{name}` does not fit the feature")
        if not self.derived.keys() <= known.keys():
            raise ValueError("an expression belongs to no feature")
        return self

    def only(self, names: Iterable[str]) -> Self:
        known = self.features | self.auxiliary
        features = {name: known[name] for name in names}
        if not self.auxiliary and list(features) == list(known):
            return self
        needed = set(features)
        for name, formula in reversed(self._formulas.items()):
            needed |= formula.names if name in needed else set()
        return type(self)(
            site=self.site,
            features=features,
            sources={name: source for name, source in self.sources.items() if name in needed},
            reading=self.reading,
            optional=self.optional,
            derived={name: text for name, text in self.derived.items() if name in needed},
            auxiliary={name: known[name] for name in sorted(needed - features.keys())},
            time_unit=self.time_unit,
            time_scale=self.time_scale,
        )

    def unbounded(self) -> Self:
        """The same, but accepting numbers outside their ranges."""
        lenient = {
            key: {name: feature.model_copy(update={"strict": False}) for name, feature in features.items()}
            for key, features in (("features", self.features), ("auxiliary", self.auxiliary))
        }
        return type(self).model_validate({key: getattr(self, key) for key in Inputs.model_fields} | lenient)

    def read(
        self, path: str | Path, also: Iterable[str] = (), also_labels: Iterable[str] = (), **how: str
    ) -> pd.DataFrame:
        """One row per patient, indexed by its row number in the file. `also` names other columns in use.

        `how` replaces keys of `reading`, for a file that is saved otherwise than the site's own.
        """
        coders = self._coders
        labels = [
            *also_labels,
            *(coder.source.column for coder in coders if coder.reads_labels or coder.source.codes),
        ]
        expected = [*also, *labels, *(coder.source.column for coder in coders)]
        reading = Reading.from_keywords(**dict(self.reading) | how)
        frame = read_table(Path(path), reading, expected, labels, self._holder)
        frame.attrs |= {"reading": reading} if how else {}
        return frame

    @property
    def _holder(self) -> str:
        """The site that messages name. The consortium's models are used at any."""
        return "" if self.optional else self.site

    def table(self, frame: pd.DataFrame) -> Table:
        frame = as_frame(frame, self._holder)
        problems = Problems(describe_file(frame.attrs.get("file", ""), self._holder))
        return Table(frame, frame.attrs.get("reading", self.reading), problems)

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """(rows, features) float64 coded like `Cohort.X`, in the table's row order."""
        opened = self.table(table)
        if lacking := self.lacking(opened):
            warnings.warn(f"The table lacks {listed(lacking)}, taken as missing for all.", stacklevel=4)
        X = self.code(opened)
        opened.problems.stop_if_any()
        return X

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns that are read."""
        return list(dict.fromkeys(coder.source.column for coder in self._coders))

    def lacking(self, table: Table) -> list[str]:
        """The optional columns that the table lacks. One that lacks them all is refused by `code` instead."""
        names = self.columns if self.optional else []
        absent = [name for name in names if not table.matches(name)]
        return absent if len(absent) < len(names) else []

    def code(self, table: Table) -> np.ndarray:
        """`matrix`, with problems noted in the table instead of raised."""
        if not self.derived:
            return self._code_columns(table)[:, : len(self.features)]
        columns = dict(zip(self._read, self._code_columns(table).T, strict=True))
        for name, formula in self._formulas.items():
            feature = (self.features | self.auxiliary)[name]
            columns[name] = values = formula.values(feature, columns, len(table))
            low, high = _Coder(feature, Source(column=name), {}).bounds
            Column(name, values, table).refuse(
                (values < low) | (values > high),
                "as the study derives it is undefined, or outside its declared range, in {}",
                f"check {listed([f'`{each}`' for each in sorted(formula.names)])}, or widen the range",
            )
            values[np.isinf(values)] = np.nan
        return np.array([columns[name] for name in self.features]).reshape(len(self.features), len(table)).T

    def _code_columns(self, table: Table) -> np.ndarray:
        coders = self._coders
        X = np.empty((len(table), len(coders)), order="F")
        lacking = set(self.lacking(table))
        pending = np.ones(len(coders), dtype=bool)
        pending[table.copy_numbers(*self._plain, X)] = False
        for position in np.flatnonzero(pending):
            name = coders[position].source.column
            column = None if name in lacking else table.column(name)
            X[:, position] = coders[position].code(column) if column else np.nan
        low, high = self._bounds
        for position in np.flatnonzero(((low > X) | (high < X)).any(axis=0)):
            if column := table.column(coders[position].source.column):
                coders[position].refuse(column)
            X[np.isinf(X[:, position]), position] = np.nan
        return X

    @cached_property
    def _coders(self) -> list[_Coder]:
        return [
            _Coder.of(feature, self.sources.get(name) or Source(column=name), self.reading)
            for name, feature in self._read.items()
        ]

    @cached_property
    def _read(self) -> dict[str, Feature]:
        known = self.features | self.auxiliary
        return {name: feature for name, feature in known.items() if name not in self.derived}

    @cached_property
    def _formulas(self) -> dict[str, Expression]:
        known = self.features | self.auxiliary
        return {name: Expression(text, known, f"`derived.{name}`") for name, text in self.derived.items()}

    @cached_property
    def _plain(self) -> tuple[list[str], np.ndarray]:
        """The columns that need no coding, and their positions in the matrix."""
        positions = np.flatnonzero([coder.is_plain for coder in self._coders])
        return [self._coders[position].source.column for position in positions], positions

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.array([coder.bounds for coder in self._coders], dtype=float).reshape(-1, 2).T
