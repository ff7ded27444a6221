"""Which directions a noisy gradient should measure. The more there are, the more noise each one gets."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from federation.methods.rules.gradients import Directions, Product, products
from federation.methods.rules.search import Dictionary, importance
from federation.methods.rules.selection import Lasso
from federation.methods.rules.terms import Coefficients

MOST_DIRECTIONS = 64
LEAST_VARIANCE = 1e-3
MOST_PAIRS = 300
MOST_REFINED = 6
"""So many of the largest terms have their neighbouring cut-offs measured."""
STEPS_AT = (0.1, 0.3, 0.5, 0.7, 0.9)
MAIN_EFFECTS, CUT_OFFS, PAIRS, PROMISING, NEIGHBOURS = 0.3, 0.3, 0.15, 0.5, 1.0
"""What each kind of term is expected to add to the variance of the true score."""


def screening(dictionary: Dictionary, narrow: bool, pairs: float) -> Directions | None:
    """Every feature's main effects.

    If the features are `narrow`, each number's middle is added, which shows a U shape. If there are no more
    than so many `pairs`, their products are added, which show an interaction that has no main effect.
    """
    features = range(len(dictionary.is_category))
    weights: dict[Product, float] = {}
    for feature in features:
        weights |= {(term,): 1.0 for term in dictionary.main_effects(feature)}
        ends = dictionary.conditions(feature, (0.2, 0.8)) if narrow else []
        if len(ends) == 2 and not dictionary.is_category[feature]:
            weights[(((feature, ends[1][0][1] & ~ends[0][0][1]),),)] = 0.5
    if len(features) * (len(features) - 1) / 2 <= min(pairs, MOST_PAIRS):
        leading = [term for feature in features for term in dictionary.leading(feature)]
        for pair in combinations(leading, 2):
            weights[pair] = 1 / np.sqrt(len(features))
    if not weights:
        return None
    # Rare levels are scaled up only half way, since a large coefficient is needed for them to matter.
    spread = np.maximum(products(dictionary.rows, list(weights)).std(axis=1), 0.05)
    return Directions.of(list(weights), np.array(list(weights.values())) / np.sqrt(spread), dictionary.rows)


def focused(lasso: Lasso, promising: Coefficients, information: float, signal: float) -> Directions:
    """The principal components of the plausible scores, weighted to leave the least error in the fit.

    Args:
        promising: a fit with a lighter penalty, whose terms the next gradient should confirm or refute.
        information: the curvature of the loss along a standardised term.
        signal: the square of the length that a patient contributes, over the variance of the noise.
    """
    rows, prior = lasso.dictionary.rows, _prior(lasso, promising, information)
    Z = products(rows, list(prior))
    root = np.sqrt(list(prior.values())) / np.maximum(Z.std(axis=1), 0.05)
    Z *= root[:, None]
    variances, vectors = np.linalg.eigh(Z @ Z.T / Z.shape[1])
    variances, vectors = variances[::-1][:MOST_DIRECTIONS], vectors.T[::-1]
    # A direction in which the synthetic rows hardly vary would be magnified, though patients may vary there.
    variances = np.maximum(variances[variances >= LEAST_VARIANCE * variances[0]], 1e-9)
    precision = _water_filling(variances, information, signal * information**2)
    kept = np.flatnonzero(precision)
    weights = np.sqrt(precision[kept] / precision.sum() / variances[kept])
    return Directions.of(list(prior), weights[:, None] * vectors[kept] * root, rows)


def _prior(lasso: Lasso, promising: Coefficients, information: float) -> dict[Product, float]:
    """The variance that each term may add to the score. Features that matter so far are expected to bend."""
    dictionary, features = lasso.dictionary, lasso.features
    strength = importance(promising, dictionary.rows)[features] + 1e-9
    shares = dict(zip(features, (1 / len(features) + strength / strength.sum()) / 2, strict=True))
    prior: dict[Product, float] = defaultdict(float)

    def spread(candidates: Sequence[Product], variance: float) -> None:
        for candidate in candidates:
            prior[candidate] += variance / len(candidates)

    for feature, share in shares.items():
        spread([(term,) for term in dictionary.main_effects(feature)], MAIN_EFFECTS * share)
        spread([(term,) for term in dictionary.conditions(feature, STEPS_AT)], CUT_OFFS * share)
    paired = int(np.clip(np.sqrt(information / 5), 3, 8)) * (lasso.settings.max_conditions > 1)
    strongest = sorted(shares, key=lambda feature: -shares[feature])[:paired]
    spread(list(combinations([term for each in strongest for term in dictionary.leading(each)], 2)), PAIRS)
    sizes = np.abs(list(promising.values())) * dictionary.rows.design(list(promising)).std(axis=1)
    for term, size in zip(promising, sizes, strict=True):
        prior[(term,)] += PROMISING * size / sizes.sum()
    for size, term in sorted(zip(sizes.tolist(), promising, strict=True), reverse=True)[:MOST_REFINED]:
        spread([(rule,) for rule in dictionary.neighbours(term)], NEIGHBOURS * size / sizes.sum())
    return prior


def _water_filling(variances: np.ndarray, information: float, budget: float) -> np.ndarray:
    """Precisions that add up to `budget` and minimise the posterior variance. `variances` descend."""
    seen = variances + 1 / information
    level = (budget + np.cumsum(1 / seen)) / np.cumsum(variances / seen)
    measured = np.count_nonzero(variances * level > 1)
    return np.asarray(np.maximum(variances * level[max(measured - 1, 0)] - 1, 0) / seen)
