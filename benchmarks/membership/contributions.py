"""What each of some records would add to a sum, as a linear map: it is often too large to build."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from federation.protocol.exact_sums import add_up
from federation.protocol.noise import clipping_weights
from federation.protocol.releases import Cells, ExactSum, ExactTotal, NoisySum, NoisyTotal, Products


@dataclass(frozen=True)
class Contributions:
    """A (records, figures) matrix."""

    add: Callable[[np.ndarray], np.ndarray]
    """`weight @ matrix`."""
    dot: Callable[[np.ndarray], np.ndarray]
    """`matrix @ vector`."""
    total: np.ndarray
    """What the coordinator saw."""
    sigma: float = 0.0
    norms: np.ndarray | None = None


def contributions(
    release: NoisySum | ExactSum, seen: NoisyTotal | ExactTotal, records: int
) -> Iterator[tuple[str, Contributions]]:
    """For each part that the coordinator could read."""
    if isinstance(release, NoisySum):
        assert isinstance(seen, NoisyTotal)
        yield "", _of_terms(release, seen)
        return
    assert isinstance(seen, ExactTotal)
    for name, part in release.parts.items():
        if name in seen and seen[name].size:
            yield name, _of_part(name, part, seen[name].ravel(), records)


def _of_part(name: str, part: Cells | Products, total: np.ndarray, records: int) -> Contributions:
    add, dot = _of_cells(part) if isinstance(part, Cells) else _of_products(part)
    rows = np.arange(records) if part.patients is None else part.patients
    if len(rows) != len(part.cell if isinstance(part, Cells) else part.left):
        raise ValueError(f"{name} does not say whose its rows are, so its leak cannot be measured.")
    return Contributions(
        lambda weight: add(weight[rows]), lambda vector: np.bincount(rows, dot(vector), records), total
    )


def _of_terms(release: NoisySum, seen: NoisyTotal) -> Contributions:
    terms = release.terms
    clipped = clipping_weights(terms, release.residual, release.clip)
    if isinstance(terms, np.ndarray):
        dense = terms.astype(np.float32)
        norms = np.linalg.norm(dense, axis=1)
        add, dot = (lambda weight: weight.astype("f4") @ dense), (lambda vector: dense @ vector.astype("f4"))
    else:
        norms, add, dot = terms.norms(), terms.weighted_sum, terms.dot
    return Contributions(
        lambda weight: add(weight * clipped),
        lambda vector: clipped * dot(vector),
        seen.values,
        seen.sigma,
        norms,
    )


def _of_cells(part: Cells) -> tuple[Callable, Callable]:
    values = np.column_stack([np.ones(len(part.cell)), *(() if part.values is None else part.values.T)])
    values[part.cell < 0] = 0
    return (
        lambda weight: add_up(Cells(part.cell, part.shape, values * weight[:, None]))[..., 1:].ravel(),
        lambda vector: (vector.reshape(-1, values.shape[1])[part.cell] * values).sum(axis=1),
    )


def _of_products(part: Products) -> tuple[Callable, Callable]:
    right = np.ones((len(part.left), 1)) if part.right is None else part.right
    return (
        lambda weight: add_up(part, weight).ravel(),
        lambda vector: (part.left @ vector.reshape(part.left.shape[1], -1) * right).sum(axis=1),
    )
