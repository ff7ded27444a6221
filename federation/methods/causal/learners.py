"""The learners of the event and censoring models. Each keeps its latest fit, which the target may share."""

import numpy as np

from federation.methods.causal.hazards import FollowUp
from federation.methods.causal.patients import Patients
from federation.methods.causal.settings import TREES
from federation.methods.causal.stacking import TOLERANCE
from federation.models.trees.arrays import Trees
from federation.models.trees.growing import grow_forest
from federation.models.trees.routing import Router
from federation.models.trees.settings import Growth
from federation.stats.likelihoods import CoxLikelihood, fit_ridge

MIN_FOREST_EVENTS = 10
MAX_FOREST_ROWS = 20_000


def kaplan_meier(follow_up: FollowUp, training: np.ndarray) -> np.ndarray:
    return np.zeros(len(training))


def _fit_cox(
    follow_up: FollowUp, rows: np.ndarray, Z: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """`Z` describes `rows`. The ridge expects a log risk of variance two, however many terms share it."""
    likelihood = CoxLikelihood(follow_up.clock[rows], follow_up.observed[rows])
    return fit_ridge(likelihood, Z, max(1.0, Z.shape[1] / 2), start=start, tolerance=TOLERANCE)


class Cox:
    def __init__(self, Z: np.ndarray) -> None:
        self.Z = Z
        self.coefficients = np.zeros(Z.shape[1])

    def __call__(self, follow_up: FollowUp, training: np.ndarray) -> np.ndarray:
        self.coefficients = _fit_cox(follow_up, training, self.Z[training], self.coefficients)
        return self.Z @ self.coefficients


class Forest:
    """A survival forest, with leaves large enough to share and a slope fitted out of bag.

    With too few events, or nothing found, it has no trees and gives everyone the same risk.
    """

    def __init__(self, patients: Patients, min_cell: int) -> None:
        self.patients, self.min_cell = patients, min_cell
        self.trees: Trees | None = None
        self.slope = 0.0

    def __call__(self, follow_up: FollowUp, training: np.ndarray) -> np.ndarray:
        patients, rows = self.patients, np.flatnonzero(training)
        if len(rows) > MAX_FOREST_ROWS:
            rows = np.sort(patients.rng.choice(rows, MAX_FOREST_ROWS, replace=False))
        observed = follow_up.observed[rows]
        self.trees, self.slope = None, 0.0
        if observed.sum() < max(MIN_FOREST_EVENTS, self.min_cell):
            return np.zeros(len(training))
        # Six expected events to a leaf at least, whatever the policy, keep the leaves' ratios steady.
        leaf = max(self.min_cell, int(0.6 * MIN_FOREST_EVENTS / observed.mean()))
        growth = Growth(
            n_estimators=TREES, min_samples_leaf=leaf, max_features=_tried(len(patients.features))
        )
        time = follow_up.clock[rows].astype(np.float64)
        grown = grow_forest(
            patients.X[rows], patients.features, time, observed, patients.rng, growth, min_cell=self.min_cell
        )
        out_of_bag = np.nan_to_num(grown.out_of_bag[:, :1])
        slope = round(float(_fit_cox(follow_up, rows, out_of_bag)[0]), 2)
        if slope <= 0 or not len(grown.trees.goes_right):
            return np.zeros(len(training))
        self.trees, self.slope = grown.trees.take(grown.trees.with_splits()), slope
        log_risk = forest_log_risk(self.trees, slope, patients)
        log_risk[rows] = slope * out_of_bag[:, 0]
        return log_risk


def _tried(features: int) -> int:
    """More than the usual square root: a few strong confounders must not be passed over."""
    return max(min(features, 2), features // 3)


def forest_log_risk(trees: Trees, slope: float, patients: Patients) -> np.ndarray:
    log_risk: np.ndarray = slope * Router.of(trees, list(patients.features)).predict(patients.X)[:, 0]
    return log_risk
