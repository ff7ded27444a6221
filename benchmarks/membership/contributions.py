"""What each of some records would add to a sum, as a linear map: it is often too large to build."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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


def of_noisy_sum(release: NoisySum, seen: NoisyTotal) -> Contributions:
    terms = release.terms
    clipped = clipping_weights(terms, release.residual, release.clip)
    if isinstance(terms, np.ndarray):
        norms, (add, dot) = np.linalg.norm(terms, axis=1), _products_with(terms)
    else:
        norms, add, dot = terms.norms(), terms.weighted_sum, terms.dot
    return Contributions(
        lambda weight: add(weight * clipped),
        lambda vector: clipped * dot(vector),
        seen.values,
        seen.sigma,
        norms,
    )


def of_exact_sum(release: ExactSum, seen: ExactTotal, records: int, matrices: bool) -> Contributions:
    """To the readable parts that are products of two factors, or else to the other readable parts."""
    names = [
        name for name in seen.arrays if (getattr(release.parts[name], "right", None) is not None) == matrices
    ]
    by_record = [_by_record(name, release.parts[name], records) for name in names]
    total = np.concatenate([[], *(seen[name].ravel() for name in names)])
    return Contributions(*_products_with(np.hstack([np.empty((records, 0)), *by_record])), total)


def _products_with(matrix: np.ndarray) -> tuple[Callable, Callable]:
    single = matrix.astype(np.float32)
    return (
        lambda weight: weight.astype(np.float32) @ single,
        lambda vector: single @ vector.astype(np.float32),
    )


def _by_record(name: str, part: Cells | Products, records: int) -> np.ndarray:
    if isinstance(part, Cells):
        left = part.cell[:, None] == np.arange(np.prod(part.shape))
        right = np.column_stack([np.ones(len(left)), *(() if part.values is None else part.values.T)])
    else:
        left, right = part.left, np.ones((len(part.left), 1)) if part.right is None else part.right
    rows = (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])
    if part.patients is None and len(rows) == records:
        return rows
    if part.patients is None and rows.any():
        raise ValueError(f"{name} does not say whose its rows are, so its leak cannot be measured.")
    matrix = np.zeros((records, rows.shape[1]))
    if part.patients is not None:
        np.add.at(matrix, part.patients, rows)
    return matrix
