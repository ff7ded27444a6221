"""Outcomes as the Python API takes them."""

from typing import Any, NamedTuple

import numpy as np

from federation.errors import InputError
from federation.intake import cells
from federation.intake.caller_tables import IndexedArray, as_frame, has_column_names, in_order_of, index_of
from federation.study.names import may_mean_censored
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
        Made from pandas Series, it keeps their index, by which it is later matched to the rows of `X`.

    Examples:
        >>> outcome([5, 8, 3], [1, 0, 2])["competing"].tolist()
        [False, False, True]
    """
    given = {"event": event, "time": time} | ({} if entry is None else {"entry": entry})
    first = next((name for name, values in given.items() if index_of(values) is not None), "time")
    columns = {
        name: _floats(np.asarray(in_order_of(given[first], values, name, first)))
        for name, values in given.items()
    }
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
    index = index_of(given[first])
    return y if index is None else y.view(IndexedArray).with_index(index)


def unpack_outcome(y: Any, X: Any = None) -> Outcome:
    """From what `outcome` returns, scikit-survival's structured array, or 0/1 values, in the order of `X`."""
    y = _array(y, X)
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


def split_outcome(y: Any, X: Any = None) -> tuple[np.ndarray, np.ndarray | None]:
    """(event, time) from scikit-survival's structured array, or (outcome, None) from 0/1 values."""
    y = _array(y, X)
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
    flag, follow_up = y.dtype.names
    if y[follow_up].dtype.kind == "b" or (not _is_binary(y[flag]) and _is_binary(y[follow_up])):
        flag, follow_up = follow_up, flag
    event, time = y[flag], _floats(y[follow_up])
    # In scikit-survival's own arrays True is the event, whatever the field is called.
    if event.dtype.kind != "b" and may_mean_censored(flag):
        raise InputError(
            f"1 in `{flag}` may mean censored. Say which value is the event, as in "
            f'`fedsurv.outcome(y["{follow_up}"], y["{flag}"] == 0)`.'
        )
    if wrong := int((~(np.isfinite(time) & (time >= 0))).sum()):
        raise InputError(
            f"`y` has {counted(wrong, 'time')} that cannot be used (negative, infinite, missing or no "
            "number); correct them. Dropping patients for a missing time biases every result."
        )
    return _events(event), time


def _array(y: Any, X: Any) -> np.ndarray:
    y = in_order_of(X, y)
    if isinstance(y, np.ndarray) or not has_column_names(y):
        return np.asarray(y)
    table = as_frame(y)
    # As numbers, these are asked about.
    doubtful = [
        name for name, kind in table.dtypes.items() if kind.kind == "b" and may_mean_censored(str(name))
    ]
    table = table.astype(dict.fromkeys(doubtful, float))
    return table.to_records(index=False) if table.shape[1] > 1 else table.to_numpy()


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
