"""What a site contributes to the pool, and the limits that protect its patients."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from federation.errors import ProtocolError
from federation.methods.forest.results import Abstention
from federation.methods.forest.settings import EVENTS_TO_SEARCH
from federation.models.lending import CoarseHazard
from federation.models.trees.arrays import Trees
from federation.models.trees.growing import Grown, grow_forest
from federation.models.trees.settings import MOST_DRAWN, Growth
from federation.models.trees.threads import site_threads
from federation.protocol.messages import Message
from federation.protocol.site import Site
from federation.study.dictionary import Feature

CELLS_PER_FEATURE, FEWEST_LEAVES = 0.65, 6
"""A leaf holds this many times `min_cell` per root of the features, while so many leaves still fit."""
WIDE = 0.3
"""With fewer than this many times `min_cell` events per feature, a forest that spreads over all its features
can fit each patient, however large its leaves."""
CELLS_PER_WIDE_LEAF = 7
"""A wide site's trees go past one split while their leaves average this many times `min_cell` events."""


class Contribution(Message):
    """Trees, each with a split, and what their recipients need to weigh them. Counts are rounded down."""

    trees: Trees
    patients: int = Field(gt=0, lt=2**40)
    events: int = Field(gt=0, lt=2**40)
    min_leaf: PositiveInt
    hazard: CoarseHazard


class Offer(Message):
    contribution: Contribution | None = None
    abstained: Abstention | None = None

    @model_validator(mode="after")
    def _one_of(self) -> Self:
        if (self.contribution is None) == (self.abstained is None):
            raise ValueError("a site sends either trees or its reason for sending none")
        return self


def safe_leaf(patients: int, events: int, min_cell: int) -> int:
    """The smallest leaf that a site shares.

    A leaf expects half of `min_cell` events. The rarer they are, the more one stands out, so this rises
    toward `min_cell`, as long as the site has room for a split. Leaves also grow slowly with the site, which
    keeps a release small and costs no accuracy.
    """
    share = max(events, 1) / max(patients, 1)
    for_events = max(0.5 * min_cell / share, min((1 - 2 * share) * min_cell / share, 0.3 * patients))
    return max(min_cell, math.ceil(for_events - 1e-9), math.isqrt(patients) // 3)


def coarse_counts(site: Site) -> tuple[int, int]:
    """The site's patients and events, rounded down to a multiple of `min_cell`."""
    patients, events, cell = len(site.cohort), int(site.cohort.event.sum()), site.policy.min_cell
    return patients // cell * cell, events // cell * cell


def is_wide(site: Site) -> bool:
    """Whether a forest that spread over the site's features would fit each of its patients."""
    return coarse_counts(site)[1] < WIDE * site.policy.min_cell * len(site.cohort.features)


def safe_growth(site: Site, growth: Growth, shared: bool = True) -> Growth:
    """`growth` within the limits that protect the patients of a site that has events.

    Each feature is another way to tell a patient apart, so leaves also grow with their number.
    """
    (patients, events), min_cell = coarse_counts(site), site.policy.min_cell
    features = len(site.cohort.features)
    for_features = round(min(CELLS_PER_FEATURE * min_cell * math.sqrt(features), patients / FEWEST_LEAVES))
    leaf = max(growth.min_samples_leaf, safe_leaf(patients, events, min_cell), for_features)
    # A small site draws more of its patients for each tree, or few trees would have room for a split.
    drawn = max(growth.max_samples, min(MOST_DRAWN, 2.5 * leaf / len(site.cohort)))
    growth = growth.model_copy(update={"min_samples_leaf": leaf, "max_samples": drawn})
    if not (shared and is_wide(site)):
        return growth
    # Short trees that see every feature and nearly every patient agree on the few strongest features.
    depth = int(math.log2(max(events / (CELLS_PER_WIDE_LEAF * min_cell), 2)))
    depth = min(depth, growth.max_depth or depth)
    return growth.model_copy(update={"max_depth": depth, "max_features": None, "max_samples": MOST_DRAWN})


def grow_own(
    site: Site, growth: Growth, training: np.ndarray | None = None, shared: bool = True
) -> Grown | None:
    """The site's forest, on all its patients or the `training` ones. None when they support no split."""
    cohort = site.cohort
    if not coarse_counts(site)[1] or (training is not None and not training.any()):
        return None
    grown = grow_forest(
        cohort.X,
        cohort.features,
        cohort.time,
        cohort.event,
        # A changed cohort draws afresh, or trees that differ between rounds would point at its new patients.
        site.rng("forest", str(cohort.row_hashes.sum())),
        safe_growth(site, growth, shared),
        weight=None if training is None else training.astype(np.float64),
        min_cell=site.policy.min_cell,
        events_to_search=EVENTS_TO_SEARCH,
        threads=site_threads(),
    )
    return grown if len(grown.trees.goes_right) else None


def whole_forest(site: Site, growth: Growth) -> Grown | None:
    """`grow_own` on all patients, once a round. A site that resent a stored release grows it when asked."""
    key = f"forest {growth.model_dump_json()}"
    if key not in site.memory:
        site.memory[key] = grow_own(site, growth)
    grown: Grown | None = site.memory[key]
    return grown


def make_offer(site: Site, growth: Growth) -> Offer:
    patients, events = coarse_counts(site)
    if not site.policy.allow_periods:
        growth = growth.model_copy(update={"periods": ()})
    grown = whole_forest(site, growth)
    if grown is None:
        return Offer(abstained="too few patients to split" if events else "too few events")
    contribution = Contribution(
        trees=grown.trees.take(grown.trees.with_splits()),
        patients=patients,
        events=events,
        min_leaf=safe_growth(site, growth).min_samples_leaf,
        hazard=CoarseHazard.of(site.cohort.time, site.cohort.event, site.policy.min_cell),
    )
    return Offer(contribution=contribution)


def check_trees(source: str, trees: Trees, features: Mapping[str, Feature], growth: Growth) -> None:
    """Refuse well-formed trees that do not belong to this study."""
    for name, is_category in zip(trees.bins.features, trees.bins.is_category, strict=True):
        if name not in features or features[name].is_category != is_category:
            raise ProtocolError(f"Site {source} sent trees whose features differ from the study dictionary.")
    if not 0 < len(trees) <= growth.n_estimators or trees.periods not in (1, len(growth.periods) + 1):
        raise ProtocolError(f"Site {source} sent another number of trees or periods than was asked for.")
