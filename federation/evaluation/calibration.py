"""Calibration groups at a site, and the decision curve that follows from them."""

from collections.abc import Callable

import numpy as np

from federation.evaluation.results import Calibration

MAX_GROUPS = 10
MIN_GROUP = 20


def calibrate(
    predicted: np.ndarray,
    case: np.ndarray,
    control: np.ndarray,
    observed: Callable[[np.ndarray], float],
    min_cell: int,
) -> Calibration:
    """Up to ten quantile groups, merged until each holds `min_cell` cases and as many controls.

    `observed(rows)` is the risk seen among those rows. Equal predictions share a group.
    """
    count = int(np.clip(len(predicted) // MIN_GROUP, 1, MAX_GROUPS))
    quantile = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    passed = np.cumsum([np.bincount(quantile, flag, count) for flag in (case, control)], axis=1).T
    ends, closed = [], np.zeros(2)
    for last, reached in enumerate(passed):
        if min(*(reached - closed), *(passed[-1] - reached)) >= min_cell:
            ends.append(last)
            closed = reached
    group = np.searchsorted(ends, quantile)
    members = [np.flatnonzero(group == index) for index in range(len(ends) + 1)]
    return Calibration(
        share=tuple(round(len(rows) / len(predicted), 2) for rows in members),
        predicted=tuple(_two_figures(predicted[rows].mean()) for rows in members),
        observed=tuple(_two_figures(observed(rows)) for rows in members),
    )


def _two_figures(risk: float) -> float:
    return float(f"{risk:.2g}")


def net_benefit(groups: Calibration, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Net benefit (Vickers and Elkin 2006) of treating the groups at or above each risk, and of treating all.

    It is drawn from the released groups, since a curve over single patients steps at each one's outcome.
    """
    share = np.array(groups.share) / sum(groups.share)
    observed = np.array(groups.observed)
    gain = share * (observed - (1 - observed) * (thresholds / (1 - thresholds))[:, None])
    return (gain * (np.array(groups.predicted) >= thresholds[:, None])).sum(axis=1), gain.sum(axis=1)
