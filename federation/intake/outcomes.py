"""Who had the event, and when. Event codes are declared, never guessed."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from federation.intake import cells
from federation.intake.columns import Column, Table, fold, rescale
from federation.intake.dates import read_dates
from federation.intake.unknown_codes import refuse_suspects, suspects_in
from federation.study.mapping import Endpoint
from federation.study.names import may_mean_censored, names_entry, names_event, words
from federation.study.problems import Problems, listed
from federation.study.units import DAYS

CENSORED, EVENT, COMPETING = 0.0, 1.0, 2.0
SELF_EVIDENT = {"1": EVENT, "true": EVENT, "0": CENSORED, "false": CENSORED}
SELECTIVE = 0.1
"""Gaps go with the outcome if their share differs by this much between the events and the censored."""
LONGEST = 1e12
LONGEST_IN_DAYS, STRAY_FACTOR = 100_000, 100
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
    excluded = _incomplete(endpoints, status, gaps)
    if (age := ages.max(axis=0)).any():
        duration, time, entry = time, np.round(time + age, 9), np.round(entry + age, 9)
    else:
        duration = time
    excluded[NEVER_AT_RISK] = (entry > 0) & (entry >= time) & ~np.any(list(excluded.values()), axis=0)
    return Outcome(status, time, entry, duration, excluded)


def _incomplete(endpoints: Sequence[Endpoint], status: np.ndarray, gaps: Gaps) -> dict[str, np.ndarray]:
    # These are known long before any outcome, so they do not make a row's outcome partly recorded.
    early = {fold(name) for each in endpoints for name in (each.start, each.entry, each.age) if name}
    blank = np.all([rows for column, rows in gaps.items() if fold(column.name) not in early], axis=0)
    partial = np.any(list(gaps.values()), axis=0) & ~blank
    allowed = any(endpoint.exclude_incomplete for endpoint in endpoints)
    for column, rows in gaps.items():
        if not (rows := rows & partial).any():
            continue
        shares = [rows[status == kind].mean() for kind in (EVENT, CENSORED) if (status == kind).any()]
        is_selective = len(shares) == 2 and abs(shares[0] - shares[1]) > SELECTIVE
        if allowed and is_selective:
            column.table.problems.note(
                f"`exclude_incomplete` drops {shares[0]:.0%} of the patients with the event and "
                f"{shares[1]:.0%} of the censored, who lack `{column.name}`. That biases every result; "
                "complete their follow-up."
            )
        elif not allowed:
            column.refuse(
                rows,
                "is missing, or holds a code declared as missing, in {} with an otherwise recorded outcome",
                _completion(column, rows, status, endpoints[0])
                if is_selective
                else "fill it in, or set `exclude_incomplete: true` under `outcome` to leave such rows out",
            )
    return {NO_OUTCOME: blank, INCOMPLETE: partial}


def _completion(column: Column, rows: np.ndarray, status: np.ndarray, endpoint: Endpoint) -> str:
    """The remedy for gaps that go with the outcome. Leaving such rows out would bias every result."""
    key = "time" if endpoint.time else "end"
    remedy = "the gaps go with the outcome, so those patients must stay: fill it in"
    for name in column.table.headers:
        is_time = {"death", "died", "dod", "follow", "followup", "contact", "seen", "last"} & set(words(name))
        other = column.table.at(column.table.matches(name)[0]) if is_time else None
        if other and name not in endpoint.columns and other.is_missing()[rows].mean() < 0.2:
            of_event, of_contact = (name, column.name)[:: 1 if (status[rows] == EVENT).mean() > 0.5 else -1]
            return (
                f"{remedy} or, if follow-up is split over two columns, give `{key}: {of_event}` and "
                f"`last_contact: {of_contact}` under `outcome` (`--{key} {of_event} --{key} {of_contact}`)"
            )
    if endpoint.start and (status[rows] == CENSORED).all():
        return (
            f"{remedy} or, if they were followed to the end, give that day as `closing_date: YYYY-MM-DD` "
            "under `outcome` (`--closing-date`)"
        )
    return f"{remedy}, or name the column of the last contact as `last_contact` under `outcome`"


def is_doubtful_flag(column: Column) -> bool:
    """Whether its name, or the labels of its 0 and 1, leave open that 1 means censored."""
    labels = {cells.key(cell.code): cell.label for cell in column.labelled}
    return (
        may_mean_censored(column.name)
        or not names_event(labels.get("1", "yes"))
        or names_event(labels.get("0", "no"))
    )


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
    meanings = column.missing_codes | (declared or SELF_EVIDENT)
    # A small site may hold only the 1s of a file that is coded 1/2.
    everyone = whole_file.at(whole_file.matches(endpoint.event)[0])
    unexplained = np.isinf(everyone.levels(meanings))
    undeclared = set(everyone.keys()[unexplained]) if unexplained.any() else set()
    if not declared and undeclared:
        everyone.refuse(
            unexplained,
            "has an event code other than 0/1 or true/false in {}",
            "declare `event_codes` and `censored_codes` under `outcome`, since event codes are never guessed",
        )
    elif not declared and is_doubtful_flag(everyone):
        column.table.problems.add(
            f"1 in column `{column.name}` may mean censored. If so, give `event_codes: [0]` under `outcome`; "
            "if it means the event, `event_codes: [1]`."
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
    if (
        gaps[column].any()
        and not endpoint.exclude_incomplete
        and _marks_only_events(everyone.levels(meanings))
    ):
        column.table.problems.add(
            f"column `{column.name}` holds either an event or nothing, so leaving out its empty cells would "
            'leave only events. If they mean no event, give `event_codes` and `censored_codes: [""]` under '
            f"`outcome` (`--event {shlex.quote(column.name)}=CODE --censored ''`); if not, fill them in."
        )
        gaps[column] = np.zeros(len(status), dtype=bool)
    return np.where(np.isinf(status), np.nan, status)


def _marks_only_events(status: np.ndarray) -> bool:
    unknown = np.isnan(status)
    return bool(
        SELECTIVE < unknown.mean() < 1
        and unknown.sum() > 2
        and np.isin(status[~unknown], (EVENT, COMPETING)).all()
    )


def _read_follow_up(
    columns: Mapping[str, Column], endpoint: Endpoint, status: np.ndarray, unit: str, gaps: Gaps
) -> tuple[np.ndarray, np.ndarray]:
    """The end of follow-up and the entry, in `unit` since time zero."""
    names = [
        name
        for name in (endpoint.start, endpoint.time, endpoint.end, endpoint.last_contact, endpoint.entry)
        if name
    ]
    if endpoint.start:
        dates, missing = read_dates([columns[name] for name in names], not endpoint.closing_date)
        absent = dict(zip(names, missing, strict=True))
        values = {name: np.round(days - dates[0], 6) for name, days in zip(names, dates, strict=True)}
        what, remedy = "is before the start, which makes follow-up negative, in {}", "correct the dates"
    else:
        absent = {name: columns[name].is_missing() for name in names}
        values = {name: _read_times(columns[name], endpoint, unit) for name in names}
        what, remedy = "has a negative time in {}", "correct it, or list a code under `missing`"
    ending = endpoint.time or endpoint.end or ""
    if contact := endpoint.last_contact:
        # The last contact never stands in for the time of an event.
        instead = absent[ending] & (status != EVENT)
        values[ending] = np.where(instead, values[contact], values[ending])
        absent[ending] = absent[ending] & (absent.pop(contact) | ~instead)
        del values[contact]
    if endpoint.closing_date:
        still_open = absent[ending] & (status == CENSORED)
        closing = np.datetime64(endpoint.closing_date).astype(float)
        values[ending] = np.where(still_open, np.round(closing - dates[0], 6), values[ending])
        absent[ending] = absent[ending] & ~still_open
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
    scale = 1 / DAYS[unit] if endpoint.start else 1
    return rescale(values[ending], scale), rescale(entry, scale)


def too_long(times: np.ndarray) -> np.ndarray:
    """Marks the times that are no follow-up in days and lie far beyond the rest, as a typed date does."""
    possible = times[times <= LONGEST_IN_DAYS]
    # Where many are that long, the unit is smaller than a day.
    in_days = len(possible) >= 0.9 * np.isfinite(times).sum()
    limit = max(LONGEST_IN_DAYS, STRAY_FACTOR * possible.max(initial=0)) if in_days else LONGEST
    return np.asarray(times > limit)


def _read_times(column: Column, endpoint: Endpoint, unit: str) -> np.ndarray:
    times = column.numbers(column.missing_codes)
    column.refuse(too_long(times), "is too large for a time in {}", "correct it, or convert it to days")
    times = times.clip(-LONGEST, LONGEST)
    # A negative code is refused as a negative time.
    refuse_suspects(
        column, suspects_in(column, np.where(times < 0, np.nan, times), endpoint.real), in_outcome=True
    )
    own_unit = "days" if column.holds_durations else endpoint.time_unit or unit
    return rescale(times, DAYS.get(own_unit, 1) / DAYS[unit])


def _read_age(column: Column, unit: str, gaps: Gaps) -> np.ndarray:
    years = column.numbers(column.missing_codes)
    column.refuse(
        (years < 0) | (years > OLDEST),
        "is no age in years in {}",
        "convert it, or declare its `missing` code",
    )
    gaps[column] = column.is_missing()
    return rescale(years.clip(0, OLDEST), DAYS["years"] / DAYS[unit])


def find_entry(
    table: Table, endpoint: Endpoint, outcome: Outcome, unit: str, taken: Collection[str]
) -> str | None:
    """An unused column whose name and values say that observation began after time zero."""
    quiet = Table(table.frame, table.reading, Problems(), table.missing_in)
    used = {position for name in taken for position in table.matches(name)}
    for position, name in enumerate(table.headers) if endpoint.has_time else ():
        if position not in used and names_entry(name, endpoint.time or ""):
            columns = {each: column for each in (*endpoint.columns, name) if (column := quiet.column(each))}
            if name in columns and not columns[name].is_in(["0", "1", *cells.MISSING]).all():
                trial = endpoint.model_copy(update={"entry": name})
                time, entry = _read_follow_up(columns, trial, outcome.status, unit, {})
                if (entry > 0).any() and ((entry >= 0) & (entry <= time)).sum() >= 0.9 * np.isfinite(
                    entry + time
                ).sum():
                    return name
    return None
