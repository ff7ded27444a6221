"""A table's columns, found by name and read as numbers or levels."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from itertools import repeat
from typing import Any, Self

import numpy as np
import pandas as pd

from federation.intake import cells
from federation.study.mapping import Reading
from federation.study.problems import EXAMPLES, Problems, counted, listed, suggestion

FEW_ROWS = 16
"""Up to this length, pandas' cost per call outweighs its speed per cell."""
MAX_SUGGESTIONS = 20
TOTALS = "If the last row holds totals, remove it"

_BETWEEN_WORDS = re.compile(r"[\s_.#\"]+|-(?=\w)")
_PLAIN = (float, int, np.floating, np.int64, np.int32)


def fold(header: object) -> str:
    """Equal for headers that differ only in letter case and in what separates their words."""
    return _BETWEEN_WORDS.sub("", cells.spelling(header).casefold())


def rescale(values: np.ndarray, multiply: float, add: float = 0.0) -> np.ndarray:
    """Rounded to 13 digits, so that 2.3 cm is exactly 23 mm and falls on the same side of every cut."""
    if multiply == 1 and add == 0:
        return values
    with np.errstate(all="ignore"):
        converted = values * multiply + add
        shift = 10.0 ** (12 - np.floor(np.log10(np.abs(converted))))
        rounded = np.round(converted * shift) / shift
    return np.where(np.isfinite(rounded), rounded, converted)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    values: Any
    """A NumPy or pandas array."""
    table: "Table"

    def refuse(self, wrong: np.ndarray, what: str, remedy: str, answer: str = "") -> None:
        """Note a problem if any row is `wrong`. `what` has a `{}` for their number. `answer` is private."""
        if not wrong.any():
            return
        positions = np.flatnonzero(wrong)
        shown = [
            f"row {self.table.frame.index[position]} holds {cells.spelling(self.values[position])[:60]!r}"
            for position in positions[:EXAMPLES]
        ]
        more = f", and {len(positions) - EXAMPLES:,} more" if len(positions) > EXAMPLES else ""
        answer = answer or (TOTALS if self.only_in_last_row(wrong) else "")
        self.table.problems.add(
            f"column `{self.name}` {what.format(counted(len(positions), 'row'))}; {remedy}.",
            private=f"column `{self.name}`: {', '.join(shown)}{more}{answer and f'. {answer}.'}",
        )

    def only_in_last_row(self, rows: np.ndarray) -> bool:
        return len(rows) > FEW_ROWS and bool(rows[-1]) and not rows[:-1].any()

    def option(self, option: str, values: Iterable[str]) -> str:
        """An option of `init` that names this column's values, ready to paste."""
        return f"`{option} {shlex.quote(f'{self.name}=' + ','.join(values))}`"

    @property
    def missing_codes(self) -> dict[str, float]:
        """The site's own codes for missing, as meanings by key."""
        own = self.table.missing_in.get(fold(self.name), ()) if self.table.missing_in else ()
        return dict.fromkeys(map(cells.key, (*self.table.reading.missing, *own)), np.nan)

    @property
    def labelled(self) -> list[cells.Labelled]:
        may_be = isinstance(self.values.dtype, pd.CategoricalDtype) or self.values.dtype == object
        found = self.distinct[1] if may_be else ()
        return list(dict.fromkeys(cell for cell in found if isinstance(cell, cells.Labelled)))

    @property
    def holds_durations(self) -> bool:
        return not self.is_numeric and any(
            isinstance(cell, timedelta) for cell in self.distinct[1][:FEW_ROWS]
        )

    @property
    def is_numeric(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @cached_property
    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's position in a list of cells, so that a repeated cell is read once."""
        if len(self.values) <= FEW_ROWS:
            return np.arange(len(self.values)), list(self.values)
        try:
            positions, found = pd.factorize(self.values)
        except (TypeError, NotImplementedError):  # Cells that are lists or records.
            positions, found = pd.factorize(np.array([str(cell) for cell in self.values], dtype=object))
        # A blank's position is -1, the end of the list.
        return positions, [*found.tolist(), None]

    def map(self, meaning: Callable[[Any], Any], dtype: type) -> np.ndarray:
        positions, found = self.distinct
        return np.array([meaning(cell) for cell in found], dtype=dtype)[positions]

    def keys(self) -> np.ndarray:
        return self.map(cells.key, object)

    def is_in(self, codes: Iterable[str]) -> np.ndarray:
        wanted = set(map(cells.key, codes))
        return self.map(lambda cell: not wanted.isdisjoint(cells.keys(cell)), bool)

    def is_missing(self) -> np.ndarray:
        values, text, ambiguous = self.parse(self.missing_codes)
        return np.isnan(values) & ~text & ~ambiguous

    def codes(self) -> np.ndarray:
        """A number for each cell, equal for equal ones, and -1 for missing ones."""
        if self.is_numeric:
            return pd.factorize(self.parse(self.missing_codes)[0])[0]
        positions, found = self.distinct
        codes = pd.factorize(np.array(list(map(cells.key, found)), dtype=object))[0][positions]
        return np.where(self.is_in([*cells.MISSING, *self.missing_codes]), -1, codes)

    def levels(self, meanings: Mapping[str, float]) -> np.ndarray:
        """Each cell's meaning, by its exact spelling or else its key. Infinity where it has none."""

        def look_up(cell: Any) -> float:
            if (spelled := cells.spelling(cell)) in meanings:
                return meanings[spelled]
            keys = cells.keys(cell)
            otherwise = np.nan if keys[0] in cells.MISSING else np.inf
            return next((meanings[key] for key in keys if key in meanings), otherwise)

        return self.map(look_up, float)

    def numbers(self, meanings: Mapping[str, float] | None = None) -> np.ndarray:
        """Float64, with NaN for missing and refused cells. `meanings` overrides cells by their key."""
        values, text, ambiguous = self.parse(meanings or {})
        self.refuse(
            text,
            "has text that is no number in {}",
            "correct it, or declare it under the column's `missing` or `codes`",
        )
        self.refuse_ambiguous(ambiguous)
        if (infinite := np.isinf(values)).any():
            self.refuse(infinite, "is infinite in {}", "correct the value, or leave the cell empty")
            return np.where(infinite, np.nan, values)
        return values

    def refuse_ambiguous(self, ambiguous: np.ndarray) -> None:
        self.refuse(
            ambiguous,
            "has a mark that may be a decimal one or may group thousands in {}",
            "declare `decimal` or `thousands` under `reading` (`--decimal` or `--thousands` in `init`)",
        )

    def parse(self, meanings: Mapping[str, float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, where a cell is no number, and where its mark is ambiguous."""
        if self.is_numeric:
            given = self.values
            given = given.astype(float, copy=False) if isinstance(given, np.ndarray) else _floats(given)
            values = given
            for code, meaning in meanings.items():
                if read := cells.number(code):
                    values = np.where(given == read.value, meaning, values)
            nowhere = np.zeros(len(values), dtype=bool)
            return values, nowhere, nowhere
        positions, found = self.distinct
        numbers = [
            cells.Number(meanings[known[0]])
            if meanings and (known := [key for key in cells.keys(cell) if key in meanings])
            else cells.number(cell)
            for cell in found
        ]
        values = np.array([self._settle(read) for read in numbers])
        doubtful = self._doubtful_marks(numbers)
        text = np.array([read is None for read in numbers], dtype=bool)
        ambiguous = np.array(
            [bool(read and read.ambiguous and read.mark in doubtful) for read in numbers], dtype=bool
        )
        values[ambiguous] = np.nan
        return values[positions], text[positions], ambiguous[positions]

    def _settle(self, read: cells.Number | None) -> float:
        if read is None:
            return np.nan
        grouped = read.ambiguous and read.mark == self.table.reading.thousands
        return float(round(read.value * 1000)) if grouped else read.value

    def _doubtful_marks(self, numbers: Sequence[cells.Number | None]) -> set[str]:
        """The marks for which a cell like 1,234 is refused.

        Other rows can decide whether such a cell is read or refused, but never what it is read as:
        its mark is a decimal one unless the site declares that it groups thousands.
        """
        reading = self.table.reading
        if reading.thousands:
            return set()
        evident = {read.mark for read in numbers if read and read.mark and not read.ambiguous}
        if len(evident) > 1:
            return {".", ","}
        return {".", ","} - (evident or {self.table.decimal, reading.decimal or ""})


def _floats(values: Any) -> np.ndarray:
    return values.to_numpy(dtype=np.float64, na_value=np.nan)


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _row_of_numbers(frame: pd.DataFrame) -> np.ndarray | None:
    """The one row of a table whose columns are all plain numbers, or else None.

    A table from a file has a block for each column, which `iloc` reads six times as slowly. Should pandas
    rename its private attributes, the caller goes that slower way.
    """
    with suppress(AttributeError):
        manager = frame._mgr
        blocks = [block.values for block in manager.blocks]
        if set(map(type, blocks)) == {np.ndarray} and _is_plain((stacked := np.concatenate(blocks)).dtype):
            sizes = np.bincount(manager.blknos)
            return np.asarray(stacked[(np.cumsum(sizes) - sizes)[manager.blknos] + manager.blklocs, 0])
    return None


class Table:
    """A DataFrame whose index names its rows, with the problems found in it so far."""

    def __init__(
        self,
        frame: pd.DataFrame,
        reading: Reading,
        problems: Problems,
        missing_in: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.frame = frame
        self.missing_in = missing_in or {}
        """By a column's folded name, its own codes for missing."""
        self.reading = reading
        self.problems = problems
        self.decimal: str = frame.attrs.get("decimal", ".")
        """The mark that is usual in this kind of file."""
        self.headers: list[str] = frame.columns.tolist()
        if set(map(type, self.headers)) != {str}:
            self.headers = [name if type(name) is str else cells.spelling(name) for name in self.headers]
        self._positions = dict(zip(self.headers, range(len(self.headers)), strict=True))

    def __len__(self) -> int:
        return len(self.frame)

    def rows(self, kept: np.ndarray) -> Self:
        return (
            self if kept.all() else type(self)(self.frame[kept], self.reading, self.problems, self.missing_in)
        )

    @cached_property
    def _folded(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.headers):
            positions[fold(name)].append(position)
        return positions

    def matches(self, name: str) -> list[int]:
        """The positions of the columns of exactly this name or, failing that, of nearly this name."""
        if name not in self._positions:
            return self._folded.get(fold(name), [])
        if len(self._positions) == len(self.headers):
            return [self._positions[name]]
        return [position for position, header in enumerate(self.headers) if header == name]

    def column(self, name: str) -> Column | None:
        """None, with the problem noted, unless exactly one column has this name."""
        found = self.matches(name)
        if len(found) > 1:
            self.problems.add(
                f"`{name}` is a duplicate column name, of {len(found)} columns; rename all but one."
            )
        elif not found:
            # In a file without a header these names are a patient's cells, so they stay private.
            few = len(self.problems.messages) < MAX_SUGGESTIONS
            hint = few and (suggestion(name, self.headers) or f" It has {listed(self.headers, 12)}.")
            self.problems.add(
                f"column `{name}` is missing; add it, or correct its name.",
                private=f"no column `{name}`.{hint}" if hint else "",
            )
        return self.at(found[0]) if len(found) == 1 else None

    @cached_property
    def _cells(self) -> np.ndarray:
        if len(self) == 1:  # Several times faster when columns are categorical.
            return self.frame.iloc[0].to_numpy(dtype=object)[None]
        return self.frame.to_numpy(dtype=object)

    def copy_numbers(self, names: Sequence[str], targets: np.ndarray, X: np.ndarray) -> np.ndarray:
        """Copy those named columns that hold only floats and integers to their `targets` in `X`.

        This is the short cut for wide tables and single patients. Returns the targets that it filled.
        """
        # In a long table the copy would cost more than it saves.
        if len(self._positions) < len(self.headers) or len(self) > len(names) * 100:
            return targets[:0]
        sources = np.fromiter(map(self._positions.get, names, repeat(-1)), np.intp, len(names))
        targets, sources = targets[sources >= 0], sources[sources >= 0]
        if len(self) != 1:
            numeric = np.array([*map(_is_plain, self.frame.dtypes)], dtype=bool)[sources]
            values = self.frame.iloc[:, sources[numeric]].to_numpy(dtype=float)
        elif (row := _row_of_numbers(self.frame)) is not None:
            numeric, values = np.ones(len(sources), dtype=bool), row[sources]
        else:
            numeric = np.array([isinstance(cell, _PLAIN) for cell in self._cells[0, sources]], dtype=bool)
            values = self._cells[0, sources[numeric]]
        X[:, targets[numeric]] = values
        return targets[numeric]

    def at(self, position: int) -> Column:
        if len(self) <= FEW_ROWS:
            return Column(self.headers[position], self._cells[:, position], self)
        return self._typed(position, self.frame.iloc[:, position])

    @cached_property
    def columns(self) -> list[Column]:
        """Every column, in its own dtype."""
        return [self._typed(position, series) for position, (_, series) in enumerate(self.frame.items())]

    def _typed(self, position: int, series: pd.Series) -> Column:
        plain = isinstance(series.dtype, np.dtype) and series.dtype.kind not in "mM"
        return Column(self.headers[position], series.to_numpy() if plain else series.array, self)
