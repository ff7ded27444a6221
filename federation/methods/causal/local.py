"""The work that the target and a source both do on their own patients."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from federation.methods.causal.grid import Knots, place_knots
from federation.methods.causal.hazards import FollowUp, Hazards, Learner, cross_fit
from federation.methods.causal.influence import Residuals
from federation.methods.causal.learners import Cox, Forest, kaplan_meier
from federation.methods.causal.messages import Question, block_diagonal
from federation.methods.causal.patients import ARMS, MIN_FOLLOWED, Patients, Unsupported
from federation.methods.causal.propensity import fit_propensity
from federation.protocol.changes import Timeline
from federation.protocol.site import Site
from federation.study.policy import Policy

MAX_EXTREME_SHARE = 1 / 3


@dataclass(frozen=True)
class ArmFit:
    knots: Knots
    events: FollowUp
    censoring: Hazards
    residuals: Residuals


class LocalFit:
    """A site's treatment and censoring models and its knots. Raises `Unsupported` if it can have none.

    `density_ratio` weights the site's patients to the target's.
    """

    def __init__(
        self, patients: Patients, question: Question, policy: Policy, density_ratio: np.ndarray
    ) -> None:
        self.patients, self.question, self.policy = patients, question, policy
        self.density_ratio = density_ratio
        self.grid = question.grid
        self._cells = patients.cells(self.grid.extended)
        self._followed = [self._last_followed(arm) for arm in (0, 1)]
        self.propensity = fit_propensity(patients, question.models)
        self.extreme_share = float(density_ratio @ self.propensity.extreme) / len(patients)
        if self.extreme_share > MAX_EXTREME_SHARE:
            raise Unsupported(
                "positivity fails: for over a third of patients the confounders all but decide the "
                "treatment; keep to patients who could have had either, and to confounders measured before it"
            )
        self.weight = density_ratio * self.propensity.weight
        self.knots = [self._knots(arm) for arm in (0, 1)]
        self.times = self.grid.extended[: max(each.positions[-1] for each in self.knots) + 1]
        """The grid, and the later times that its knots need."""

    @cached_property
    def arms(self) -> list[ArmFit]:
        """The costly part, which refuses nothing."""
        return [self._fit(arm, self.knots[arm]) for arm in (0, 1)]

    def learners(self) -> dict[str, Learner]:
        Z = self.patients.Z
        if not Z.size:
            return {"kaplan_meier": kaplan_meier}
        if self.question.models == "cox":
            return {"cox": Cox(Z)}
        return {
            "kaplan_meier": kaplan_meier,
            "cox": Cox(Z),
            "forest": Forest(self.patients, self.policy.min_cell),
        }

    @property
    def fill(self) -> np.ndarray:
        """(cells, both arms' `times`): from curves that start at zero to what may be released of them."""
        return block_diagonal(*(arm.knots.fill(len(self.times)) for arm in self.arms))

    def bridge(self, covariance: np.ndarray) -> np.ndarray:
        """The covariance that `fill` hides, given that of the curves it reads."""
        halves = slice(len(self.times)), slice(len(self.times), None)
        return block_diagonal(
            *(arm.knots.bridge(covariance[half, half]) for arm, half in zip(self.arms, halves, strict=True))
        )

    @property
    def smallest_cell(self) -> int:
        """The fewest events between two knots, or patients followed past an arm's last knot."""
        return min(
            min(arm.knots.fewest_events, int((self._cells[rows] > arm.knots.positions[-1]).sum()))
            for arm, rows in zip(self.arms, self.patients.arms, strict=True)
        )

    def _last_followed(self, arm: int) -> int:
        """The last position of the extended grid that enough of the arm's patients outlive."""
        needed = max(MIN_FOLLOWED, self.policy.min_cell)
        last = int(self._cells[self.patients.arms[arm][-needed]]) - 1
        if last < len(self.grid) - 1:
            remedy = (
                f"ask for times up to {self.grid.times[last]:.6g}" if last >= 0 else "check the time unit"
            )
            raise Unsupported(
                f"time {self.grid.times[-1]:g} is past its follow-up, with fewer than {needed} {ARMS[arm]} "
                f"patients still at risk; {remedy}"
            )
        return last

    def _knots(self, arm: int) -> Knots:
        events = self.patients.event & (self.patients.treated == arm)
        knots = place_knots(
            self.grid, self._cells[events], self.weight[events], self._followed[arm], self.policy.min_cell
        )
        if knots is None:
            raise Unsupported(
                f"its {ARMS[arm]} arm has too few events for a curve: it needs {self.policy.min_cell}, "
                "with none that outweighs the others"
            )
        return knots

    def _fit(self, arm: int, knots: Knots) -> ArmFit:
        events, censorings = (FollowUp(self.patients, arm, self.times, flag) for flag in (False, True))
        censoring = cross_fit(censorings, self.learners(), self.patients.folds)
        return ArmFit(
            knots, events, censoring, Residuals(events, censorings, censoring, self.propensity.weight)
        )


def fit_locally(site: Site, question: Question, density_ratio: Callable[[Patients], np.ndarray]) -> LocalFit:
    """A fit whose knots lie no event, or `min_cell` events, from those of the cohort's earlier questions.

    Dropping the knots that lie closer could leave a curve without any. Instead the few events between are
    moved across the new time, which then counts the same events as the earlier one.
    """
    patients, times = Patients.of(site, question), question.grid.extended
    events = [rows[patients.event[rows]] for rows in patients.arms]
    timelines = [
        Timeline(site, f"causal {question.treatment} {level}", patients.time[rows])
        for level, rows in zip((1 - question.treated, question.treated), events, strict=True)
    ]
    fit = LocalFit(patients, question, site.policy, density_ratio(patients))
    knots = [times[own.positions] for own in fit.knots]
    if any(timeline.clashes(time) for timeline, own in zip(timelines, knots, strict=True) for time in own):
        stand_ins = np.array([[(each.clashes(time) or [time])[0] for time in times] for each in timelines])
        opens, closes = np.append(0.0, np.nextafter(times, np.inf)), np.append(times, np.inf)
        moved = patients.time.copy()
        for timeline, rows, counted_to in zip(timelines, events, stand_ins, strict=True):
            cell = np.searchsorted(timeline.passed(counted_to), np.arange(len(rows)), side="right")
            moved[rows] = np.clip(moved[rows], opens[cell], closes[cell])
        patients = patients.with_times(moved)
        fit = LocalFit(patients, question, site.policy, density_ratio(patients))
        knots = [counted_to[arm.knots.positions] for counted_to, arm in zip(stand_ins, fit.arms, strict=True)]
    for timeline, own in zip(timelines, knots, strict=True):
        timeline.add(own)
    return fit
