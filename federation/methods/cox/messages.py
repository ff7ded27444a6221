"""What the coordinator asks of the sites."""

import hashlib
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from federation.methods.cox.design import Design
from federation.methods.cox.newton import Extent
from federation.methods.cox.settings import MAX_COLUMNS
from federation.protocol.messages import Float64s, Message, encode

Model = Literal["cox", "fine_gray", "logistic"]
Cause = Literal["event", "competing"]
Side = Literal["inside", "outside", "outside or unknown"]
"""Of one of the study's subgroups."""


class Regression(Message):
    """Draws from the fit of a number, or of one level of a category against its reference."""

    centre: Float64s
    """The predictors' means."""
    slopes: Float64s
    """(imputations, predictors)."""
    intercept: Float64s
    spread: Float64s
    """(imputations,) each: the prediction at `centre`, and the standard deviation of a number's residuals."""
    variance: Float64s
    """How the residuals' variance depends on the outcome, as a factor: a constant, and then slopes."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not self.slopes.shape == self.intercept.shape + self.centre.shape or self.slopes.ndim != 2:
            raise ValueError("each imputation needs an intercept, and a slope for each predictor")
        if self.spread.shape != self.intercept.shape or self.variance.ndim != 1:
            raise ValueError("each imputation needs a spread")
        return self


class Imputation(Message):
    design: Design
    """The terms that predict a missing value, beside the outcome."""
    hazards: dict[str, Float64s]
    """For each incomplete feature, (causes, columns) coefficients of the other features."""
    regressions: dict[str, tuple[Regression, ...]]
    """For each incomplete feature, one for each of its columns."""
    count: int = Field(ge=2, le=200)


class Specification(Message):
    """A model, and the patients whom it is fitted to."""

    design: Design
    model: Model
    strata: tuple[str, ...]
    robust: bool
    gain: PositiveFloat
    """Each column is scaled to this extent, so that totals make good use of the fixed point."""
    missing: Literal["left out", "filled"] | Imputation = "left out"
    """What becomes of a patient who lacks a value. To fill it is to take the site's median."""
    subgroup: tuple[str, Side] | None = None

    @model_validator(mode="after")
    def _within_the_limit(self) -> Self:
        if self.design.size > MAX_COLUMNS:
            raise ValueError(f"a model is limited to {MAX_COLUMNS} coefficients")
        return self

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(encode(self)).digest()

    @cached_property
    def scale(self) -> np.ndarray:
        """What each column is multiplied by. Coefficients in requests are those of the scaled columns."""
        return self.gain / self.design.extents

    def but(self, **changes: object) -> Self:
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)

    def imputations(self, terms: tuple[int, ...]) -> int:
        """How many versions there are of these terms' columns."""
        if not isinstance(self.missing, Imputation):
            return 1
        features = {name for term in terms for name in self.design.terms[term]}
        return 1 if features.isdisjoint(self.missing.regressions) else self.missing.count


class Trial(Message):
    """One step of one fit."""

    terms: tuple[NonNegativeInt, ...]
    cause: Cause
    coefficients: Float64s
    information: Extent
    last: bool
    """Whether to add the sums that the variance needs."""
    checks: bool
    """Whether to add those that test proportional hazards and heterogeneity."""


class Trials(Message):
    specification: Specification
    trials: dict[str, Trial]
    counts: bool = False
    """Whether to count the patients, the events and each category's levels."""
    compared: tuple[str, ...] = ()
    """The sites whose heterogeneity is tested."""

    @model_validator(mode="after")
    def _fit_the_design(self) -> Self:
        design = self.specification.design
        for trial in self.trials.values():
            known = max(trial.terms, default=0) < len(design.terms)
            if not known or trial.coefficients.shape != (len(design.columns_of(trial.terms)),):
                raise ValueError("a trial needs a coefficient for each column of its terms")
        return self
