"""The log-rank test of several groups, as sums over patients, so that strata can add theirs up."""

import numpy as np
from scipy.special import chdtrc

from federation.stats.curves import times_before_entry
from federation.stats.kernels import kernel


def log_rank_rows(
    time: np.ndarray, event: np.ndarray, entry: np.ndarray, group: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three (patients, groups) arrays for one stratum, whose times ascend.

    The first marks each patient's group. The second's column sums are observed less expected events, and
    `first.T @ third` is their hypergeometric covariance, which allows for ties.
    """
    first = times_before_entry(time, entry) if entry.any() else np.zeros(len(time), dtype=np.int64)
    return _rows(time, event, first, group, groups)


@kernel
def _rows(
    time: np.ndarray, event: np.ndarray, first: np.ndarray, group: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    patients = len(time)
    joining = np.zeros((patients + 1, groups), dtype=np.int32)
    for row in range(patients):
        joining[first[row], group[row]] += 1
    # Up to each row's time: the hazard, each time's variance over those at risk, and that by group's share.
    running, at_risk, start = np.zeros((patients + 1, 2 + groups)), np.zeros(groups), 0
    while start < patients:
        stop, events, total = start, 0.0, 0.0
        while stop < patients and time[stop] == time[start]:
            events, stop = events + event[stop], stop + 1
        for each in range(groups):
            at_risk[each] += joining[start, each]
            total += at_risk[each]
        spread = events / total * (total - events) / max(total - 1, 1)
        for row in range(start, stop):
            running[row + 1, 0] = running[start, 0] + events / total
            running[row + 1, 1] = running[start, 1] + spread
            for each in range(groups):
                running[row + 1, 2 + each] = running[start, 2 + each] + spread * at_risk[each] / total
        for row in range(start, stop):
            at_risk[group[row]] -= 1
        start = stop

    members, excess = np.zeros((patients, groups)), np.zeros((patients, groups))
    covariance = np.empty((patients, groups))
    for row in range(patients):
        own, since = group[row], first[row]
        members[row, own] = 1
        excess[row, own] = event[row] - running[row + 1, 0] + running[since, 0]
        for each in range(groups):
            covariance[row, each] = running[since, 2 + each] - running[row + 1, 2 + each]
        covariance[row, own] += running[row + 1, 1] - running[since, 1]
    return members, excess, covariance


def chi_square(excess: np.ndarray, covariance: np.ndarray) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and p. The first group's figures follow from the others'."""
    varying = np.flatnonzero(np.diag(covariance) > 1e-6)[1:]
    variances, axes = np.linalg.eigh(((covariance + covariance.T) / 2)[np.ix_(varying, varying)])
    kept = variances > 1e-6
    statistic = float(((excess[varying] @ axes[:, kept]) ** 2 / variances[kept]).sum())
    return statistic, int(kept.sum()), float(chdtrc(kept.sum(), statistic))
