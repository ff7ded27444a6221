"""What the coordinator asks of a site for a forest."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from federation.errors import ProtocolError
from federation.methods.forest.descent import STRIDES, Context, PooledShapes, Total
from federation.methods.forest.local_leaves import LocalLeaves, PooledTrees, whole_forest
from federation.methods.forest.model import ForestModel
from federation.methods.forest.pooled_leaves import PooledLeaves
from federation.methods.forest.results import Abstention, Assessment, Receipt
from federation.methods.forest.shapes import ShapeRequest, Shapes, learns_from_outcomes, own_shapes
from federation.methods.forest.validation import Leaves, cross_validate
from federation.models import life_table, marginals
from federation.models.baseline import Baseline
from federation.models.bins import Bins
from federation.models.trees.arrays import Trees
from federation.models.trees.settings import Growth
from federation.protocol.messages import Message, Nothing
from federation.protocol.noise import Budget
from federation.protocol.releases import NoisySum, Statement
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.study.dictionary import Feature

MODEL_FILE = "forest.npz"
BUDGET = Budget("forest", 4)
_LEAVES = "forest leaves"


class SharedTrees(Message):
    """A site's shapes, its finished trees, or its reason for sharing neither."""

    shapes: Shapes | None = None
    trees: Trees | None = None
    min_leaf: PositiveInt | None = None
    abstained: Abstention | None = None

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if sum(each is not None for each in (self.shapes, self.trees, self.abstained)) != 1:
            raise ValueError("a site sends either trees or its reason for sending none")
        return self

    def __len__(self) -> int:
        return len(self.shapes or self.trees or ())


class TreeRequest(Message):
    growth: Growth
    causes: Annotated[int, Field(ge=1, le=2)]


@step("forest.shapes", reusable=True)
def share_shapes(site: Site, request: ShapeRequest) -> Statement[SharedTrees]:
    """What leaves the site: the feature and the quantile level at each split, and a rough correlation."""
    if not site.cohort.features:
        return Statement(SharedTrees(abstained="no features"))
    shapes = own_shapes(site, request.growth, request.depth).first(request.trees)
    behind = [
        site.cohort.event & learns_from_outcomes(site),
        np.full(len(site.cohort), bool(shapes.correlation)),
    ]
    return Statement(SharedTrees(shapes=shapes), behind=behind)


@step("forest.first_gradient", budget=BUDGET)
def first_gradient(site: Site, request: PooledShapes) -> NoisySum:
    """What leaves the site: its share of the excess of events at each split, masked and with noise."""
    _check_context(site, request.context)
    _check_bins("The coordinator", request.grid.bins, site.study.features)
    leaves = site.memory[_LEAVES] = PooledLeaves(site, request)
    return leaves.gradient()


@step("forest.next_sum", budget=BUDGET)
def next_sum(site: Site, request: Total) -> NoisySum:
    """What leaves the site: as in the first gradient, or at last its share of the calibration slope."""
    leaves = _pooled(site, request, request.step < len(STRIDES))
    return leaves.gradient() if len(leaves.totals) < len(STRIDES) else leaves.slope()


@step("forest.filter")
def filter_shapes(site: Site, request: Total) -> Statement[Receipt]:
    """What leaves the site: how many trees it kept from whom, and which features blocked the rest."""
    return _keep_model(site, _pooled(site, request, request.step == len(STRIDES)))


@step("forest.train", reusable=True, needs="allow_local_leaves")
def share_trees(site: Site, request: TreeRequest) -> Statement[SharedTrees]:
    """What leaves the site: its trees, with round cuts and each leaf's hazard ratio among its patients."""
    growth = (
        request.growth if site.policy.allow_periods else request.growth.model_copy(update={"periods": ()})
    )
    grown = whole_forest(site, growth, request.causes)
    if grown is None:
        reason: Abstention = "too few patients to split" if learns_from_outcomes(site) else "too few events"
        return Statement(SharedTrees(abstained=reason))
    trees = grown.trees
    sizes = grown.leaf_sizes[np.repeat(trees.sizes > 1, (trees.sizes + 1) // 2)]
    shared = SharedTrees(
        trees=trees.take(trees.with_splits()), min_leaf=max(growth.min_samples_leaf, site.policy.min_cell)
    )
    return Statement(shared, behind=[site.cohort.event, np.repeat(np.arange(len(sizes)), sizes)])


@step("forest.filter_trees")
def filter_trees(site: Site, request: PooledTrees) -> Statement[Receipt]:
    """What leaves the site: how many trees it kept from whom, and which features blocked the rest."""
    _check_context(site, request.context)
    for source, trees in request.trees.items():
        check_trees(source, trees, site.study.features, request.context)
    leaves = site.memory[_LEAVES] = LocalLeaves(site, request)
    return _keep_model(site, leaves)


@step("forest.evaluate")
def assess_forest(site: Site, request: Nothing) -> Statement[Assessment]:
    """What leaves the site: cross-validated accuracy, and its loss when a feature is permuted."""
    leaves = site.memory.get(_LEAVES)
    if leaves is None or (isinstance(leaves, PooledLeaves) and len(leaves.totals) <= len(STRIDES)):
        raise ProtocolError(f"Site {site.name} was asked to evaluate a forest before it received the trees.")
    return cross_validate(site, leaves)


STEPS = (
    *marginals.STEPS,
    *life_table.STEPS,
    share_shapes,
    first_gradient,
    next_sum,
    filter_shapes,
    share_trees,
    filter_trees,
    assess_forest,
)


def check_trees(source: str, trees: Trees, features: Mapping[str, Feature], context: Context) -> None:
    """Refuse well-formed trees that do not belong to this study."""
    _check_bins(f"Site {source}", trees.bins, features)
    asked = 0 < len(trees) <= context.settings.n_estimators and source in context.sizes
    if not asked or trees.outputs not in (context.causes, context.causes * context.periods):
        raise ProtocolError(f"Site {source} sent another number of trees or periods than was asked for.")


def _check_bins(sender: str, bins: Bins, features: Mapping[str, Feature]) -> None:
    for name, is_category in zip(bins.features, bins.is_category, strict=True):
        if name not in features or features[name].is_category != is_category:
            raise ProtocolError(f"{sender} sent trees whose features differ from the study dictionary.")


def _check_context(site: Site, context: Context) -> None:
    if context.sizes.keys() != site.members.sites.keys() or context.causes <= site.cohort.competing:
        raise ProtocolError(f"Site {site.name} was sent a forest for other sites or events than the round's.")


def _pooled(site: Site, total: Total, expected: bool) -> PooledLeaves:
    leaves = site.memory.get(_LEAVES)
    if not (expected and isinstance(leaves, PooledLeaves)):
        raise ProtocolError(f"Site {site.name} was sent a forest's total out of turn.")
    leaves.take(total)
    return leaves


def _keep_model(site: Site, leaves: Leaves) -> Statement[Receipt]:
    members, log_ratios = leaves.members(site)
    baseline = Baseline.fit(
        site.cohort,
        log_ratios,
        leaves.context.life_table,
        periods=leaves.context.settings.periods,
        horizons=site.study.horizons,
        min_cell=site.policy.min_cell,
    )
    return Statement(leaves.receipt, models={MODEL_FILE: ForestModel(site.inputs, members, baseline)})
