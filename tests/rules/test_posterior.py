from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from federation.methods.rules import posterior
from federation.methods.rules.directions import _water_filling
from federation.methods.rules.lasso import eliminate
from federation.methods.rules.posterior import Posterior, Prior


def enumerated_mean(gram, pull, prior):
    """Sums over every component of every main effect, and every hyperparameter."""
    total, mass, spreads = 0.0, 0.0, posterior.SPREADS
    for position, count in product(range(len(spreads)), posterior.COUNTS):
        usual = np.log(spreads[position] / posterior.USUAL_SPREADS[0]) / posterior.SPREAD_DOUBT
        odds, large = np.minimum(prior.odds * count, 1), len(posterior.LARGE)
        for chosen in product([position, *range(len(spreads), len(spreads) + large)], repeat=len(pull)):
            variances = prior.variances[np.arange(len(pull)), chosen]
            mean = np.linalg.solve(gram + np.diag(1 / variances), pull)
            weight = np.prod(np.where(np.equal(chosen, position), 1, odds / large) / (1 + odds))
            weight *= np.exp(pull @ mean / 2 - abs(usual))
            weight /= np.sqrt(np.linalg.det(np.eye(len(pull)) + gram * variances))
            total, mass = total + weight * mean, mass + weight
    return total / mass


@pytest.mark.parametrize(("correlation", "tolerance"), [(0.0, 1e-6), (0.5, 0.02)])
def test_the_mean_agrees_with_enumeration(correlation, tolerance):
    gram = 60 * (correlation + (1 - correlation) * np.eye(3))
    pull, prior = gram @ [0.7, 0.15, -0.05], Prior(np.full(3, 0.02), np.full(3, 0.1), 3)
    found = Posterior(gram, pull, prior, prior.ridge).refined(6).mean
    np.testing.assert_allclose(found, enumerated_mean(gram, pull, prior), atol=tolerance)


def test_elimination_leaves_the_projection_on_the_remaining_terms():
    rng = np.random.default_rng(0)
    Z, beta = rng.normal(size=(50, 8)), rng.normal(size=8)
    short = eliminate(Z.T @ Z, beta, 3, 0.0)
    assert np.count_nonzero(short) == 3
    np.testing.assert_allclose(short[short != 0], np.linalg.lstsq(Z[:, short != 0], Z @ beta)[0])
    short = eliminate(Z.T @ Z, beta, 8, 30.0)
    assert 0 < ((Z @ (short - beta)) ** 2).sum() <= 30


@pytest.mark.parametrize("budget", [0.1, 5.0])
def test_water_filling_is_the_best_division(budget):
    covariances, variances = np.array([1.0, 2.0]), np.array([1.5, 3.0])

    def loss(first):
        return -(covariances**2 / (variances + 1 / np.array([first, budget - first]))).sum()

    best = minimize_scalar(loss, bounds=(0, budget), method="bounded").x
    np.testing.assert_allclose(
        _water_filling(covariances, variances, budget), [best, budget - best], atol=1e-3
    )
