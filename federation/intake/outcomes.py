"""Who had the event, and when. Event codes are declared, never guessed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from federation.intake import cells
from federation.intake.columns import Column, Table, fold, rescale
from federation.intake.dates import read_dates
from federation.study.mapping import Endpoint
from federation.study.names import names_entry
from federation.study.problems import listed
from federation.study.units import DAYS

CENSORED, EVENT, COMPETING = 0.0, 1.0, 2.0
SELF_EVIDENT = {"1": EVENT, "true": EVENT, "0": CENSORED, "false": CENSORED}
OLDEST = 125
"""In years. An age beyond it is in another unit, or is a code."""

NO_OUTCOME = "no outcome recorded"
INCOMPLETE = "only part of the outcome recorded"
NEVER_AT_RISK = "follow-up ends on entry"

Gaps = dict[Column, np.ndarray]
"""For each column of the outcome, the rows that need it and lack it."""


@dataclass(frozen=True)
class Outcome:
    status: np.ndarray
    """CENSORED, EVENT, COMPETING, or NaN in a row that is excluded or refused."""
    time: np.ndarray
    """In the study's unit. All zero when the outcome is binary."""
    entry: np.ndarray
    duration: np.ndarray
    """`time` before any age is added."""
    excluded: dict[str, np.ndarray]
    """Rows to leave out, by reason."""

    @property
    def usable(self) -> np.ndarray:
        return ~np.isnan(self.status) & np.isfinite(self.time) & (self.entry >= 0) & (self.time >= self.entry)


def read_outcome(table: Table, endpoints: Sequence[Endpoint], unit: str, whole_file: Table) -> Outcome | None:
    """None if a column is missing. Codes are judged on `whole_file`, of which `table` holds some rows.

    With several endpoints, follow-up ends at the first event of any kind, and the event under study wins
    a tie with a competing one. Without any event it is the longest follow-up.
    """
    statuses, times, entries, ages = np.zeros((4, len(endpoints), len(table)))
    gaps: Gaps = {}
    complete = True
    for at, endpoint in enumerate(endpoints):
        columns = {name: column for name in endpoint.columns if (column := table.column(name))}
        if endpoint.event in columns:
            statuses[at] = _read_status(columns[endpoint.event], endpoint, whole_file, gaps)
        if len(columns) < len(endpoint.columns):
            complete = False
        elif endpoint.has_time:
            times[at], entries[at] = _read_follow_up(columns, endpoint, statuses[at], unit, gaps)
            if endpoint.age:
                ages[at] = _read_age(columns[endpoint.age], unit, gaps)
    if not complete:
        return None
    first = np.where(statuses > CENSORED, times, np.inf).min(axis=0)
    ended = [((statuses == kind) & ~(times > first)).any(axis=0) for kind in (EVENT, COMPETING)]
    status = np.select([np.isnan(statuses).any(axis=0), *ended], [np.nan, EVENT, COMPETING], CENSORED)
    time, entry = np.where(status > CENSORED, first, times.max(axis=0)), entries.max(axis=0)
    excluded = _incomplete(endpoints, gaps)
    if (age := ages.max(axis=0)).any():
        duration, time, entry = time, np.round(time + age, 9), np.round(entry + age, 9)
    else:
        duration = time
    excluded[NEVER_AT_RISK] = (entry > 0) & (entry >= time) & ~np.any(list(excluded.values()), axis=0)
    return Outcome(status, time, entry, duration, excluded)


def _incomplete(endpoints: Sequence[Endpoint], gaps: Gaps) -> dict[str, np.ndarray]:
    # These are known long before any outcome, so they do not make a row's outcome partly recorded.
    early = {fold(name) for each in endpoints for name in (each.start, each.entry, each.age) if name}
    blank = np.all([rows for column, rows in gaps.items() if fold(column.name) not in early], axis=0)
    partial = np.any(list(gaps.values()), axis=0) & ~blank
    if not any(endpoint.exclude_incomplete for endpoint in endpoints):
        for column, rows in gaps.items():
            column.refuse(
                rows & partial,
                "is missing, or holds a code declared as missing, in {} with an otherwise recorded outcome",
                "fill it in, or set `exclude_incomplete: true` under `outcome` to leave such rows out",
            )
    return {NO_OUTCOME: blank, INCOMPLETE: partial}


