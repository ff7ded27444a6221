"""Baseline hazards as models store them: smooth, on a grid of round times, and so free of patients' times."""

import numpy as np

from federation.stats.likelihoods import CoxLikelihood
from federation.stats.time_grid import round_step, time_grid  # noqa: F401


def smooth_baseline(
    grid: np.ndarray,
    time: np.ndarray,
    event: np.ndarray,
    log_risk: np.ndarray | None = None,
    weight: np.ndarray | None = None,
    min_events: int = 5,
) -> np.ndarray:
    """Breslow's cumulative baseline hazard at each time of `grid`, which starts at zero.

    It is exact at knots that lie at least `min_events` events apart, and linear between them, so that no
    step marks one patient's event.
    """
    counted = event if weight is None else event & (weight > 0)
    passed = np.searchsorted(np.sort(time[counted]), grid, side="right")
    knots, closed = [0], 0
    for point in range(1, len(grid) - 1):
        if min(passed[point] - closed, passed[-1] - passed[point]) >= min_events:
            knots.append(point)
            closed = passed[point]
    # A long stretch without events ends the follow-up of many studies, and must stay flat. The last one
    # with events is rounded up to a power of two, which says only roughly where the last event fell.
    length = grid[max(np.searchsorted(passed, passed[-1]), knots[-1] + 1)] - grid[knots[-1]]
    end = grid[knots[-1]] + 2 ** np.ceil(np.log2(length))
    knots.append(min(len(grid) - 1, int(np.searchsorted(grid, end - 1e-9 * length))))
    log_risk = np.zeros(len(time)) if log_risk is None else log_risk
    order = np.argsort(time)
    kept = None if weight is None else weight[order]
    hazard = CoxLikelihood(time[order], event[order], kept).baseline(log_risk[order]).at(grid[knots])
    hazard[0] = 0.0
    # Few patients reach the end of the last stretch, so it takes the rate of the person-time that it has.
    opens, closes = grid[knots[-2:]]
    weight = np.ones(len(time)) if weight is None else weight
    risk = weight * np.exp(log_risk)
    exposure = risk @ (np.clip(time, opens, closes) - opens)
    if len(knots) > 2 and exposure > 0:
        hazard[-1] = hazard[-2] + weight @ (event & (time > opens)) / exposure * (closes - opens)
    return np.interp(grid, grid[knots], hazard)
