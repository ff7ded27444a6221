"""Baseline hazards as models store them: smooth, on a grid of round times, and so free of patients' times."""

from collections.abc import Iterable

import numpy as np

from federation.stats.curves import nelson_aalen

MAX_POINTS = 250
EARLY_POINTS = 50
LAST_STEPS = 5


def round_step(at_least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least this."""
    power = 10.0 ** np.floor(np.log10(at_least))
    return float(next(power * digit for digit in (1, 2, 5, 10) if power * digit >= at_least))


def time_grid(follow_up: float, include: Iterable[float] = ()) -> np.ndarray:
    """Round times from zero that cover `follow_up`, with `include` added.

    They lie closer at the start, which holds most of the events when follow-up has a long tail.
    """
    step = round_step((follow_up or 1.0) / MAX_POINTS)
    # The grid ends on a coarser step, or in whole days it would end at the longest follow-up itself.
    steps = LAST_STEPS * (1 + int(follow_up / (LAST_STEPS * step)))
    decimals = max(0, 2 - int(np.floor(np.log10(step))))
    early = np.outer([0.2, 0.04], np.arange(EARLY_POINTS))
    grid = np.unique(np.round(step * np.append(early, np.arange(steps + 1)), decimals))
    return np.union1d(grid, [time for time in include if time <= grid[-1]])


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
    hazard = nelson_aalen(time, event, weight, log_risk).at(grid[knots])
    hazard[0] = 0.0
    # Few patients reach the end of the last stretch, so it takes the rate of the person-time that it has.
    opens, closes = grid[knots[-2:]]
    weight = np.ones(len(time)) if weight is None else weight
    risk = weight if log_risk is None else weight * np.exp(log_risk)
    exposure = risk @ (np.clip(time, opens, closes) - opens)
    if len(knots) > 2 and exposure > 0:
        hazard[-1] = hazard[-2] + weight @ (event & (time > opens)) / exposure * (closes - opens)
    return np.interp(grid, grid[knots], hazard)
