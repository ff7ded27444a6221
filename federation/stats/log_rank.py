"""The log-rank test of several groups, as sums over patients, so that strata can add theirs up."""

import numpy as np
from scipy.special import chdtrc

from federation.stats.curves import RiskTable, hazard, tail_sums, times_before_entry


def log_rank_rows(
    time: np.ndarray, event: np.ndarray, entry: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two (patients, groups) arrays for one stratum, from each patient's indicators of their group.

    The first's column sums are observed less expected events. `members.T @ second` is their hypergeometric
    covariance, which allows for ties.
    """
    if not len(time):
        return members.copy(), members.copy()
    table = RiskTable.of(time, event, entry=entry)
    first, size = times_before_entry(table.times, entry), len(table.times) + 1
    changes = [
        np.bincount(table.index + 1, each, size) - np.bincount(first, each, size) for each in members.T
    ]
    shares = tail_sums(np.column_stack(changes))[1:] / table.at_risk[:, None]
    rate = table.events / table.at_risk
    spread = rate * hazard(table.at_risk - table.events, table.at_risk - 1)

    def while_at_risk(values: np.ndarray) -> np.ndarray:
        running = np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, axis=0)])
        return np.asarray(running.take(table.index + 1, axis=0) - running.take(first, axis=0))

    excess = members * (event - while_at_risk(rate))[:, None]
    return excess, members * while_at_risk(spread)[:, None] - while_at_risk(spread[:, None] * shares)


def chi_square(excess: np.ndarray, covariance: np.ndarray) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and p. The first group's figures follow from the others'."""
    varying = np.flatnonzero(np.diag(covariance) > 1e-6)[1:]
    variances, axes = np.linalg.eigh(((covariance + covariance.T) / 2)[np.ix_(varying, varying)])
    kept = variances > 1e-6
    statistic = float(((excess[varying] @ axes[:, kept]) ** 2 / variances[kept]).sum())
    return statistic, int(kept.sum()), float(chdtrc(kept.sum(), statistic))
