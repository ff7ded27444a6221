"""Kaplan-Meier curves from the sites' grouped counts: the actuarial estimator (Cutler and Ederer 1958)."""

from collections.abc import Sequence

import numpy as np

from federation.describe.results import SurvivalCurve
from federation.describe.steps import LifeTable
from federation.roster import Profile
from federation.survival.curves import hazard

Z = 1.959964


def survival_curve(sites: Sequence[tuple[Profile, LifeTable]]) -> SurvivalCurve:
    """The curve of these sites' patients together, each site's being censored where its table ends.

    Counts are spread evenly within a site's interval. The band is Greenwood's on the log-log scale,
    widened by the most variance that rounding a count can add.
    """
    grids = [np.round(table.step * np.arange(len(table.events) + 1), 9) for _, table in sites]
    times = np.unique(np.concatenate(grids))
    events, exposed, rounding = np.zeros((3, len(times) - 1))
    at_risk = np.zeros(len(times))
    for (profile, table), grid in zip(sites, grids, strict=True):
        points = int(np.searchsorted(times, grid[-1])) + 1
        died, lost = (
            np.interp(times[:points], grid, np.append(0, np.cumsum(counts)))
            for counts in (table.events, table.censored)
        )
        remaining = np.maximum(profile.patients - died - lost, 0)
        at_risk[:points] += remaining
        events[: points - 1] += np.diff(died)
        exposed[: points - 1] += remaining[:-1] - np.diff(lost) / 2
        rounding[: points - 1] += (profile.min_cell**2 - 1) / 4

    # Rounding up can leave more events than patients, and a curve at zero would have no band.
    exposed = np.maximum(exposed, events + 1)
    survival = np.cumprod(1 - hazard(events, exposed))
    variance = np.cumsum(hazard(events, exposed * (exposed - events))) + rounding / (exposed - events) ** 2
    spread = np.exp(np.minimum(Z * hazard(np.sqrt(variance), -np.log(survival)), 50))
    base = min(profile.min_cell for profile, _ in sites)
    shown = np.rint(at_risk / base) * base
    return SurvivalCurve(
        times=times.tolist(),
        survival=_from_one(survival),
        lower=_from_one(survival**spread),
        upper=_from_one(survival ** (1 / spread)),
        at_risk=[round(at_risk[0]), *np.minimum(shown[1:], at_risk[0]).astype(int).tolist()],
    )


def _from_one(values: np.ndarray) -> list[float]:
    return [1.0, *np.round(values, 4).tolist()]
