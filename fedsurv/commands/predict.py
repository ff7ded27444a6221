"""Predictions from a saved model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from federation.errors import InputError
from flows.loading import loading

if TYPE_CHECKING:
    import pandas as pd

    from federation.intake.inputs import Inputs

app = typer.Typer()


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A site's forest.npz or rules.json.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Patients, in that site's own columns.")],
    at: Annotated[
        str | None, typer.Option(metavar="T,T,...", help="Times for survival, in the study's unit.")
    ] = None,
) -> None:
    """Print a CSV row for each patient: risk, then survival_at_T for each time.

    Risk is the log hazard ratio or, for a binary outcome, the probability. Where events compete, the columns
    are incidence_at_T, the probability of the event under study by that time.
    """
    times = _times(at) if at is not None else []
    with loading():
        import pyarrow.csv

        from federation.models.survival import SurvivalModel
        from fedsurv.models import load

        fitted = load(model)
    patients = fitted.inputs.read(file)
    if isinstance(fitted, SurvivalModel):
        log_ratios, baseline = fitted.log_ratios(patients), fitted.baseline
        columns = {"risk": baseline.risk(log_ratios)}
        name, curve = (
            ("incidence", baseline.incidence) if fitted.competing else ("survival", baseline.survival)
        )
        for time, values in zip(times, curve(log_ratios, times).T, strict=True):
            columns[f"{name}_at_{time:.12g}"] = values
    elif times:
        raise InputError(f"{model} predicts a binary outcome, which has no times; leave out --at.")
    else:
        columns = {"risk": fitted.predict_proba(patients)[:, 1]}
    _warn_of_shifted_rows(patients, fitted.inputs)
    print(",".join(columns), flush=True)
    rounded = pyarrow.table({name: values.round(10) for name, values in columns.items()})
    pyarrow.csv.write_csv(rounded, sys.stdout.buffer, pyarrow.csv.WriteOptions(include_header=False))


def _warn_of_shifted_rows(patients: "pd.DataFrame", inputs: "Inputs") -> None:
    """Predictions are matched to patients by position, so say where that could go wrong."""
    import numpy as np

    rows = patients.index.to_numpy()
    if len(gaps := rows[:-1][np.diff(rows) > 1] + 1):
        print(f"Note: empty rows get no prediction. The first is row {gaps[0]}.", file=sys.stderr)
    first = inputs.matrix(patients[:1])
    if first.size and np.isnan(first).all():
        print(f"Note: row {rows[0]} holds no value, like a row of units, yet is predicted.", file=sys.stderr)


def _times(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--at takes numbers between commas, such as 365,1825, not `{text}`.") from None
