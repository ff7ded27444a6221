"""Where the table is in a file: its header row, and the empty rows around its patients."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from federation.errors import InputError
from federation.intake.columns import fold
from federation.study.limits import (
    MAX_CELL_CHARACTERS,
    MAX_CELLS,
    MAX_COLUMNS,
    MAX_DATA_BYTES,
    MAX_ROWS,
    MAX_ROWS_ABOVE_HEADER,
)

EMPTY_FILE = "it is empty; export it again, with a header row."
LONG_CELL = (
    f"a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters; look for an unclosed quote, or "
    "leave that column out of the export."
)
_TOTAL = re.compile(r"(grand )?(total[es]?|totaal|sum|summe|somme|gesamt):?", re.IGNORECASE)


class Fit(NamedTuple):
    """How much a row looks like the header. A higher one is better."""

    names_found: int
    is_no_comment: bool
    filled_cells: int


class Header(NamedTuple):
    fit: Fit
    position: int
    cells: Sequence[Any]

    def is_certain(self, names: Collection[str]) -> bool:
        return self.fit.names_found == len(names) > 1 and self.fit.is_no_comment


def find_header(rows: Iterable[Sequence[Any]], names: set[str]) -> Header:
    """The first row that holds most of the folded `names`."""
    best = Header(Fit(0, False, 0), 0, [])
    for position, row in enumerate(islice(rows, MAX_ROWS_ABOVE_HEADER + 1)):
        check_size(0, len(row))
        filled = [cell for cell in row if cell != ""]
        found = names.intersection(fold(cell) for cell in filled if not _is_fraction(cell))
        fit = Fit(len(found), not filled or not str(filled[0]).startswith("#"), len(filled))
        if filled and fit > best.fit:
            best = Header(fit, position, row)
        if best.is_certain(names):
            break
    return best


def _is_fraction(cell: Any) -> bool:
    """Most cells of a wide file are, and they are slow to fold."""
    return isinstance(cell, str) and "." in cell and cell.replace(".", "").lstrip("-").isdigit()


def check_size(rows: int, columns: int, size: int = 0) -> None:
    if size > MAX_DATA_BYTES:
        raise InputError(
            f"it is over the limit of {MAX_DATA_BYTES // 2**30} GB unpacked; export fewer columns."
        )
    limits = {
        "rows": (rows, MAX_ROWS),
        "columns": (columns, MAX_COLUMNS),
        "cells": (rows * columns, MAX_CELLS),
    }
    for noun, (count, limit) in limits.items():
        if count > limit:
            raise InputError(f"it has more than the limit of {limit:,} {noun}; export fewer.")


def check_cells(frame: pd.DataFrame) -> None:
    for position in np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes]):
        column = frame.iloc[:, position]
        found = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
        is_text = pd.api.types.infer_dtype(found).startswith(("string", "mixed", "bytes"))
        if is_text and _longest(pa.array(found.astype(str))) > MAX_CELL_CHARACTERS:
            raise InputError(LONG_CELL)


def _longest(texts: pa.Array) -> int:
    """Bytes are far quicker to count than characters, and never fewer."""
    most = pc.max(pc.binary_length(texts)).as_py() or 0
    return most if most <= MAX_CELL_CHARACTERS else pc.max(pc.utf8_length(texts)).as_py()


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """A last row is no patient if it is labelled as a total and also adds up a column."""
    if len(frame) < 4 or not _TOTAL.fullmatch(str(frame.iloc[-1, :3].dropna().iloc[:1].squeeze()).strip()):
        return frame
    numbers = frame.iloc[:, :100].select_dtypes("number").replace([np.inf, -np.inf], np.nan)
    adds_up = np.isclose(numbers[:-1].sum(), numbers.iloc[-1]) & (numbers[:-1].fillna(0).ne(0).sum() > 1)
    return frame[:-1] if adds_up.any() else frame


def is_blank(column: pd.Series) -> np.ndarray:
    blank = column.isna()
    return (blank if column.dtype.kind != "O" else blank | (column.astype(str).str.strip() == "")).to_numpy()


def empty_rows(frame: pd.DataFrame) -> np.ndarray:
    """Positions of the rows with nothing in them. Most tables are cleared by their first column."""
    positions = np.arange(len(frame))
    for column in range(frame.shape[1]):
        if not len(positions):
            break
        positions = positions[is_blank(frame.iloc[:, column].take(positions))]
    return positions
