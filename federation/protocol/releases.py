"""The three things that a step can hand to the gate, and what the coordinator gets for each.

A step adds no noise, rounds nothing and hides no cell. It says what each patient contributes, and the gate
does the protecting.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np

from federation.errors import PolicyError
from federation.protocol.messages import Message

R = TypeVar("R", bound=Message)


class Terms(Protocol):
    """A (patients, terms) matrix that is too large or too sparse to build."""

    def norms(self) -> np.ndarray:
        """(patients,): the Euclidean length of each row."""

    def weighted_sum(self, weight: np.ndarray) -> np.ndarray:
        """(terms,): `weight @ matrix`."""

    def dot(self, coefficients: np.ndarray) -> np.ndarray:
        """(patients,): `matrix @ coefficients`."""


@dataclass(frozen=True)
class NoisySum:
    """Many numbers, such as a gradient or histograms. Patient i contributes `terms[i] * residual[i]`.

    The gate clips each contribution to the length `clip`, sums them, adds this site's share of the noise and
    masks the result. Everything but `terms` and `residual` must follow from the requests alone.
    """

    terms: np.ndarray | Terms
    clip: float
    fraction: float
    """How much of the step's budget this release takes. A round's fractions add up to at most one."""
    residual: np.ndarray | None = None
    spectrum: np.ndarray | None = None
    """From `noise.spectrum` of synthetic rows. Without it the gate assumes the worst: independent terms."""
    outcome: bool = True
    """Whether contributions depend on the outcome, so that only patients with an event hide each other."""


@dataclass(frozen=True)
class NoisyTotal:
    values: np.ndarray
    sigma: float
    """The standard deviation of the noise in each value."""


@dataclass(frozen=True)
class Cells:
    """A table. Its total has the shape `(*shape, 1 + columns)`: each cell's count, then its sums."""

    cell: np.ndarray
    """(patients,): each patient's position in the flattened table, or -1 for none."""
    shape: tuple[int, ...]
    """The last axis lists alternatives, like levels or intervals: blurring moves patients only along it."""
    values: np.ndarray | None = None
    """(patients, columns)."""
    patients: np.ndarray | None = None
    """If the rows are not the whole cohort in its order: each row's position in it."""
    rough: bool = False
    """Whether it only has to tell which cells are empty, so that the gate always blurs it."""


@dataclass(frozen=True)
class Products:
    """A model's sums, with a row for each patient or event: `left.T @ right`, or `left`'s column sums."""

    left: np.ndarray
    right: np.ndarray | None = None
    patients: np.ndarray | None = None
    """If the rows are not the whole cohort in its order: each row's position in it."""


def add_up(part: Cells | Products, weight: np.ndarray | None = None) -> np.ndarray:
    """One site's total of a part."""
    if isinstance(part, Cells):
        columns = [None] if part.values is None else [None, *part.values.T]
        shifted = part.cell + 1
        sums = [np.bincount(shifted, column, 1 + math.prod(part.shape))[1:] for column in columns]
        return np.stack(sums, axis=-1, dtype=np.float64).reshape(*part.shape, len(columns))
    if part.right is None:
        return np.asarray((np.ones(len(part.left)) if weight is None else weight) @ part.left)
    left = part.left if weight is None else part.left * weight[:, None]
    return np.asarray(left.T @ part.right, dtype=np.float64)


@dataclass(frozen=True)
class ExactSum:
    """A few numbers whose exact value is the result. Scale them so that totals stay under 1e10.

    The gate counts the contributors, and locks the sum so that the coordinator can read it only if, over all
    the sites together,
    - every figure of a table, and every column of a product, rests on nobody or on `min_cell` patients;
    - with products, there are `events_per_term` events for each term; and
    - subtracting other subgroups' totals leaves nobody or `min_cell` patients.
    """

    parts: Mapping[str, Cells | Products]
    """Every site gives the same parts in the same shapes, with zeros if it has nothing to add."""
    terms: int | None = None
    """The number of the model's terms, if that is not the number of columns of the widest product."""
    outcome: bool = True
    """Whether the products depend on the outcome. If not, patients count in place of events."""
    competing: bool = False
    """Whether the products also model the competing event, so that there must be enough of those too."""
    among: tuple[str, np.ndarray] | None = None
    """If not all patients contribute: a text that defines those who do at every site, and their mask."""
    used: np.ndarray | None = None
    """If some patients are left out for lack of a value, the mask of the others. Should only a few be left
    out in all, the total is blurred, since subtracting it from another would describe them."""
    features: Sequence[str] = ()
    """Those that the sum reads. It is blurred if an earlier round read nearly the same values."""
    cut_at: str = ""
    """The times that bound the cells, if a later round could ask for slightly different ones."""
    apart: bool = False
    """Whether each part can be read although another is locked. Only for parts that do not add up."""


@dataclass(frozen=True)
class ExactTotal:
    """`total[part]` raises a PolicyError if that part is locked. Nobody learns how small a small cell is."""

    arrays: dict[str, np.ndarray]
    """The parts that can be read."""
    small: dict[str, np.ndarray]
    """For each part, which cells of a table or columns of a product (left, then right) have too few."""
    needed: int
    """The events that the products need, or the patients if they are free of outcomes."""
    too_few: bool
    """Whether there are fewer than `needed`."""
    overlaps: bool
    """Whether `among` differs too little from other subgroups."""
    blurred: bool
    """Whether the figures are off by about a few patients' worth, because other exact sums are for nearly
    the same patients. A report must say so."""
    variance_factor: float
    """What blurring has multiplied the variance of a model's estimates by."""

    def __contains__(self, part: str) -> bool:
        return part in self.arrays

    def __getitem__(self, part: str) -> np.ndarray:
        if part in self.arrays:
            return self.arrays[part]
        if self.too_few:
            raise PolicyError(f"The sites withheld a total that needs {self.needed} events; use fewer terms.")
        if self.overlaps:
            raise PolicyError("The sites withheld a subgroup that differs by a few patients from others.")
        small = ", ".join(name for name, cells in self.small.items() if cells.any())
        raise PolicyError(f"The sites withheld a total, since too few patients stand behind {small}.")


class Model(Protocol):
    def save(self, path: str | Path) -> None: ...


@dataclass(frozen=True)
class Statement(Generic[R]):
    """What a site says for itself, unmasked: its counts, its accuracy, the shapes of its trees.

    The gate rounds every float to three digits, except in fields that are annotated `Public`. At a site that
    withholds its number of events, it empties the fields that are annotated `CountsEvents`.
    """

    message: R
    behind: Sequence[np.ndarray] = ()
    """For each group of patients that a figure rests on, its mask over the cohort. An integer array stands
    for a group for each of its values. Every group must be empty or hold `min_cell` patients."""
    otherwise: R | None = None
    """What to say, free of any figure, if a group is too small. Without it the step fails."""
    models: Mapping[str, Model] = field(default_factory=dict)
    """The site's own results, by file name. They stay at the site."""


class Public:
    """Marks a field that repeats the study file or a request, as in `Annotated[float, Public]`."""


class CountsEvents:
    """Marks a field from which the site's number of events could be worked out."""
