"""Follow-up given as dates. An ambiguous order of day and month is asked for, never guessed."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from federation.intake import cells
from federation.intake.columns import Column
from federation.intake.unknown_codes import answer_missing

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_BETWEEN = r"(?:[-/., ]+|(?<=\d)(?=[a-z])|(?<=[a-z])(?=\d))"
_CLOCK = r"\.?(?:[t:, ]+(\d{1,2}:\d\d.*))?"
_DATE = re.compile(rf"(\d{{1,4}}|{_NAME}){_BETWEEN}(\d{{1,2}}|{_NAME}){_BETWEEN}(\d{{1,4}}){_CLOCK}")
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)()")
_MONTH_OF_YEAR = re.compile(
    rf"(19|20)\d\d[-/](0?[1-9]|1[0-2]|q[1-4])|(0?[1-9]|1[0-2])[-/](19|20)\d\d|{_NAME}[-/., ]*(19|20)?\d\d"
)
_PLACES = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
"""Where the year, the month and the day stand."""

_EARLIEST, _LATEST = (float(np.datetime64(day).astype(int)) for day in ("1801-01-01", "2090-01-01"))
_ZEROS = np.array(["1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01", "1904-01-01", "1960-01-01",
                   "1970-01-01"], dtype="datetime64[D]").astype(float)  # fmt: skip
"""What programs show for an empty date."""


def looks_like_date(cell: Any) -> bool:
    """Also a month of a year."""
    text = cells.spelling(cell).casefold()
    is_dated = not text.isdigit() and any(_iso(text, order) for order in _PLACES)
    return isinstance(cell, date) or is_dated or _MONTH_OF_YEAR.fullmatch(text) is not None


def read_dates(columns: Sequence[Column]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each column as days since 1970, NaN if missing or refused, and where it is missing.

    The first column holds the earliest date of each row.
    """
    table = columns[0].table
    if not (order := table.reading.date_order or _evident_order(columns)):
        names = " and ".join(f"`{column.name}`" for column in columns)
        table.problems.add(
            f"the dates in {names} do not show the order of day, month and year; declare `date_order: "
            "day-first`, `month-first` or `year-first` under `reading` (`--date-order` in `fedsurv init`)."
        )
        return [np.full(len(table), np.nan) for _ in columns], [column.is_missing() for column in columns]
    found, absent = [], []
    for column in columns:
        days = _days(column, order)
        missing = column.is_missing() | np.isin(days, _parse(list(column.missing_codes), order))
        column.refuse(
            np.isnan(days) & ~missing,
            "has no valid date in {}",
            "write dates like 2019-03-27, and never as a serial number",
        )
        days[missing] = np.nan
        if (placeholders := _placeholders(days)).any():
            column.refuse(
                placeholders,
                "has a date far from any patient's lifetime in {}",
                "correct it or, if it stands for unknown, list it under `missing` in `outcome`",
                answer_missing(
                    column, sorted(set(map(cells.spelling, column.values[placeholders])))[:5], True
                ),
            )
        found.append(np.where(placeholders, np.nan, days))
        absent.append(missing)
    return found, absent


def _placeholders(days: np.ndarray) -> np.ndarray:
    zeros = np.isin(days, _ZEROS)
    wrong = (days < _EARLIEST) | (days > _LATEST)
    others = days[~zeros & ~wrong & ~np.isnan(days)]
    return wrong | (zeros & (days < others.min() - 365) if len(others) else False)


def _evident_order(columns: Sequence[Column]) -> str | None:
    """The one order in which most dates exist. Any will do if no date depends on it."""
    readings = {order: np.array([_days(column, order) for column in columns]) for order in _PLACES}
    valid = {order: np.isfinite(days).sum() for order, days in readings.items()}
    best = {order: days for order, days in readings.items() if valid[order] == max(valid.values())}
    if len(best) > 1 and "year-first" in best:
        # Every 17/10/15 is also a date with the year first, but then follow-up often runs backwards.
        backwards = {order: (days < days[0]).sum() for order, days in best.items()}
        if backwards["year-first"] > min(backwards.values()) + 2:
            del best["year-first"]
    order, days = best.popitem()
    return order if all(np.array_equal(days, other, equal_nan=True) for other in best.values()) else None


def _days(column: Column, order: str) -> np.ndarray:
    positions, found = column.distinct
    return _parse(found, order)[positions]


def _parse(found: Sequence[Any], order: str) -> np.ndarray:
    texts = [_iso(cells.spelling(cell).casefold(), order) for cell in found]
    stamps = pd.to_datetime(pd.Index(texts, dtype=object), format="mixed", errors="coerce", utc=True)
    return (stamps.tz_convert(None).as_unit("ms").to_numpy() - np.datetime64(0, "ms")) / np.timedelta64(
        1, "D"
    )


def _iso(text: str, order: str) -> str | None:
    if not (match := _DATE.fullmatch(text) or _COMPACT.fullmatch(text)):
        return None
    *parts, clock = match.groups("")
    if parts[0].isalpha() or len(parts[0]) == 4:
        order = "month-first" if parts[0].isalpha() else "year-first"
    elif parts[1].isalpha():
        order = "day-first"
    elif order == "year-first" and len(parts[2]) == 4:
        return None
    year, month, day = (parts[place] for place in _PLACES[order])
    if len(year) == 2:  # No date of a patient's lies further ahead than next year.
        year = str((latest := date.today().year + 1) - (latest - int(year)) % 100)
    number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    if len(year) != 4 or not (day.isdigit() and 0 < int(day) <= 31 and 0 < number <= 12):
        return None
    return f"{year}-{number:02}-{int(day):02} {clock.upper()}".strip()
