"""The yardstick for every survival model: a ridge Cox model from the site's own patients."""

import numpy as np

from federation.intake.cohort import Cohort
from federation.models.design import Design
from federation.stats.likelihoods import BreslowLikelihood, fit_ridge

MAX_TERMS = 50
MAX_ROWS = 20_000
"""Coefficients come from at most this many evenly spaced rows; more would change them little."""


def ridge_cox(cohort: Cohort, folds: np.ndarray) -> np.ndarray:
    """(patients, causes, folds): log hazard ratios from the model that leaves out each fold.

    The penalty is the number of terms, which is a prior of unit variance on the log hazard ratio.
    """
    design = Design.fit(cohort.X, cohort.features)
    sample = np.arange(0, len(cohort), -(-len(cohort) // MAX_ROWS))
    Z = design.apply(cohort.X[sample])
    causes = (cohort.event, cohort.competing_event)[: 1 + cohort.competing]
    coefficients = np.zeros((Z.shape[1], len(causes), folds.max() + 1))
    for cause, fold in np.ndindex(coefficients.shape[1:]):
        training = folds[sample] != fold
        likelihood = BreslowLikelihood(
            cohort.time[sample], causes[cause][sample], training, cohort.entry[sample]
        )
        strength = np.abs(likelihood.residuals(np.zeros(len(sample)))[0] @ Z)
        terms = np.argsort(-strength, kind="stable")[:MAX_TERMS]
        fitted = fit_ridge(likelihood, Z[:, terms], penalty=len(terms), tolerance=1e-4)
        coefficients[terms, cause, fold] = fitted
    starts = range(0, len(cohort), MAX_ROWS)
    return np.concatenate(
        [np.tensordot(design.apply(cohort.X[start : start + MAX_ROWS]), coefficients, 1) for start in starts]
    )
