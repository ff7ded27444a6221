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

_ANY_ORDER = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%b %d %y")
_FORMATS = {
    "day-first": (*_ANY_ORDER, "%d %m %Y", "%d %m %y"),
    "month-first": (*_ANY_ORDER, "%m %d %Y", "%m %d %y"),
    "year-first": (*_ANY_ORDER, "%y %m %d"),
}
_CLOCK = r"^(.*?)(?:[T:, ]+(\d{1,2}:\d\d.*))?$"
_BETWEEN = r"[-/., ]+|(?<=\d)(?=[A-Z])|(?<=[A-Z])(?=\d)"

_YEAR, _MONTH = r"(?<!\d)(19|20)\d\d(?!\d)", r"(?<!\d)(0?[1-9]|1[0-2])(?!\d)"
_ANY_DATE = re.compile(
    rf"{_YEAR}([-/. 年년]+{_MONTH}|-?w\d)|(?<!\w){_MONTH}[-/. ]{_YEAR}"
    r"|\b\d\d?(?P<by>[-/.])\d\d?(?P=by)\d\d(\d\d)?\b"
    rf"|\b\d\d?\.?[- ](de )?[^\W\d]{{3,}}\.?[- ](de )?{_YEAR}|(?<![a-z])"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(r?uary|ch|il|e|y|ust|t|(t?em|o)ber)?[-/., ]*(\d\d?, )?\d\d"
)

_EARLIEST, _LATEST, _LATEST_SHIFTED = np.array(["1801", "2090", "2250"], "datetime64[D]").astype(float)
"""De-identified data, such as MIMIC's, move all their dates into the next century."""
_SERIAL_DAYS = 10_000, 60_000
_SERIAL_1970 = 25_569
_ZEROS = np.array(["1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01", "1904-01-01", "1960-01-01",
                   "1970-01-01"], dtype="datetime64[D]").astype(float)  # fmt: skip
"""What programs show for an empty date."""


def holds_dates(found: Sequence[Any]) -> bool:
    """Whether any of these cells holds a date, or a month of a year."""
    return any(_ANY_DATE.search(cells.spelling(cell).casefold()) and not cells.number(cell) for cell in found)


def read_dates(columns: Sequence[Column], any_epoch: bool) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Each column as days since 1970, NaN if missing or refused, and where it is missing.

    The first column holds the earliest date of each row. With `any_epoch` only differences matter, so the
    columns may all count days from a program's own first day.
    """
    table = columns[0].table
    if any_epoch and (serial := _serial_days(columns)):
        return serial, [np.isnan(days) for days in serial]
    if not (order := table.reading.date_order or _evident_order(columns)):
        names = " and ".join(f"`{column.name}`" for column in columns)
        table.problems.add(
            f"the dates in {names} do not show the order of day, month and year; declare `date_order: "
            "day-first`, `month-first` or `year-first` under `reading` (`--date-order` in `fedsurv init`)."
        )
        return [np.full(len(table), np.nan) for _ in columns], [column.is_missing() for column in columns]
    found: list[np.ndarray] = []
    absent = []
    for column in columns:
        days = _days(column, order)
        missing = column.is_missing() | np.isin(days, _parse(list(column.missing_codes), _FORMATS[order]))
        column.refuse(
            invalid := np.isnan(days) & ~missing,
            "has no valid date in {}",
            "write dates like 2019-03-27",
            _answer(column, invalid) if len(set(column.values[invalid])) == 1 else "",
        )
        days[missing] = np.nan
        if (placeholders := _placeholders(days, found[0] if found else days)).any():
            column.refuse(
                placeholders,
                "has a date far from those of other patients in {}",
                "correct it or, if it stands for unknown, list it under `missing` in `outcome`",
                _answer(column, placeholders),
            )
        found.append(np.where(placeholders, np.nan, days))
        absent.append(missing)
    return found, absent


def _answer(column: Column, rows: np.ndarray) -> str:
    return answer_missing(column, sorted(set(map(cells.spelling, column.values[rows])))[:5], True)


def _serial_days(columns: Sequence[Column]) -> list[np.ndarray]:
    """Nothing unless every cell is such a number, and they cannot be short dates like 50327."""
    parsed = [column.parse(column.missing_codes) for column in columns]
    days = np.concatenate([values[~np.isnan(values)] for values, _, _ in parsed])
    if any((text | ambiguous).any() for _, text, ambiguous in parsed) or not (days // 100 % 100 > 12).any():
        return []
    fits = _SERIAL_DAYS[0] <= days.min() and days.max() <= _SERIAL_DAYS[1]
    return [values - _SERIAL_1970 for values, _, _ in parsed] if fits else []


def _placeholders(days: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Impossible dates, and those that lie apart and are shared or are a program's zero."""
    is_shifted = (starts > _LATEST).mean() > 0.5
    wrong = (days < _EARLIEST) | (days > (_LATEST_SHIFTED if is_shifted else _LATEST))
    zeros = np.isin(days, _ZEROS)
    others, counts = np.unique(days[~zeros & ~wrong & ~np.isnan(days)], return_counts=True)
    if len(others) > 10:
        low, high = np.quantile(others, [0.1, 0.9])
        reach = high - low + 3652
        wrong |= np.isin(days, others[(counts > 1) & ((others < low - reach) | (others > high + reach))])
    return wrong | (zeros & (days < others[0] - 365) if len(others) else False)


def _evident_order(columns: Sequence[Column]) -> str | None:
    """The one order in which most dates exist. Any will do if no date depends on it."""
    if all(isinstance(cell, date | None) for column in columns for cell in column.distinct[1]):
        return "year-first"
    readings = {order: np.array([_days(column, order) for column in columns]) for order in _FORMATS}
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
    return _parse(found, _FORMATS[order])[positions]


def _parse(found: Sequence[Any], formats: Sequence[str]) -> np.ndarray:
    """Days since 1970, by the first format that fits."""
    days = np.full(len(found), np.nan)
    if not len(found):
        return days
    day, clock = pd.Series(map(cells.spelling, found), dtype=object).str.upper().str.extract(_CLOCK).T.values
    day = pd.Series(day).str.replace(_BETWEEN, " ", regex=True).str.strip()
    for form in formats:
        rows = np.isnan(days) & (day.str.len() >= 8 - 3 * (" " in form)).to_numpy()
        stamps = pd.to_datetime(day[rows], format=form, errors="coerce")
        if "%y" in form:  # No date of a patient's lies further ahead than next year.
            stamps = stamps.mask(stamps.dt.year > date.today().year + 1, stamps - pd.DateOffset(years=100))
        days[rows] = _since_1970(stamps)
    timed = pd.notna(clock)
    days[timed] += _since_1970(
        pd.to_datetime(
            "1970-01-01 " + pd.Series(clock[timed]), format="mixed", errors="coerce", utc=True
        ).dt.tz_convert(None)
    )
    return days


def _since_1970(stamps: pd.Series) -> np.ndarray:
    return (stamps.to_numpy("datetime64[ms]") - np.datetime64(0, "ms")) / np.timedelta64(1, "D")
