"""The compatibility filter: which of the pooled trees a site keeps, and what each source counts for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from federation.methods.forest.blend import Member
from federation.methods.forest.results import Receipt, Received
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.sharing import Contribution
from federation.models.trees.arrays import Trees

BLOCKING_FEATURES_SHOWN = 10

FOREIGN_EVENTS = 100
"""Hospitals differ, so another site's trees tell at most as much as this many of one's own events. As in a
random-effects meta-analysis, a source with E events counts for 1 / (1 / E + 1 / FOREIGN_EVENTS)."""


@dataclass(frozen=True)
class Selected:
    foreign: list[Member]
    """Weighted by their information, as is the site's own forest below."""
    own_information: float
    receipt: Receipt


@dataclass(frozen=True)
class _Fit:
    compatible: np.ndarray
    marginalized: int
    blocked_by: dict[str, int]


def select_trees(
    others: Mapping[str, Contribution],
    features: Collection[str],
    own: tuple[int, int, int],
    settings: ForestSettings,
    rng: np.random.Generator,
) -> Selected:
    """`own` holds the site's own numbers of trees, patients and events.

    A source's information follows its events, times the share of its trees that are compatible. A
    constant update weighs by the draw instead, as the paper does, so that each drawn tree counts once.
    """
    fits = [_fit(offer.trees, features, settings.overlap_needed) for offer in others.values()]
    counted = [
        (len(fit.compatible), offer.patients, offer.events)
        for fit, offer in zip(fits, others.values(), strict=True)
    ]
    available, patients, events = np.array([*counted, own]).T
    if settings.update == "constant":
        chances = patients if settings.weighting == "site_size" else np.ones(len(patients))
        information = used = _draw(available, chances, settings.n_estimators, rng)
    else:
        worth = np.append(1 / (1 / events[:-1] + 1 / FOREIGN_EVENTS), events[-1])
        information = worth * available / settings.n_estimators
        limit = settings.max_received or 10 * settings.n_estimators
        used = np.append(_thin(available[:-1], information[:-1], limit), available[-1])

    foreign, received = [], {}
    for (name, offer), fit, count, weight in zip(others.items(), fits, used, information, strict=False):
        if count:
            # A site's trees are exchangeable, so its first few are a random sample.
            trees = offer.trees.take(fit.compatible[:count])
            foreign.append(Member(site=name, trees=trees, weight=np.array([weight])))
        received[name] = Received(
            offered=len(offer.trees),
            compatible=len(fit.compatible),
            marginalized=fit.marginalized,
            used=int(count),
            blocked_by=fit.blocked_by,
        )
    return Selected(foreign, float(information[-1]), Receipt(own_trees=int(used[-1]), received=received))


def _fit(trees: Trees, features: Collection[str], overlap_needed: float) -> _Fit:
    tree, feature = trees.features_used
    held = np.array([name in features for name in trees.bins.features], dtype=bool)[feature]
    usable, needed = (np.bincount(among, minlength=len(trees)) for among in (tree[held], tree))
    compatible = (usable > 0) & (usable >= overlap_needed * needed - 1e-9)
    blocked = np.bincount(feature[~held & ~compatible[tree]])
    worst = np.argsort(-blocked, kind="stable")[:BLOCKING_FEATURES_SHOWN]
    return _Fit(
        np.flatnonzero(compatible),
        int(np.count_nonzero(compatible & (usable < needed))),
        {trees.bins.features[position]: int(blocked[position]) for position in worst if blocked[position]},
    )


def _draw(available: np.ndarray, chances: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """How many of each source's trees a draw without replacement takes."""
    source = np.repeat(np.arange(len(available)), available)
    if len(source) > size:
        source = rng.choice(source, size, replace=False, p=chances[source] / chances[source].sum())
    return np.bincount(source, minlength=len(available))


def _thin(available: np.ndarray, information: np.ndarray, limit: int) -> np.ndarray:
    """Divide `limit` trees among the sources by their information. Each keeps its weight, and a tree."""
    if available.sum() <= limit:
        return available
    return np.minimum(available, np.maximum(1, limit * information / information.sum()).astype(np.int64))
