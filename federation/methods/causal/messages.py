"""What travels in the causal analysis.

A vector over cells holds the control curve on the grid, then the treated one.
"""

from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from federation.methods.causal.grid import Grid
from federation.methods.causal.results import Diagnostics
from federation.methods.causal.settings import MAX_TIMES, TREES, Models
from federation.models.design import Design
from federation.models.trees.arrays import Trees
from federation.protocol.messages import Bools, Float64s, Message


class Question(Message):
    treatment: str
    treated: Literal[0, 1]
    confounders: tuple[str, ...]
    times: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=MAX_TIMES)
    models: Models

    @property
    def grid(self) -> Grid:
        return Grid.of(self.times)


class Moments(Message):
    """Means over a site's patients, and the covariance of those means."""

    mean: Float64s
    covariance: Float64s

    @model_validator(mode="after")
    def _square(self) -> Self:
        if self.mean.ndim != 1 or self.covariance.shape != 2 * self.mean.shape:
            raise ValueError("a covariance needs a row and a column for each mean")
        return self


class ArmModel(Message):
    """One arm's cumulative hazard: the sum over learners of exp(log risk) times a baseline."""

    coefficients: Float64s
    """The Cox model's, one for each term of the design."""
    trees: Trees | None
    """The forest, if it has any weight."""
    slope: float
    """Turns the forest's shrunken log hazard ratio into a log risk."""
    baselines: dict[Literal["kaplan_meier", "cox", "forest"], Float64s]
    """On the grid, each times its learner's weight, and filled in between the arm's knots."""


class Anchor(Message):
    """What the target tells the sources: who its patients are, and how they fare."""

    design: Design
    """Its centres are the target's means, rounded."""
    spread_out: Bools
    """Terms that vary among most of the target's patients, so that a source must vary in them too."""
    arms: tuple[ArmModel, ArmModel]

    def check(self, question: Question) -> None:
        terms = self.design.column.shape
        if (self.design.column >= 2 * len(question.confounders)).any() or self.spread_out.shape != terms:
            raise ValueError("the target's terms must describe the confounders")
        for arm in self.arms:
            if arm.coefficients.shape != terms or not arm.baselines:
                raise ValueError("each arm needs a baseline, and a coefficient for each term")
            for baseline in arm.baselines.values():
                if baseline.shape != (len(question.grid),) or (np.diff(baseline, prepend=0) < 0).any():
                    raise ValueError("a baseline must rise over the grid")
            if (arm.trees is not None) != ("forest" in arm.baselines):
                raise ValueError("a forest needs both its trees and its baseline")
            if arm.trees is not None and not (
                0 < len(arm.trees) <= TREES and set(arm.trees.bins.features) <= set(question.confounders)
            ):
                raise ValueError(f"a forest has up to {TREES} trees, which split on the confounders")


class TargetSummary(Message):
    anchor: Anchor
    moments: Moments
    """Of the doubly robust value phi in each cell, then of its residual u from the anchor's model."""
    diagnostics: Diagnostics


class SourceQuestion(Message):
    question: Question
    anchor: Anchor

    @model_validator(mode="after")
    def _matching(self) -> Self:
        self.anchor.check(self.question)
        return self


class SourceSummary(Message):
    residual: Moments
    """Of v, the residual from the anchor's model, weighted to the target's patients."""
    own: Moments
    """Of phi without that weighting: the curves of the source's own patients."""
    diagnostics: Diagnostics


class LeftOut(Message):
    reason: str = Field(max_length=2000)


class SourceReply(Message):
    answer: SourceSummary | LeftOut


def block_diagonal(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Joins a matrix for each arm into one over cells."""
    gap = np.zeros((len(first), second.shape[1]))
    return np.block([[first, gap], [np.zeros((len(second), first.shape[1])), second]])
