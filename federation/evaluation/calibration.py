"""Calibration groups, the decision curve that follows from them, and the calibration slope."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from federation.evaluation.metrics import Status
from federation.evaluation.results import Calibration
from federation.evaluation.scores import Score
from federation.stats.hazards import Outcomes
from federation.stats.likelihoods import CoxLikelihood, Likelihood, LogisticLikelihood, fit_ridge
from federation.stats.partial_likelihood import RiskSets

MAX_GROUPS = 10
MIN_GROUP = 20
SLOPE_PENALTY = 1e-6
"""Keeps the slope finite, with a huge standard error, when the score separates the outcomes."""


def risk_groups(predicted: np.ndarray, status: Status, min_cell: int) -> np.ndarray:
    """Each patient's group: up to ten quantiles, merged until each has `min_cell` cases and as many controls.

    Equal predictions share a group, and patients who are not `status.eligible` have the group -1.
    """
    count = int(np.clip(status.eligible.sum() // MIN_GROUP, 1, MAX_GROUPS))
    cuts = np.quantile(predicted[status.eligible], np.arange(1, count) / count)
    quantile = np.searchsorted(cuts, predicted)
    passed = np.cumsum(
        [np.bincount(quantile, flag, count) for flag in (status.case, status.control)], axis=1
    ).T
    ends, closed = [], np.zeros(2)
    for last, reached in enumerate(passed):
        if min(*(reached - closed), *(passed[-1] - reached)) >= min_cell:
            ends.append(last)
            closed = reached
    return np.where(status.eligible, np.searchsorted(ends, quantile), -1)


def calibration_of(group: np.ndarray, predicted: np.ndarray, status: Status) -> Calibration:
    members = [group == index for index in range(group.max() + 1)]
    return Calibration(
        share=tuple(rows.sum() / status.eligible.sum() for rows in members),
        predicted=tuple(predicted[rows].mean() for rows in members),
        observed=tuple(map(status.observed, members)),
    )


def cox_slope(
    outcomes: Outcomes, log_ratios: np.ndarray, folds: np.ndarray, periods: Sequence[float] = ()
) -> Score | None:
    """The coefficient of the log ratio in a Cox model, stratified by fold since each has its own model.

    `log_ratios` has a column for each period, if there are times at which they change.
    """
    order, by_period = np.argsort(outcomes.time, kind="stable"), log_ratios.reshape(len(folds), -1)
    period_of = np.searchsorted(periods, outcomes.time)
    parts, scores = [], []
    for fold, period in product(np.unique(folds), range(by_period.shape[1])):
        rows = order[folds[order] == fold]
        event = (outcomes.event & (period_of == period))[rows]
        parts.append(CoxLikelihood(outcomes.time[rows], event, entry=outcomes.entry[rows]))
        scores.append(by_period[rows, period])
    if not any(map(np.ptp, scores)):
        return None
    ends = pairwise(np.cumsum([0, *map(len, scores)]))
    strata = [(slice(*bounds), part) for bounds, part in zip(ends, parts, strict=True)]
    return _last_coefficient(_Stratified(strata), np.concatenate(scores)[:, None])


def fine_gray_slope(outcomes: Outcomes, log_ratios: np.ndarray) -> Score | None:
    """The coefficient of the log ratio in Fine and Gray's model, with its robust standard error."""
    from scipy.optimize import minimize_scalar

    if not np.ptp(log_ratios):
        return None
    order = np.argsort(outcomes.time, kind="stable")
    time, event, entry = outcomes.time[order], outcomes.event[order], outcomes.entry[order]
    risk_sets = RiskSets(time, event, entry=entry, competing=outcomes.competing_event[order])
    Z = (log_ratios - log_ratios.mean())[order, None]

    def loss(slope: float) -> float:
        return SLOPE_PENALTY * slope**2 / 2 - risk_sets.contributions(Z, slope * Z[:, 0]).log_likelihood.sum()

    slope = minimize_scalar(loss).x
    found = risk_sets.contributions(Z, slope * Z[:, 0])
    return Score(
        float(slope), risk_sets.residuals(found)[:, 0] / (np.vdot(Z, found.curvature) + SLOPE_PENALTY)
    )


def logistic_slope(outcome: np.ndarray, probability: np.ndarray) -> Score | None:
    """The coefficient of the predicted log odds in a logistic model."""
    log_odds = logit(probability)
    if not np.ptp(log_odds):
        return None
    return _last_coefficient(LogisticLikelihood(outcome), np.column_stack([np.ones(len(outcome)), log_odds]))


def logit(probability: np.ndarray) -> np.ndarray:
    within = np.clip(probability, 1e-12, 1 - 1e-12)
    return np.asarray(np.log(within) - np.log1p(-within))


def _last_coefficient(likelihood: Likelihood, Z: np.ndarray) -> Score:
    beta = fit_ridge(likelihood, Z, SLOPE_PENALTY, start=np.eye(Z.shape[1])[-1], tolerance=1e-4)
    information = likelihood.hessian(Z @ beta, Z) + SLOPE_PENALTY * np.eye(len(beta))
    return Score(float(beta[-1]), np.sqrt(np.abs(np.linalg.inv(information)[-1, -1:])))


@dataclass(frozen=True)
class _Stratified:
    parts: list[tuple[slice, CoxLikelihood]]
    """Each stratum's rows, and their likelihood."""

    def loss(self, f: np.ndarray) -> float:
        return sum(part.loss(f[rows]) for rows, part in self.parts)

    def residuals(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        residuals, curvature = np.empty((2, len(f)))
        for rows, part in self.parts:
            residuals[rows], curvature[rows] = part.residuals(f[rows])
        return residuals, curvature

    def hessian(self, f: np.ndarray, Z: np.ndarray) -> np.ndarray:
        return np.asarray(sum(part.hessian(f[rows], Z[rows]) for rows, part in self.parts))


def net_benefit(groups: Calibration, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Net benefit (Vickers and Elkin 2006) of treating the groups at or above each risk, and of treating all.

    It is drawn from the released groups, since a curve over single patients steps at each one's outcome.
    """
    share = np.array(groups.share) / sum(groups.share)
    observed = np.array(groups.observed)
    gain = share * (observed - (1 - observed) * (thresholds / (1 - thresholds))[:, None])
    return (gain * (np.array(groups.predicted) >= thresholds[:, None])).sum(axis=1), gain.sum(axis=1)
