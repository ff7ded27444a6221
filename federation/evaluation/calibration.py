"""Calibration groups, the decision curve that follows from them, and the calibration slope."""

from collections.abc import Sequence

import numpy as np

from federation.evaluation.metrics import Status
from federation.evaluation.results import Calibration
from federation.evaluation.scores import Score
from federation.stats.efron import Contributions, EfronLikelihood
from federation.stats.hazards import Outcomes
from federation.stats.likelihoods import LogisticLikelihood, fit_ridge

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
    # Each period is a stratum of its own, with every patient but only its own events.
    rows, period = np.tile(order, by_period.shape[1]), np.arange(by_period.shape[1]).repeat(len(order))
    time, strata = outcomes.time[rows], folds[rows] * by_period.shape[1] + period
    scores = by_period[rows, period]
    if not any(np.ptp(scores[strata == each]) for each in np.flatnonzero(np.bincount(strata))):
        return None
    event = outcomes.event[rows] & (np.searchsorted(periods, time) == period)
    likelihood = EfronLikelihood(time, event, entry=outcomes.entry[rows], strata=strata)
    slope, information, _ = _fit_slope(likelihood, scores)
    return Score(slope, np.array([information**-0.5]))


def fine_gray_slope(outcomes: Outcomes, log_ratios: np.ndarray) -> Score | None:
    """The coefficient of the log ratio in Fine and Gray's model, with its robust standard error."""
    if not np.ptp(log_ratios):
        return None
    order = np.argsort(outcomes.time, kind="stable")
    time, event, entry = outcomes.time[order], outcomes.event[order], outcomes.entry[order]
    likelihood = EfronLikelihood(time, event, entry=entry, competing=outcomes.competing_event[order])
    slope, information, found = _fit_slope(likelihood, log_ratios[order])
    return Score(slope, likelihood.residuals(found)[:, 0] / information)


def _fit_slope(likelihood: EfronLikelihood, scores: np.ndarray) -> tuple[float, float, Contributions]:
    """By Newton's method, which bisects where it would overshoot. Gives the slope's information too."""
    Z = (scores - scores.mean())[:, None]
    slope, low, high = 1.0, -np.inf, np.inf
    for _ in range(50):
        found = likelihood.contributions(Z, slope * Z[:, 0])
        score = float(found.score.sum()) - SLOPE_PENALTY * slope
        information = max(float(np.vdot(Z, found.curvature)), 0) + SLOPE_PENALTY
        if score**2 / information < 1e-6:
            return slope + score / information, information, found
        low, high = (slope, high) if score > 0 else (low, slope)
        stride = 1 + abs(slope)
        slope += min(max(score / information, -stride), stride)
        slope = slope if low < slope < high else (low + high) / 2
    return slope, information, found


def logistic_slope(outcome: np.ndarray, probability: np.ndarray) -> Score | None:
    """The coefficient of the predicted log odds in a logistic model."""
    log_odds = logit(probability)
    if not np.ptp(log_odds):
        return None
    likelihood, Z = LogisticLikelihood(outcome), np.column_stack([np.ones(len(outcome)), log_odds])
    beta = fit_ridge(likelihood, Z, SLOPE_PENALTY, start=np.array([0.0, 1.0]), tolerance=1e-4)
    information = likelihood.hessian(Z @ beta, Z) + SLOPE_PENALTY * np.eye(2)
    return Score(float(beta[1]), np.sqrt(np.abs(np.linalg.inv(information)[1, 1:])))


def logit(probability: np.ndarray) -> np.ndarray:
    within = np.clip(probability, 1e-12, 1 - 1e-12)
    return np.asarray(np.log(within) - np.log1p(-within))


def net_benefit(groups: Calibration, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Net benefit (Vickers and Elkin 2006) of treating the groups at or above each risk, and of treating all.

    It is drawn from the released groups, since a curve over single patients steps at each one's outcome.
    """
    share = np.array(groups.share) / sum(groups.share)
    observed = np.array(groups.observed)
    gain = share * (observed - (1 - observed) * (thresholds / (1 - thresholds))[:, None])
    return (gain * (np.array(groups.predicted) >= thresholds[:, None])).sum(axis=1), gain.sum(axis=1)
