"""The event and censoring models of one arm: cross-fitted learners, mixed by their held-out likelihood.

Each learner gives a patient a log risk, and has a baseline on the grid. The mixture adds their hazards, so
it need not be proportional, and it takes a few numbers a patient however many distinct times there are.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from federation.methods.causal.patients import FOLDS, Patients
from federation.methods.causal.stacking import stack
from federation.stats.curves import hazard, tail_sums

MAX_LOG_RISK = 20.0


class FollowUp:
    """The events, or the censorings, of the `members` of one arm, up to the last of `times`."""

    def __init__(self, patients: Patients, arm: int, times: np.ndarray, censorings: bool) -> None:
        time, event = patients.time, patients.event
        self.members = patients.treated == arm
        self.cell, self.columns = patients.cells(times), len(times)
        self.observed = (event != censorings) & (self.cell < self.columns) & self.members
        ticks = np.append(True, (time[1:] > time[:-1]) | (event[1:] != event[:-1]))
        self.clock = np.cumsum(ticks) - 1
        """Ranks the rows by time, with the events at a tie before its censorings."""
        self._cell_at = self.cell[ticks]

    def _jumps(self, rows: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """Breslow's jumps, in the product-limit form that is Kaplan-Meier when risks are equal."""
        at_risk = tail_sums(np.bincount(self.clock, rows))
        events = np.minimum(np.bincount(self.clock, self.observed & rows), at_risk - 0.5)
        equal = -np.log1p(-hazard(events, at_risk))
        return hazard(equal * at_risk, tail_sums(np.bincount(self.clock, risk * rows)))

    def baseline(self, rows: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """The cumulative hazard at each grid time of a patient at risk one, from the marked rows."""
        return np.cumsum(np.bincount(self._cell_at, self._jumps(rows, risk), self.columns)[: self.columns])

    @cached_property
    def marginal(self) -> np.ndarray:
        return self.baseline(self.members, np.ones(len(self.cell)))

    @cached_property
    def passed(self) -> np.ndarray:
        """For each row, the share of its cell's marginal hazard that has passed when it leaves."""
        reached = np.cumsum(self._jumps(self.members, np.ones(len(self.cell))))[self.clock]
        bounds = np.concatenate([[0.0], self.marginal, self.marginal[-1:]])
        start, stop = bounds[self.cell], bounds[self.cell + 1]
        return np.clip(hazard(reached - start, stop - start), 0, 1)


Learner = Callable[[FollowUp, np.ndarray], np.ndarray]
"""Trains on the marked rows, and gives every row's log risk."""


def relative_risk(log_risk: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(log_risk, -MAX_LOG_RISK, MAX_LOG_RISK))


@dataclass(frozen=True)
class Hazards:
    """Each row's cumulative hazard, from models that did not see it."""

    risk: np.ndarray
    """(rows, learners), times the learner's weight."""
    baselines: np.ndarray
    """(folds, learners, grid)."""
    folds: np.ndarray
    mixture: dict[str, float]

    def at(self, rows: np.ndarray | slice) -> np.ndarray:
        """(rows, grid). Ask for a batch at a time."""
        return np.einsum("rl,rlg->rg", self.risk[rows], self.baselines[self.folds[rows]])


def cross_fit(follow_up: FollowUp, learners: Mapping[str, Learner], folds: np.ndarray) -> Hazards:
    """Patients of the other arm get a hazard too: the one that they would have had in this arm."""
    if list(learners) == ["kaplan_meier"]:
        # Without covariates nothing can overfit, and the whole sample gives Kaplan-Meier exactly.
        baseline = follow_up.marginal[None, None]
        return Hazards(np.ones((len(folds), 1)), baseline, np.zeros_like(folds), {"kaplan_meier": 1.0})
    risk = np.empty((len(folds), len(learners)))
    baselines = np.empty((FOLDS, len(learners), follow_up.columns))
    for fold in range(FOLDS):
        held = folds == fold
        training = follow_up.members & ~held
        for position, learner in enumerate(learners.values()):
            fitted = relative_risk(learner(follow_up, training))
            risk[held, position] = fitted[held]
            baselines[fold, position] = follow_up.baseline(training, fitted)
    mixture = _mixture(follow_up, risk, baselines, folds) if len(learners) > 1 else np.ones(1)
    return Hazards(risk * mixture, baselines, folds, dict(zip(learners, mixture.tolist(), strict=True)))


def _mixture(follow_up: FollowUp, risk: np.ndarray, baselines: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Stacks on the likelihood of hazards that keep one shape within each cell."""
    rows = follow_up.members
    bounds = np.concatenate([np.zeros_like(baselines[..., :1]), baselines, baselines[..., -1:]], axis=-1)
    start, stop = (bounds[folds[rows], :, follow_up.cell[rows] + end] * risk[rows] for end in (0, 1))
    exposure = start + follow_up.passed[rows, None] * (stop - start)
    return stack((stop - start)[follow_up.observed[rows]], exposure.sum(axis=0))
