"""What the pooled rows give, which no study computes, to judge federated answers by."""

import numpy as np

from federation.stats.curves import Curve, RiskTable, hazard


def kaplan_meier(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray | None = None, entry: np.ndarray | None = None
) -> Curve:
    table = RiskTable.of(time, event, weight, entry)
    return Curve(table.times, np.cumprod(1 - hazard(table.events, table.at_risk)), 1.0)


def aalen_johansen(
    time: np.ndarray,
    event: np.ndarray,
    competing: np.ndarray,
    weight: np.ndarray | None = None,
    entry: np.ndarray | None = None,
) -> Curve:
    """The cumulative incidence of the event. Without competing events it is one minus Kaplan-Meier."""
    table = RiskTable.of(time, event, weight, entry)
    free = kaplan_meier(time, event | competing, weight, entry).before(table.times)
    return Curve(table.times, np.cumsum(free * hazard(table.events, table.at_risk)), 0.0)
