"""Which directions a noisy gradient should measure. The more there are, the more noise each one gets."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from federation.methods.rules.gradients import Directions, Product, products
from federation.methods.rules.quadratic import Quadratic
from federation.methods.rules.search import Dictionary
from federation.methods.rules.selection import Fit
from federation.methods.rules.terms import Rows, Term

MOST_DIRECTIONS = 64
LEAST_VARIANCE = 1e-3
MOST_REFINED, MOVED = 4, 0.4
"""So many of the largest terms may each lose about this share to a neighbouring cut-off."""
MOST_PAIRS = 300
EVENTS_FOR_PAIRS = 120
"""With k times so many events, a study can afford to screen k squared pairs of features."""


def main_effects(dictionary: Dictionary, features: Sequence[int], middles: bool = False) -> Directions | None:
    """A screening of these features. With `middles`, each number's is added, which shows a U shape."""
    weights: dict[Product, float] = {}
    for feature in features:
        weights |= {(term,): 1.0 for term in dictionary.main_effects(feature)}
        ends = dictionary.conditions(feature, (0.2, 0.8)) if middles else []
        if len(ends) == 2 and not dictionary.is_category[feature]:
            weights[(((feature, ends[1][0][1] & ~ends[0][0][1]),),)] = 0.5
    return _screening(weights, dictionary.rows)


def pairs(dictionary: Dictionary, events: float) -> Directions | None:
    """A screening of every two features' product, which shows an interaction that has no main effect."""
    count = len(dictionary.is_category)
    if count * (count - 1) / 2 > min((events / EVENTS_FOR_PAIRS) ** 2, MOST_PAIRS):
        return None
    leading = [term for feature in range(count) for term in dictionary.leading(feature)]
    return _screening(dict.fromkeys(combinations(leading, 2), 1.0), dictionary.rows)


def _screening(weights: dict[Product, float], rows: Rows) -> Directions | None:
    if not weights:
        return None
    # Rare levels are scaled up only half way, since a large coefficient is needed for them to matter.
    spread = np.maximum(products(rows, list(weights)).std(axis=1), 0.05)
    return Directions.of(list(weights), np.array(list(weights.values())) / np.sqrt(spread), rows)


def focused(fit: Fit, loss: Quadratic, dictionary: Dictionary, budget: float) -> Directions:
    """The principal components of the posterior's doubt about the score, weighted to leave the least.

    Args:
        budget: the square of the length that a patient contributes, over the variance of the noise.
    """
    terms, covariance = _doubt(fit, loss, dictionary)
    Z, root = dictionary.rows.design(terms), np.linalg.cholesky(covariance).T
    projected = loss.project(Z)
    gram = projected @ projected.T
    variances, vectors = np.linalg.eigh(root @ loss.hessian(Z, gram) @ root.T)
    leading = np.flatnonzero(variances >= LEAST_VARIANCE * variances[-1])[-MOST_DIRECTIONS:]
    variances = np.maximum(variances[leading], 1e-12)
    weights = vectors.T[leading] @ root / np.sqrt(variances)[:, None]
    # Measuring again takes away noise, but not the patients' own chance variation.
    unknown = np.clip(1 - (weights @ gram * weights).sum(axis=1), 0.01, 1)
    spread = np.maximum((weights.astype(np.float32) @ Z).std(axis=1), 1e-9)
    precision = _water_filling(
        variances * unknown / spread, (variances * unknown + 1) * unknown / spread**2, budget
    )
    weights *= (np.sqrt(precision / precision.sum()) / spread)[:, None]
    return Directions.of([(term,) for term in terms], weights[precision > 0], dictionary.rows)


def _doubt(fit: Fit, loss: Quadratic, dictionary: Dictionary) -> tuple[list[Term], np.ndarray]:
    """Terms and their covariance: the posterior's, and the chance that a large rule's cut-off is off."""
    assert fit.posterior is not None
    rules = dictionary.by_size(fit.coefficients)[:MOST_REFINED]
    moves = [(rule, neighbour) for rule in rules for neighbour in dictionary.neighbours(rule)]
    terms, known = list(dict.fromkeys([*fit.means, *(neighbour for _, neighbour in moves)])), len(fit.means)
    covariance = 1e-9 * np.eye(len(terms))
    covariance[:known, :known] += fit.posterior.covariance()
    swaps = np.zeros((len(moves), len(terms)), dtype=np.float32)
    for swap, (rule, neighbour) in zip(swaps, moves, strict=True):
        swap[terms.index(neighbour)] += MOVED * fit.coefficients[rule]
        swap[terms.index(rule)] -= MOVED * fit.coefficients[rule]
    measured = (loss.project(swaps @ dictionary.rows.design(terms)) ** 2).sum(axis=1, dtype=np.float64)
    return terms, covariance + swaps.T / (1 + measured) @ swaps


def _water_filling(covariances: np.ndarray, variances: np.ndarray, budget: float) -> np.ndarray:
    """Precisions that add up to `budget`, and maximise sum(covariances**2 / (variances + 1 / precision))."""
    order = np.argsort(-covariances)
    levels = (budget + np.cumsum(1 / variances[order])) / np.cumsum((covariances / variances)[order])
    return np.asarray(np.maximum(covariances * levels.min() - 1, 0) / variances)
