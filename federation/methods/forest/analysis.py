"""The coordinator's side of a federated forest: train, aggregate, filter, evaluate."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from federation.methods.analysis import Analysis, Findings
from federation.methods.forest.results import Assessment, ForestResults, Receipt, SiteForest
from federation.methods.forest.section import section
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.sharing import Offer, check_trees
from federation.methods.forest.steps import STEPS, Order, Pool, evaluate, filter_trees, train
from federation.protocol.messages import Nothing
from federation.protocol.participants import Profiles
from federation.protocol.sites import Sites
from federation.study.dictionary import Study


def federate(sites: Sites, settings: ForestSettings) -> tuple[dict[str, Offer], dict[str, Receipt]]:
    """Leave a model at every site."""
    offers = sites.ask(train, Order(growth=settings.growth))
    pool = _aggregate(offers, sites.study, settings)
    return offers, sites.ask(filter_trees, pool)


def run(sites: Sites, profiles: Profiles, settings: ForestSettings) -> Findings:
    offers, receipts = federate(sites, settings)
    assessments = sites.ask(evaluate, Nothing())
    by_site = {name: _account(offers[name], receipts[name], assessments[name], settings) for name in offers}
    overall = ForestResults(
        pooled_trees=sum(site.shared_trees for site in by_site.values()),
        contributors=tuple(name for name, site in by_site.items() if site.shared_trees),
        importance=_mean_importance(assessments, profiles),
    )
    return Findings(overall, by_site)


def _aggregate(offers: Mapping[str, Offer], study: Study, settings: ForestSettings) -> Pool:
    """The pool is made anew from this round's offers, so no tree is in it twice or outlasts its site."""
    contributions = {name: offer.contribution for name, offer in offers.items() if offer.contribution}
    for name, contribution in contributions.items():
        check_trees(name, contribution.trees, study.features, settings)
    return Pool(contributions=contributions, settings=settings)


def _account(offer: Offer, receipt: Receipt, assessment: Assessment, settings: ForestSettings) -> SiteForest:
    shared = offer.contribution
    return SiteForest(
        **dict(receipt),
        **dict(assessment),
        shared_trees=len(shared.trees) if shared else 0,
        min_leaf=shared.min_leaf if shared else None,
        abstained=offer.abstained,
        periods_withheld=shared is not None and shared.trees.periods <= len(settings.periods),
    )


def _mean_importance(assessments: Mapping[str, Assessment], profiles: Profiles) -> dict[str, float]:
    """Over the assessed sites that hold the feature. Where it was too slight to permute, it counts as 0."""
    weights = {
        name: profiles[name].events or profiles[name].patients or 1
        for name, assessment in assessments.items()
        if assessment.importance
    }
    measured = {feature for name in weights for feature in assessments[name].importance}
    losses = defaultdict(list)
    for name, weight in weights.items():
        for feature in measured.intersection(profiles[name].features):
            losses[feature].append((assessments[name].importance.get(feature, 0.0), weight))
    means = {}
    for feature in sorted(losses):
        loss, weight = np.transpose(losses[feature])
        means[feature] = round(float(np.average(loss, weights=weight)), 4)
    return dict(sorted(means.items(), key=lambda item: -item[1]))


def _problems(study: Study, settings: ForestSettings) -> list[str]:
    if study.outcome == "survival":
        return []
    return ["a survival forest needs follow-up times; for a binary outcome use `rules`."]


ANALYSIS = Analysis("forest", ForestSettings, STEPS, run, _problems, section=section)
