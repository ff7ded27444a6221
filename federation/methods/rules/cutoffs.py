"""Cut-offs that all sites share: round numbers near the quantiles of their noisy histograms."""

from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from federation.errors import ProtocolError
from federation.methods.rules.noise import discrete_laplace
from federation.models.bins import Bins
from federation.protocol.envelopes import content_hash
from federation.protocol.messages import Float64s, Int64s, Message
from federation.protocol.site import Site
from federation.protocol.steps import Release, step
from federation.stats.baseline import round_step
from federation.stats.binning import MAX_CUTS
from federation.study.dictionary import Feature
from federation.study.limits import MAX_FEATURES

HISTOGRAM_BINS = 32
FINE_BINS = 250
"""A histogram's quantiles are interpolated, and then rounded to a grid this fine."""
QUANTILES = np.arange(1, 32) / 32
WINSORISED = 0.025
EPSILON_UNIT = Fraction(1, 1000)


class Cutoffs(Message):
    bins: Bins
    low: Float64s
    high: Float64s
    """Where each feature's linear term is winsorised."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not self.low.shape == self.high.shape == (len(self.bins),) or (self.low >= self.high).any():
            raise ValueError("each feature needs a low bound below its high one")
        return self


def bounds(feature: Feature) -> tuple[float, float]:
    return feature.range or (0.0, float(len(feature.levels)))


@lru_cache(maxsize=4 * MAX_FEATURES)
def public_edges(feature: Feature, most: int) -> np.ndarray:
    """Fewer than `most` round numbers that divide the feature's range, from the dictionary alone."""
    low, high = bounds(feature)
    if feature.log_scale and low >= 0:
        start = low or (1.0 if feature.integer else high / 1000)
        digits = 2 if high > 2 * start else 3
        edges = np.array(
            [0.0, *(float(f"{edge:.{digits}g}") for edge in np.geomspace(start, high, most - 2))]
        )
    else:
        step = round_step((high - low) / (most - 1))
        multiples = np.arange(np.ceil(low / step), np.floor(high / step) + 1)
        edges = np.round(step * multiples, max(0, -int(np.floor(np.log10(step))))) + 0.0
    edges = np.unique(np.floor(edges) if feature.integer else edges)
    return edges[(edges >= low) & (edges < high)]


def histogram_size(feature: Feature) -> int:
    """Zero for a category or short scale that can be cut at every value, which spares the budget."""
    low, high = bounds(feature)
    if feature.is_category:
        return len(feature.levels) if len(feature.levels) > MAX_CUTS else 0
    if feature.integer and high - low <= HISTOGRAM_BINS:
        return 0
    return len(public_edges(feature, HISTOGRAM_BINS + 2)) + 1


def count_bins(feature: Feature, column: np.ndarray) -> np.ndarray:
    """The exact histogram of the recorded values. One patient moves one count by one."""
    values = column[~np.isnan(column)]
    if feature.is_category:
        return np.bincount(values.astype(np.int64), minlength=len(feature.levels))
    edges = public_edges(feature, HISTOGRAM_BINS + 2)
    return np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)


class Spend(Message):
    epsilon: float = Field(gt=0, le=1000)


class Histograms(Message):
    features: tuple[str, ...] = ()
    counts: Int64s = Field(default_factory=lambda: np.empty(0, dtype=np.int64))
    """Each feature's noisy counts, one feature after another."""
    epsilon: float = Field(default=0.0, ge=0)


@step("rules.histograms", stage="train", reusable=True)
def histograms(site: Site, request: Spend) -> Release[Histograms]:
    """What leaves the site: counts in public bins, epsilon-DP for adding or removing one patient."""
    cohort = site.cohort
    epsilon = int(min(request.epsilon, site.epsilon_allowed()) / EPSILON_UNIT + 1e-6) * EPSILON_UNIT
    counted = {name: feature for name, feature in cohort.features.items() if histogram_size(feature)}
    if not (epsilon and counted):
        return Release(Histograms(), None)
    counts = np.concatenate([count_bins(feature, cohort.column(name)) for name, feature in counted.items()])
    # Two histograms under the same noise would give away their exact difference.
    key = site.key("rules.histograms", cohort.fingerprint, content_hash(counts.tobytes()), str(epsilon))
    noisy = counts + discrete_laplace(key, len(counted) / epsilon, len(counts))
    released = Histograms(features=tuple(counted), counts=noisy, epsilon=float(epsilon))
    return Release(released, None, epsilon=released.epsilon)


