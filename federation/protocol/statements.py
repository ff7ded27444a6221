"""How the gate checks and rounds a site's own statement."""

from typing import Any

import numpy as np

from federation.errors import PolicyError
from federation.protocol.messages import Message
from federation.protocol.releases import CountsEvents, Public, R, Statement
from federation.protocol.site import Site

DIGITS = 3


def protect_statement(site: Site, step: str, statement: Statement[R]) -> tuple[R, int | None]:
    """What may be said, and the fewest patients that any of its figures rests on."""
    sizes = [size for rows in statement.behind for size in _group_sizes(rows) if size]
    smallest = int(min(sizes)) if sizes else None
    if smallest is None or not site.policy.is_small(smallest):
        return _rounded(_without_counts(site, statement.message)), smallest
    if statement.otherwise is None:
        raise PolicyError(
            f"Site {site.name} withheld {step}: a figure rests on fewer than {site.policy.min_cell} patients."
        )
    return _rounded(statement.otherwise), None


def _without_counts(site: Site, message: R) -> R:
    counting = {
        name: field for name, field in type(message).model_fields.items() if CountsEvents in field.metadata
    }
    if not (counting and site.name in site.members.withholding):
        return message
    empty = {name: field.get_default(call_default_factory=True) for name, field in counting.items()}
    return message.model_copy(update=empty)


def _group_sizes(rows: np.ndarray) -> np.ndarray:
    return np.array([rows.sum()]) if rows.dtype == bool else np.unique(rows, return_counts=True)[1]


def _rounded(value: Any) -> Any:
    if isinstance(value, Message):
        fields = type(value).model_fields
        private = (name for name in fields if Public not in fields[name].metadata)
        return value.model_copy(update={name: _rounded(getattr(value, name)) for name in private})
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map(_rounded, value))
    if isinstance(value, float):
        return float(f"{value:.{DIGITS}g}")
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.reshape([_rounded(item) for item in value.ravel().tolist()], value.shape).astype(
            value.dtype
        )
    return value
