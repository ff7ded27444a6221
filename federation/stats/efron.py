"""Cox's partial likelihood with Efron's ties, as each patient's contribution to a regression's sums.

It equals R's `coxph`, and costs a pass over a design matrix that the losses in `likelihoods` do without.
It has delayed entry, strata, and Fine and Gray's weights for competing events. Rows censored at t still count
as at risk at t. A row is at risk after its entry, or from the very start if that is zero.
"""

from typing import NamedTuple

import numpy as np

from federation.stats.curves import RiskTable, times_before_entry
from federation.stats.kernels import kernel

LARGEST = 150.0
"""Linear predictors are held within this of zero, so that a squared risk stays finite."""
LARGEST_WITH_ENTRY = 18.0
"""Late entrants are subtracted from earlier risk sets, which must leave some digits of the others' risk."""


class Contributions(NamedTuple):
    """A row for each patient. The first two add up to what they name."""

    log_likelihood: np.ndarray
    score: np.ndarray
    curvature: np.ndarray
    """The information matrix is `Z.T @ curvature`."""


class _Stratum(NamedTuple):
    rows: np.ndarray
    first: np.ndarray
    last: np.ndarray
    """A row is at risk at the event times from `first` up to, but without, `last`."""
    events: np.ndarray
    bounds: np.ndarray
    """The rows `events[bounds[k] : bounds[k + 1]]` have their event at the k-th time."""
    observable: np.ndarray
    """At each event time, the chance of being under observation, up to a factor. Only for Fine-Gray."""
    stays: np.ndarray
    """For each row, one over that chance at its competing event, or zero if it has none."""


class EfronLikelihood:
    """For rows that ascend in time within each stratum.

    Args:
        time: when follow-up ended.
        event: whether it ended with the event.
        rows: a mask of the patients who take part. The others contribute zeros.
        entry: when each patient came under observation.
        strata: a whole number for each patient.
        competing: who had a competing event and, as in Fine and Gray's model, stays in later risk sets.
    """

    def __init__(
        self,
        time: np.ndarray,
        event: np.ndarray,
        *,
        rows: np.ndarray | None = None,
        entry: np.ndarray | None = None,
        strata: np.ndarray | None = None,
        competing: np.ndarray | None = None,
    ) -> None:
        entry = np.zeros(len(time)) if entry is None else entry
        taken = np.arange(len(time)) if rows is None else np.flatnonzero(rows)
        groups = [taken]
        if strata is not None:
            taken = taken[np.argsort(strata[taken], kind="stable")]
            groups = np.split(taken, np.flatnonzero(np.diff(strata[taken])) + 1)
        self._strata = [_stratum(own, time, event, entry, competing) for own in groups if event[own].any()]
        self._largest = LARGEST_WITH_ENTRY if entry.any() else LARGEST

    def contributions(
        self, Z: np.ndarray, eta: np.ndarray, weight: np.ndarray | None = None
    ) -> Contributions:
        """The log likelihood and the score have a row for each event, and zeros for other patients.

        Args:
            Z: (patients, terms), in row-major order.
            eta: the linear predictor, which is near zero for a typical patient.
            weight: a function of time, at each patient's own, that multiplies the derivatives of risk sets.
        """
        eta = np.clip(eta, -self._largest, self._largest)
        found = Contributions(np.zeros(len(Z)), np.zeros(Z.shape), np.zeros(Z.shape))
        risk = np.exp(eta)
        for stratum in self._strata:
            sums = _risk_set_sums(Z, risk, stratum)
            _take_events(Z, eta, risk, np.empty(0) if weight is None else weight, stratum, sums, *found)
            _add_exposure(Z, risk, stratum, sums, found.curvature)
        return found

    @staticmethod
    def residuals(found: Contributions) -> np.ndarray:
        """Lin and Wei's score residuals, whose outer products make the robust variance."""
        return np.asarray(found.score - found.curvature)


def _stratum(
    rows: np.ndarray, time: np.ndarray, event: np.ndarray, entry: np.ndarray, competing: np.ndarray | None
) -> _Stratum:
    events = rows[event[rows]]
    starts = np.flatnonzero(np.diff(time[events], prepend=-1))
    times = time[events[starts]]
    observable = stays = np.empty(0)
    if competing is not None and competing[rows].any():
        # The chances of having entered and not been censored multiply to those at risk over Kaplan-Meier.
        table = RiskTable.of(time[rows], (event | competing)[rows], entry=entry[rows])
        # Half a patient survives a risk set that fails whole, or later entrants would weigh infinitely.
        surviving = np.maximum(table.at_risk - table.events, 0.5) / table.at_risk
        chance = table.at_risk / np.append(1, np.cumprod(surviving)[:-1])
        observable, stays = chance[np.searchsorted(table.times, times)], competing[rows] / chance[table.index]
    first, last = times_before_entry(times, entry[rows]), np.searchsorted(times, time[rows], side="right")
    return _Stratum(rows, first, last, events, np.append(starts, len(events)), observable, stays)


