"""Local against federated accuracy, and variable importance, from one release of trees.

Only the site's own trees, slopes and baseline need cross-validating. Those fold models never leave it.
"""

from dataclasses import dataclass

import numpy as np

from federation.evaluation.held_out import assess
from federation.evaluation.scores import concordance_score
from federation.methods.forest.blend import Blend
from federation.methods.forest.recipient import Recipient
from federation.methods.forest.results import Assessment
from federation.methods.forest.sharing import grow_own, is_wide
from federation.models.baseline import Baseline
from federation.models.trees.growing import Grown
from federation.models.trees.threads import site_threads
from federation.protocol.site import Site
from federation.protocol.steps import Release
from federation.stats.concordance import time_stages

FOLDS = 5
FEATURES_PERMUTED = 25
ROWS_PERMUTED = 1500
"""Of the patients with an event, and again of the others."""


@dataclass(frozen=True)
class _FoldModel:
    own: Blend
    slopes: np.ndarray
    baseline: Baseline

    def log_ratios(self, X: np.ndarray, foreign_scores: np.ndarray) -> np.ndarray:
        own_scores = self.own.log_ratios(X, site_threads())
        return np.asarray(self.slopes[0] * own_scores + self.slopes[1] * foreign_scores)[:, None]


def cross_validate(site: Site, recipient: Recipient) -> Release[Assessment]:
    folds = site.folds(FOLDS)
    models = [_fit_fold(site, recipient, folds != fold) for fold in range(FOLDS)]
    exists = {"local": recipient.own, "federated": recipient.information.any(), "external": recipient.foreign}

    def fit(training: np.ndarray) -> dict:
        fold, X = models[folds[~training][0]], site.cohort.X
        return {
            name: (fold[name].log_ratios(X, recipient.foreign_scores), fold[name].baseline)
            for name in exists
            if exists[name]
        }

    release = assess(site, fit)
    importance = {}
    if release.message.discrimination.federated is not None:
        importance = _importance(site, recipient, folds, [fold["federated"] for fold in models])
    return Release(Assessment(**dict(release.message), importance=importance), None)


def _fit_fold(site: Site, recipient: Recipient, training: np.ndarray) -> dict[str, _FoldModel]:
    settings, features = recipient.settings, tuple(site.cohort.features)
    own = grow_own(site, settings.growth, training)
    # A wide site shortens its trees only to share them. Comparing with those would flatter federation.
    alone = grow_own(site, settings.growth, training, shared=False) if is_wide(site) else own

    def fit(grown: Grown | None, limit: int, information: np.ndarray, local: bool = False) -> _FoldModel:
        blend = Blend(recipient.own_members(site, grown, limit), features, recipient.blend.periods)
        return _FoldModel(blend, *recipient.calibrate(site, grown, information, training, alone=local))

    return {
        "local": fit(alone, settings.n_estimators, np.array([1.0, 0.0]), local=True),
        "federated": fit(own, recipient.receipt.own_trees, recipient.information),
        "external": fit(None, 0, recipient.information * [0, 1]),
    }


def _importance(
    site: Site, recipient: Recipient, folds: np.ndarray, models: list[_FoldModel]
) -> dict[str, float]:
    """The loss in held-out C from permuting each of the features that move the model most."""
    cohort, rng = site.cohort, site.rng("forest importance")
    chance = np.minimum(1, ROWS_PERMUTED / np.bincount(cohort.event)[cohort.event.astype(int)])
    rows = np.flatnonzero(rng.random(len(cohort)) < chance)
    X = np.asfortranarray(cohort.X[rows])
    event, weight, folds = cohort.event[rows], 1 / chance[rows], folds[rows]
    stage = time_stages(cohort.time[rows], event)

    def concordance() -> float:
        foreign_scores, risk = recipient.blend.log_ratios(X), np.empty(len(X))
        for fold, model in enumerate(models):
            among = folds == fold
            risk[among] = model.baseline.risk(model.log_ratios(X[among], foreign_scores[among]))
        score = concordance_score(stage, risk, weight * event, weight, folds)
        return score.value if score else 0.5

    influence = models[0].slopes.mean(axis=1) @ [models[0].own.influence(), recipient.blend.influence()]
    intact, names, losses = concordance(), list(cohort.features), {}
    for column in np.argsort(-influence, kind="stable")[:FEATURES_PERMUTED]:
        values = X[:, column].copy()
        X[:, column] = rng.permutation(values)
        losses[names[column]] = round(intact - concordance(), 4)
        X[:, column] = values
    return dict(sorted(losses.items(), key=lambda item: -item[1]))
