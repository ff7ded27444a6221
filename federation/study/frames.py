"""A study dictionary and cohorts from DataFrames, for one person who holds all the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.study.cohort import Cohort
from federation.study.dictionary import Feature
from federation.study.inputs import Inputs


def split_outcome(y: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """(event, time) from scikit-survival's structured array, or (outcome, None) from 0/1 values."""
    y = np.asarray(y)
    if y.dtype.names:
        event, time = y.dtype.names
        return y[event].astype(bool), y[time].astype(np.float64)
    if not np.isin(y, (0, 1)).all():
        raise InputError("`y` must be scikit-survival's structured array, or hold only 0 and 1.")
    return y.astype(bool), None


def infer_features(tables: Mapping[str, pd.DataFrame]) -> dict[str, Feature]:
    """Numeric columns become numbers with bounds rounded outward, and the others categories."""
    features = {}
    for name in sorted({name for table in tables.values() for name in table}):
        values = pd.concat([table[name] for table in tables.values() if name in table]).dropna()
        if pd.api.types.is_numeric_dtype(values):
            numbers = values.to_numpy(dtype=np.float64)
            step = 10 ** np.floor(np.log10(np.ptp(numbers) or 1)) / 2
            bounds = (np.ceil(numbers.min() / step) - 1) * step, (np.floor(numbers.max() / step) + 1) * step
            features[name] = Feature(type="number", range=bounds, integer=bool((numbers % 1 == 0).all()))
        else:
            features[name] = Feature(type="category", levels=tuple(sorted(map(str, values.unique()))))
    return features


def align_frame(site: str, features: Mapping[str, Feature], X: pd.DataFrame, y: Any) -> tuple[Cohort, Inputs]:
    inputs = Inputs(site=site, features={name: features[name] for name in features if name in X})
    columns = dict(zip(inputs.features, inputs.matrix(X).T, strict=True))
    cohort = Cohort.build(features, columns, *split_outcome(y))
    return cohort, inputs.only(cohort.features)
