"""The event and censoring models of one arm: cross-fitted learners, mixed by their held-out likelihood.

Each learner gives a patient a log risk, and has a baseline on the grid. The mixture adds their hazards, so
it need not be proportional, and it takes a few numbers a patient however many distinct times there are.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from federation.methods.causal.patients import FOLDS, Patients
from federation.methods.causal.stacking import stack
from federation.stats.curves import hazard, tail_sums
from federation.stats.likelihoods import BreslowLikelihood

MAX_LOG_RISK = 20.0
MIN_EVENTS = 10
"""With fewer, an arm's model is its Kaplan-Meier curve."""


class FollowUp:
    """One kind of ending among the `members` of one arm, up to the last time."""

    def __init__(self, patients: Patients, arm: int, ending: int) -> None:
        self.members = patients.arm == arm
        self.cell, self.columns = patients.cell, len(patients.grid)
        self.observed = (patients.ending == ending) & (self.cell < self.columns) & self.members
        self.rank, self.folds = patients.rank, patients.folds
        self.rows = patients.order[self.members[patients.order]]
        """The members, in ascending time."""
        self._cell_at = np.zeros(self.rank.max() + 1, dtype=np.int64)
        self._cell_at[self.rank] = self.cell

    def likelihood(self, rows: np.ndarray) -> BreslowLikelihood:
        return BreslowLikelihood(self.rank[rows], self.observed[rows])

    @cached_property
    def training(self) -> list[tuple[np.ndarray, BreslowLikelihood]]:
        """For each fold, the members outside it and their likelihood."""
        outside = (self.rows[self.folds[self.rows] != fold] for fold in range(FOLDS))
        return [(rows, self.likelihood(rows)) for rows in outside]

    def _jumps(self, rows: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """(models, ranks): Breslow's jumps, in the product-limit form that is Kaplan-Meier at equal risks."""

        def by_rank(values: np.ndarray | None) -> np.ndarray:
            return np.bincount(self.rank[rows], values, len(self._cell_at))

        at_risk = tail_sums(by_rank(None))
        events = (
            -np.log1p(-hazard(np.minimum(by_rank(self.observed[rows]), at_risk - 0.5), at_risk)) * at_risk
        )
        return np.array([hazard(events, tail_sums(by_rank(each[rows]))) for each in risk])

    def baselines(self, rows: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """(models, grid) from (models, patients): the cumulative hazard of a patient at risk one."""
        by_cell = [np.bincount(self._cell_at, jumps, self.columns) for jumps in self._jumps(rows, risk)]
        return np.cumsum(by_cell, axis=1)[:, : self.columns]

    @cached_property
    def marginal(self) -> np.ndarray:
        return np.asarray(self.baselines(self.rows, np.ones((1, len(self.cell))))[0])

    @cached_property
    def passed(self) -> np.ndarray:
        """For each row, the share of its cell's marginal hazard that has passed when it leaves."""
        reached = np.cumsum(self._jumps(self.rows, np.ones((1, len(self.cell)))))[self.rank]
        bounds = np.concatenate([[0.0], self.marginal, self.marginal[-1:]])
        start, stop = bounds[self.cell], bounds[self.cell + 1]
        return np.clip(hazard(reached - start, stop - start), 0, 1)


Learner = Callable[[FollowUp], np.ndarray]
"""Gives (folds, patients) log risks, each row from a model that did not see that fold."""


def relative_risk(log_risk: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(log_risk, -MAX_LOG_RISK, MAX_LOG_RISK))


@dataclass(frozen=True)
class Hazards:
    """Each patient's cumulative hazard in one arm, whether or not they were in it."""

    risk: np.ndarray
    """(patients, learners), times the learner's weight."""
    baselines: np.ndarray
    """(folds, learners, grid)."""
    folds: np.ndarray
    mixture: dict[str, float]

    @classmethod
    def proportional(cls, risk: np.ndarray, baseline: np.ndarray, name: str) -> Self:
        return cls(risk[:, None], baseline[None, None], np.zeros(len(risk), dtype=np.int64), {name: 1.0})

    def at(self, rows: np.ndarray | slice) -> np.ndarray:
        """(rows, grid). Ask for a batch at a time."""
        return np.asarray(np.einsum("rl,rlg->rg", self.risk[rows], self.baselines[self.folds[rows]]))


def cross_fit(follow_up: FollowUp, learners: Mapping[str, Learner]) -> Hazards:
    folds = follow_up.folds
    if not learners or follow_up.observed.sum() < MIN_EVENTS:
        # Without covariates nothing can overfit, and the whole sample gives Kaplan-Meier exactly.
        return Hazards.proportional(np.ones(len(folds)), follow_up.marginal, "kaplan_meier")
    fitted = np.empty((FOLDS, len(learners), len(folds)))
    for position, learner in enumerate(learners.values()):
        fitted[:, position] = relative_risk(learner(follow_up))
    baselines = np.array(
        [follow_up.baselines(rows, risk) for (rows, _), risk in zip(follow_up.training, fitted, strict=True)]
    )
    risk = fitted[folds, :, np.arange(len(folds))]
    del follow_up.training, fitted
    mixture = _mixture(follow_up, risk, baselines)
    return Hazards(risk * mixture, baselines, folds, dict(zip(learners, mixture.tolist(), strict=True)))


def _mixture(follow_up: FollowUp, risk: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    """Stacks on the likelihood of hazards that keep one shape within each cell."""
    rows, folds = follow_up.rows, follow_up.folds
    bounds = np.concatenate([np.zeros_like(baselines[..., :1]), baselines, baselines[..., -1:]], axis=-1)
    start, stop = (bounds[folds[rows], :, follow_up.cell[rows] + end] * risk[rows] for end in (0, 1))
    exposure = start + follow_up.passed[rows, None] * (stop - start)
    return stack((stop - start)[follow_up.observed[rows]], exposure.sum(axis=0))