def pool_histograms(
    features: Mapping[str, Feature], replies: Mapping[str, Histograms]
) -> dict[str, np.ndarray]:
    """Each feature's counts over all sites, denoised. Features that nobody counted are left out."""
    sizes = {name: histogram_size(feature) for name, feature in features.items()}
    totals: dict[str, np.ndarray] = {}
    variances = dict.fromkeys(features, 0.0)
    for site, reply in replies.items():
        expected = [sizes.get(name, 0) for name in reply.features]
        if not all(expected) or reply.counts.shape != (sum(expected),) or (expected and not reply.epsilon):
            raise ProtocolError(f"Site {site} sent histograms that do not fit the study dictionary.")
        for name, counts in zip(reply.features, np.split(reply.counts, np.cumsum(expected)), strict=False):
            totals[name] = totals.get(name, 0.0) + counts
            variances[name] += 2 * (len(expected) / reply.epsilon) ** 2
    return {name: _denoise(counts, variances[name], features[name]) for name, counts in totals.items()}


def _denoise(counts: np.ndarray, variance: float, feature: Feature) -> np.ndarray:
    """Smooth as far as the noise calls for. Counts that are all noise come out flat, like the grid."""
    spread = counts.var()
    noise_share = min(1.0, variance / spread) if spread else 1.0
    if not feature.is_category:
        padded = counts.take(np.arange(-2, len(counts) + 2), mode="clip")
        smooth = np.convolve(padded, np.array([1, 2, 3, 2, 1]) / 9, mode="valid")
        counts = counts + np.sqrt(noise_share) * (smooth - counts)
    # Negatives are clipped after summing: clipping each site's would add up their noise in empty bins.
    counts = np.maximum(counts, 0.0) + 1e-9
    return counts + noise_share**2 * (counts.mean() - counts)


def choose_cutoffs(features: Mapping[str, Feature], counts: Mapping[str, np.ndarray]) -> Cutoffs:
    """Quantiles for the features that have `counts`, and the public grid for the others."""
    cuts, limits = [], np.empty((2, len(features)))
    for position, (name, feature) in enumerate(features.items()):
        limits[:, position] = bounds(feature)
        if feature.is_category:
            commonest = np.argsort(-counts.get(name, np.zeros(len(feature.levels))), kind="stable")
            cuts.append(np.sort(commonest[:MAX_CUTS]).astype(np.float64))
        elif name in counts and counts[name].any():
            quantiles, limits[:, position] = _quantiles(feature, counts[name])
            cuts.append(quantiles)
        else:
            cuts.append(public_edges(feature, MAX_CUTS))
    return Cutoffs(bins=Bins.of(features, cuts), low=limits[0], high=limits[1])


def _quantiles(feature: Feature, counts: np.ndarray) -> tuple[np.ndarray, tuple[float, float]]:
    low, high = bounds(feature)
    edges = np.concatenate([[low], public_edges(feature, HISTOGRAM_BINS + 2), [high]])
    below = np.append(0.0, np.cumsum(counts)) / counts.sum()
    fine = public_edges(feature, FINE_BINS)
    if len(fine):
        fine = fine[
            np.unique(np.searchsorted((fine[1:] + fine[:-1]) / 2, np.interp(QUANTILES, below, edges)))
        ]
    # Outward to whole bins, since nothing is known of where in a bin its patients lie.
    floor = edges[np.searchsorted(below, WINSORISED) - 1]
    ceiling = edges[np.searchsorted(below, 1 - WINSORISED)]
    return fine, (floor, ceiling) if floor < ceiling else (low, high)
