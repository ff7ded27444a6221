"""The yardstick for every survival model: a ridge Cox model from the site's own patients."""

from collections.abc import Sequence

import numpy as np

from federation.evaluation.predictions import Predictions
from federation.intake.cohort import Cohort
from federation.models.design import Design
from federation.stats.likelihoods import CoxLikelihood, fit_ridge

MAX_TERMS = 50
MAX_ROWS = 20_000
"""Coefficients come from at most this many evenly spaced rows; more would change them little."""


def cross_validate_cox(cohort: Cohort, folds: np.ndarray, horizons: Sequence[float]) -> Predictions:
    """The penalty is the number of terms, which is a prior of unit variance on the log hazard ratio."""
    design = Design.fit(cohort.X, cohort.features)
    sample = np.arange(0, len(cohort), -(-len(cohort) // MAX_ROWS))
    Z = design.apply(cohort.X[sample])
    coefficients = np.zeros((Z.shape[1], folds.max() + 1))
    for fold in np.unique(folds):
        likelihood = CoxLikelihood(cohort.time[sample], cohort.event[sample], folds[sample] != fold)
        strength = np.abs(likelihood.residuals(np.zeros(len(sample)))[0] @ Z)
        terms = np.argsort(-strength, kind="stable")[:MAX_TERMS]
        coefficients[terms, fold] = fit_ridge(likelihood, Z[:, terms], penalty=len(terms), tolerance=1e-4)

    log_risks = np.concatenate(
        [
            design.apply(cohort.X[start : start + MAX_ROWS]) @ coefficients
            for start in range(0, len(cohort), MAX_ROWS)
        ]
    )
    risk = log_risks[np.arange(len(cohort)), folds]
    survival = np.empty((len(cohort), len(horizons)))
    for fold in np.unique(folds):
        held_out = folds == fold
        baseline = CoxLikelihood(cohort.time, cohort.event, ~held_out).baseline(log_risks[:, fold])
        survival[held_out] = np.exp(-np.outer(np.exp(risk[held_out]), baseline.at(np.array(horizons))))
    return Predictions(risk, survival)
