"""How the features go together, from one noisy sum that no outcome enters."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, model_validator
from scipy.special import ndtri

from federation.errors import ProtocolError
from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import NOT_COLLECTED, Rows
from federation.protocol.messages import Float64s, Message
from federation.protocol.noise import Budget, clipping_weights
from federation.protocol.releases import NoisySum
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from federation.stats.binning import MISSING

BUDGET = Budget("rules.features", 0.5)


class NormalScores(Message):
    """A score for each bin of some features, with a mean of zero and a variance of one."""

    cutoffs: Cutoffs
    features: tuple[NonNegativeInt, ...]
    scores: Float64s

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if self.scores.shape != (len(self.features), NOT_COLLECTED + 1):
            raise ValueError("each feature needs a score for each bin")
        if len(self.features) < 2 or max(self.features) >= len(self.cutoffs.bins):
            raise ValueError("correlations need two or more features that have cut-offs")
        return self

    @property
    def clip(self) -> float:
        return len(self.features) / np.sqrt(2)

    def products(self, rows: Rows) -> "_Products":
        scores = np.take_along_axis(self.scores, rows.X_binned[list(self.features)], axis=1)
        return _Products((scores - scores.mean(axis=1, keepdims=True)).T)


@dataclass(frozen=True)
class _Products:
    """For each patient, the product of every two scores."""

    scores: np.ndarray

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(self.scores.shape[1], 1)

    def norms(self) -> np.ndarray:
        squares = self.scores**2
        return np.sqrt(np.maximum(squares.sum(axis=1) ** 2 - (squares**2).sum(axis=1), 0) / 2)

    def weighted_sum(self, weight: np.ndarray) -> np.ndarray:
        return np.asarray(((self.scores.T * weight) @ self.scores)[self._pairs])

    def dot(self, coefficients: np.ndarray) -> np.ndarray:
        upper = np.zeros((self.scores.shape[1],) * 2)
        upper[self._pairs] = coefficients
        return np.asarray((self.scores @ upper * self.scores).sum(axis=1))


@step("rules.correlations", budget=BUDGET)
def correlations(site: Site, request: NormalScores) -> NoisySum:
    """What leaves the site: its share of the features' correlations over all sites, with noise."""
    terms = request.products(Rows.at_site(site.cohort, request.cutoffs))
    return NoisySum(terms, clip=request.clip, fraction=1.0, outcome=False)


def with_correlations(sites: Sites, synthetic: Synthetic, features: list[int]) -> Synthetic:
    """From rows whose features are independent, rows in which these are related as in the study."""
    if len(features) < 2:
        return synthetic
    population, independent = synthetic.population, synthetic.rows
    cutoffs, patients = population.cutoffs, population.patients
    scores, fidelity = zip(*(_normal_scores(independent.X_binned[each]) for each in features), strict=True)
    request = NormalScores(cutoffs=cutoffs, features=features, scores=np.array(scores))
    total, upper = sites.total(correlations, request), np.triu_indices(len(features), 1)
    if total.values.shape != upper[0].shape:
        raise ProtocolError("The sites sent correlations that do not fit the features of the rule ensemble.")
    expected = request.products(independent)
    left_by_clipping = np.average(
        clipping_weights(expected, None, request.clip), weights=expected.norms() ** 2 + 1e-12
    )
    measured = np.zeros((len(features),) * 2)
    measured[upper] = total.values / (patients * left_by_clipping)
    noise = total.sigma / (patients * left_by_clipping)
    recorded = (independent.X_binned[features] < MISSING).astype(np.float32)
    both = recorded @ recorded.T / len(independent)
    latent = _denoised(measured + measured.T, noise) / np.maximum(both * np.outer(fidelity, fidelity), 0.1)
    np.fill_diagonal(latent, 1.0)
    # Overstating how far two features differ only shortens the fit's steps, which is the safe mistake.
    values, vectors = np.linalg.eigh(latent.clip(-1, 1))
    latent = vectors * np.maximum(values, min(0.01 + noise, 0.3)) @ vectors.T
    latent /= np.sqrt(np.outer(latent.diagonal(), latent.diagonal()))
    found = {"related": tuple(features), "correlation": latent, "correlation_noise": float(noise)}
    return population.model_copy(update=found).draw()


def _normal_scores(bins: np.ndarray) -> tuple[np.ndarray, float]:
    """Each bin's standardised mean of a normal variable with the same ranks, and their correlation."""
    shares = np.bincount(bins, minlength=NOT_COLLECTED + 1)[:MISSING] + 1e-3
    shares /= shares.sum()
    density = np.exp(-(ndtri(np.cumsum(shares)[:-1]) ** 2) / 2) / np.sqrt(2 * np.pi)
    means = (-np.diff(density, prepend=0, append=0) / shares).clip(-2.5, 2.5)
    spread = max(float(np.sqrt(shares @ means**2)), 0.3)
    return np.append(means / spread, [0.0, 0.0]), spread


def _denoised(measured: np.ndarray, noise: float) -> np.ndarray:
    """The common factors that stand out from the noise's largest eigenvalue, and the pairs that still do."""
    values, vectors = np.linalg.eigh(measured)
    kept = np.sign(values) * np.sqrt(np.maximum(values**2 - 4 * len(measured) * noise**2, 0))
    common = vectors * kept @ vectors.T
    rest = measured - common
    threshold = noise**2 * np.log(len(measured))
    return np.asarray(common + rest * np.maximum(1 - threshold / np.maximum(rest**2, 1e-30), 0))
