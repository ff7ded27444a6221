"""Finds the outcome that the user named in one file."""

from collections.abc import Sequence

from federation.intake import cells
from federation.intake.columns import Column, Table
from federation.intake.drafting.request import Request
from federation.intake.levels import count_levels
from federation.intake.outcomes import SELF_EVIDENT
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
    if event and event.is_in([event.name]).any():
        # Otherwise a patient's cells would become the public names of features.
        table.problems.add(
            f"`{event.name}` is a value in its own column, so the file has no header with that name, or "
            "repeats it. Give the file one header row, and name the event's column with --event."
        )
        raise table.problems.error()
    codes = _event_codes(event, request) if event else {}
    if event is None or table.problems.messages:
        raise table.problems.error()
    unit = unit_in(time.name) if time else ""
    return Endpoint(
        event=event.name,
        **codes,
        time=time.name if time else None,
        time_unit=unit if unit in DAYS else "",
        start=start.name if start else None,
        end=end.name if end else None,
        entry=entry.name if entry else None,
        age=age.name if age else None,
    )


def _first_column(table: Table, names: Sequence[str]) -> Column | None:
    return table.column(next(filter(table.matches, names), names[0])) if names else None


def _event_codes(column: Column, request: Request) -> dict:
    """The first --event that explains every code in the column decides."""
    present = {cells.key(code): code for code in count_levels(column)}
    censored, competing = (_declared(given, present) for given in (request.censored, request.competing))
    given = [text.partition("=") for text in request.event]
    values = [value for name, _, value in given if [column.name] == _headers(column.table, name)]
    options = [_declared([value], present) if value else () for value in values]
    # A file in which nobody has the event comes last.
    for codes in sorted(
        options, key=lambda codes: not present.keys() & map(cells.key, codes or SELF_EVIDENT)
    ):
        rest = [
            code for key, code in present.items() if key not in map(cells.key, codes + censored + competing)
        ]
        if not codes and present.keys() <= SELF_EVIDENT.keys():
            return {}
        if codes and len(rest) <= (0 if censored else 1):
            return {"event_codes": codes, "censored_codes": (*censored, *rest), "competing_codes": competing}
    # 1 is still self-evident beside true, or a word for death in another file. Beside a 2 it is not.
    numbers = {read.value for value in values if (read := cells.number(value))}
    if present.keys() <= SELF_EVIDENT.keys() and numbers <= {1}:
        return {}
    column.table.problems.add(
        f"column `{column.name}` has more than one code besides the event's. Name the event's code with "
        f"`--event {column.name}=CODE`, each competing event with "
        "`--competing CODE`, and each kind of censoring with `--censored CODE`."
        if any(values)
        else f"column `{column.name}` is not coded 0/1 or true/false, and event codes are never guessed; "
        f"name the event's with `--event {column.name}=CODE`.",
        private=f"column `{column.name}` holds {listed(list(present.values()), 12)}",
    )
    return {}


def _headers(table: Table, name: str) -> list[str]:
    return [table.headers[position] for position in table.matches(name)]


def _declared(given: Sequence[str], present: dict[str, str]) -> tuple[str, ...]:
    """Commas separate codes, unless they belong to one."""
    lists = [[text] if cells.key(text) in present else text.split(",") for text in given]
    return tuple(code.strip() for codes in lists for code in codes if code.strip())
