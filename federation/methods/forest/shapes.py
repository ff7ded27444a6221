"""The shapes of trees: what a site shares by default, and which of its patients each shape drew."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt, model_validator

from federation.intake.cohort import hash_rows
from federation.models.cuts import choose_bins
from federation.models.trees.complete import LEVELS, draw_bags, grow_shapes
from federation.models.trees.settings import Growth
from federation.protocol.members import Size
from federation.protocol.messages import Int32s, Message, UInt8s, UInt64s, decode, encode
from federation.protocol.noise import spectrum
from federation.protocol.site import Site
from federation.stats.binning import MISSING
from federation.stats.cause_specific import CauseSpecific
from federation.stats.splitting import workspace

DEEPER_FROM = (0, 150, 400, 1000, 1500)
"""The study's events from which trees have one level, two levels, and so on."""
SPLITS_PER_ESTIMATOR = 100
"""Every sum is as long as all the shapes, so the pool holds at most this many splits for each tree that a
site is asked to grow."""
MOST_ROWS = 8000
"""More patients would choose no better splits in so few levels."""
ROWS_FOR_CORRELATION = range(20, 256)


class Shapes(Message):
    """Complete trees without leaves. Each array is (trees, splits), level by level."""

    features: tuple[str, ...]
    feature: Int32s
    """The position in `features`."""
    level: UInt8s
    """A number's quantile, in 1/LEVELS of the values that reach the split."""
    subset: UInt64s
    """Bit k is set when a category's bin k goes right. It also seeds the direction of missing values."""
    correlation: float | None = Field(default=None, ge=0, le=1)
    """The share of the features' variance that lies in one direction, beyond chance. It limits how long a
    step can be, and synthetic rows cannot tell it. None from a site with too few patients to say."""

    @model_validator(mode="after")
    def _well_formed(self) -> Self:
        shape = self.feature.shape
        if len(shape) != 2 or not shape[0] or not shape == self.level.shape == self.subset.shape:
            raise ValueError("each split needs a feature, a level and a subset")
        if shape[1] + 1 not in 2 ** np.arange(1, len(DEEPER_FROM) + 1):
            raise ValueError("shapes must be complete trees of a few levels")
        if not 0 <= self.feature.min() <= self.feature.max() < len(set(self.features)) == len(self.features):
            raise ValueError("each split must name one of the shapes' features")
        if not 0 < self.level.min() <= self.level.max() < LEVELS:
            raise ValueError("each split must lie between two quantiles")
        return self

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def depth(self) -> int:
        return int(self.feature.shape[1]).bit_length()

    def first(self, trees: int) -> "Shapes":
        """The first few, which are a random sample, naming only the features that they use."""
        used, feature = np.unique(self.feature[:trees], return_inverse=True)
        features = tuple(self.features[position] for position in used)
        arrays = {"feature": feature, "level": self.level[:trees], "subset": self.subset[:trees]}
        return self.model_copy(update={"features": features, **arrays})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        features = sorted({name for part in parts for name in part.features})
        positions = {name: position for position, name in enumerate(features)}
        known = [part.correlation for part in parts if part.correlation is not None]
        return cls(
            correlation=sum(known) / len(known) if known else None,
            features=tuple(features),
            feature=np.vstack(
                [np.array([*map(positions.get, part.features)])[part.feature] for part in parts]
            ),
            level=np.vstack([part.level for part in parts]),
            subset=np.vstack([part.subset for part in parts]),
        )


