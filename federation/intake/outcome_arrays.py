"""Outcomes as the Python API takes them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.intake import cells
from federation.study.problems import counted

_FIELDS = {"event", "time", "competing", "entry"}


class Outcome(NamedTuple):
    event: np.ndarray
    time: np.ndarray | None
    """None for a binary outcome."""
    competing_event: np.ndarray | None = None
    entry: np.ndarray | None = None


def outcome(time: Any, event: Any, entry: Any = None) -> np.ndarray:
    """The `y` of a survival analysis.

    Args:
        time: when each patient's follow-up ended.
        event: how it ended: 0 or False if censored, 1 or True with the event, 2 and up with a competing one.
        entry: when each patient came under observation, if not at time zero.

    Returns:
        A structured array. Without competing events or entry, it is the one that scikit-survival uses.

    Examples:
        >>> outcome([5, 8, 3], [1, 0, 2])["competing"].tolist()
        [False, False, True]
    """
    given = {"event": event, "time": time} | ({} if entry is None else {"entry": entry})
    columns = {name: _floats(np.asarray(values)) for name, values in given.items()}
    codes = columns["event"]
    if codes.ndim != 1 or any(values.shape != codes.shape for values in columns.values()):
        raise InputError("`time`, `event` and `entry` must each hold one value for every patient.")
    if not ((codes >= 0) & (codes == np.floor(codes)) & np.isfinite(codes)).all():
        raise InputError("`event` must be 0 (censored), 1 (the event) or 2 and up (competing), none missing.")
    columns["event"] = codes == 1
    if (codes > 1).any():
        columns["competing"] = codes > 1
    y = np.empty(len(codes), dtype=[(name, values.dtype) for name, values in columns.items()])
    for name, values in columns.items():
        y[name] = values
    unpack_outcome(y)
    return y


def unpack_outcome(y: Any) -> Outcome:
    """From what `outcome` returns, scikit-survival's structured array, or 0/1 values."""
    y = y.to_records(index=False) if isinstance(y, pd.DataFrame) and y.shape[1] > 1 else np.asarray(y)
    names = set(y.dtype.names or ())
    if not {"event", "time"} < names <= _FIELDS:
        return Outcome(*split_outcome(y))
    event, time = split_outcome(y[["event", "time"]])
    entry = _floats(y["entry"]) if "entry" in names else None
    if entry is not None and (wrong := int((~((entry == 0) | ((entry > 0) & (entry < time)))).sum())):
        raise InputError(
            f"`y` has {counted(wrong, 'row')} whose entry is missing, negative or not before the end of "
            "follow-up; correct or remove those rows."
        )
    return Outcome(event, time, _events(y["competing"]) & ~event if "competing" in names else None, entry)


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
        raise InputError(
            "`y` must have two fields here, the event and the time. Where competing events or delayed entry "
            "are supported, make `y` with `fedsurv.outcome`."
        )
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
