import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.nonparametric import kaplan_meier_estimator, nelson_aalen_estimator

from benchmarks.pooled import kaplan_meier
from federation.stats.curves import censoring_survival
from federation.stats.likelihoods import BreslowLikelihood, LogisticLikelihood, fit_ridge
from federation.stats.time_grid import time_grid
from tests.sites import simulate


def in_time_order(patients, seed=0):
    X, y = simulate(patients, seed, whole_days=True)
    order = np.argsort(y["time"])
    return X.to_numpy()[order], y[order]


@given(st.integers(0, 10_000))
def test_curves_equal_scikit_survival(seed):
    _, y = simulate(80, seed, whole_days=True)
    time, event = y["time"], y["event"]
    assert kaplan_meier(time, event).values == pytest.approx(kaplan_meier_estimator(event, time)[1])
    order = np.argsort(time)
    baseline = BreslowLikelihood(time[order], event[order]).baseline(np.zeros(80))
    assert baseline.at(np.unique(time)) == pytest.approx(nelson_aalen_estimator(event, time)[1])
    reverse = kaplan_meier_estimator(event, time, reverse=True)[1]
    assert censoring_survival(time, event).values == pytest.approx(reverse)


def test_ridge_fits_equal_the_libraries():
    Z, y = in_time_order(300)
    cox = fit_ridge(BreslowLikelihood(y["time"], y["event"]), Z, penalty=2.0)
    assert cox == pytest.approx(CoxPHSurvivalAnalysis(alpha=2.0).fit(Z, y).coef_, abs=1e-6)
    peer = LogisticRegression(C=0.5, fit_intercept=False, tol=1e-10).fit(Z, y["event"])
    assert fit_ridge(LogisticLikelihood(y["event"]), Z, penalty=2.0) == pytest.approx(peer.coef_[0], abs=1e-6)


def test_cox_weights_equal_repeated_rows_and_the_hessian_is_the_gradients_slope():
    Z, y = in_time_order(60)
    weight, beta = np.arange(60) % 3, np.array([0.5, -0.2, 0.1])
    rows = np.repeat(np.arange(60), weight)
    weighted = BreslowLikelihood(y["time"], y["event"], weight)
    repeated = BreslowLikelihood(y["time"][rows], y["event"][rows])
    assert weighted.loss(Z @ beta) == pytest.approx(repeated.loss(Z[rows] @ beta))
    slope = approx_fprime(beta, lambda b: -Z[rows].T @ repeated.residuals(Z[rows] @ b)[0])
    assert weighted.hessian(Z @ beta, Z) == pytest.approx(slope, abs=1e-4)


@given(st.floats(1e-3, 1e6))
def test_the_grid_is_round_and_just_covers_follow_up(follow_up):
    grid = time_grid(follow_up)
    assert grid[0] == 0 and follow_up <= grid[-1] <= 1.051 * follow_up and 100 <= len(grid) <= 340
    assert all(time == float(f"{time:.4g}") for time in grid)


def test_the_grid_does_not_tell_the_last_day_of_follow_up():
    assert {time_grid(last_day)[-1] for last_day in range(210, 215)} == {215}
