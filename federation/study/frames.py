"""A study dictionary and cohorts from DataFrames, for one person who holds all the data."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.study import cells
from federation.study.cohort import Cohort
from federation.study.columns import Column, Table, as_frame
from federation.study.dictionary import Feature
from federation.study.inputs import Inputs
from federation.study.levels import count_spellings, holds_numbers, merge_spellings, natural_order, too_varied
from federation.study.limits import MAX_FEATURES, MAX_LEVELS, MAX_ROWS
from federation.study.mapping import Reading
from federation.study.names import names_patient
from federation.study.problems import Problems, counted
from federation.study.ranges import number_feature


def split_outcome(y: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """(event, time) from scikit-survival's structured array, or (outcome, None) from 0/1 values."""
    y = y.to_records(index=False) if isinstance(y, pd.DataFrame) and y.shape[1] > 1 else np.asarray(y)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise InputError(
            "`y` must be scikit-survival's structured array (`Surv.from_arrays`), or 0/1 values."
        )
    if not y.dtype.names:
        return _events(y), None
    if len(y.dtype.names) != 2:
        raise InputError("`y` must have two fields, the event and the time; delayed entry is not supported.")
    # The event comes first, unless only the second field can be it.
    event, time = (y[name] for name in y.dtype.names)
    if time.dtype.kind == "b" or (not _is_binary(event) and _is_binary(time)):
        event, time = time, event
    time = _floats(time)
    if wrong := int((~(np.isfinite(time) & (time >= 0))).sum()):
        raise InputError(
            f"`y` has {counted(wrong, 'time')} that cannot be used (negative, infinite, missing or no "
            "number); correct or remove those rows."
        )
    return _events(event), time


def _floats(values: np.ndarray) -> np.ndarray:
    """NaN for whatever is not a number."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    if values.dtype.kind != "O":
        return np.full(len(values), np.nan)
    return np.array([read.value if (read := cells.number(cell)) else np.nan for cell in values])


def _is_binary(values: np.ndarray) -> bool:
    numbers = _floats(values)
    return bool(((numbers == 0) | (numbers == 1)).all())


def _events(values: np.ndarray) -> np.ndarray:
    if not _is_binary(values):
        raise InputError(
            "The events in `y` must be 0/1 or true/false, with none missing. Event codes are never guessed, "
            "so say which is the event, as in `status == 2`."
        )
    return _floats(values) == 1


def infer_features(
    tables: Mapping[str, pd.DataFrame], declared: Mapping[str, Feature] | None = None
) -> dict[str, Feature]:
    """Numeric columns become numbers with bounds rounded outward, and the others categories.

    The bounds only place bins: they refuse no later patient. A column with no value is no feature.
    """
    problems = Problems()
    columns: dict[str, dict[str, Column]] = defaultdict(dict)
    for site, X in tables.items():
        table = Table(as_frame(X, site), Reading(), problems)
        if len(table) > MAX_ROWS or len(table.headers) > MAX_FEATURES:
            raise InputError(
                f"Site {site}: `X` is past the limit of {MAX_ROWS:,} rows or {MAX_FEATURES:,} columns."
            )
        for column in table.columns:
            if site in columns[column.name]:
                problems.add(f"Site {site}: more than one column is named `{column.name}`; keep one.")
            columns[column.name][site] = column
    features = dict(declared or {})
    for name in features.keys() - columns.keys():
        problems.add(f"`features` declares `{name}`, which no site has; correct its name.")
    for name in columns.keys() - features.keys():
        with problems.gather():
            if feature := _infer(name, columns[name]):
                features[name] = feature
    problems.messages.sort()
    problems.stop_if_any()
    return dict(sorted(features.items()))


def _infer(name: str, columns: Mapping[str, Column]) -> Feature | None:
    numbers, texts = {}, {}
    for site, column in columns.items():
        if column.values.dtype.kind in "mMc":
            raise InputError(f"Site {site}: column `{name}` holds dates or the like; turn it into a number.")
        values, text, ambiguous = column.parse({})
        if isinstance(column.values, pd.Categorical) or not holds_numbers(values, text, ambiguous):
            texts[site] = column
        elif len(recorded := values[np.isfinite(values)]):
            numbers[site] = recorded
    if texts:
        return _category(name, texts, {site: columns[site] for site in numbers})
    if not numbers:
        return None
    if names_patient(name) and all(len(np.unique(values)) > len(values) / 2 for values in numbers.values()):
        warnings.warn(f"Column `{name}` is a patient identifier, so it is left out.", stacklevel=2)
        return None
    return number_feature(np.concatenate(list(numbers.values())), strict=False)


def _category(name: str, texts: Mapping[str, Column], numeric: Mapping[str, Column]) -> Feature | None:
    counts: Counter[str] = Counter()
    declared: dict[str, None] = {}
    ordered = False
    longest = max(len(column.values) for column in texts.values())
    for site, column in texts.items():
        is_declared = isinstance(column.values, pd.Categorical)
        distinct = (
            len(column.values.categories) if is_declared else len(set(column.distinct[1][:1000]) - {None})
        )
        if distinct > MAX_LEVELS or (not is_declared and too_varied(distinct, longest)):
            raise InputError(
                f"Site {site}: column `{name}` looks like an identifier or free text, or is past the "
                f"limit of {MAX_LEVELS} levels; drop it, or group its values."
            )
        if is_declared:
            # A category that this sample lacks may turn up in the next one.
            declared |= dict.fromkeys(map(cells.spelling, column.values.categories))
            ordered |= column.values.ordered
        else:
            counts += count_spellings(column)
    known = set(map(cells.key, (*declared, *counts))) - cells.MISSING
    for site, column in numeric.items():
        own = count_spellings(column)
        if len(own) > MAX_LEVELS or known.isdisjoint(map(cells.key, own)):
            raise InputError(
                f"Column `{name}` holds numbers at site {site} and levels at site {next(iter(texts))}; "
                "code it alike at both."
            )
        counts += own
    levels = _levels(list(declared), merge_spellings(counts), ordered)
    if len(levels) > MAX_LEVELS:
        raise InputError(f"Column `{name}` is past the limit of {MAX_LEVELS} levels; group its values.")
    return Feature(type="category", levels=tuple(levels)) if levels else None


def _levels(declared: list[str], seen: Collection[str], ordered: bool) -> list[str]:
    taken = set(map(cells.key, declared))
    levels = [*filter(None, declared), *(level for level in seen if cells.key(level) not in taken)]
    return levels if ordered else natural_order(levels)


def align_frame(site: str, features: Mapping[str, Feature], X: pd.DataFrame, y: Any) -> tuple[Cohort, Inputs]:
    X = as_frame(X, site)
    try:
        event, time = split_outcome(y)
    except InputError as error:
        raise InputError(f"Site {site}: {error}") from None
    if len(X) != len(event) or not len(X):
        raise InputError(
            f"Site {site}: `X` has {counted(len(X), 'row')} and `y` has {len(event):,}; they must agree."
        )
    present = set(Table(X, Reading(), Problems()).headers)
    inputs = Inputs(site=site, features={name: features[name] for name in features if name in present})
    cohort = Cohort.build(features, dict(zip(inputs.features, inputs.matrix(X).T, strict=True)), event, time)
    return cohort, inputs.only(cohort.features)