class ShapeRequest(Message):
    growth: Growth
    depth: int = Field(ge=1, le=len(DEEPER_FROM))
    trees: PositiveInt
    """How many of its `n_estimators` shapes a site shares."""

    @classmethod
    def of(cls, growth: Growth, sizes: Mapping[str, Size], most_from_each: int) -> Self:
        depth = int(np.searchsorted(DEEPER_FROM, Size.total(sizes).events, side="right"))
        depth = min(depth, growth.max_depth or depth)
        affordable = max(SPLITS_PER_ESTIMATOR * growth.n_estimators // ((2**depth - 1) * len(sizes)), 1)
        return cls(growth=growth, depth=depth, trees=min(most_from_each, affordable))


def own_shapes(site: Site, growth: Growth, depth: int) -> Shapes:
    """The same shapes until the site's events have about doubled, or its features have changed.

    Shapes that followed every change of the cohort would point at its new patients.
    """
    events = max(int(site.cohort.event.sum()), 2 * site.policy.min_cell)
    purpose = ("forest shapes", growth.model_dump_json(), str(depth), str(events.bit_length()))
    key = site.key(*purpose, site.study.digest, site.endpoint, *site.cohort.features).hex()
    with site.records.lock():
        stored = site.records.recall(key)
        if stored is None:
            site.records.store(key, stored := encode(_grow(site, growth, depth, site.rng(*purpose))))
    return decode(Shapes, stored, f"Site {site.name}")


def learns_from_outcomes(site: Site) -> bool:
    return bool(site.cohort.event.sum() >= site.policy.min_cell)


def bags(site: Site, trees: int, share: float) -> np.ndarray:
    """(trees, patients): who may have informed each shape.

    It follows from a patient's features, so it still holds in a later round, after longer follow-up.
    """
    in_bag = np.empty((trees, len(site.cohort)), dtype=bool)
    seeds = site.rng("forest bags").integers(2**64, size=trees, dtype=np.uint64)
    draw_bags(hash_rows(list(site.cohort.X.T)), seeds, share, in_bag)
    return in_bag


def _grow(site: Site, growth: Growth, depth: int, rng: np.random.Generator) -> Shapes:
    cohort, patients = site.cohort, len(site.cohort)
    bins = choose_bins(cohort.X, cohort.features, np.arange(patients), 0)
    X_binned = bins.apply(cohort.X)
    shares = np.array([np.bincount(column, minlength=MISSING + 1) for column in X_binned], dtype=np.float64)
    # A published subset must not tell which levels the site has seen.
    shares[bins.is_category] = np.arange(MISSING + 1) < bins.counts[bins.is_category, None]
    outputs = CauseSpecific(cohort, 1 + cohort.competing, growth.periods)
    counts = outputs.counts_to_split(outputs.counts().astype(np.float32)) * learns_from_outcomes(site)
    shape = growth.n_estimators, 2**depth - 1
    feature, level, subset = (np.empty(shape, dtype) for dtype in (np.int32, np.uint8, np.uint64))
    scratch = (
        *np.empty((2, patients), dtype=np.uint32),
        np.zeros((patients, 4)),
        np.empty(len(bins), dtype=np.int64),
        np.empty((shape[1], 2), dtype=np.int64),
        np.empty(shape[1], dtype=np.uint64),
        *workspace(),
    )
    grow_shapes(
        X_binned,
        bins.is_category,
        shares,
        counts,
        bags(site, growth.n_estimators, min(growth.max_samples, MOST_ROWS / patients)),
        rng.integers(2**64, size=growth.n_estimators, dtype=np.uint64),
        growth.features_tried(len(bins)),
        scratch,
        (feature, level, subset),
    )
    enough = patients >= max(ROWS_FOR_CORRELATION.start, site.policy.min_cell)
    correlation = _correlation(X_binned, feature, rng) if enough else None
    return Shapes(
        features=bins.features, feature=feature, level=level, subset=subset, correlation=correlation
    )


def _correlation(X_binned: np.ndarray, feature: np.ndarray, rng: np.random.Generator) -> float:
    """In steps of 0.02. Each feature counts by how often the shapes split on it."""
    used, splits = np.unique(feature, return_counts=True)
    rows = rng.permutation(X_binned.shape[1])[: ROWS_FOR_CORRELATION.stop]
    ranks = pd.DataFrame(X_binned[used][:, rows].T).rank().to_numpy()
    weighted = ranks * np.sqrt(splits) / np.maximum(ranks.std(axis=0), 1e-9)
    return round(max(spectrum(weighted)[0] - spectrum(rng.permuted(weighted, axis=0))[0], 0) * 50) / 50
