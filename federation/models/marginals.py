"""Each feature's distribution over all sites, from one noisy sum of histograms on public bins."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from federation.errors import ProtocolError
from federation.protocol.messages import Bools, Float64s, Int64s, Message
from federation.protocol.noise import Budget
from federation.protocol.releases import NoisySum
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from federation.stats.histograms import encoding, estimate_shares
from federation.stats.time_grid import round_step
from federation.study.dictionary import Feature
from federation.study.limits import MAX_FEATURES

FEWEST_BINS, MOST_BINS = 16, 128


class Marginals(Message):
    """The study's features, in its order. Where noise swamps the counts, a distribution is a smooth guess.

    A category's values are the positions of its levels, as in `Cohort.X`.
    """

    features: tuple[str, ...]
    whole: Bools
    """Whether a feature takes whole values only, as a category does."""
    bins: Int64s
    """How many bins each feature has."""
    edges: Float64s
    """Each feature's `bins + 1` edges, one feature after another. A bin includes its upper edge."""
    below: Float64s
    """The share of the recorded values at or below each edge."""
    patients: Int64s
    """The patients at the sites that collect each feature."""
    missing: Float64s
    """The share of those without a value: zero unless it stands out from the noise."""
    error: Float64s
    """Roughly the standard deviation of the noise in a feature's shares. Past 0.3 they say little."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        each = (self.whole, self.bins, self.patients, self.missing, self.error)
        if {values.shape for values in each} != {(len(set(self.features)),)} or (self.bins < 1).any():
            raise ValueError("each feature must be listed once, with its bins")
        if not self.edges.shape == self.below.shape == ((self.bins + 1).sum(),):
            raise ValueError("each bin needs its edges and its share")
        return self

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.features)}

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum(self.bins + 1)

    def _histogram(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        position = self.positions[name]
        span = slice(self._ends[position] - self.bins[position] - 1, self._ends[position])
        return self.edges[span], self.below[span]

    def shares(self, name: str) -> np.ndarray:
        """Of the recorded values, the share in each bin. A category has a bin for each level."""
        return np.diff(self._histogram(name)[1])

    def share_below(self, name: str, values: ArrayLike) -> np.ndarray:
        """Of the recorded values, the share at or below each of `values`."""
        values = np.floor(values) if self.whole[self.positions[name]] else np.asarray(values)
        return np.asarray(np.interp(values, *self._histogram(name)))

    def quantiles(self, name: str, levels: ArrayLike) -> np.ndarray:
        """At `levels` between zero and one. Those of a whole feature are whole."""
        edges, below = self._histogram(name)
        values = np.interp(np.clip(levels, 1e-9, 1 - 1e-9), below, edges)
        return np.asarray(np.ceil(values) + 0.0 if self.whole[self.positions[name]] else values)

    def cutoffs(self, name: str, levels: ArrayLike) -> np.ndarray:
        """Distinct round numbers near these quantiles, ascending, for conditions `value <= cutoff`."""
        edges, values = self._histogram(name)[0], self.quantiles(name, levels)
        width = np.diff(edges)[np.searchsorted(edges[1:-1], values)]
        scale = 10.0 ** -np.floor(np.log10(np.where(width > 0, width / 2, 1)))
        values = np.unique(np.round(np.round(values * scale) / scale, 12)) + 0.0
        return np.asarray(values[values < edges[-1]])

    def moments(self, name: str) -> tuple[float, float]:
        """The mean and standard deviation of the recorded values."""
        values = self.quantiles(name, (np.arange(400) + 0.5) / 400)
        return float(values.mean()), float(values.std())

    def draw(self, uniforms: np.ndarray, names: Sequence[str] | None = None) -> np.ndarray:
        """Synthetic rows with no value missing, from (rows, features) numbers between zero and one.

        `rng.random((rows, len(names)))` gives independent columns, and a copula's draws give related ones.
        """
        X = np.empty(uniforms.shape, order="F")
        for column, name in enumerate(self.features if names is None else names):
            X[:, column] = self.quantiles(name, uniforms[:, column])
        return X


def bounds(feature: Feature) -> tuple[float, float]:
    return feature.range or (0.0, float(len(feature.levels)))


@lru_cache(maxsize=4 * MAX_FEATURES)
def public_edges(feature: Feature, most: int) -> np.ndarray:
    """Fewer than `most` round numbers that divide the feature's range, from the dictionary alone."""
    if feature.is_category:
        return np.arange(len(feature.levels) - 1.0)
    low, high = bounds(feature)
    if feature.log_scale and low >= 0:
        start = low or (1.0 if feature.integer else high / 1000)
        digits = 2 if high > 2 * start else 3
        spaced = np.geomspace(start, high, most - 2)
        edges = np.array([0.0, *(float(f"{edge:.{digits}g}") for edge in spaced)])
    else:
        width = round_step((high - low) / (most - 1))
        multiples = np.arange(np.ceil(low / width), np.floor(high / width) + 1)
        edges = np.round(width * multiples, max(0, -int(np.floor(np.log10(width))))) + 0.0
    edges = np.unique(np.floor(edges) if feature.integer else edges)
    return edges[(edges >= low) & (edges < high)]


