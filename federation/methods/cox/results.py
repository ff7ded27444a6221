"""The regression's part of results.json."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field
from scipy.special import chdtrc, stdtr, stdtrit

from federation.evaluation.results import Accuracy
from federation.methods.cox.design import Design
from federation.methods.cox.messages import Model
from federation.methods.cox.model import SavedCox
from federation.protocol.messages import Message

_NORMAL = 1e12
"""Degrees of freedom with which Student's distribution is the normal one."""
_LARGEST_LOG = 700


class ChiSquared(Message):
    statistic: float
    df: float
    p: float

    @classmethod
    def of(cls, statistic: float, df: float) -> Self:
        return cls(statistic=max(statistic, 0), df=df, p=chdtrc(df, max(statistic, 0)))


class Ratio(Message):
    """A coefficient, with its ratio and that ratio's 95% interval."""

    coef: float
    se: float
    hr: float
    lower: float
    upper: float
    p: float

    @classmethod
    def of(cls, coef: float, se: float, df: float = _NORMAL) -> Self:
        margin = stdtrit(df, 0.975) * se
        hr, lower, upper = np.exp(np.minimum([coef, coef - margin, coef + margin], _LARGEST_LOG))
        return cls(coef=coef, se=se, hr=hr, lower=lower, upper=upper, p=2 * stdtr(df, -abs(coef) / se))


class Estimates(Message):
    """One fit, in the features' own units."""

    ratios: dict[str, Ratio]
    """By the columns' labels, in their order."""
    covariance: tuple[tuple[float, ...], ...]

    @classmethod
    def of(
        cls, labels: Sequence[str], coefficients: np.ndarray, covariance: np.ndarray, df: np.ndarray
    ) -> Self:
        rows = zip(labels, coefficients, np.sqrt(np.diag(covariance)), np.minimum(df, _NORMAL), strict=True)
        return cls(ratios={label: Ratio.of(*row) for label, *row in rows}, covariance=covariance.tolist())

    def part(self, labels: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of these columns, and their covariance."""
        columns = list(map(list(self.ratios).index, labels))
        coefficients = np.array([self.ratios[label].coef for label in labels])
        return coefficients, np.array([self.covariance[column] for column in columns])[:, columns]

    def wald(self, labels: Sequence[str]) -> ChiSquared:
        return wald(*self.part(labels))


def wald(values: np.ndarray, covariance: np.ndarray) -> ChiSquared:
    """The test that all the values are zero."""
    return ChiSquared.of(values @ np.linalg.solve(covariance, values), len(values))


class Counts(Message):
    patients: int
    events: int
    levels: dict[str, int] = Field(default_factory=dict)
    """The patients at each level of each category, by labels such as "stage=II"."""
    approximate: bool = False
    """Whether the gate moved a few patients, since an earlier round counted nearly the same ones."""


class TermTests(Message):
    effect: ChiSquared
    """Wald's test that all the term's coefficients are zero."""
    nonlinearity: ChiSquared | None = None
    proportional_hazards: ChiSquared | None = None
    heterogeneity: ChiSquared | None = None


class Subset(Message):
    """The adjusted model, fitted to some of the patients."""

    counts: Counts | None = None
    estimates: Estimates | None = None
    problem: str = ""
    """Why there are no estimates."""


class Subgroup(Message):
    inside: Subset
    outside: Subset
    difference: ChiSquared | None
    """Whether the first term's ratio differs between the two."""


class CoxOverall(Message):
    model: Model
    design: Design
    robust: bool
    counts: Counts
    adjusted: Estimates
    unadjusted: dict[str, Estimates]
    """For each term but the interactions, the model of that term alone."""
    competing: Estimates | None = None
    """The cause-specific model of the competing events."""
    tests: dict[str, TermTests]
    proportional_hazards: ChiSquared | None = None
    """Of all the terms together."""
    missing: Literal["none", "filled", "left out", "imputed"]
    incomplete: int = 0
    """The patients who lack a value, unless they are so few that it was filled in."""
    imputed: tuple[str, ...] = ()
    complete_cases: Subset | None = None
    subgroups: dict[str, Subgroup] = Field(default_factory=dict)
    blurred: bool = False
    """Whether the gate weighted patients at random, since an earlier round fitted nearly the same ones."""
    notes: tuple[str, ...] = ()
    round_trips: int
    """Of all these fits together."""
    consortium: SavedCox | None = None
    """The contents of the round's model/cox.json."""


class CoxAtSite(Accuracy):
    """The accuracy of the model's cross-validated predictions."""
