"""The coordinator's side of a federated forest, a function for each stage."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from federation.errors import ProtocolError
from federation.methods.analysis import Analysis, Findings
from federation.methods.forest import steps
from federation.methods.forest.consortium import consortium_forest
from federation.methods.forest.descent import STRIDES, Context, PooledShapes, Total
from federation.methods.forest.grid import Grid
from federation.methods.forest.local_leaves import PooledTrees
from federation.methods.forest.model import forest_file
from federation.methods.forest.results import Assessment, ForestResults, Receipt, SiteForest, upgrade
from federation.methods.forest.section import section
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.shapes import ShapeRequest, Shapes
from federation.methods.forest.steps import SharedTrees, TreeRequest
from federation.models.life_table import life_table
from federation.models.marginals import marginals
from federation.protocol.messages import Nothing
from federation.protocol.participants import Profiles
from federation.protocol.sites import Sites
from federation.study.dictionary import Study


@dataclass(frozen=True)
class Pool:
    """It is made anew from each round's trees, so no tree is in it twice or outlasts its site."""

    settings: ForestSettings
    shared: Mapping[str, SharedTrees]
    shapes: Shapes | None
    """Every site's, side by side."""


@dataclass(frozen=True)
class Fitted:
    study: Study
    pool: Pool
    trees: PooledShapes | PooledTrees
    totals: tuple[Total, ...] = ()


def train_locally(sites: Sites, settings: ForestSettings) -> dict[str, SharedTrees]:
    """Each site grows trees, and shares their shapes or, with local leaves, the finished trees."""
    if settings.leaves == "local":
        request = TreeRequest(growth=settings.local_growth, causes=1 + sites.competing)
        return sites.ask(steps.share_trees, request)
    most = settings.trees_from_each(len(sites.peers))
    return sites.ask(steps.share_shapes, ShapeRequest.of(settings.growth, sites.peers, most))


def aggregate_trees(study: Study, settings: ForestSettings, shared: Mapping[str, SharedTrees]) -> Pool:
    """Check the sites' trees, and pool them."""
    shared = dict(sorted(shared.items()))
    shapes = {name: each.shapes for name, each in shared.items() if each.shapes}
    depth = next((each.depth for each in shapes.values()), None)
    for name, each in shapes.items():
        if (
            each.depth != depth
            or len(each) > settings.n_estimators
            or set(each.features) - set(study.features)
        ):
            raise ProtocolError(f"Site {name} sent other trees than were asked for, or on other features.")
    return Pool(settings, shared, Shapes.joined(list(shapes.values())) if shapes else None)


def fit_leaves(sites: Sites, pool: Pool) -> Fitted:
    """Fit every shape on every site's patients, through noisy sums. Finished trees need none."""
    sizes = {name: peer.model_dump(include={"patients", "events"}) for name, peer in sites.peers.items()}
    context = Context(
        settings=pool.settings, sizes=sizes, causes=1 + sites.competing, life_table=life_table(sites)
    )
    if not context.life_table.exact:
        # With so few events in the whole study, leaves would hold nothing but noise.
        pool = Pool(pool.settings, dict.fromkeys(pool.shared, SharedTrees(abstained="too few events")), None)
    if pool.shapes is None:
        trees = {name: each.trees for name, each in pool.shared.items() if each.trees}
        for name in trees:
            steps.check_trees(name, trees[name], sites.study.features, context)
        return Fitted(sites.study, pool, PooledTrees(context=context, trees=trees))

    shapes = PooledShapes(
        context=context,
        shapes=pool.shapes,
        sources={name: len(each) for name, each in pool.shared.items() if each.shapes},
        grid=Grid.of(marginals(sites), sites.study.features, pool.shapes.features, sites.size.patients),
    )
    totals: list[Total] = []
    for step in range(len(STRIDES) + 1):
        total = sites.total(steps.next_sum, totals[-1]) if step else sites.total(steps.first_gradient, shapes)
        totals.append(Total(step=step, values=total.values, sigma=total.sigma))
    return Fitted(sites.study, pool, shapes, tuple(totals))


def filter_compatible(sites: Sites, fitted: Fitted) -> dict[str, Receipt]:
    """Each site keeps the trees that it can use, and stores its model."""
    if isinstance(fitted.trees, PooledTrees):
        return sites.ask(steps.filter_trees, fitted.trees)
    return sites.ask(steps.filter_shapes, fitted.totals[-1])


def evaluate(sites: Sites) -> dict[str, Assessment]:
    """Each site cross-validates its model beside the one that it would have had alone."""
    return sites.ask(steps.assess_forest, Nothing())


def summarise(
    profiles: Profiles, fitted: Fitted, receipts: Mapping[str, Receipt], assessments: Mapping[str, Assessment]
) -> Findings:
    """The forest's part of results.json."""
    context = fitted.trees.context
    by_site = {
        name: SiteForest(
            **dict(receipts[name]),
            **dict(assessments[name]),
            shared_trees=len(shared),
            min_leaf=shared.min_leaf,
            abstained=shared.abstained,
            periods_withheld=bool(shared.trees and shared.trees.outputs < context.causes * context.periods),
        )
        for name, shared in fitted.pool.shared.items()
    }
    overall = ForestResults(
        pooled_trees=sum(site.shared_trees for site in by_site.values()),
        contributors=tuple(name for name, site in by_site.items() if site.shared_trees),
        importance=_mean_importance(assessments, profiles),
        depth=fitted.pool.shapes.depth if fitted.pool.shapes else None,
    )
    if isinstance(fitted.trees, PooledTrees):
        return Findings(overall, by_site)
    model = consortium_forest(fitted.study, fitted.trees, fitted.totals)
    return Findings(overall, by_site, {steps.MODEL_FILE: forest_file(model)})


def run(sites: Sites, profiles: Profiles, settings: ForestSettings) -> Findings:
    shared = train_locally(sites, settings)
    fitted = fit_leaves(sites, aggregate_trees(sites.study, settings, shared))
    receipts = filter_compatible(sites, fitted)
    return summarise(profiles, fitted, receipts, evaluate(sites))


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


ANALYSIS = Analysis("forest", ForestSettings, steps.STEPS, run, _problems, section=section, upgrade=upgrade)