class Resolution(Message):
    bins: int = Field(ge=FEWEST_BINS, le=MOST_BINS)
    """The most that a number has."""


@dataclass(frozen=True)
class _Histograms:
    """For each feature, a patient contributes the encoding of their bin, or a one for a missing value."""

    site: Site
    bins: int

    def norms(self) -> np.ndarray:
        # An upper bound, which can only clip too much.
        return np.full(len(self.site.cohort), math.sqrt(len(self.site.cohort.features)))

    def weighted_sum(self, weight: np.ndarray) -> np.ndarray:
        cohort, sums = self.site.cohort, [np.empty(0)]
        for name, feature in self.site.study.features.items():
            edges = public_edges(feature, self.bins)
            counts: np.ndarray = np.zeros(len(edges) + 2)
            if name in cohort.features:
                counts = np.bincount(_cells(edges, cohort.column(name)), weight, len(counts))
            sums += [counts[:-1] @ encoding(len(edges) + 1, not feature.is_category), counts[-1:]]
        return np.concatenate(sums)

    def dot(self, coefficients: np.ndarray) -> np.ndarray:
        cohort, start = self.site.cohort, 0
        products = np.zeros(len(cohort))
        for name, feature in self.site.study.features.items():
            edges = public_edges(feature, self.bins)
            own = coefficients[start : (start := start + len(edges) + 1)]
            if name in cohort.features:
                by_cell = np.append(encoding(len(own), not feature.is_category) @ own[:-1], own[-1])
                products += by_cell[_cells(edges, cohort.column(name))]
        return products


def _cells(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """NaN sorts after infinity, into a cell of its own."""
    return np.searchsorted(np.append(edges, np.inf), values)


@step("marginals.histograms", budget=Budget("marginals", 1))
def histograms(site: Site, request: Resolution) -> NoisySum:
    """What leaves the site: its share of each feature's histogram over all sites, with noise."""
    clip = math.sqrt(max(len(site.study.features), 1))
    return NoisySum(_Histograms(site, request.bins), clip=clip, fraction=1.0, outcome=False)


STEPS = (histograms,)


def marginals(sites: Sites) -> Marginals:
    """The features' distributions. However many analyses call this, the sites are asked once a round."""
    return sites.once(_ask_marginals)


def _ask_marginals(sites: Sites) -> Marginals:
    features = list(sites.study.features.values())
    # Finer bins pay only as far as the counts stand out from the noise, which grows with the features.
    affordable = max(sites.size.patients, 1) / math.sqrt(max(len(features), 1)) / 2
    most = int(np.clip(2 ** round(math.log2(affordable)), FEWEST_BINS, MOST_BINS))
    total = sites.total(histograms, Resolution(bins=most))
    edges = [_closed(feature, public_edges(feature, most)) for feature in features]
    bins = np.array([len(each) - 1 for each in edges], dtype=np.int64)
    if total.values.shape != (bins.sum(),):
        raise ProtocolError("The sites sent histograms that do not fit the study dictionary.")

    collecting = dict.fromkeys(sites.study.features, 0)
    for site, peer in sites.peers.items():
        for name in sites.features[site]:
            collecting[name] += peer.patients
    patients, ends = np.array(list(collecting.values()), dtype=np.int64), np.cumsum(bins)
    missing = total.values[ends - 1]
    stands_out = missing > max(0.5, total.sigma * math.sqrt(2 * math.log(100 * len(features) + 1)))
    missing = np.where(stands_out, np.minimum(missing / np.maximum(patients, 1), 0.99), 0.0)
    recorded = np.maximum(patients * (1 - missing), 1)
    error = np.maximum(total.sigma / recorded, 1e-7)

    alike = defaultdict(list)
    for position, feature in enumerate(features):
        alike[int(bins[position]), not feature.is_category].append(position)
    below: dict[int, np.ndarray] = {}
    for (size, ordered), chosen in alike.items():
        measured = total.values[ends[chosen, None] + np.arange(-size, -1)] / recorded[chosen, None]
        shares = estimate_shares(measured, error[chosen], ordered)
        below.update(zip(chosen, np.cumsum(np.pad(shares, ((0, 0), (1, 0))), axis=1), strict=True))
    return Marginals(
        features=tuple(collecting),
        whole=np.array([feature.is_category or feature.integer for feature in features], dtype=bool),
        bins=bins,
        edges=np.concatenate([np.empty(0), *edges]),
        below=np.concatenate([np.empty(0), *(below[position] for position in sorted(below))]),
        patients=patients,
        missing=missing,
        error=error,
    )


def _closed(feature: Feature, edges: np.ndarray) -> np.ndarray:
    """With the two outer edges. The lowest whole value needs an edge below it."""
    low, high = bounds(feature)
    if feature.is_category or feature.integer:
        low, high = math.ceil(low) - 1, math.floor(high) - feature.is_category
    return np.concatenate([[low], edges, [high]])
