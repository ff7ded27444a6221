"""Cross-validated accuracy and variable importance. The folds' models never leave the site."""

from typing import Any

import numpy as np

from federation.evaluation.held_out import FOLDS, assess
from federation.evaluation.results import Candidate
from federation.evaluation.scores import concordance_score
from federation.methods.forest.local_leaves import LocalLeaves
from federation.methods.forest.pooled_leaves import PooledLeaves
from federation.methods.forest.results import Assessment
from federation.protocol.releases import Statement
from federation.protocol.site import Site
from federation.stats.concordance import entry_stages, time_stages

FEATURES_PERMUTED = 25
ROWS_PERMUTED = 1500
"""Of the patients with an event, and again of the others."""

Leaves = PooledLeaves | LocalLeaves


def cross_validate(site: Site, leaves: Leaves) -> Statement[Assessment]:
    models = []

    def fit(training: np.ndarray) -> dict[Candidate, np.ndarray]:
        log_ratios, model = leaves.cross_validate(site, training)
        models.append(model)
        return log_ratios

    accuracy = assess(site, fit, leaves.context.life_table, leaves.context.settings.periods)
    assessed = accuracy.message.discrimination.federated is not None
    importance = _importance(site, leaves, models) if assessed else {}
    return Statement(Assessment(**dict(accuracy.message), importance=importance), behind=accuracy.behind)


def _importance(site: Site, leaves: Leaves, models: list[Any]) -> dict[str, float]:
    """The loss in held-out C from permuting each of the features that move the model most."""
    cohort, rng = site.cohort, site.rng("forest importance")
    chance = np.minimum(1, ROWS_PERMUTED / np.bincount(cohort.event)[cohort.event.astype(int)])
    rows = np.flatnonzero(rng.random(len(cohort)) < chance)
    X = np.asfortranarray(cohort.X[rows])
    event, weight, folds = cohort.event[rows], 1 / chance[rows], site.folds(FOLDS)[rows]
    stage, entered = (
        time_stages(cohort.time[rows], event),
        entry_stages(cohort.time[rows], cohort.entry[rows]),
    )

    def concordance() -> float:
        risk = leaves.predict(site, models, X, rows, folds)[:, : leaves.context.periods].mean(axis=1)
        score = concordance_score(stage, risk, weight * event, weight, folds, entered)
        return score.value if score else 0.5

    intact, names, losses = concordance(), list(cohort.features), {}
    for column in np.argsort(-leaves.influence(site, models[0]), kind="stable")[:FEATURES_PERMUTED]:
        values = X[:, column].copy()
        X[:, column] = rng.permutation(values)
        losses[names[column]] = round(intact - concordance(), 4)
        X[:, column] = values
    return dict(sorted(losses.items(), key=lambda item: -item[1]))
