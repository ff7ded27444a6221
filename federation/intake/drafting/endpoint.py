"""Finds the outcome that the user named in one file."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from federation.intake import cells
from federation.intake.columns import TOTALS, Column, Table, fold
from federation.intake.drafting.request import Request
from federation.intake.levels import count_levels
from federation.intake.outcomes import SELF_EVIDENT, is_doubtful_flag
from federation.intake.unknown_codes import says_unknown
from federation.study.mapping import Endpoint
from federation.study.names import unit_in
from federation.study.problems import listed
from federation.study.units import DAYS


def find_endpoint(table: Table, request: Request) -> Endpoint:
    event = _first_column(table, [given.partition("=")[0] for given in request.event])
    has_dates = any(map(table.matches, request.start)) or not request.time
    time = _first_column(table, () if has_dates else request.time)
    start, end = (_first_column(table, names if has_dates else ()) for names in (request.start, request.end))
    # Patients may enter late in some files only.
    entry = _first_column(table, [name for name in request.entry if table.matches(name)])
    age = _first_column(table, request.age_scale)
    named = [column.name for column in (event, time, start, end, entry, age) if column]
    if len(set(named)) < len(named):
        table.problems.add("the event and each part of follow-up need a column of their own.")
    if event and _lacks_one_header(table, event):
        # Otherwise a patient's cells would become the public names of features.
        table.problems.add(
            f"`{event.name}` is a value in its own column, so the file has no header with that name, or "
            "repeats it. Give the file one header row, and name the event's column with --event."
        )
        raise table.problems.error()
    codes = _event_codes(event, request) if event else {}
    if event is None or table.problems.messages:
        raise table.problems.error()
    had_event = event.is_in(codes.get("event_codes") or ("1", "true"))
    ending, contact = _split_follow_up(time or end, request.end if has_dates else request.time, had_event)
    unit = ("days" if time.holds_durations else unit_in(time.name)) if time else ""
    own = [*named, *filter(None, (ending, contact))]
    return Endpoint(
        event=event.name,
        **codes,
        time=ending if time else None,
        time_unit=unit if unit in DAYS else (request.time_unit or "") if time else "",
        start=start.name if start else None,
        end=ending if end else None,
        last_contact=contact,
        entry=entry.name if entry else None,
        age=age.name if age else None,
        missing={name: unknown for name in own if (unknown := table.missing_in.get(fold(name)))},
        closing_date=request.closing_date if start else None,
        real=tuple(dict.fromkeys(code for name in own for code in request.real_in.get(fold(name), ()))),
    )


def _first_column(table: Table, names: Sequence[str]) -> Column | None:
    return table.column(next(filter(table.matches, names), names[0])) if names else None


def _lacks_one_header(table: Table, event: Column) -> bool:
    """A column `Event` may well hold the word Event, but then the other names are no values."""
    if not event.is_in([event.name]).any():
        return False
    columns = table.columns[:20]
    return sum(bool(cells.number(c.name) or c.is_in([c.name]).any()) for c in columns) > len(columns) / 2


def _split_follow_up(
    first: Column | None, names: Sequence[str], had_event: np.ndarray
) -> tuple[str | None, str | None]:
    """The column of the event's time, and that of the last contact if the file has one beside it."""
    if first is None or had_event.all():
        return first.name if first else None, None
    columns = [first.table.at(at) for name in names for at in first.table.matches(name)]
    units = {"", unit_in(first.name)}
    empty = {c.name: c.is_missing()[~had_event].mean() for c in columns if unit_in(c.name) in units}
    of_event, of_contact = max(empty, key=empty.__getitem__), min(empty, key=empty.__getitem__)
    return (of_event, of_contact) if empty[of_event] > empty[of_contact] + 0.1 else (first.name, None)


def _event_codes(column: Column, request: Request) -> dict[str, Any]:
    """The first --event that explains every code in the column decides."""
    present = {cells.key(code): code for code in count_levels(column)}
    labels = {cells.key(cell.code): cells.spelling(cell) for cell in column.labelled}

    def declared(given: Sequence[str]) -> tuple[str, ...]:
        """Commas separate codes, unless they belong to one. A labelled code becomes its label."""
        lists = [[text] if cells.key(text) in present else text.split(",") for text in given]
        codes = [code.strip() for codes in lists for code in codes if code.strip() or codes == [""]]
        return tuple(
            code if cells.key(code) in present else labels.get(cells.key(code), code) for code in codes
        )

    censored, competing = declared(request.censored), declared(request.competing)
    given = [text.partition("=") for text in request.event]
    values = [value for name, _, value in given if [column.name] == _headers(column.table, name)]
    options = [declared([value]) if value else () for value in values]
    is_flag = not np.isinf(column.levels(SELF_EVIDENT | column.missing_codes)).any()
    is_evident = is_flag and not is_doubtful_flag(column)
    # A file in which nobody has the event comes last.
    for codes in sorted(
        options, key=lambda codes: not present.keys() & map(cells.key, codes or SELF_EVIDENT)
    ):
        rest = [
            code for key, code in present.items() if key not in map(cells.key, codes + censored + competing)
        ]
        if not codes and is_evident:
            return {}
        if codes and len(rest) <= (0 if censored else 1) and not any(map(says_unknown, rest)):
            return {"event_codes": codes, "censored_codes": (*censored, *rest), "competing_codes": competing}
    # 1 is still self-evident beside true, or a word for death in another file. Beside a 2 it is not.
    if is_evident and {read.value for value in values if (read := cells.number(value))} <= {1}:
        return {}
    named = [code for codes in options for code in codes]
    _ask_for_codes(column, list(present.values()), named, is_flag)
    return {}


def _ask_for_codes(column: Column, present: list[str], named: list[str], is_flag: bool) -> None:
    name = column.name
    if named and not column.is_in(named).any():
        question = (
            f"column `{name}` never holds {listed(named)}; name the event's code with `--event {name}=CODE`."
        )
    elif named:
        question = (
            f"column `{name}` has more than one code besides the event's, or one that means unknown. Name "
            f"the event's code with `--event {name}=CODE`, each competing event with `--competing CODE`, "
            f"each kind of censoring with `--censored CODE`, and unknown with `--missing {name}=CODE`."
        )
    elif is_flag:
        no, yes = ("false", "true") if {"true", "false"} & set(map(cells.key, present)) else "01"
        question = (
            f"{yes} in column `{name}` may mean censored, and event codes are never guessed. If so, give "
            f"{column.option('--event', [no])}; if it means the event, {column.option('--event', [yes])}."
        )
    else:
        question = (
            f"column `{name}` is not coded 0/1 or true/false, and event codes are never guessed; name the "
            f"event's with `--event {name}=CODE`."
        )
    shown = [f"{cells.spelling(cell.code)} ({cell.label})" for cell in column.labelled] or present
    if column.only_in_last_row(column.is_in([cells.spelling(column.values[-1])])):
        question += f" {TOTALS}."
    column.table.problems.add(question, private=f"column `{name}` holds {listed(shown, 12)}")


def _headers(table: Table, name: str) -> list[str]:
    return [table.headers[position] for position in table.matches(name)]
