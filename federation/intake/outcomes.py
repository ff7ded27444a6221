"""Who had the event, and when. Event codes are declared, never guessed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from federation.intake import cells
from federation.intake.columns import Column, Table, fold, rescale
from federation.intake.dates import read_dates
from federation.study.mapping import Endpoint
from federation.study.names import names_entry
from federation.study.problems import listed
from federation.study.units import factor

SELF_EVIDENT = {"1": 1.0, "true": 1.0, "0": 0.0, "false": 0.0}
NO_OUTCOME = "no outcome recorded"
INCOMPLETE = "only part of the outcome recorded"

Gaps = dict[Column, np.ndarray]
"""For each column of the outcome, the rows in which it is missing."""


@dataclass(frozen=True)
class Outcome:
    event: np.ndarray
    """1, 0, or NaN in a row that is excluded or refused."""
    time: np.ndarray
    """In the study's unit. All zero when the outcome is binary."""
    excluded: dict[str, np.ndarray]
    """Rows to leave out, by reason."""


def read_outcome(table: Table, endpoints: Sequence[Endpoint], unit: str, whole_file: Table) -> Outcome | None:
    """None if a column is missing. Codes are judged on `whole_file`, of which `table` holds some rows.

    With several endpoints the time is that of the first event, and without one the longest follow-up.
    """
    events, times = np.zeros((2, len(endpoints), len(table)))
    gaps: Gaps = {}
    complete = True
    for position, endpoint in enumerate(endpoints):
        columns = {name: column for name in endpoint.columns if (column := table.column(name))}
        complete &= len(columns) == len(endpoint.columns)
        if endpoint.event in columns:
            events[position] = _read_event(columns[endpoint.event], endpoint, whole_file, gaps)
        if endpoint.time in columns:
            to_unit = factor(endpoint.time_unit or unit, unit) or 1
            times[position] = rescale(_read_time(columns[endpoint.time], gaps), to_unit)
        if endpoint.start in columns and endpoint.end in columns:
            days = _days_between(columns[endpoint.start], columns[endpoint.end], gaps)
            times[position] = rescale(days, factor("days", unit) or 1)
        if endpoint.entry and endpoint.entry in columns:
            _refuse_delayed_entry(columns[endpoint.entry])
    if not complete:
        return None
    event = events.max(axis=0)
    time = np.where(event == 1, np.where(events == 1, times, np.inf).min(axis=0), times.max(axis=0))
    # A start date is known long before any outcome, so it does not make a row's outcome partly recorded.
    starts = {endpoint.start for endpoint in endpoints}
    blank = np.all([rows for column, rows in gaps.items() if column.name not in starts], axis=0)
    partial = np.any(list(gaps.values()), axis=0) & ~blank
    if not any(endpoint.exclude_incomplete for endpoint in endpoints):
        for column, rows in gaps.items():
            column.refuse(
                rows & partial,
                "is missing, or holds a code declared as missing, in {} with an otherwise recorded outcome",
                "fill it in, or set `exclude_incomplete: true` under `outcome` to leave such rows out",
            )
    return Outcome(event, time, {NO_OUTCOME: blank, INCOMPLETE: partial})


def _read_event(column: Column, endpoint: Endpoint, whole_file: Table, gaps: Gaps) -> np.ndarray:
    events = dict.fromkeys(map(cells.key, endpoint.event_codes), 1.0)
    others = dict.fromkeys(map(cells.key, (*endpoint.censored_codes, *endpoint.competing_codes)), 0.0)
    if both := sorted(events.keys() & others.keys()):
        column.table.problems.add(f"`outcome` declares {listed(both)} both as the event and not; choose one.")
    meanings = column.table.missing_codes | (others | events or SELF_EVIDENT)
    # A small site may hold only the 1s of a file that is coded 1/2.
    everyone = whole_file.at(whole_file.matches(endpoint.event)[0])
    undeclared = set(map(cells.key, everyone.distinct[1])) - cells.MISSING - meanings.keys()
    if not events and undeclared:
        everyone.refuse(
            everyone.is_in(undeclared),
            "has an event code other than 0/1 or true/false in {}",
            "declare `event_codes` and `censored_codes` under `outcome`, since event codes are never guessed",
        )
    elif len(undeclared) == 1 and not endpoint.censored_codes:
        meanings[undeclared.pop()] = 0.0
    event = column.levels(meanings)
    if events:
        column.refuse(
            np.isinf(event),
            "has an undeclared event code in {}",
            "list it under `event_codes`, `censored_codes` or, for a competing event that is to count as "
            "censoring, `competing_codes`",
        )
    gaps[column] = np.isnan(event)
    return np.where(np.isinf(event), np.nan, event)


def _read_time(column: Column, gaps: Gaps) -> np.ndarray:
    time = column.numbers(column.table.missing_codes)
    column.refuse(time < 0, "has a negative time in {}", "correct or remove those rows")
    values, text, ambiguous = column.parse(column.table.missing_codes)
    gaps[column] = np.isnan(values) & ~text & ~ambiguous
    return time


def _days_between(start: Column, end: Column, gaps: Gaps) -> np.ndarray:
    for column in (start, end):
        gaps[column] = column.is_in([*cells.MISSING, *column.table.missing_codes])
    first, last = read_dates([start, end], [gaps[start], gaps[end]])
    end.refuse(
        last < first, "is before the start, which makes follow-up negative, in {}", "correct the dates"
    )
    return np.round(last - first, 6)


def find_entry(table: Table, time: Column, taken: Collection[str]) -> str | None:
    """A column whose name and values say that observation began after time zero."""
    for position, name in enumerate(table.headers):
        if names_entry(name, time.name) and fold(name) not in map(fold, taken):
            entry, times = table.at(position).parse({})[0], time.parse({})[0]
            known = ~np.isnan(entry) & ~np.isnan(times)
            if (entry > 0).any() and (entry <= times).sum() >= 0.9 * known.sum():
                return name
    return None


def _refuse_delayed_entry(entry: Column) -> None:
    entry.refuse(
        np.nan_to_num(entry.numbers()) != 0,
        "shows delayed entry (left truncation) in {}",
        "fedsurv assumes that every patient is observed from time zero, so count follow-up from entry "
        "instead. After that, or if the column means something else, set `entry: false` under `outcome`",
    )
