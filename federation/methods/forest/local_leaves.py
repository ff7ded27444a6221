"""Forests whose leaves describe one site's patients: a site's own, and the paper's exchange of them."""

from dataclasses import dataclass

import numpy as np

from federation.evaluation.results import Candidate
from federation.methods.forest.calibration import by_cause, fit_slopes
from federation.methods.forest.descent import Context
from federation.methods.forest.members import Ensemble, Member, reweighted
from federation.methods.forest.selection import Uses, select_trees
from federation.models.trees.arrays import Trees
from federation.models.trees.growing import Grown, grow_forest
from federation.models.trees.settings import Growth
from federation.models.trees.threads import site_threads
from federation.protocol.messages import Message
from federation.protocol.site import Site
from federation.stats.cause_specific import CauseSpecific

FOREIGN_EVENTS = 100
"""Hospitals differ, so another site's trees tell at most as much as this many of one's own events. As in a
random-effects meta-analysis, a source with E events counts for 1 / (1 / E + 1 / FOREIGN_EVENTS)."""


class PooledTrees(Message):
    """Every site's finished trees."""

    context: Context
    trees: dict[str, Trees]


def grow_own(site: Site, growth: Growth, causes: int, training: np.ndarray | None = None) -> Grown | None:
    """The site's forest, on all its patients or the `training` ones. None when they support no split."""
    cohort, min_cell = site.cohort, site.policy.min_cell
    if cohort.event.sum() < min_cell or not cohort.features:
        return None
    grown = grow_forest(
        cohort.X,
        cohort.features,
        cohort.time,
        cohort.event,
        site.rng("forest", str(cohort.row_hashes.sum())),
        growth.model_copy(update={"min_samples_leaf": max(growth.min_samples_leaf, min_cell)}),
        weight=None if training is None else training.astype(np.float64),
        competing_event=cohort.competing_event if causes > 1 else None,
        entry=cohort.entry,
        min_cell=min_cell,
        threads=site_threads(),
    )
    return grown if len(grown.trees.goes_right) else None


def whole_forest(site: Site, growth: Growth, causes: int) -> Grown | None:
    """`grow_own` on all patients, once a round. A site that resent a stored release grows it when asked."""
    key = f"forest {growth.model_dump_json()}"
    if key not in site.memory:
        site.memory[key] = grow_own(site, growth, causes)
    grown: Grown | None = site.memory[key]
    return grown


def alone(site: Site, context: Context, training: np.ndarray) -> dict[Candidate, np.ndarray]:
    """The log ratios of the forest that the site would have without the study, if it would have one."""
    grown = grow_own(site, context.settings.local_growth, context.causes, training)
    if grown is None:
        return {}
    outputs = CauseSpecific(site.cohort, context.causes, context.settings.periods, training)
    return {"local": _calibrated(outputs, _unseen(site, grown, training))}


def _calibrated(outputs: CauseSpecific, scores: np.ndarray) -> np.ndarray:
    return by_cause(scores * fit_slopes(outputs, scores.T[None], np.ones(1))[0], outputs.causes)


def _first(site: Site, grown: Grown, limit: int) -> Member:
    trees = grown.trees.take(grown.trees.with_splits()[:limit])
    return Member(sites={site.name: len(trees)}, trees=trees, weight=np.ones(1))


def _unseen(site: Site, grown: Grown, training: np.ndarray) -> np.ndarray:
    """(patients, outputs): out of bag for the `training` patients."""
    scores = np.nan_to_num(grown.out_of_bag)
    member = Member(sites={site.name: len(grown.trees)}, trees=grown.trees, weight=np.ones(1))
    ensemble = Ensemble([member], tuple(site.cohort.features), scores.shape[1])
    scores[~training] = ensemble.log_ratios(site.cohort.X[~training], site_threads())
    return np.asarray(scores)


@dataclass(frozen=True)
class _FoldModel:
    own: Ensemble
    slopes: np.ndarray
    """(2, outputs), for the site's own forest and the foreign one."""


