"""Gives a feature that stands out its full effect.

A few short steps shrink every feature alike, which suits many weak features and dilutes one strong one. So
each feature's main effect is compared with what chance and noise would give it. As far as it is likely to be
real, its splits' shrinkage is undone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from federation.methods.forest.splits import Splits
from federation.stats.likelihoods import expit

UPPER_SPLITS = 3
"""Those of a tree's first two levels, which hold most of a main effect."""
PRIOR_ODDS, STRONG = 0.1, 8.0
"""The odds that a feature is strong, and how many times the variance of chance it then adds."""
REACHED = 0.5
"""The share of their nominal length that steps reach, since terms and residuals are clipped."""
MOST = 4.0


@dataclass(frozen=True)
class MainEffects:
    feature: np.ndarray
    """(trees, splits)."""
    by_feature: list[tuple[np.ndarray, np.ndarray]]
    """Each feature's upper splits, and (splits, bins): what they add to its effect, weighted by bin."""
    traces: np.ndarray
    """(4, features): of the first four powers of those terms' covariance."""
    collected: np.ndarray

    @classmethod
    def of(cls, splits: Splits) -> Self:
        upper = np.s_[:, :UPPER_SPLITS]
        feature, steps, left = splits.feature[upper], splits.steps[upper], splits.left_share[:, :1]
        reach = np.hstack([np.ones_like(left), left, 1 - left])[:, : feature.shape[1]]
        bins = np.arange(splits.grid.shares.shape[1], dtype=np.uint64)
        right = (splits.goes_right[upper][..., None] >> bins & np.uint64(1)).reshape(feature.size, -1)
        jump, by_feature, traces = ((steps[..., 1] - steps[..., 0]) * reach).ravel(), [], []
        for position, shares in enumerate(splits.grid.shares):
            own = np.flatnonzero(feature == position)
            terms = (right[own] - (right[own] @ shares)[:, None]) * jump[own, None] * np.sqrt(shares)
            covariance = terms @ terms.T if len(own) < len(bins) else terms.T @ terms
            squared = covariance @ covariance
            by_feature.append((own, terms))
            traces.append(
                [
                    np.trace(covariance),
                    np.trace(squared),
                    np.vdot(squared, covariance),
                    np.vdot(squared, squared),
                ]
            )
        return cls(splits.feature, by_feature, np.transpose(traces), splits.grid.collected)

    def emphasis(
        self, coefficients: np.ndarray, left: np.ndarray, events: np.ndarray, sigma: float
    ) -> np.ndarray:
        """What to multiply the `coefficients`, (outputs, trees, splits), by.

        They come from steps of the sizes `left`, (steps, outputs), along totals with noise of `sigma`.
        """
        upper = coefficients[..., :UPPER_SPLITS].reshape(len(coefficients), -1)
        variance = np.transpose(
            [np.square(upper[:, own] @ terms).sum(axis=1) for own, terms in self.by_feature]
        )
        first, second, third, fourth = self.traces + 1e-100
        informing, step = np.outer(events, self.collected), left.sum(axis=0)[:, None]
        chance, noise = step**2 * informing, (left**2).sum(axis=0)[:, None] * sigma**2
        # Under no effect, `variance` is about a multiple of a chi-squared variable.
        expected = chance * second + noise * first
        df = expected**2 / (chance**2 * fourth + 2 * chance * noise * third + noise**2 * second)
        excess = np.maximum(variance / expected, 1e-9)
        real = expit(np.log(PRIOR_ODDS) + df / 2 * (excess * STRONG / (1 + STRONG) - np.log1p(STRONG)))
        splits = self.feature.shape[1]
        all_levels = splits.bit_length() / min(splits, UPPER_SPLITS).bit_length()
        fitted = REACHED * step * informing * all_levels * third / second
        factor = 1 + real * (np.clip((1 - 1 / excess) / fitted, 1, MOST) - 1)
        widening = (factor**2 * variance + 1e-100).sum(axis=1) / (variance + 1e-100).sum(axis=1)
        # Choosing the strongest flatters them, so half of the wider spread is left for the slope to confirm.
        return np.asarray(factor / widening[:, None] ** 0.25)[:, self.feature]