@kernel
def _risk_set_sums(Z: np.ndarray, risk: np.ndarray, stratum: _Stratum) -> np.ndarray:
    """Row k + 1 of the first table holds the sums of risk * Z, and then of risk, over the k-th risk set.

    Fine-Gray has a second table, for those who have had a competing event by then.
    """
    rows, first, last, _, bounds, observable, stays = stratum
    times, terms = len(bounds) - 1, Z.shape[1]
    sums = np.zeros((1 + (len(stays) > 0), times + 2, terms + 1))
    for j in range(len(rows)):
        row = rows[j]
        for table, k, share in (
            (0, last[j], risk[row]),
            (0, first[j], -risk[row]),
            (1, last[j] + 1, risk[row] * stays[j] if len(stays) else 0.0),
        ):
            if k and share:
                for c in range(terms):
                    sums[table, k, c] += share * Z[row, c]
                sums[table, k, terms] += share
    for k in range(times - 1, 0, -1):
        for c in range(terms + 1):
            sums[0, k, c] += sums[0, k + 1, c]
    for k in range(1, len(observable) + 1):
        for c in range(terms + 1):
            sums[1, k, c] += sums[1, k - 1, c]
            sums[0, k, c] += observable[k - 1] * sums[1, k, c]
    return sums


@kernel
def _take_events(
    Z: np.ndarray,
    eta: np.ndarray,
    risk: np.ndarray,
    weight: np.ndarray,
    stratum: _Stratum,
    sums: np.ndarray,
    log_likelihood: np.ndarray,
    score: np.ndarray,
    curvature: np.ndarray,
) -> None:
    """Fill in the events' rows, and turn `sums` into running totals of mean * hazard, and then of hazard."""
    events, bounds, observable, terms = stratum.events, stratum.bounds, stratum.observable, Z.shape[1]
    tied, mean, spared = np.empty(terms + 1), np.empty(terms), np.empty(terms)
    for k in range(len(bounds) - 1):
        start, ties = bounds[k], bounds[k + 1] - bounds[k]
        g = weight[events[start]] if len(weight) else 1.0
        tied[:] = 0
        for j in range(start, start + ties):
            row = events[j]
            for c in range(terms):
                tied[c] += risk[row] * Z[row, c]
            tied[terms] += risk[row]
        # Efron: the j-th of d tied events sees the risk set less j / d of each of them. With s for that
        # set's risk and f for j / d, these are the sums of log s, 1 / s, f / s, 1 / s², f / s² and f² / s².
        logs = a = b = aa = ab = bb = 0.0
        for j in range(ties):
            gone = j / ties
            remaining = max(sums[0, k + 1, terms], tied[terms]) - gone * tied[terms]
            step = 1 / remaining
            logs += np.log(remaining)
            a, b = a + step, b + gone * step
            aa, ab, bb = aa + step * step, ab + gone * step * step, bb + (gone * step) ** 2
        share = 1 / ties
        for c in range(terms):
            total = sums[0, k + 1, c]
            mean[c], spared[c] = (a * total - b * tied[c]) * share, ab * total - bb * tied[c]
            sums[0, k + 1, c] = g * (aa * total - ab * tied[c])
        for j in range(start, start + ties):
            row = events[j]
            log_likelihood[row], own = eta[row] - logs * share, g * risk[row]
            for c in range(terms):
                score[row, c] = g * (Z[row, c] - mean[c])
            for c in range(terms if ties > 1 else 0):
                curvature[row, c] = own * (spared[c] - b * Z[row, c])
        sums[0, k + 1, terms] = g * a
        if len(observable):
            for c in range(terms + 1):
                sums[1, k + 1, c] = sums[1, k, c] + observable[k] * sums[0, k + 1, c]
        for c in range(terms + 1):
            sums[0, k + 1, c] += sums[0, k, c]


@kernel
def _add_exposure(
    Z: np.ndarray, risk: np.ndarray, stratum: _Stratum, sums: np.ndarray, curvature: np.ndarray
) -> None:
    """Add each row's risk * (Z - mean) * hazard, over the times at which it is at risk."""
    rows, first, last, _, bounds, _, stays = stratum
    times, terms = len(bounds) - 1, Z.shape[1]
    for j, row in enumerate(rows):
        for table in range(1 + (len(stays) > 0 and stays[j] > 0)):
            since, until = (last[j], times) if table else (first[j], last[j])
            share = risk[row] * stays[j] if table else risk[row]
            hazard = sums[table, until, terms] - sums[table, since, terms]
            for c in range(terms):
                curvature[row, c] += share * (
                    Z[row, c] * hazard - sums[table, until, c] + sums[table, since, c]
                )
