"""The learners of the event and censoring models. Their fits never leave the site."""

from functools import partial

import numpy as np

from federation.methods.causal.hazards import FollowUp, Learner
from federation.methods.causal.patients import FOLDS, Patients
from federation.methods.causal.settings import Models
from federation.methods.causal.stacking import TOLERANCE
from federation.models.trees.growing import grow_forest
from federation.models.trees.routing import Router
from federation.models.trees.settings import Growth
from federation.stats.likelihoods import fit_ridge

TREES = 50
EVENTS_PER_LEAF = 6
MAX_FOREST_ROWS = 20_000
MAX_CURVED_TERMS = 50


def learners_for(patients: Patients, models: Models) -> dict[str, Learner]:
    """None if there is no confounder."""
    Z = patients.Z
    if not Z.size:
        return {}
    if models == "cox":
        return {"cox": partial(_cox, Z)}
    found: dict[str, Learner] = {"kaplan_meier": _kaplan_meier, "cox": partial(_cox, Z)}
    if (curved := with_bends(Z)) is not None:
        found["curved_cox"] = partial(_cox, curved)
    return found | {"forest": partial(_forest, patients)}


def with_bends(Z: np.ndarray) -> np.ndarray | None:
    """Adds the rank of each term with over two values, and its square: for skewed values and U shapes."""
    bends = []
    for term in Z.T if Z.shape[1] <= MAX_CURVED_TERMS else ():
        values, index, counts = np.unique(term, return_inverse=True, return_counts=True)
        if len(values) > 2:
            rank = ((np.cumsum(counts) - counts / 2) / len(term) - 0.5)[index] * np.sqrt(12)
            bends += [rank, rank**2 - 1]
    return np.column_stack([Z, *bends]) if bends else None


def _kaplan_meier(follow_up: FollowUp) -> np.ndarray:
    return np.zeros((FOLDS, len(follow_up.cell)))


def _cox(Z: np.ndarray, follow_up: FollowUp) -> np.ndarray:
    """The ridge expects a log risk of variance two, however many terms share it."""
    fits = [np.zeros(Z.shape[1])]
    for rows, likelihood in follow_up.training:
        fits.append(fit_ridge(likelihood, Z[rows], max(1.0, Z.shape[1] / 2), fits[-1], tolerance=TOLERANCE))
    return np.asarray(np.array(fits[1:]) @ Z.T)


def _forest(patients: Patients, follow_up: FollowUp) -> np.ndarray:
    """One survival forest serves all folds: a patient's risk comes from the trees that did not draw them."""
    rows = follow_up.rows
    if len(rows) > MAX_FOREST_ROWS:
        rows = rows[np.sort(patients.rng.choice(len(rows), MAX_FOREST_ROWS, replace=False))]
    observed, features = follow_up.observed[rows], len(patients.features)
    growth = Growth(
        n_estimators=TREES,
        min_samples_leaf=int(np.ceil(EVENTS_PER_LEAF * len(rows) / max(observed.sum(), 1))),
        # More than the usual square root: a few strong confounders must not be passed over.
        max_features=max(2, features // 3),
    )
    time = follow_up.rank[rows].astype(np.float64)
    grown = grow_forest(patients.X[rows], patients.features, time, observed, patients.rng, growth)
    log_risk = Router.of(grown.trees, list(patients.features)).predict(patients.X)[:, 0].astype(np.float64)
    log_risk[rows] = np.nan_to_num(grown.out_of_bag[:, 0])
    slope = fit_ridge(follow_up.likelihood(rows), log_risk[rows, None], 1.0, tolerance=TOLERANCE)
    return np.tile(max(slope[0], 0.0) * log_risk, (FOLDS, 1))
