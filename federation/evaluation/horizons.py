"""The times at which a site scores its predictions.

Figures at day 30 and at day 31 would differ by the events of one day. So a site divides its events, in order
of time, into runs of `min_cell`, and scores at the end of the run that is nearest to the horizon. Figures at
any two horizons, in one round or in two, then are the same or differ by whole runs. Predictions are made for
that time too, so that moving it favours no model and leaves calibration as it is.
"""

from collections.abc import Sequence

import numpy as np

from federation.stats.hazards import Outcomes


def scoring_times(outcomes: Outcomes, horizons: Sequence[float], min_cell: int) -> np.ndarray:
    """For each horizon, a private time; NaN if too few events precede it or patients reach it."""
    events, times = np.sort(outcomes.time[outcomes.event]), np.sort(outcomes.time)

    def passed(at: np.ndarray) -> np.ndarray:
        return np.searchsorted(events, at, side="right")

    def reached(at: np.ndarray) -> np.ndarray:
        later = len(times) - np.searchsorted(times, at)
        return np.asarray(later - (passed(at) - np.searchsorted(events, at)) >= min_cell)

    ends, closed, through = [], 0, passed(events)
    while closed + min_cell <= len(events):
        ends.append(closed + min_cell - 1)
        closed = through[ends[-1]]
    usable, asked = events[ends][reached(events[ends])], np.array(horizons, dtype=np.float64)
    if not len(usable):
        return np.full(len(asked), np.nan)
    nearest = np.abs(passed(asked)[:, None] - passed(usable)).argmin(axis=1)
    return np.where((passed(asked) >= min_cell) & reached(asked), usable[nearest], np.nan)
