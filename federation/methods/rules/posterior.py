"""The coefficients' posterior under a prior that learns how sparse they are.

A coefficient is either small, with its share of a variance that all small ones divide, or large. That
variance and the number of large coefficients are unknown and are averaged over, so the fit is like ridge
regression where many terms matter a little, and like a selection where a few matter much. A posterior mean
needs no further shrinking to be calibrated.

The approximation is expectation propagation (Minka 2001) with only the means matched: each term has the ridge
that gives it its exact posterior mean, given what the other terms leave of the data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from federation.stats.kernels import kernel

SPREADS = np.geomspace(0.05, 1.6, 8)
"""The standard deviations that the small terms of one kind may add to the score."""
USUAL_SPREADS, SPREAD_DOUBT = (0.7, 0.5), 0.7
"""A log-Laplace prior on those: its median for main effects and for rules, and its scale."""
COUNTS = np.geomspace(0.25, 4, 5)
"""What the odds of being large may be multiplied by."""
LARGE = np.array([0.25, 0.4, 0.8, 1.6])
"""The standard deviations that a large coefficient may have."""


@dataclass(frozen=True)
class Prior:
    shares: np.ndarray
    """Each term's share of the small terms' variance."""
    odds: np.ndarray
    """That each term is large."""
    main: int
    """So many terms come first, and are main effects. The others are rules."""

    @cached_property
    def variances(self) -> np.ndarray:
        """(terms, components): a small coefficient's at each of `SPREADS`, and then a large one's."""
        return np.hstack([np.outer(self.shares, SPREADS**2), np.tile(LARGE**2, (len(self.shares), 1))])

    @property
    def ridge(self) -> np.ndarray:
        """Each term's precision, before any data."""
        variance = self.shares * USUAL_SPREADS[0] ** 2 + np.minimum(self.odds, 0.5) * np.median(LARGE) ** 2
        return np.asarray(1 / np.maximum(variance, 1e-3))

    def weights(self, likelihood: np.ndarray) -> np.ndarray:
        """(terms, components): each term's prior, given the `likelihood` of the others' components."""
        odds = np.minimum(np.outer(self.odds, COUNTS), 1.0)
        small, large = np.hsplit(likelihood, [len(SPREADS)])
        either = small[:, :, None] + (odds * large.mean(axis=1, keepdims=True))[:, None]
        logs, weights = np.log(either) - np.log1p(odds)[:, None], np.empty(likelihood.shape)
        # The rules are the best of a search. Those that it passed over speak against a high count.
        kinds = (slice(self.main), 0.0), (slice(self.main, None), COUNTS)
        for (kind, against), usual in zip(kinds, USUAL_SPREADS, strict=True):
            joint = logs[kind].sum(axis=0) - against
            joint -= np.abs(np.log(SPREADS / usual))[:, None] / SPREAD_DOUBT
            others = np.exp(joint - joint.max()) / either[kind]
            weights[kind, : len(SPREADS)] = others.sum(axis=2)
            weights[kind, len(SPREADS) :] = (others.sum(axis=1) * odds[kind]).sum(axis=1)[:, None] / len(
                LARGE
            )
        return weights


@dataclass(frozen=True)
class Posterior:
    """Given the log-likelihood `pull @ beta - beta @ gram @ beta / 2`."""

    gram: np.ndarray
    pull: np.ndarray
    prior: Prior
    ridge: np.ndarray

    @cached_property
    def _root(self) -> np.ndarray:
        return np.asarray(lapack.dpotrf(self.gram + np.diag(self.ridge), lower=True)[0])

    @cached_property
    def mean(self) -> np.ndarray:
        return np.asarray(lapack.dpotrs(self._root, self.pull, lower=True)[0])

    def _components(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The ridge's covariance (its upper triangle); each component's variance, likelihood and weight."""
        covariance = np.ascontiguousarray(lapack.dpotri(self._root, lower=True)[0].T)
        own = covariance.diagonal()
        shrink = 1 / (1 + np.maximum(1 / own - self.ridge, 0)[:, None] * self.prior.variances)
        variances = self.prior.variances * shrink
        logs = (np.log(shrink) + (self.mean / own)[:, None] ** 2 * variances) / 2
        likelihood = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -300))
        return covariance, variances, likelihood, self.prior.weights(likelihood)

    def refined(self, sweeps: int) -> "Posterior":
        """After each term's ridge has been chosen anew, so many times."""
        if not sweeps:
            return self
        (covariance, _, _, weights), ridge = self._components(), self.ridge.copy()
        _sweep(self.prior.variances, weights, covariance, self.mean.copy(), ridge)
        return Posterior(self.gram, self.pull, self.prior, ridge).refined(sweeps - 1)

    def covariance(self) -> np.ndarray:
        """It includes the doubt whether each term is small or large."""
        upper, variances, likelihood, weights = self._components()
        chances = likelihood * weights
        chances /= chances.sum(axis=1, keepdims=True)
        means = variances * (self.mean / upper.diagonal())[:, None]
        between = (chances * (means - (chances * means).sum(axis=1, keepdims=True)) ** 2).sum(axis=1)
        return np.asarray(upper + np.triu(upper, 1).T + np.diag(between))


@kernel
def _sweep(
    variances: np.ndarray, weights: np.ndarray, covariance: np.ndarray, mean: np.ndarray, ridge: np.ndarray
) -> None:
    """One term after another, since alike terms that all moved at once would overshoot."""
    for term in range(len(mean)):
        own = covariance[term, term]
        precision, pull = max(1 / own - ridge[term], 0.0), mean[term] / own
        shrink = 1 / (1 + precision * variances[term])
        logs = pull**2 * variances[term] * shrink / 2
        chances = weights[term] * np.sqrt(shrink) * np.exp(np.maximum(logs - logs.max(), -300))
        wanted = max((chances * variances[term] * shrink).sum() / chances.sum(), 1e-7)
        ridge[term] = max(1 / wanted - precision, 1 / variances[term, -1])
        change = 1 / (ridge[term] + precision) - own
        column = covariance[term] / own
        for later in range(term + 1, len(mean)):
            mean[later] += change * pull * column[later]
            row, rest, factor = covariance[later, later:], column[later:], change * column[later]
            for other in range(len(row)):
                row[other] += factor * rest[other]