def _read_status(column: Column, endpoint: Endpoint, whole_file: Table, gaps: Gaps) -> np.ndarray:
    kinds = {
        EVENT: endpoint.event_codes,
        CENSORED: endpoint.censored_codes,
        COMPETING: endpoint.competing_codes,
    }
    declared: dict[str, float] = {}
    for kind, codes in kinds.items():
        if twice := sorted(declared.keys() & map(cells.key, codes)):
            column.table.problems.add(f"`outcome` gives {listed(twice)} two meanings; choose one.")
        declared |= dict.fromkeys(map(cells.key, codes), kind)
    meanings = column.table.missing_codes | (declared or SELF_EVIDENT)
    # A small site may hold only the 1s of a file that is coded 1/2.
    everyone = whole_file.at(whole_file.matches(endpoint.event)[0])
    undeclared = set(map(cells.key, everyone.distinct[1])) - cells.MISSING - meanings.keys()
    if not declared and undeclared:
        everyone.refuse(
            everyone.is_in(undeclared),
            "has an event code other than 0/1 or true/false in {}",
            "declare `event_codes` and `censored_codes` under `outcome`, since event codes are never guessed",
        )
    elif len(undeclared) == 1 and not endpoint.censored_codes:
        meanings[undeclared.pop()] = CENSORED
    status = column.levels(meanings)
    if declared:
        column.refuse(
            np.isinf(status),
            "has an undeclared event code in {}",
            "list it under `event_codes`, `censored_codes` or `competing_codes`",
        )
    gaps[column] = np.isnan(status)
    return np.where(np.isinf(status), np.nan, status)


def _read_follow_up(
    columns: Mapping[str, Column], endpoint: Endpoint, status: np.ndarray, unit: str, gaps: Gaps
) -> tuple[np.ndarray, np.ndarray]:
    """The end of follow-up and the entry, in `unit` since time zero."""
    names = [
        name
        for name in (endpoint.start, endpoint.time, endpoint.end, endpoint.last_contact, endpoint.entry)
        if name
    ]
    absent = {name: columns[name].is_missing() for name in names}
    if endpoint.start:
        dates = read_dates([columns[name] for name in names], list(absent.values()))
        values = {name: np.round(days - dates[0], 6) for name, days in zip(names, dates, strict=True)}
        what, remedy = "is before the start, which makes follow-up negative, in {}", "correct the dates"
    else:
        values = {name: columns[name].numbers(columns[name].table.missing_codes) for name in names}
        what, remedy = "has a negative time in {}", "correct it"
    ending = endpoint.time or endpoint.end or ""
    if contact := endpoint.last_contact:
        # The last contact never stands in for the time of an event.
        instead = absent[ending] & (status != EVENT)
        values[ending] = np.where(instead, values[contact], values[ending])
        absent[ending] = absent[ending] & (absent.pop(contact) | ~instead)
        del values[contact]
    for name, times in values.items():
        columns[name].refuse(times < 0, what, remedy)
        gaps[columns[name]] = absent[name]
    entry = np.zeros(len(status))
    if endpoint.entry:
        entry = values[endpoint.entry]
        columns[endpoint.entry].refuse(
            entry > values[ending],
            "puts entry after the end of follow-up in {}",
            "correct it, and check that both are counted from the same time zero",
        )
    scale = DAYS.get("days" if endpoint.start else endpoint.time_unit or unit, 1) / DAYS[unit]
    return rescale(values[ending], scale), rescale(entry, scale)


def _read_age(column: Column, unit: str, gaps: Gaps) -> np.ndarray:
    years = column.numbers(column.table.missing_codes)
    column.refuse(
        (years < 0) | (years > OLDEST),
        "is no age in years in {}",
        "convert it, or declare its `missing` code",
    )
    gaps[column] = column.is_missing()
    return rescale(years, DAYS["years"] / DAYS[unit])


def find_entry(table: Table, time: Column, taken: Collection[str]) -> str | None:
    """A column whose name and values say that observation began after time zero."""
    for position, name in enumerate(table.headers):
        if names_entry(name, time.name) and fold(name) not in map(fold, taken):
            entry, times = table.at(position).parse({})[0], time.parse({})[0]
            known = ~np.isnan(entry) & ~np.isnan(times)
            if (entry > 0).any() and (entry <= times).sum() >= 0.9 * known.sum():
                return name
    return None
