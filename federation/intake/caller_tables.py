"""Tables as callers of the Python API give them: columns are matched by name, and rows by index."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from federation.errors import InputError


class IndexedArray(np.ndarray):
    """An array made from pandas objects, which remembers their index through slicing and pickling."""

    index: pd.Index | None = None

    def with_index(self, index: pd.Index | None) -> Self:
        self.index = index
        return self

    def __getitem__(self, key: Any) -> Any:
        chosen = np.asarray(self)[key]
        if self.index is None or not isinstance(chosen, np.ndarray) or chosen.dtype != self.dtype:
            return chosen
        rows = np.arange(len(self))[key]
        return _indexed(chosen, self.index[rows]) if rows.ndim == 1 else chosen

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _indexed, (np.asarray(self), self.index)

    def copy(self, order: Any = "C") -> Self:
        return super().copy(order).with_index(self.index)


def _indexed(values: np.ndarray, index: pd.Index | None) -> IndexedArray:
    return values.view(IndexedArray).with_index(index)


def _is_table(X: Any) -> bool:
    """Polars warns when a lazy table is asked for its columns, so the class is asked first."""
    return hasattr(type(X), "columns") or hasattr(X, "columns") or hasattr(X, "column_names")


def has_column_names(X: Any) -> bool:
    is_records = isinstance(X, np.ndarray) and X.dtype.names is not None
    return is_records or isinstance(X, Mapping) or _is_table(X)


def as_frame(X: Any, site: str = "") -> pd.DataFrame:
    """A pandas, Polars or Arrow table by its columns' names, or an array with columns x0, x1, ..."""
    if isinstance(X, pd.DataFrame):
        return X
    X = X.collect() if hasattr(X, "collect_schema") and hasattr(X, "collect") else X
    try:
        if hasattr(X, "__arrow_c_stream__") and has_column_names(X):
            import pyarrow

            return pyarrow.table(X).to_pandas(ignore_metadata=True)
        if has_column_names(X):
            return pd.DataFrame(X)
        array = X if isinstance(X, np.ndarray) else np.array(X, dtype=object)
        _, width = array.shape
    except (TypeError, ValueError):
        raise InputError(
            f"{site and f'Site {site}: '}`X` must be a DataFrame, or an array with a row for each patient."
        ) from None
    return pd.DataFrame(array, columns=[f"x{at}" for at in range(width)], copy=False).infer_objects()


def index_of(values: Any) -> pd.Index | None:
    index = getattr(values, "index", None)
    return index if isinstance(index, pd.Index) else None


def in_order_of(X: Any, values: Any, name: str = "y", other: str = "X") -> Any:
    """`values` with its rows in the order of those of `X`, if both have an index, and else as it is."""
    X, values = (
        as_frame(each)
        if isinstance(each, Mapping) and any(index_of(c) is not None for c in each.values())
        else each
        for each in (X, values)
    )
    wanted, own = index_of(X), index_of(values)
    if wanted is None or own is None or len(wanted) != len(own) or wanted.equals(own):
        return values
    # Rows numbered 0, 1, 2, ... may have lost their labels in `reset_index`, so the numbers prove nothing.
    labelled = all(index.is_unique and not index.equals(pd.RangeIndex(len(index))) for index in (wanted, own))
    if labelled and ((positions := own.get_indexer(wanted)) >= 0).all():
        return values[positions] if isinstance(values, np.ndarray) else values.iloc[positions]
    raise InputError(
        f"`{name}` and `{other}` have different indexes, so their rows may not be the same patients. Put "
        f"them in one order, as with `.loc[{other}.index]`, or, if they are in one already, give "
        "both the same index, as with `.reset_index(drop=True)`."
    )
