"""What travels in the causal analysis. Arms are numbered from the control, which is zero."""

from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from federation.methods.causal.grid import MAX_KNOTS, Grid
from federation.methods.causal.results import Diagnostics
from federation.methods.causal.settings import ALL_SITES, MAX_ARMS, MAX_TIMES, Models
from federation.models.design import Design
from federation.protocol.messages import Float64s, Message

Side = Literal["inside", "outside"]
SIDES: tuple[Side, ...] = ("inside", "outside")

_grid = lru_cache(maxsize=8)(Grid.of)


class Question(Message):
    treatment: str
    arms: tuple[NonNegativeInt, ...] = Field(min_length=2, max_length=MAX_ARMS)
    """The treatment's code in each arm."""
    confounders: tuple[str, ...]
    target: str
    external: tuple[NonNegativeInt, ...] = ()
    """The arms that the target lacks, and takes from the other sites."""
    times: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=MAX_TIMES)
    further_times: tuple[PositiveFloat, ...] = Field(default=(), max_length=MAX_TIMES)
    models: Models

    @property
    def grid(self) -> Grid:
        return _grid(self.times, self.further_times)

    @property
    def features(self) -> tuple[str, ...]:
        return (self.treatment, *self.confounders)

    @property
    def pooled(self) -> bool:
        """Whether all sites add to one estimate. Otherwise each makes its own."""
        return self.target == ALL_SITES or bool(self.external)


class Basis(Message):
    """Standardised terms for the confounders, and the squares of some."""

    design: Design
    squared: tuple[NonNegativeInt, ...] = ()

    def __len__(self) -> int:
        return len(self.design.column) + len(self.squared)

    @model_validator(mode="after")
    def _within(self) -> Self:
        if max(self.squared, default=-1) >= len(self.design.column):
            raise ValueError("only a term can be squared")
        return self


class RiskModel(Message):
    """A Cox model of all sites together. It only has to be roughly right, since the weights balance."""

    coefficients: Float64s
    """For the basis without its squares."""
    baselines: Float64s
    """(arms, grid) cumulative hazards."""
    competing: Float64s
    """(grid,) the competing event's, which is the same for everyone."""


class Request(Message):
    """The question, and all that the round has settled about it so far."""

    question: Question
    basis: Basis | None = None
    """For a source, it is centred at the target's means."""
    tilts: Float64s | None = None
    """(arms, 1 + basis): the coefficients of the pooled weights. Without them a site fits its own."""
    hazard: Float64s | None = None
    """(grid,) the cumulative hazard of all patients together."""
    risk: RiskModel | None = None

    @model_validator(mode="after")
    def _matching(self) -> Self:
        question, basis, risk = self.question, self.basis, self.risk
        arms, grid = len(question.arms), len(question.grid)
        column = np.empty(0) if basis is None else basis.design.column
        shapes = [(self.tilts, (arms, 1 + len(basis or ()))), (self.hazard, (grid,))]
        if risk is not None:
            shapes += [(risk.coefficients, column.shape), (risk.baselines, (arms, grid))]
            shapes += [(risk.competing, (grid,))]
        if self.tilts is not None and basis is None:
            raise ValueError("weights need a basis")
        if (column >= 2 * len(question.confounders)).any() or any(
            array is not None and array.shape != shape for array, shape in shapes
        ):
            raise ValueError("the models must describe the question's confounders, arms and times")
        return self

    def given(self, **settled: object) -> Self:
        return self.model_copy(update=settled)


class MeansRequest(Message):
    request: Request
    design: Design
    """Not centred, so that the gate can count the patients who have each level."""
    squares: bool = False

    @model_validator(mode="after")
    def _matching(self) -> Self:
        if (self.design.column >= 2 * len(self.request.question.confounders)).any():
            raise ValueError("the terms must describe the confounders")
        return self


class RiskRequest(Message):
    request: Request
    multipliers: tuple[PositiveFloat, ...]
    """Each arm's hazard, against that of all patients."""
    whitening: Float64s
    """(terms, terms): makes the terms uncorrelated."""


class CurvesRequest(Message):
    request: Request
    knots: tuple[NonNegativeInt, ...] = Field(min_length=1, max_length=MAX_KNOTS)
    """Ascending positions in the grid."""
    subgroup: tuple[str, Side] | None = None

    @model_validator(mode="after")
    def _on_the_grid(self) -> Self:
        if (np.diff([*self.knots, len(self.request.question.grid)]) <= 0).any():
            raise ValueError("knots must ascend on the grid")
        return self


class SiteReply(Message):
    problem: str | None = Field(default=None, max_length=2000)
    """Why the site cannot take part, as a clause."""
    arms: tuple[NonNegativeInt, ...] = ()
    """Those in which it has any patient."""
    diagnostics: Diagnostics | None = None
