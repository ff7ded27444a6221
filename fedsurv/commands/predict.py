"""Predictions from a saved model."""

import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from federation.errors import InputError
from federation.progress import warn, working
from fedsurv.commands.studies import Decimal, Encoding, Sheet, Thousands
from flows.loading import loading

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from federation.intake.inputs import Inputs

app = typer.Typer()

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A forest.npz, rules.json or cox.json.")]


@app.command()
def predict(
    model: Model,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Patients, in the model's columns.")],
    at: Annotated[
        str | None, typer.Option(metavar="T,T,...", help="Times for survival, in the study's unit.")
    ] = None,
    entry: Annotated[
        str | None,
        typer.Option(
            metavar="COL", help="A time that each patient is known to have reached, such as their age."
        ),
    ] = None,
    explain: Annotated[
        int, typer.Option(metavar="N", min=0, help="Name the N columns that move each patient's risk most.")
    ] = 0,
    id: Annotated[
        str | None, typer.Option(metavar="COL", help="A column that names the patient, to print first.")
    ] = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
) -> None:
    """Print a CSV row for each patient: risk, then survival_at_T for each time.

    Risk is the log hazard ratio or, for a binary outcome, the probability. Where events compete, the columns
    are incidence_at_T, the probability of the event under study by that time. With --explain, driver_1 names
    a column, and effect_1 is how far knowing it moves the log hazard ratio or log odds.
    """
    times = parse_times(at) if at is not None else []
    how = {"sheet": sheet, "encoding": encoding, "decimal": decimal, "thousands": thousands}
    with working("predicting"):
        with loading():
            import pyarrow.csv

            from fedsurv.models import load

            fitted = load(model)
            if "numba" in sys.modules:
                from federation.stats.kernels import load_numba

                load_numba()
        if (times or entry) and not hasattr(fitted, "baseline"):
            raise InputError(
                f"{model} predicts a binary outcome, which has no times; leave out --at and --entry."
            )
        patients, notes = read_patients(fitted.inputs, file, [entry] if entry else [], how, id)
        for note in notes:
            warn(f"Note: {note}")
        columns = {name: values.round(10) for name, values in _risks(fitted, patients, times, entry).items()}
        if id:
            columns = {"id": _read_names(fitted.inputs, patients, id)} | columns
        _warn_of_shifted_rows(patients, fitted.inputs)
        if explain:
            columns |= _drivers(fitted, patients, explain)
    # As bytes, so that on Windows too the header's line ends as the others do.
    sys.stdout.buffer.write(",".join(columns).encode() + b"\n")
    options = pyarrow.csv.WriteOptions(include_header=False)
    pyarrow.csv.write_csv(pyarrow.table(columns), sys.stdout.buffer, options)


def _risks(
    model: Any, patients: "pd.DataFrame", times: list[float], entry: str | None
) -> dict[str, "np.ndarray"]:
    if not hasattr(model, "baseline"):
        return {"risk": model.predict_proba(patients)[:, 1]}
    log_ratios, baseline = model.log_ratios(patients), model.baseline
    name, curve = ("incidence", baseline.incidence) if model.competing else ("survival", baseline.survival)
    reached = _read_entry(model.inputs, patients, entry) if entry else None
    curves = zip(times, curve(log_ratios, baseline.checked(times, model.time_unit), reached).T, strict=True)
    return {"risk": baseline.risk(log_ratios)} | {f"{name}_at_{time:.12g}": values for time, values in curves}


def read_patients(
    inputs: "Inputs", file: Path, also: list[str], how: Mapping[str, str | None], id: str | None = None
) -> tuple["pd.DataFrame", list[str]]:
    """The file, and a note, in place of later warnings, if it lacks columns that are optional."""
    from federation.study.problems import listed

    patients = inputs.read(file, also, [id] if id else [], **{key: text for key, text in how.items() if text})
    lacking = inputs.lacking(inputs.table(patients))
    notes = [f"{file.name} lacks {listed(lacking)}, taken as missing for all."] if lacking else []
    warnings.filterwarnings("ignore", "The table lacks")
    return patients, notes


def _read_entry(inputs: "Inputs", patients: "pd.DataFrame", name: str) -> "np.ndarray":
    table = inputs.table(patients)
    if column := table.column(name):
        entry = column.numbers(column.missing_codes)
        column.refuse(~(entry >= 0), "is missing or negative in {}", "give a time of zero or more")
    table.problems.stop_if_any()
    return entry


def _read_names(inputs: "Inputs", patients: "pd.DataFrame", name: str) -> "np.ndarray":
    from federation.intake.cells import spelling
    from federation.report.sheets import as_text

    table = inputs.table(patients)
    if (column := table.column(name)) is None:
        raise table.problems.error()
    return column.map(lambda cell: as_text(spelling(cell)), object)


def _drivers(model: Any, patients: "pd.DataFrame", count: int) -> dict[str, "np.ndarray"]:
    import numpy as np

    from federation.models.effects import column_effects
    from federation.report.sheets import as_text

    effects = column_effects(model, patients)
    names = np.array([*map(as_text, effects.columns)])
    columns: dict[str, np.ndarray] = {}
    for place, largest in enumerate(np.argsort(-effects.abs().to_numpy(), kind="stable").T[:count], 1):
        effect = effects.to_numpy()[np.arange(len(effects)), largest].round(4) + 0.0
        columns |= {f"driver_{place}": np.where(effect == 0, "", names[largest]), f"effect_{place}": effect}
    return columns


def _warn_of_shifted_rows(patients: "pd.DataFrame", inputs: "Inputs") -> None:
    """Predictions are matched to patients by position, so say where that could go wrong."""
    import numpy as np

    rows = patients.index.to_numpy()
    if len(gaps := rows[:-1][np.diff(rows) > 1] + 1):
        warn(f"Note: empty rows get no prediction. The first is row {gaps[0]}.")
    first = inputs.matrix(patients[:1])
    if first.size and np.isnan(first).all():
        warn(f"Note: row {rows[0]} holds no value, like a row of units, yet is predicted.")


def parse_times(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--at takes numbers between commas, such as 365,1825, not `{text}`.") from None
