"""The one release that outcomes enter: the gradient of the loss along some directions, with noise."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from federation.errors import ProtocolError
from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.outcome import Outcome
from federation.methods.rules.terms import Rows, Score, Term
from federation.protocol.messages import Float64s, Message
from federation.protocol.noise import Budget
from federation.protocol.releases import NoisySum
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step

BUDGET = Budget("rules", 4)
CELLS_AT_ONCE = 2**24
LENGTH = 0.85
"""Of the root mean square, so that most patients contribute as much as the gate lets them."""


Product = Annotated[tuple[Term, ...], Field(min_length=1, max_length=2)]
"""A centred term, or the product of two, which measures their interaction alone."""


def products(rows: Rows, basis: Sequence[Product]) -> np.ndarray:
    """(basis, patients) float32."""
    Z = rows.design([factors[0] for factors in basis])
    paired = [position for position, factors in enumerate(basis) if len(factors) == 2]
    seconds = list(dict.fromkeys(basis[position][1] for position in paired))
    values = dict(zip(seconds, rows.design(seconds), strict=True))
    for position in paired:
        Z[position] *= values[basis[position][1]]
    return Z


class Directions(Message):
    """Combinations of terms. A patient's values are shortened together, where needed, to `length`.

    That depends on no outcome, so the gradient is still zero at the true score. Residuals lie between -1
    and 1, so the gate, which clips the values times the residual, finds nothing left to cut.
    """

    basis: tuple[Product, ...] = Field(min_length=1)
    weights: Float64s
    """(directions, basis), or (basis,) if each member of the basis is a direction of its own."""
    length: PositiveFloat

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if self.weights.ndim not in (1, 2) or self.weights.shape[-1] != len(self.basis):
            raise ValueError("a direction needs a weight for each term")
        return self

    @classmethod
    def of(cls, basis: Sequence[Product], weights: np.ndarray, synthetic: Rows) -> Self:
        squares = (_combined(synthetic, basis, weights) ** 2).sum(axis=0)
        return cls(basis=basis, weights=weights, length=LENGTH * np.sqrt(squares.mean()) or 1.0)

    @property
    def is_screening(self) -> bool:
        return self.weights.ndim == 1

    def values(self, rows: Rows) -> np.ndarray:
        """(directions, patients) float32."""
        values = _combined(rows, self.basis, self.weights)
        values *= self.length / np.maximum(np.sqrt(np.einsum("dp,dp->p", values, values)), self.length)
        return values


def _combined(rows: Rows, basis: Sequence[Product], weights: np.ndarray) -> np.ndarray:
    weights = weights.astype(np.float32)
    if weights.ndim == 1:
        values = products(rows, basis)
        values *= weights[:, None]
        return values
    width = max(1, CELLS_AT_ONCE // len(rows))
    values = weights[:, :width] @ products(rows, basis[:width])
    for start in range(width, len(basis), width):
        values += weights[:, start : start + width] @ products(rows, basis[start : start + width])
    return values


class GradientRequest(Message):
    cutoffs: Cutoffs
    directions: Directions
    score: Score
    cause: int = Field(ge=0, le=1)
    fraction: float = Field(gt=0, le=1)
    spectrum: Float64s


class Gradient(Message):
    """Over all sites, at this score."""

    directions: Directions
    score: Score
    total: Float64s
    sigma: NonNegativeFloat

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if self.total.shape != self.directions.weights.shape[:1]:
            raise ValueError("a gradient has a value for each direction")
        return self


@step("rules.gradient", budget=BUDGET)
def gradient(site: Site, request: GradientRequest) -> NoisySum:
    """What leaves the site: its share of the loss's gradient over all sites, with noise."""
    rows = Rows.at_site(site.cohort, request.cutoffs)
    residual = Outcome(site, request.cause).bounded_residuals(rows.score(request.score.coefficients))
    return NoisySum(
        request.directions.values(rows).T,
        clip=request.directions.length,
        fraction=request.fraction,
        residual=residual,
        spectrum=request.spectrum.ravel(),
    )


def ask_gradient(sites: Sites, request: GradientRequest) -> Gradient:
    total = sites.total(gradient, request)
    if total.values.shape != request.directions.weights.shape[:1]:
        raise ProtocolError("The sites sent a gradient that does not fit the terms of the rule ensemble.")
    return Gradient(directions=request.directions, score=request.score, total=total.values, sigma=total.sigma)
