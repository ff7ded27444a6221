"""Asks for the sums at a few knots, and builds from them every arm's curve with its covariance.

A figure for every time, or for every pair of times, would tell who had an event. So between knots a curve
follows the shape of all sites' hazard, and its correlation over time is that of a Kaplan-Meier curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from federation.methods.causal.grid import choose_knots, merge_intervals
from federation.methods.causal.messages import CurvesRequest, Request, Side
from federation.methods.causal.patients import Unsupported
from federation.methods.causal.steps import sum_risks
from federation.protocol.releases import ExactTotal
from federation.protocol.sites import Sites

LEAST_SURVIVAL = 1e-3
TINY = 1e-18


@dataclass(frozen=True)
class Moments:
    """An estimate over cells: the control's curve on the grid, then each other arm's. A curve is 1 - risk."""

    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True)
class Curves:
    """What some sites have released, on the study's cumulative `hazard`."""

    total: ExactTotal
    knots: list[int]
    hazard: np.ndarray
    external: tuple[int, ...]

    @property
    def patients(self) -> float:
        return float(self.total["patients"][0])

    def risk(self, part: str = "risk") -> np.ndarray:
        """(arms, knots)."""
        return self.total[part].reshape(-1, len(self.knots)) / self.patients

    def survival(self, part: str = "risk") -> np.ndarray:
        """(arms, grid). Between knots, each arm's hazard is proportional to the study's."""
        at_knots = np.clip(1 - self.risk(part), LEAST_SURVIVAL, 1)
        passed = np.append(0, self.hazard[self.knots])
        return np.exp([np.interp(self.hazard, passed, np.append(0, np.log(arm))) for arm in at_knots])

    def covariance_by_time(self) -> np.ndarray:
        """(grid, arms, arms)."""
        risk, patients, survival = self.risk(), self.patients, self.survival()
        # External controls stand outside the population, so they are not centred at its mean.
        inside = risk.copy()
        if self.external:
            inside[list(self.external)] = self.risk("population")
        variance = (self.risk("square") - risk * (2 * inside - risk)) / (patients - 1)
        binomial = np.maximum(survival * (1 - survival), TINY)
        inflation = np.maximum(variance, TINY) / np.maximum(binomial[:, self.knots], 0.5 / patients)
        between = np.array([np.interp(self.hazard, self.hazard[self.knots], arm) for arm in inflation])
        variances = between * binomial
        variances[:, self.knots] = np.maximum(variance, TINY)

        mixed = np.outer(risk[:, -1], inside[:, -1] - risk[:, -1] / 2)
        by_time = self.through_confounders(self.total["between arms"] / patients - mixed - mixed.T)
        arms = np.arange(len(risk))
        by_time[:, arms, arms] = variances.T
        return nearest_covariance(by_time) * self.total.variance_factor

    def through_confounders(self, at_last: np.ndarray) -> np.ndarray:
        """(grid, arms, arms) from patients' covariance at the last knot, as under proportional hazards."""
        survival = self.survival()
        slope = (survival * np.log(survival)).T
        slope = slope / np.minimum(slope[-1], -TINY)
        return np.asarray(at_last / (self.patients - 1) * slope[:, :, None] * slope[:, None, :])

    def over_cells(self, by_time: np.ndarray) -> np.ndarray:
        """(cells, cells), with these (grid, arms, arms) blocks on its diagonal."""
        greenwood = np.diagonal(self.covariance_by_time(), axis1=1, axis2=2) / self.survival().T ** 2
        spread = np.log(np.maximum.accumulate(np.maximum(greenwood, TINY))).mean(axis=1) / 2
        root = square_root(by_time)
        blocks = np.einsum("sac,tcb->asbt", root, root) * np.exp(-np.abs(spread[:, None] - spread))[:, None]
        return np.asarray(blocks.reshape(root.shape[0] * root.shape[1], -1))

    def moments(self) -> Moments:
        return Moments(self.survival().ravel(), self.over_cells(self.covariance_by_time()))


def square_root(covariance: np.ndarray) -> np.ndarray:
    """The symmetric root, which does not depend on the signs that a machine gives to eigenvectors."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray((axes * np.sqrt(np.maximum(variances, 0))[..., None, :]) @ axes.swapaxes(-1, -2))


def nearest_covariance(matrix: np.ndarray) -> np.ndarray:
    root = square_root((matrix + matrix.swapaxes(-1, -2)) / 2)
    return np.asarray(root @ root)


def ask_curves(
    sites: Sites,
    names: Sequence[str],
    request: Request,
    hazard: np.ndarray,
    events: float,
    *,
    within: Sequence[int] | None = None,
    subgroup: tuple[str, Side] | None = None,
) -> Curves:
    """Curves at as many knots as `events` can carry, and only `within` these. Raises `Unsupported`.

    Each arm and knot gives a mean and a variance, and each of those needs the policy's events for a term.
    """
    question, grid = request.question, request.question.grid
    most = int(events // (2 * sites.members.events_per_term * len(question.arms)))
    first, then = (grid.requested, grid.further) if within is None else (within, ())
    knots = choose_knots(hazard, list(first), list(then), most)
    while True:
        asked = CurvesRequest(request=request, knots=tuple(knots), subgroup=subgroup)
        total = sites.total(sum_risks, asked, only=names)
        small = np.asarray(total.small["events"].any(axis=0))
        if total.arrays:
            # Before an arm's first event there is nothing to tell its variance from.
            small = np.asarray(total["events"][..., 0].cumsum(axis=1).min(axis=0) == 0)
            if not small.any():
                return Curves(total, knots, hazard, question.external)
        if total.overlaps:
            raise Unsupported("it differs by only a few patients from another subgroup")
        if len(knots) == 1:
            raise Unsupported(
                f"it has too few events: a curve needs {sites.members.min_cell} in each arm by time "
                f"{grid.times[-1]:g}, and {total.needed} in all"
            )
        knots = merge_intervals(knots, small, grid.requested.tolist()) if small.any() else knots[-1:]
