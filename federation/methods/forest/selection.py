"""The compatibility filter: which of the pooled trees a site keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from federation.methods.forest.descent import Context
from federation.methods.forest.results import Receipt, Received
from federation.methods.forest.shapes import Shapes
from federation.models.trees.arrays import Trees
from federation.protocol.site import Site

BLOCKING_FEATURES_SHOWN = 10


@dataclass(frozen=True)
class Uses:
    """A `tree` and a position in `features` for each feature that each tree splits on."""

    features: Sequence[str]
    tree: np.ndarray
    feature: np.ndarray

    @classmethod
    def of_shapes(cls, shapes: Shapes) -> Self:
        ordered = np.sort(shapes.feature, axis=1)
        tree, split = np.nonzero(np.diff(ordered, prepend=-1))
        return cls(shapes.features, tree, ordered[tree, split])

    @classmethod
    def of_forests(cls, forests: Sequence[Trees]) -> Self:
        features: list[str] = []
        pairs, trees = [np.empty((2, 0), dtype=np.int64)], 0
        for forest in forests:
            pairs.append(np.add(forest.features_used, [[trees], [len(features)]]))
            features += forest.bins.features
            trees += len(forest)
        return cls(features, *np.hstack(pairs))


@dataclass(frozen=True)
class Selected:
    kept: np.ndarray
    """For each tree of the pool."""
    receipt: Receipt


def select_trees(site: Site, context: Context, sources: Mapping[str, int], uses: Uses) -> Selected:
    """`sources` says how many trees, in their order, came from each site, this one included."""
    settings, offered = context.settings, np.array(list(sources.values()), dtype=np.int64)
    source = np.repeat(np.arange(len(sources)), offered)
    held = np.array([name in site.cohort.features for name in uses.features], dtype=bool)[uses.feature]
    usable, needed = (np.bincount(among, minlength=len(source)) for among in (uses.tree[held], uses.tree))
    compatible = (usable > 0) & (usable >= settings.overlap_needed * needed - 1e-9)

    def by_source(trees: np.ndarray) -> np.ndarray:
        return np.bincount(source[trees], minlength=len(sources))

    available = by_source(compatible)
    if settings.update == "constant":
        sizes = [
            context.sizes[name].patients + 1 if settings.weighting == "site_size" else 1 for name in sources
        ]
        used = _draw(available, np.array(sizes), settings.n_estimators, site.rng("forest draw"))
    else:
        most = settings.trees_from_each(len(context.sizes))
        used = np.where([name == site.name for name in sources], available, np.minimum(available, most))
    # A site's trees are exchangeable, so its first few are a random sample.
    kept = compatible & (np.cumsum(compatible) <= (np.cumsum(available) - available + used)[source])

    blocks = ~held & ~compatible[uses.tree]
    blocking = np.split(uses.feature[blocks], np.searchsorted(uses.tree[blocks], np.cumsum(offered)[:-1]))
    counts = np.transpose([offered, available, by_source(compatible & (usable < needed)), used]).tolist()
    received = {
        name: Received(offered=o, compatible=c, marginalized=m, used=u, blocked_by=_commonest(features, uses))
        for name, (o, c, m, u), features in zip(sources, counts, blocking, strict=False)
    }
    own = received.pop(site.name, None)
    return Selected(kept, Receipt(own_trees=own.used if own else 0, received=received))


def _commonest(blocking: np.ndarray, uses: Uses) -> dict[str, int]:
    if not len(blocking):
        return {}
    trees = np.bincount(blocking)
    worst = np.argsort(-trees, kind="stable")[:BLOCKING_FEATURES_SHOWN]
    return {uses.features[position]: int(trees[position]) for position in worst if trees[position]}


def _draw(available: np.ndarray, chances: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """How many of each source's trees a draw without replacement takes."""
    source = np.repeat(np.arange(len(available)), available)
    if len(source) > size:
        source = rng.choice(source, size, replace=False, p=chances[source] / chances[source].sum())
    return np.bincount(source, minlength=len(available))
