"""A study dictionary and cohorts from DataFrames, for one person who holds all the data."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.intake import cells
from federation.intake.caller_tables import as_frame
from federation.intake.cohort import Cohort
from federation.intake.columns import Column, Table
from federation.intake.dates import holds_dates
from federation.intake.inputs import Inputs
from federation.intake.levels import (
    count_spellings,
    holds_numbers,
    merge_spellings,
    natural_order,
    too_varied,
)
from federation.intake.outcome_arrays import unpack_outcome
from federation.intake.outcomes import too_long
from federation.intake.ranges import LARGEST, number_feature
from federation.intake.unknown_codes import PANEL, suspect_numbers
from federation.study.dictionary import Feature
from federation.study.limits import MAX_FEATURES, MAX_LEVELS, MAX_ROWS
from federation.study.mapping import Reading
from federation.study.names import names_patient
from federation.study.problems import Problems, counted, listed
from federation.study.units import DAYS

_UNIT_RATIOS = np.array([one / other for one in DAYS.values() for other in DAYS.values()])
_ROWS_COMPARED = 500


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
        if names_patient(name) and 2 < len(column.distinct[1]) - 1 <= len(column.values) / 2:
            raise InputError(
                f"Site {site}: column `{name}` is an identifier that repeats, so rows would be counted as "
                "patients; give one row for each patient, and drop the column."
            )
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
    pooled = np.concatenate(list(numbers.values()))
    if codes := suspect_numbers(pooled, in_panel=len(column.table.headers) > PANEL):
        warnings.warn(
            f"Column `{name}` holds {listed(list(map(cells.spelling, codes)))}, which is used as a "
            "measurement. If it is a code for unknown, replace it with NaN.",
            stacklevel=2,
        )
    return number_feature(pooled, strict=False)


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
        if holds_dates(column.distinct[1][:MAX_LEVELS]):
            raise InputError(f"Site {site}: column `{name}` holds dates; turn it into a number, or drop it.")
        is_identifier = (names_patient(name) and distinct > 2) or (
            not is_declared and too_varied(distinct, longest)
        )
        if distinct > MAX_LEVELS or is_identifier:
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
    try:
        event, time, competing_event, entry = unpack_outcome(y, X)
    except InputError as error:
        raise InputError(f"Site {site}: {error}") from None
    X = as_frame(X, site)
    if len(X) != len(event) or not len(X):
        raise InputError(
            f"Site {site}: `X` has {counted(len(X), 'row')} and `y` has {len(event):,}; they must agree."
        )
    if time is not None and (wrong := int(too_long(time).sum())):
        raise InputError(
            f"Site {site}: `y` has {counted(wrong, 'time')} far beyond all the others, as a mistyped date "
            "would be; correct that, or give the times in days."
        )
    present = set(Table(X, Reading(), Problems()).headers)
    inputs = Inputs(site=site, features={name: features[name] for name in features if name in present})
    matrix = inputs.matrix(X)
    refuse_copies_of_time(site, list(inputs.features), matrix, time)
    columns = dict(zip(inputs.features, matrix.T, strict=True))
    cohort = Cohort.build(features, columns, event, time, None, competing_event, entry)
    return cohort, inputs.only(cohort.features)


def refuse_copies_of_time(site: str, names: Sequence[str], X: np.ndarray, time: np.ndarray | None) -> None:
    """A model given the follow-up time, in any unit and perhaps rounded, looks perfect and is useless."""
    rows = slice(None, None, 1 + len(X) // _ROWS_COMPARED)
    if time is None or len(np.unique(time[rows])) < 10:
        return
    values = np.nan_to_num(X[rows]).clip(-LARGEST, LARGEST)
    times = np.where(np.isnan(X[rows]), 0, time[rows, None])
    with np.errstate(all="ignore"):
        product, squares = (values * times).sum(axis=0), (times**2).sum(axis=0)
        ratio = product / squares
        # Against the spread of the times, so that two columns that hardly vary do not pass as copies.
        misfit = ((values / ratio - times) ** 2).sum(axis=0) / (times > 0).sum(axis=0) / time[rows].var()
        is_unit = (np.abs(ratio[:, None] / _UNIT_RATIOS - 1) < 0.05).any(axis=1)
    for position in np.flatnonzero(is_unit & (misfit < 0.002) & ((times > 0).sum(axis=0) >= 10)):
        raise InputError(
            f"Site {site}: column `{names[int(position)]}` is a copy of the follow-up time, so it gives the "
            "outcome away; drop it from `X`."
        )
