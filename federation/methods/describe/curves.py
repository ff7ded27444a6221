"""Kaplan-Meier curves from the sites' grouped counts: the actuarial estimator (Cutler and Ederer 1958)."""

from collections.abc import Sequence

import numpy as np

from federation.methods.describe.results import SurvivalCurve
from federation.methods.describe.steps import LifeTable
from federation.protocol.participants import Profile
from federation.stats.curves import Z_95, hazard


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
    spread = np.exp(np.minimum(Z_95 * hazard(np.sqrt(variance), -np.log(survival)), 50))
    base = min(profile.min_cell for profile, _ in sites)
    shown = np.rint(at_risk / base) * base
    # Follow-up often stops on a grid point, and the curve should not run on past it.
    points = len(times) - (len(times) > 2 and not events[-1] and not shown[-1])
    estimate, lower, upper = (
        [1.0, *np.round(survival**power, 4).tolist()][:points] for power in (1, spread, 1 / spread)
    )
    counts = [round(at_risk[0]), *np.minimum(shown[1:points], at_risk[0]).astype(int).tolist()]
    return SurvivalCurve(
        times=times[:points].tolist(),
        survival=estimate,
        lower=lower,
        upper=upper,
        at_risk=counts,
        rounded_to=base,
    )
