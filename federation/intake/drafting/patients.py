"""Works out what one row of a file is, so that a draft counts patients."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from federation.intake.columns import Table
from federation.intake.drafting.request import Request
from federation.intake.repeats import PatientRows
from federation.intake.screening import IDENTIFIER, excluded_by_name
from federation.intake.selection import STRAY, keep_rows, patient_column
from federation.study.mapping import Criterion, Endpoint
from federation.study.problems import counted

NO_ID = "none"


@dataclass
class Patients:
    table: Table
    """A row for each."""
    id: Literal[False] | str | None
    keep: dict[str, Criterion]
    merged: bool = False
    left_out: dict[str, str] = field(default_factory=dict)


def find_patients(table: Table, endpoint: Endpoint, request: Request) -> Patients:
    keep = {name: Criterion(values=values) for name, values in request.kept.items()}
    names = [name for name in request.id if name != NO_ID]
    given = next(filter(table.matches, names), None if NO_ID in request.id else next(iter(names), None))
    name = given if request.id else patient_column(table, [endpoint], [request.site_column or "", *keep])
    ids = table.column(name) if name else None
    rows = keep_rows(PatientRows.of(table, ids), keep)
    if not len(rows.table):
        table.problems.add("no row has the values that --keep asks for.")
    sites = rows.table.column(request.site_column) if request.site_column else None
    table.problems.stop_if_any()
    found = Patients(rows.table, ids.name if ids else False if request.id else None, keep)
    if ids is None:
        return found
    found.left_out[ids.name] = IDENTIFIER
    rows = rows.within(sites) if sites else rows
    if not rows.repeated.any():
        return found
    columns = {column.name: column for column in rows.table.columns}
    disputed = np.any([rows.conflicts(columns[name]) for name in endpoint.columns], axis=0)
    if disputed.mean() > STRAY:
        rows.refuse_outcomes(columns[ids.name], disputed, endpoint.columns)
        raise table.problems.error()
    for name, column in columns.items() if rows.repeated.mean() > STRAY else ():
        if name not in endpoint.columns and rows.conflicts(column).any():
            found.left_out[name] = excluded_by_name(name) or "differs between a patient's rows"
    table.problems.note(
        f"its {len(rows.table):,} rows are read as {counted(rows.count, 'patient')}, by `{ids.name}`. If "
        "that column names no patient, give `--id none` or `--id COLUMN`."
    )
    found.table, found.merged = rows.merged(columns.values()), True
    return found
