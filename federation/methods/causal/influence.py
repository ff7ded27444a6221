"""Each patient's doubly robust risk in each arm. Only sums of these leave a site."""

from collections.abc import Mapping

import numpy as np

from federation.methods.causal.hazards import FollowUp, Hazards, Learner, cross_fit
from federation.methods.causal.patients import CENSORED, COMPETING, EVENT, Patients
from federation.stats.curves import hazard

BATCH = 4096
MAX_HAZARD = 20.0
MAX_CENSORING_RATIO = 20.0
"""No patient's censoring weight is more than this many times the arm's Kaplan-Meier one."""


class ArmModel:
    """One arm's models: of the event, of any competing event, and of censoring.

    With W(u) = 1{not censored before u} / G(u-), stopped at either event, a patient's outcome corrected for
    censoring is

        1{event by t} W(t) - integral to t of (F(t) - F(u)) / S(u) dW(u),

    for the modelled risk F and event-free survival S. Its mean is the true risk if G is right, or if F and S
    are. W uses each patient's exact time, so a right G leaves no bias however coarse the grid.
    """

    def __init__(
        self,
        patients: Patients,
        arm: int,
        learners: Mapping[str, Learner],
        given: tuple[Hazards, Hazards] | None = None,
    ) -> None:
        """`given` are the event's and the competing event's hazards, if the site is not to fit them."""
        events, competing, censorings = (
            FollowUp(patients, arm, ending) for ending in (EVENT, COMPETING, CENSORED)
        )
        self._events, self._censorings, self._ended = events, censorings, events.observed | competing.observed
        self.event, self._competing = given or (cross_fit(events, learners), cross_fit(competing, learners))
        self.censoring = cross_fit(censorings, learners)
        cell = events.cell[censorings.observed]
        passed = np.bincount(cell, events.passed[censorings.observed], events.columns)
        count = np.bincount(cell, minlength=events.columns)
        # The models are read where the cell's censorings fall on average, which is exact for tied times.
        self._read_at = np.where(count > 0, hazard(passed, count), 0.5)

    def risks(self, knots: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """(patients, knots) twice: the modelled risk, and the residual of the arm's own patients."""
        modelled, residual = np.zeros((2, len(self._ended), len(knots)))
        for start in range(0, len(modelled), BATCH):
            batch = slice(start, start + BATCH)
            own = self.event.at(batch)
            total = own + self._competing.at(batch)
            share = hazard(_steps(own, 0.0), _steps(total, 0.0))
            total = np.minimum(total, MAX_HAZARD)
            risk = np.cumsum(-share * _steps(np.exp(-total), 1.0), axis=1)
            modelled[batch] = risk[:, knots]
            rows = np.flatnonzero(self._events.members[batch])
            corrected = self._corrected(start + rows, total[rows], share[rows], risk[rows])
            residual[start + rows] = (corrected - risk[rows])[:, knots]
        return modelled, residual

    def _corrected(
        self, rows: np.ndarray, total: np.ndarray, share: np.ndarray, risk: np.ndarray
    ) -> np.ndarray:
        events, censorings = self._events, self._censorings
        cell = events.cell[rows]
        outlived = np.arange(events.columns) < cell[:, None]
        censoring = np.minimum(self.censoring.at(rows), censorings.marginal + np.log(MAX_CENSORING_RATIO))
        at_cell = np.arange(len(rows)), np.minimum(cell, events.columns - 1)
        at_end = censoring[at_cell] - (1 - censorings.passed[rows]) * _steps(censoring, 0.0)[at_cell]
        W = np.where(outlived, np.exp(censoring), (self._ended[rows] * np.exp(at_end))[:, None])

        free = np.exp((1 - self._read_at) * _steps(total, 0.0) - total)
        so_far = risk - share * (free - np.exp(-total))
        change = _steps(W, 1.0) / free
        integral = risk * np.cumsum(change, axis=1) - np.cumsum(change * so_far, axis=1)
        return np.asarray((events.observed[rows, None] & ~outlived) * W - integral)


def _steps(curves: np.ndarray, start: float) -> np.ndarray:
    steps = curves - start
    np.subtract(curves[:, 1:], curves[:, :-1], out=steps[:, 1:])
    return steps
