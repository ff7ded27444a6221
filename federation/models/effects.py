"""Which of a patient's values move a model's prediction, for any kind of model."""

from typing import Any

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.models.survival import SurvivalModel
from federation.progress import working

MAX_COLUMNS = 500
"""Each column takes a prediction of its own."""


def column_effects(model: Any, patients: pd.DataFrame) -> pd.DataFrame:
    """How far knowing each value moves the log hazard ratio, or the log odds, from where it is without it.

    Args:
        model: a fitted model, with its `inputs`.
        patients: a table in the model's columns.

    Returns:
        A row for each patient and a column for each that the model reads. Where features interact, a row
        need not add up to the patient's score. An effect describes the model, and is no cause.
    """
    names, table = model.inputs.columns, model.inputs.table(patients)
    if len(names) > MAX_COLUMNS:
        raise InputError(f"Predictions can be explained for up to {MAX_COLUMNS} columns, not {len(names):,}.")
    score = model.predict if isinstance(model, SurvivalModel) else model.decision_function
    known, effects = score(patients), {}
    with working("explaining columns", len(names)) as stage:
        for name in names:
            blanked = patients.copy(deep=False)
            for position in table.matches(name):
                blanked.isetitem(position, np.nan)
            effects[name] = known - score(blanked)
            stage.done += 1
    return pd.DataFrame(effects, index=patients.index)
