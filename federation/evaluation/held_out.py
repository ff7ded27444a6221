"""The one loop of held-out prediction, which every method feeds with its candidate models."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from federation.evaluation.accuracy import Predictions, binary_accuracy, least_cases, survival_accuracy
from federation.evaluation.cox_baseline import ridge_cox
from federation.evaluation.horizons import scoring_times
from federation.evaluation.results import Accuracy, Candidate
from federation.models.baseline import Baseline
from federation.models.life_table import LifeTable
from federation.protocol.releases import Statement
from federation.protocol.site import Site

FOLDS = 5

Fit = Callable[[np.ndarray], Mapping[Candidate, np.ndarray | tuple[np.ndarray, Baseline]]]
"""From a mask of the training patients, each candidate's log hazard ratios for every patient of the site, or
its probabilities if the outcome is binary. The other patients' outcomes must have had no part in them. Log
ratios may come with a baseline, which is then used in place of `Baseline.fit`."""


def assess(
    site: Site, fit: Fit, life_table: LifeTable | None = None, periods: Sequence[float] = ()
) -> Statement[Accuracy]:
    """Cross-validate a method's candidates on a site's patients.

    Args:
        site: its folds are `site.folds(FOLDS)`.
        fit: called for each fold in order, or not at all if the site has too few events to be judged.
        life_table: the study's. The federated model borrows from it, and the external one has no other
            baseline. The patients who are scored are taken out of it first.
        periods: the times at which the log ratios change.

    Returns:
        The site's accuracy, with the groups of patients that its figures rest on.
    """
    folds, event = site.folds(FOLDS), site.cohort.event
    if site.study.outcome == "survival":
        times = scoring_times(site.cohort, site.study.horizons, least_cases(site))
        predictions = {}
        if event.sum() >= least_cases(site):
            predictions = _predict(site, folds, fit, times, life_table, periods) | _yardstick(
                site, folds, times
            )
        return survival_accuracy(site, folds, times, predictions)
    probabilities: dict[Candidate, np.ndarray] = defaultdict(lambda: np.full(len(folds), np.nan))
    if min(event.sum(), (~event).sum()) >= least_cases(site):
        for fold in range(FOLDS):
            for name, probability in fit(folds != fold).items():
                probabilities[name][folds == fold] = np.asarray(probability)[folds == fold]
    return binary_accuracy(
        site, folds, {name: p for name, p in probabilities.items() if np.isfinite(p).all()}
    )


def _yardstick(site: Site, folds: np.ndarray, times: np.ndarray) -> dict[Candidate, Predictions]:
    """The site's own ridge Cox model, which the round's analyses share."""
    if "ridge cox" not in site.memory:
        fits = iter(np.moveaxis(ridge_cox(site.cohort, folds), -1, 0))
        site.memory["ridge cox"] = _predict(site, folds, lambda _: {"cox": next(fits)}, times, None, ())
    return dict(site.memory["ridge cox"])


def _predict(
    site: Site,
    folds: np.ndarray,
    fit: Fit,
    times: np.ndarray,
    life_table: LifeTable | None,
    periods: Sequence[float],
) -> dict[Candidate, Predictions]:
    cohort, asked = site.cohort, times[np.isfinite(times)]

    def baseline_of(name: Candidate, log_ratios: np.ndarray, training: np.ndarray) -> Baseline:
        table = life_table if name in ("federated", "external") else None
        unseen = name == "external" and table is not None
        return Baseline.fit(
            cohort,
            log_ratios,
            table,
            training=training & (not unseen),
            periods=periods,
            horizons=asked.tolist(),
            min_cell=site.policy.min_cell,
        )

    found: dict[Candidate, Predictions] = defaultdict(
        lambda: Predictions(np.full(len(folds), np.nan), np.full((len(folds), len(times)), np.nan))
    )
    for fold in range(FOLDS):
        rows = folds == fold
        for name, fitted in fit(~rows).items():
            log_ratios, baseline = fitted if isinstance(fitted, tuple) else (fitted, None)
            if not (len(asked) or len(periods)):
                found[name].risk[rows] = log_ratios.reshape(len(rows), -1)[rows, 0]
                continue
            baseline = baseline or baseline_of(name, log_ratios, ~rows)
            found[name].risk[rows] = baseline.risk(log_ratios[rows])
            reached = times <= baseline.grid[-1]
            incidence = baseline.incidence(log_ratios[rows], times[reached], cohort.entry[rows])
            found[name].incidence[np.ix_(rows, reached)] = incidence
    return {name: held_out for name, held_out in found.items() if np.isfinite(held_out.risk).all()}
