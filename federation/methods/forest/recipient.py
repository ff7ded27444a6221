"""A site that has received the pool, and the models that it makes of it."""

from collections.abc import Mapping

import numpy as np

from federation.methods.forest.blend import Blend, Member, reweighted
from federation.methods.forest.calibration import Baseline, Calibrator
from federation.methods.forest.model import ForestModel
from federation.methods.forest.selection import select_trees
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.sharing import Contribution, coarse_counts, whole_forest
from federation.models.lending import pooled_hazard
from federation.models.trees.growing import Grown
from federation.models.trees.threads import site_threads
from federation.protocol.site import Site
from federation.stats.baseline import time_grid


class Recipient:
    """The other sites' trees are out of sample for every patient here, so they are applied once."""

    def __init__(self, site: Site, pool: Mapping[str, Contribution], settings: ForestSettings) -> None:
        cohort = site.cohort
        others = {name: offer for name, offer in pool.items() if name != site.name}
        self.settings = settings
        self.own = whole_forest(site, settings.growth)
        own_counts = (len(self.own.trees.with_splits()) if self.own else 0, *coarse_counts(site))
        selected = select_trees(others, cohort.features, own_counts, settings, site.rng("forest draw"))
        self.receipt = selected.receipt

        foreign_information = sum(float(member.weight[0]) for member in selected.foreign)
        self.information = np.array([selected.own_information, foreign_information])
        self.foreign = reweighted(selected.foreign, 1 / (foreign_information or 1))
        self.blend = Blend(self.foreign, tuple(cohort.features), len(settings.periods) + 1)
        self.foreign_scores = self.blend.log_ratios(cohort.X, site_threads())

        hazards = [offer.hazard for offer in others.values()]
        follow_up = float(cohort.time.max(initial=0))
        if hazards and not coarse_counts(site)[1]:
            # The whole baseline is borrowed, and with it the follow-up.
            follow_up = max(hazard.follow_up for hazard in hazards)
        self.grid = time_grid(follow_up, (*site.study.horizons, *settings.periods))
        events = [offer.events for offer in others.values()]
        self.reference = pooled_hazard(self.grid, hazards, events) if hazards else None

    def calibrate(
        self,
        site: Site,
        own: Grown | None,
        information: np.ndarray,
        training: np.ndarray,
        alone: bool = False,
    ) -> tuple[np.ndarray, Baseline]:
        """Slopes, (2, periods), for the site's own forest and the foreign one, and their baseline.

        A forest without `information` is left out. A site that stands `alone` borrows no baseline.
        """
        own_scores = np.nan_to_num(own.out_of_bag) if own else np.zeros_like(self.foreign_scores)
        used = (information > 0) & [own is not None, True]
        calibrator = Calibrator(
            site.cohort.time,
            site.cohort.event,
            training.astype(np.float64),
            self.settings.periods,
            self.grid,
            site.policy.min_cell,
            None if alone else self.reference,
        )
        slopes = np.zeros((2, self.blend.periods))
        scores = np.stack([own_scores, self.foreign_scores])
        slopes[used], baseline = calibrator.fit(scores[used], information[used])
        return slopes, baseline

    def own_members(self, site: Site, own: Grown | None, limit: int) -> list[Member]:
        """Up to `limit` of a forest's trees at weight one, or nothing."""
        if own is None or not limit:
            return []
        trees = own.trees.take(own.trees.with_splits()[:limit])
        return [Member(site=site.name, trees=trees, weight=np.ones(1))]

    def model(self, site: Site) -> ForestModel:
        slopes, baseline = self.calibrate(site, self.own, self.information, np.ones(len(site.cohort)))
        own = self.own_members(site, self.own, self.receipt.own_trees)
        return ForestModel(
            site.inputs, reweighted(own, slopes[0]) + reweighted(self.foreign, slopes[1]), baseline
        )