class LocalLeaves:
    """The other sites' trees are out of sample for every patient here, so they are applied once."""

    def __init__(self, site: Site, pool: PooledTrees) -> None:
        self.context = context = pool.context
        settings, cohort = context.settings, site.cohort
        self.own = whole_forest(site, settings.local_growth, context.causes)
        forests = {name: trees for name, trees in pool.trees.items() if name != site.name}
        if self.own:
            forests[site.name] = _first(site, self.own, settings.n_estimators).trees
        sources = {name: len(trees) for name, trees in forests.items()}
        selected = select_trees(site, context, sources, Uses.of_forests(list(forests.values())))
        self.receipt = selected.receipt

        # A constant update weighs by the draw, as the paper does, so that each drawn tree counts once.
        constant, foreign = settings.update == "constant", []
        kept = np.split(selected.kept, np.cumsum(list(sources.values()), dtype=np.int64))
        for (name, received), chosen in zip(self.receipt.received.items(), kept, strict=False):
            worth = 1 / (1 / max(context.sizes[name].events, site.policy.min_cell) + 1 / FOREIGN_EVENTS)
            weight = received.used if constant else worth * received.compatible
            if received.used:
                trees = forests[name].take(np.flatnonzero(chosen))
                foreign.append(Member(sites={name: len(trees)}, trees=trees, weight=np.array([weight])))
        own_weight = self.receipt.own_trees * (1 if constant else cohort.event.sum())
        self.information = np.array([own_weight, sum(member.weight[0] for member in foreign)])
        self.foreign = reweighted(foreign, 1 / (self.information[1] or 1))
        self.ensemble = Ensemble(self.foreign, tuple(cohort.features), context.causes * context.periods)
        self.foreign_scores = self.ensemble.log_ratios(cohort.X, site_threads())

    def members(self, site: Site) -> tuple[list[Member], np.ndarray]:
        """The site's model, and each patient's log ratios from outside the sample."""
        own, slopes, log_ratios = self._fit(site, self.own, np.ones(len(site.cohort), dtype=bool))
        return reweighted(own, slopes[0]) + reweighted(self.foreign, slopes[1]), log_ratios

    def cross_validate(
        self, site: Site, training: np.ndarray
    ) -> tuple[dict[Candidate, np.ndarray], _FoldModel]:
        """Each candidate's log ratios from the `training` outcomes, and the federated model."""
        context, found = self.context, dict[Candidate, np.ndarray]()
        grown = grow_own(site, context.settings.local_growth, context.causes, training)
        outputs = CauseSpecific(site.cohort, context.causes, context.settings.periods, training)
        own, slopes, log_ratios = self._fit(site, grown, training)
        if grown:
            found["local"] = _calibrated(outputs, _unseen(site, grown, training))
        if own or self.foreign:
            found["federated"] = log_ratios
        if self.foreign:
            found["external"] = _calibrated(outputs, self.foreign_scores)
        return found, _FoldModel(Ensemble(own, tuple(site.cohort.features), slopes.shape[1]), slopes)

    def influence(self, site: Site, model: _FoldModel) -> np.ndarray:
        """For each of the site's features, a rough measure of how far its splits move predictions."""
        return np.asarray(model.slopes.mean(axis=1) @ [model.own.influence(), self.ensemble.influence()])

    def predict(
        self, site: Site, models: list[_FoldModel], X: np.ndarray, rows: np.ndarray, folds: np.ndarray
    ) -> np.ndarray:
        """(rows, outputs) for those rows of the cohort, with the features `X`, each from its fold's model."""
        log_ratios = self.ensemble.log_ratios(X)
        for fold, model in enumerate(models):
            among = folds == fold
            own = model.own.log_ratios(X[among], site_threads())
            log_ratios[among] = model.slopes[0] * own + model.slopes[1] * log_ratios[among]
        return log_ratios

    def _fit(
        self, site: Site, grown: Grown | None, training: np.ndarray
    ) -> tuple[list[Member], np.ndarray, np.ndarray]:
        """The own trees that the model keeps, both forests' slopes, and the log ratios."""
        context, scores = self.context, np.stack([np.zeros_like(self.foreign_scores), self.foreign_scores])
        own = [_first(site, grown, self.receipt.own_trees)] if grown and self.receipt.own_trees else []
        if grown and own:
            scores[0] = _unseen(site, grown, training)
        slopes, used = np.zeros(scores.shape[::2]), np.array([bool(own), bool(self.foreign)])
        if used.any():
            outputs = CauseSpecific(site.cohort, context.causes, context.settings.periods, training)
            shares = self.information[used] / self.information[used].sum()
            slopes[used] = fit_slopes(outputs, scores[used].transpose(0, 2, 1), shares)
        return own, slopes, by_cause((slopes[:, None] * scores).sum(axis=0), context.causes)
