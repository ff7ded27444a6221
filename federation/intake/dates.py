"""Follow-up given as two dates. An ambiguous order of day and month is asked for, never guessed."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from federation.intake import cells
from federation.intake.columns import Column

_CLOCK = r"([T ]\d{1,2}:\d\d.*)?"
_YEAR_LAST = re.compile(r"(\d{1,2})[-/. ]+(\d{1,2})[-/. ]+(\d{4})" + _CLOCK)
_YEAR_FIRST = re.compile(r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}" + _CLOCK + r"|(19|20)\d{6}")
_NAMED_MONTH = re.compile(
    r"(\d{1,2}[-/. ]*[a-z]{3,9}|[a-z]{3,9}[-/. ]+\d{1,2}(?!\d))[-/., ]*\d{4}" + _CLOCK, re.IGNORECASE
)


def looks_like_date(cell: Any) -> bool:
    text = cells.spelling(cell)
    patterns = (_YEAR_LAST, _YEAR_FIRST, _NAMED_MONTH)
    return isinstance(cell, date) or (not text.isdigit() and any(form.fullmatch(text) for form in patterns))


def read_dates(columns: Sequence[Column], missing: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each column as days since 1970, with NaN where it is `missing` or refused."""
    table = columns[0].table
    order = table.reading.date_order or _evident_order(*columns)
    if order is None:
        names = " and ".join(f"`{column.name}`" for column in columns)
        table.problems.add(
            f"the dates in {names} do not show whether the day or the month comes first; declare "
            "`date_order: day-first` or `month-first` under `reading` (`--date-order` in `fedsurv init`)."
        )
        return [np.full(len(table), np.nan) for _ in columns]
    return [_days(column, rows, order) for column, rows in zip(columns, missing, strict=True)]


def _evident_order(*columns: Column) -> str | None:
    """The one order in which every date exists. Either will do if no date depends on it."""
    found = (_YEAR_LAST.fullmatch(cells.spelling(cell)) for column in columns for cell in column.distinct[1])
    pairs = {(int(match[1]), int(match[2])) for match in found if match}
    day_first, month_first = (any(pair[place] > 12 for pair in pairs) for place in (0, 1))
    if day_first != month_first:
        return "day-first" if day_first else "month-first"
    return "day-first" if all(one == other for one, other in pairs) else None


def _days(column: Column, missing: np.ndarray, order: str) -> np.ndarray:
    def unambiguous(cell: Any) -> str | None:
        text = cells.spelling(cell)
        if match := _YEAR_LAST.fullmatch(text):
            day, month = (match[1], match[2]) if order == "day-first" else (match[2], match[1])
            return f"{match[3]}-{month:0>2}-{day:0>2}{match[4] or ''}"
        return text if _YEAR_FIRST.fullmatch(text) or _NAMED_MONTH.fullmatch(text) else None

    positions, found = column.distinct
    stamps = pd.to_datetime([unambiguous(cell) for cell in found], format="mixed", errors="coerce", utc=True)
    days = ((stamps - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy() / 86400)[positions]
    column.refuse(
        np.isnan(days) & ~missing,
        "has no valid date in {}",
        "write dates like 2019-03-27, with the year in full and never as a serial number",
    )
    return np.where(missing, np.nan, days)
