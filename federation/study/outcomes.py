"""Who had the event, and when. Event codes are declared, never guessed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from federation.study import cells
from federation.study.columns import Column, Table
from federation.study.dates import days_between
from federation.study.mapping import Endpoint
from federation.study.problems import listed
from federation.study.units import factor, rescale

SELF_EVIDENT = {"1": 1.0, "true": 1.0, "0": 0.0, "false": 0.0}
NO_OUTCOME = "no outcome recorded"
INCOMPLETE = "only one of event and time recorded"


@dataclass(frozen=True)
class Outcome:
    event: np.ndarray
    """1, 0, or NaN in a row that is excluded or refused."""
    time: np.ndarray
    """In the study's unit. All zero when the outcome is binary."""
    excluded: dict[str, np.ndarray]
    """Rows to leave out, by reason."""


class _Part(NamedTuple):
    event: np.ndarray
    time: np.ndarray
    blank: np.ndarray
    incomplete: np.ndarray


def codes_in(column: Column) -> set[str]:
    return set(map(cells.key, column.distinct[1])) - cells.MISSING


def event_meanings(endpoint: Endpoint, present: Collection[str]) -> dict[str, float]:
    """1 or 0 for each code that is declared or self-evident, given the keys `present` in the file."""
    if not endpoint.event_codes:
        return SELF_EVIDENT
    others = (*endpoint.censored_codes, *endpoint.competing_codes)
    meanings = dict.fromkeys(map(cells.key, others), 0.0) | dict.fromkeys(
        map(cells.key, endpoint.event_codes), 1.0
    )
    rest = set(present) - set(meanings)
    return meanings | dict.fromkeys(rest if len(rest) == 1 and not endpoint.censored_codes else (), 0.0)


def read_outcome(table: Table, endpoints: Sequence[Endpoint], unit: str, whole_file: Table) -> Outcome | None:
    """None if a column is missing. Codes are judged on `whole_file`, of which `table` holds some rows.

    With several endpoints the time is that of the first event, and without one the longest follow-up.
    """
    read = [_read_endpoint(table, endpoint, unit, whole_file) for endpoint in endpoints]
    parts = [part for part in read if part is not None]
    if len(parts) < len(read):
        return None
    events, times, blank, incomplete = (np.array(field) for field in zip(*parts, strict=True))
    event = events.max(axis=0)
    time = np.where(event == 1, np.where(events == 1, times, np.inf).min(axis=0), times.max(axis=0))
    partial = (incomplete | blank).any(axis=0) & ~blank.all(axis=0)
    if not any(endpoint.exclude_incomplete for endpoint in endpoints):
        for endpoint in endpoints:
            for name in filter(None, (endpoint.event, endpoint.time, endpoint.start, endpoint.end)):
                if partial.any() and (column := table.column(name)):
                    column.refuse(
                        partial & column.is_in((*cells.MISSING, "none")),
                        "is missing in {} with an otherwise recorded outcome",
                        "fill it in, or set `exclude_incomplete: true` under `outcome` to leave such rows out",
                    )
    return Outcome(event, time, {NO_OUTCOME: blank.all(axis=0), INCOMPLETE: partial})


def _read_endpoint(table: Table, endpoint: Endpoint, unit: str, whole_file: Table) -> _Part | None:
    found = {name: table.column(name) for name in endpoint.columns}
    columns = {name: column for name, column in found.items() if column}
    time, no_time = np.zeros(len(table)), None
    if endpoint.time in columns:
        time, no_time = _read_time(columns[endpoint.time])
        time = rescale(time, factor(endpoint.time_unit or unit, unit) or 1)
    elif endpoint.start in columns and endpoint.end in columns:
        time, no_time = days_between(columns[endpoint.start], columns[endpoint.end])
        columns[endpoint.end].refuse(
            time < 0, "is before the start date, which makes follow-up negative, in {}", "correct the dates"
        )
        time = rescale(time, factor("days", unit) or 1)
    if endpoint.entry in columns:
        columns[endpoint.entry].refuse(
            np.nan_to_num(columns[endpoint.entry].numbers()) != 0,
            "shows delayed entry (left truncation) in {}",
            "fedsurv assumes that every patient is observed from time zero, so count follow-up from entry "
            "instead, and then remove `entry` under `outcome`",
        )
    if endpoint.event not in columns:
        return None
    event = _read_event(columns[endpoint.event], endpoint, whole_file)
    if len(columns) < len(found):
        return None
    no_event = np.isnan(event)
    no_time = no_event if no_time is None else no_time
    return _Part(np.where(np.isinf(event), np.nan, event), time, no_event & no_time, no_event != no_time)


def _read_time(column: Column) -> tuple[np.ndarray, np.ndarray]:
    time = column.numbers()
    column.refuse(time < 0, "has a negative time in {}", "correct or remove those rows")
    missing = np.isnan(time)
    return time, missing & column.is_in((*cells.MISSING, "none")) if missing.any() else missing


def _read_event(column: Column, endpoint: Endpoint, whole_file: Table) -> np.ndarray:
    declared = [cells.key(code) for code in (*endpoint.censored_codes, *endpoint.competing_codes)]
    if both := sorted(set(declared) & set(map(cells.key, endpoint.event_codes))):
        column.table.problems.add(f"`outcome` declares {listed(both)} both as the event and not; choose one.")
    # A small site may hold only the 1s of a file that is coded 1/2.
    everyone = whole_file.at(whole_file.matches(endpoint.event)[0])
    present = codes_in(everyone)
    meanings = event_meanings(endpoint, present)
    event = column.levels(meanings)
    if not endpoint.event_codes:
        everyone.refuse(
            np.isinf(everyone.levels(meanings)),
            "has an event code other than 0/1 or true/false in {}",
            "declare `event_codes` and `censored_codes` under `outcome`, since event codes are never guessed",
        )
    else:
        column.refuse(
            np.isinf(event),
            "has an undeclared event code in {}",
            "list it under `event_codes`, `censored_codes` or, for a competing event that is to count as "
            "censoring, `competing_codes`",
        )
    return event
