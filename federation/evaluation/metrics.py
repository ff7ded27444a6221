"""Discrimination and error of predictions, under censoring, competing events and delayed entry.

Patients are weighted by the inverse of their chance of being uncensored, from the reverse Kaplan-Meier curve
of the time since entry. At a tie, events come before censorings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from federation.evaluation.scores import Score, concordance_score, ratio_score
from federation.stats.concordance import entry_stages, time_stages
from federation.stats.curves import censoring_survival
from federation.stats.hazards import Outcomes

MIN_CASES = 5
"""Fewer give no usable estimate, whatever the policy allows."""


def harrell(outcomes: Outcomes, risk: np.ndarray, folds: np.ndarray) -> Score | None:
    """Each event against those at risk at its time. A competing event ends a patient's time at risk."""
    stage, entered = time_stages(outcomes.time, outcomes.event), entry_stages(outcomes.time, outcomes.entry)
    return concordance_score(stage, risk, 1.0 * outcomes.event, np.ones(len(risk)), folds, entered)


def uno(outcomes: Outcomes, status: "Status", risk: np.ndarray, folds: np.ndarray) -> Score | None:
    """The same pairs up to the time of `status`, weighted for censoring. Not for delayed entry."""
    as_case = (status.weight * status.case) ** 2
    return concordance_score(
        time_stages(outcomes.time, outcomes.event), risk, as_case, np.ones(len(risk)), folds
    )


@dataclass(frozen=True)
class Status:
    """Who is known to have had the event by some time, and who is known not to have."""

    case: np.ndarray
    control: np.ndarray
    """Followed to that time, or had a competing event before it."""
    eligible: np.ndarray
    """Entered before that time, and near enough to it that follow-up could have lasted until then."""
    weight: np.ndarray
    """Zero for a patient who is neither a case nor a control."""
    observed: Callable[[np.ndarray], float]
    """The risk among the patients of a mask. Without delayed entry it is Aalen and Johansen's estimate."""

    @classmethod
    def binary(cls, outcome: np.ndarray) -> Self:
        everybody = np.ones(len(outcome), dtype=bool)
        return cls(outcome, ~outcome, everybody, 1.0 * everybody, lambda rows: float(outcome[rows].mean()))

    @classmethod
    def at(cls, outcomes: Outcomes, horizon: float) -> Self:
        time, entry, ended = outcomes.time, outcomes.entry, outcomes.event | outcomes.competing_event
        followed, window = time - entry, horizon - entry
        eligible = (entry == 0) | ((window > 0) & (window <= np.sort(followed)[-MIN_CASES:][0]))
        case = eligible & outcomes.event & (time <= horizon)
        # Follow-up often stops at the horizon itself; whoever is censored just then has survived it.
        control = eligible & ~case & (ended | (time >= horizon))

        def weights(rows: np.ndarray) -> np.ndarray:
            uncensored = censoring_survival(followed[rows], ended[rows])
            known = (case | control)[rows]
            return np.asarray(
                known / np.where(known, uncensored.before(np.minimum(followed, window)[rows]), 1)
            )

        weight = np.zeros(len(time))
        weight[eligible] = weights(eligible)
        return cls(case, control, eligible, weight, lambda rows: float(np.mean(weights(rows) * case[rows])))

    @property
    def cases(self) -> int:
        """The number of patients with the rarer status."""
        return int(min(self.case.sum(), self.control.sum()))

    def auc(self, risk: np.ndarray, folds: np.ndarray) -> Score | None:
        return concordance_score(~self.case, risk, self.weight * self.case, self.weight * self.control, folds)

    def brier(self, probability: np.ndarray) -> Score | None:
        return self.mean((self.case - probability) ** 2)

    def observed_over_expected(self, probability: np.ndarray) -> Score | None:
        return ratio_score(self.weight * self.case, self.eligible * probability)

    def net_benefit(self, treated: np.ndarray, threshold: float) -> Score | None:
        """Vickers and Elkin (2006): true positives, less false ones weighted by the threshold's odds."""
        return self.mean(treated * np.where(self.case, 1, -threshold / (1 - threshold)))

    def mean(self, values: np.ndarray) -> Score | None:
        """Over the eligible patients, of values that are known only for cases and controls."""
        return ratio_score(self.weight * values, 1.0 * self.eligible)
