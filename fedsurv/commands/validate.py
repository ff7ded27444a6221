"""Judging a saved model on a hospital's own file."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from federation.errors import InputError
from federation.progress import working
from fedsurv.commands.predict import Model, parse_times, read_patients
from fedsurv.commands.studies import Decimal, Encoding, Sheet, Thousands

if TYPE_CHECKING:
    import pandas as pd

    from federation.intake.inputs import Inputs
    from federation.stats.hazards import Patients
    from federation.study.mapping import Endpoint

app = typer.Typer()

Codes = list[str] | None


@app.command()
def validate(
    model: Model,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Patients with outcomes, in the model's columns.")
    ],
    event: Annotated[
        str, typer.Option(metavar="COL[=VALUE]", help="The event's column and, unless it is 0/1, its code.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the report.")],
    time: Annotated[
        str | None,
        typer.Option(metavar="COL", help="Follow-up, in the model's unit. Not for a binary outcome."),
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="T,T,...", help="When to judge risks, in the model's unit."),
    ] = None,
    time_unit: Annotated[
        str, typer.Option(metavar="UNIT", help="That of --time, such as months, if it is not the model's.")
    ] = "",
    censored: Annotated[
        Codes, typer.Option(metavar="CODE", help="A code of censoring, if there are several.")
    ] = None,
    competing: Annotated[
        Codes, typer.Option(metavar="CODE", help="An event that rules out the one studied.")
    ] = None,
    entry: Annotated[
        str | None, typer.Option(metavar="COL", help="When observation began, like --time.")
    ] = None,
    id: Annotated[
        str | None, typer.Option(metavar="COL", help="The patient's column, or none. By default it is found.")
    ] = None,
    recalibrate: Annotated[
        bool,
        typer.Option("--recalibrate", help="Also save the model, recalibrated to these patients, in DIR."),
    ] = False,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
) -> None:
    """Judge a model's discrimination, calibration and net benefit, and write DIR/report.html."""
    from federation.models.survival import SurvivalModel
    from federation.study.mapping import Endpoint
    from federation.study.units import DAYS
    from fedsurv.models import load
    from fedsurv.validation import Validation

    fitted, times = load(model), None if at is None else parse_times(at)
    if isinstance(fitted, SurvivalModel) and not time:
        raise InputError(f"{model} predicts survival; name the column of follow-up with --time.")
    if not isinstance(fitted, SurvivalModel) and (time or at or entry or competing):
        raise InputError(
            f"{model} predicts a binary outcome; leave out --time, --at, --entry and --competing."
        )
    if recalibrate and (out / model.name).resolve() == model.resolve():
        raise InputError(f"The recalibrated model would replace {model}; give another folder with --out.")
    if (unit := fitted.inputs.time_unit) and time_unit and time_unit not in DAYS:
        raise InputError(f"--time-unit must be one of {', '.join(DAYS)}; the model's times are in {unit}.")
    column, _, code = event.partition("=")
    if (censored or competing) and not code:
        raise InputError(
            f"With --censored or --competing, give the event's code too: --event {column}=VALUE."
        )
    endpoint = Endpoint.from_keywords(
        event=column,
        event_codes=[code] if code else [],
        censored_codes=censored or [],
        competing_codes=competing or [],
        time=time,
        time_unit=time_unit if unit else "",
        entry=entry,
        exclude_incomplete=True,
    )
    how = {"sheet": sheet, "encoding": encoding, "decimal": decimal, "thousands": thousands}
    with working("judging the model"):
        X, patients, notes = _read(fitted.inputs, file, endpoint, id, how)
        found = Validation(fitted, X, patients, times, notes, unit or time_unit)
        recalibrated = found.recalibrated() if recalibrate else None
        found.save(out, f"{model.name} on {file.name}")
    print(f"{found}\nReport: {out / 'report.html'}")
    if recalibrated:
        recalibrated.save(out / model.name)
        print(f"Recalibrated model: {out / model.name}")


def _read(
    inputs: "Inputs", file: Path, endpoint: "Endpoint", id: str | None, how: Mapping[str, str | None]
) -> tuple["pd.DataFrame", "Patients", list[str]]:
    """The rows that have an outcome, their outcomes, and what a reader must know of the others."""
    from federation.intake.outcomes import COMPETING, EVENT, read_outcome
    from federation.intake.repeats import PatientRows
    from federation.intake.selection import merge_rows, patient_column
    from federation.stats.hazards import Patients
    from federation.study.problems import counted

    frame, notes = read_patients(inputs, file, endpoint.columns, how)
    table = inputs.table(frame)
    id = id or patient_column(table, [endpoint], inputs.columns)
    if id and id != "none" and (visits := PatientRows.of(table, table.column(id))).repeated.any():
        notes.append(f"The {len(table):,} rows are read as {counted(visits.count, 'patient')}, by `{id}`.")
        table = merge_rows(visits, id, [endpoint], inputs.columns, allowed=True)
    outcome = read_outcome(table, [endpoint], inputs.time_unit or "days", table)
    if outcome is None or table.problems.messages:
        error, options = table.problems.error(), "--event COL=VALUE, --censored and --competing"
        hint = f"\nThis command takes the codes as {options}." if "_codes" in str(error) else ""
        raise InputError(f"{error}{hint}", private=error.private)
    kept = outcome.usable
    for reason, rows in outcome.excluded.items():
        kept = kept & ~rows
        notes += [f"Left out, with {reason}: {counted(int(rows.sum()), 'row')}."] if rows.any() else []
    status, declared = outcome.status[kept], bool(endpoint.competing_codes)
    patients = Patients(
        outcome.time[kept], status == EVENT, status == COMPETING, outcome.entry[kept], declared
    )
    return table.frame[kept], patients, notes + table.problems.notes
