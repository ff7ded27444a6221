"""Sketches each column of a table as a feature, or says why it is none."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from federation.intake import cells, screening, unknown_codes
from federation.intake.cohort import is_available
from federation.intake.columns import Column, fold
from federation.intake.dates import holds_dates
from federation.intake.drafting.description import Sketch
from federation.intake.levels import SHORT_SCALE, count_levels, holds_numbers, is_mostly_labelled, too_varied
from federation.intake.ranges import number_feature
from federation.study.limits import MAX_LEVELS
from federation.study.names import names_patient
from federation.study.problems import listed

_DECORATED = re.compile(r"[(<>≤≥~=]* ?(-?[0-9]+(?:[.,][0-9]+)?)([-)%]| ?[mck][mg]| [^\d\s]{1,8})?")
SPARSE = "is recorded for almost nobody"
VARIED = "has too many different values for a category, like free text"


@dataclass
class Sketcher:
    leaks: screening.Leaks
    site_of_row: np.ndarray
    """Each row's site, counted from zero, or -1."""
    min_cell: int
    wanted: set[str]
    """Columns that the user asked for, which only a hard reason keeps out."""
    real: dict[str, tuple[str, ...]]
    """By a column's folded name, the numbers that only look like codes for unknown."""
    columns: dict[str, Sketch] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    glimpses: dict[str, tuple[str, ...]] = field(default_factory=dict)
    lacking: dict[str, np.ndarray] = field(default_factory=dict)
    """By column, whether each site records it for too few patients."""
    ids: list[str] = field(default_factory=list)
    """Columns without repeats that may name the patient."""
    notes: list[str] = field(default_factory=list)

    def add(self, column: Column) -> None:
        if reason := self._sketch(column):
            self.left_out[column.name] = reason
        if reason in (SPARSE, VARIED) and len(column.distinct[1]) <= MAX_LEVELS:
            counts = count_levels(column)
            if is_available(np.array(sum(counts.values())), np.array(len(column.values))):
                self.glimpses[column.name] = tuple(counts)

    def _sketch(self, column: Column) -> str | None:
        name = column.name
        if len(column.table.matches(name)) > 1:
            return "is a duplicate column name"
        if names_patient(name):
            return screening.IDENTIFIER
        if (reason := screening.excluded_by_name(name)) and name not in self.wanted:
            return reason
        missing = column.missing_codes
        values, text, ambiguous = column.parse(missing)
        values = np.where(np.isinf(values), np.nan, values)
        is_number = holds_numbers(values, text, ambiguous) and not is_mostly_labelled(column)
        if not is_number and text.any() and (guessed := _decorated_numbers(column)) is not None:
            is_number, values = True, guessed
            self.notes.append(
                f"`{name}` has numbers with a unit or a sign around them, which `check` will refuse."
            )
        if is_number:
            column.refuse_ambiguous(ambiguous)
            if screening.holds_numeric_dates(name, values[~np.isnan(values)]):
                return screening.DATES
            if screening.is_serial(name, values[~np.isnan(values)]) and name not in self.wanted:
                self.ids += [name] * bool(np.nanmin(values) < screening.LONG_CODE)
                return screening.IDENTIFIER
        elif reason := self._unusable_text(column):
            return reason
        else:
            counts = count_levels(column)
            positions = {level: float(position) for position, level in enumerate(counts)}
            values = column.levels(
                {cells.key(level): at for level, at in positions.items()} | positions | missing
            )
        recorded = np.isfinite(values)
        sites = self.site_of_row + 1
        lacking = ~is_available(np.bincount(sites, recorded), np.bincount(sites))[1:]
        if lacking.all() or recorded.sum() < self.min_cell:
            return SPARSE
        if reason := self._objection(name, np.where(recorded, values, np.nan), is_number):
            if name not in self.wanted:
                return f"{reason}. To use it all the same, name it in --features"
            self.notes.append(f"`{name}` {reason}. It is kept only because you asked for it.")
        self.columns[name] = self._number(column, values[recorded]) if is_number else self._category(counts)
        self.lacking[name] = lacking
        return None

    def _unusable_text(self, column: Column) -> str | None:
        found = [cell for cell in column.distinct[1][:1000] if cells.key(cell) not in cells.MISSING]
        if holds_dates(found):
            return screening.DATES
        if screening.names_people(found):
            return screening.IDENTIFIER
        distinct = len(set(map(cells.key, found)))
        if not too_varied(distinct, len(column.values)):
            return None
        if _nearly_unique(column) and all(re.fullmatch(r"\S*\d\S*", cells.spelling(cell)) for cell in found):
            self.ids.append(column.name)
            return screening.IDENTIFIER
        return VARIED

    def _objection(self, name: str, values: np.ndarray, is_number: bool) -> str | None:
        if reason := self.leaks.find(values, is_number):
            return reason
        if screening.names_an_outcome(name):
            return f"{screening.LEAK}, to judge by its name"
        if not is_number and self.site_of_row.max() > 0:
            pairs = pd.DataFrame({"level": values, "site": self.site_of_row}).dropna().drop_duplicates()
            pairs = pairs[pairs["site"] >= 0]
            if pairs["level"].is_unique and pairs["site"].nunique() > 1:
                return "only tells the sites apart"
        return None

    def _category(self, counts: dict[str, int]) -> Sketch:
        rare = tuple(level for level, count in counts.items() if count < self.min_cell)
        levels = tuple(level for level in counts if level not in rare)
        return Sketch(levels=levels, rare=rare, has_rare=bool(rare), constant=len(counts) == 1)

    def _number(self, column: Column, values: np.ndarray) -> Sketch:
        codes = unknown_codes.suspects_in(column, values, self.real.get(fold(column.name), ()))
        if codes and not (suspect := np.isin(values, list(map(float, codes)))).all():
            values = values[~suspect]
            self.notes.append(
                f"`{column.name}` holds {listed(codes, 12)}, which looks like a code for unknown, so `check` "
                f"will refuse it. {unknown_codes.question(column, codes)}."
            )
        if labelled := [cell for cell in column.labelled if cell.code in values]:
            pairs = listed([f"`{cell.label}` as {cells.spelling(cell.code)}" for cell in labelled])
            self.notes.append(f"`{column.name}` is read as numbers, with {pairs}.")
        number = number_feature(values, strict=True)
        distinct, counts = np.unique(values, return_counts=True)
        if not number.integer or len(distinct) > SHORT_SCALE:
            return Sketch(number=number, constant=len(distinct) == 1)
        if distinct[0] >= 0 and distinct[-1] <= 2:
            counts = np.maximum(counts, self.min_cell)  # The codes 0, 1 and 2 point at nobody.
        scale = self._category(dict(zip(map(cells.spelling, distinct), counts.tolist(), strict=True)))
        return scale.model_copy(update={"number": number})


def _decorated_numbers(column: Column) -> np.ndarray | None:
    """The numbers in a column of many different cells like `12 mm`, `<0.5` or `(3.1)`, to draft a range."""

    def inner(cell: object) -> float:
        found = _DECORATED.fullmatch(cells.spelling(cell))
        return float(found[1].replace(",", ".")) if found else np.nan

    sample = column.distinct[1][:200]
    if len(sample) <= 2 * SHORT_SCALE or np.isnan([inner(cell) for cell in sample]).mean() > 0.2:
        return None
    return column.map(inner, float)


def _nearly_unique(column: Column) -> bool:
    return len(column.distinct[1]) > 0.9 * len(column.values)
