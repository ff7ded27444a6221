import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import RandomSurvivalForest
from sksurv.metrics import as_integrated_brier_score_scorer, concordance_index_censored
from sksurv.nonparametric import kaplan_meier_estimator

import fedsurv
from benchmarks.cohorts import cohort, outcome, simulate, simulate_crossing
from fedsurv import InputError, SurvivalForest


@pytest.fixture(scope="module")
def gbsg2():
    return cohort("gbsg2")


@pytest.fixture(scope="module")
def fitted(gbsg2):
    return SurvivalForest(oob_score=True, random_state=0).fit(*gbsg2)


def test_it_ranks_and_calibrates_like_scikit_survival():
    (X, y), (X_test, y_test) = simulate(400, 6), simulate(1000, 6, seed=1)
    ours = SurvivalForest(random_state=0).fit(X, y)
    theirs = RandomSurvivalForest(40, min_samples_leaf=5, random_state=0).fit(X, y)
    assert ours.score(X_test, y_test) > theirs.score(X_test, y_test) - 0.005
    at_half = [[curve(0.5) for curve in model.predict_survival_function(X_test)] for model in (ours, theirs)]
    assert np.abs(np.subtract(*at_half)).mean() < 0.07


def test_scores_are_harrells_c_and_out_of_bag_is_not_optimistic(fitted, gbsg2):
    X, y = gbsg2
    expected = concordance_index_censored(y["event"], y["time"], fitted.predict(X))[0]
    assert fitted.score(X, y) == pytest.approx(expected, abs=1e-4)
    assert 0.66 < fitted.oob_score_ < 0.71 < expected


def test_mean_survival_follows_kaplan_meier(fitted, gbsg2):
    X, y = gbsg2
    times, survival = kaplan_meier_estimator(y["event"], y["time"])
    curves = fitted.predict_survival_function(X, return_array=True)
    np.testing.assert_allclose(
        np.interp(times, fitted.unique_times_, curves.mean(0))[:-30], survival[:-30], atol=0.03
    )
    np.testing.assert_allclose(
        curves, np.exp(-fitted.predict_cumulative_hazard_function(X, return_array=True))
    )
    with pytest.raises(InputError, match="follow-up"):
        fitted.survival_at(X, 4000)


def test_censoring_that_depends_on_risk_does_not_bias_the_curves():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    time, censored = np.minimum(rng.exponential(np.exp(-X[:, 0]), (2, 3000)), 3)
    forest = SurvivalForest(30, min_samples_leaf=30, random_state=0)
    forest.fit(X, outcome(time < censored, np.minimum(time, censored)))
    # Kaplan-Meier is 0.08 too high here.
    assert forest.survival_at(X, 1).mean() == pytest.approx((time > 1).mean(), abs=0.025)


def test_row_order_column_order_and_threads_change_nothing(fitted, gbsg2):
    X, y = gbsg2
    order = np.random.default_rng(0).permutation(len(y))
    other = clone(fitted).set_params(n_jobs=2).fit(X.iloc[order, ::-1], y[order])
    np.testing.assert_array_equal(other.survival_at(X, [400, 1500]), fitted.survival_at(X, [400, 1500]))
    np.testing.assert_array_equal(fitted.survival_at(X[7:8], 900), fitted.survival_at(X, 900)[7:8])


def test_a_weight_is_that_many_copies_of_a_row(gbsg2):
    X, y = gbsg2
    copies = np.random.default_rng(0).integers(0, 4, len(y))
    rows = np.repeat(np.arange(len(y)), copies)
    weighted = SurvivalForest(20, random_state=0).fit(X, y, sample_weight=copies)
    repeated = SurvivalForest(20, random_state=0).fit(X.iloc[rows], y[rows])
    np.testing.assert_array_equal(weighted.survival_at(X, [400, 1500]), repeated.survival_at(X, [400, 1500]))


def test_weights_that_sum_to_one_do_not_flatten_the_forest(fitted, gbsg2):
    X, y = gbsg2
    shares = clone(fitted).fit(X, y, sample_weight=np.full(len(y), 1 / len(y)))
    np.testing.assert_allclose(shares.predict(X), fitted.predict(X), atol=1e-6)


def test_it_learns_from_missingness_and_from_unordered_levels():
    rng = np.random.default_rng(0)
    level, absent = rng.integers(0, 80, 3000), rng.random(3000) < 0.3
    X = pd.DataFrame({"level": pd.Categorical(level), "lab": np.where(absent, np.nan, rng.normal(size=3000))})
    y = outcome(np.ones(3000), rng.exponential(np.exp(-1.0 * (level % 2) - absent)))
    risk = SurvivalForest(30, min_samples_leaf=30, random_state=0).fit(X, y).predict(X)
    assert risk[absent].mean() - risk[~absent].mean() == pytest.approx(1, abs=0.25)
    assert risk[level % 2 == 1].mean() - risk[level % 2 == 0].mean() > 0.6


def test_periods_let_curves_cross():
    X, y = simulate_crossing(1500)
    patients = pd.DataFrame(0.0, index=range(2), columns=X.columns).assign(x0=[-1.0, 1.0])
    forest = SurvivalForest(min_samples_leaf=15, periods=[0.5, 1], random_state=0).fit(X, y)
    truth = np.exp(-(np.array([0.5, 1.5]) ** np.array([[3.0], [0.6]])))
    np.testing.assert_allclose(forest.survival_at(patients, [0.5, 1.5]), truth, atol=0.13)


def test_it_works_in_scikit_learns_tools():
    X, y = simulate(400, 6)
    pipeline = make_pipeline(StandardScaler(), SurvivalForest(20, random_state=0))
    grid = {
        "survivalforest__min_samples_leaf": np.array([10, 300]),
        "survivalforest__max_features": [0.5, None],
    }
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_["survivalforest__min_samples_leaf"] == 10
    forest = SurvivalForest(20, random_state=0).fit(X, y)
    assert permutation_importance(forest, X, y, n_repeats=2, random_state=0).importances_mean.argmax() == 0
    assert list(forest.feature_names_in_) == list(X) and forest.n_features_in_ == 6
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(forest)).predict(X), forest.predict(X))
    assert -0.25 < as_integrated_brier_score_scorer(forest, [0.2, 0.6]).fit(X, y).score(X, y) < 0


def test_arrays_and_unnamed_columns_are_read_by_position():
    X, y = simulate(200, 12)
    forest = SurvivalForest(10, random_state=0)
    expected = forest.fit(X, y).predict(X)
    np.testing.assert_array_equal(forest.predict(X.to_numpy()), expected)
    forest.fit(X.to_numpy(), y)
    np.testing.assert_array_equal(forest.predict(X.add_prefix("other ")), expected)
    assert not hasattr(forest, "feature_names_in_")
    with pytest.raises(InputError, match="expecting 12"):
        forest.predict(X.to_numpy()[:, 1:])
    unnamed = pd.DataFrame(X.to_numpy())
    assert forest.fit(unnamed, y).score(unnamed, y) > 0.7
    assert forest.predict(unnamed[:0]).shape == (0,)


def test_a_saved_model_predicts_the_same(fitted, gbsg2, tmp_path):
    fitted.save(tmp_path / "forest.npz")
    loaded, X = fedsurv.load(tmp_path / "forest.npz"), gbsg2[0]
    np.testing.assert_array_equal(loaded.survival_at(X, [365, 1825]), fitted.survival_at(X, [365, 1825]))


@pytest.mark.parametrize("rows", [1, 2, 9])
def test_a_few_rows_give_a_flat_forest(rows):
    X = np.arange(rows, dtype=float)[:, None]
    forest = SurvivalForest(5, random_state=0).fit(X, outcome(np.ones(rows), X[:, 0]))
    assert np.ptp(forest.predict(X)) == 0 and np.isfinite(forest.predict_survival_function(X, True)).all()


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"n_estimators": 0}, {}, "n_estimators"),
        ({"max_features": "half"}, {}, "max_features"),
        ({"periods": [2, 1]}, {}, "ascending"),
        ({}, {"y": np.ones(30)}, "structured array"),
        ({}, {"y": outcome(np.ones(29), np.ones(29))}, "each row"),
        ({}, {"y": outcome(np.zeros(30), np.ones(30))}, "no event"),
        ({}, {"y": outcome(np.ones(30), -np.ones(30))}, "negative"),
        ({}, {"sample_weight": np.full(30, np.nan)}, "sample_weight"),
        ({}, {"X": np.full((30, 2), np.nan)}, "no column"),
    ],
)
def test_bad_input_is_named(settings, change, message):
    X, y = simulate(30, 5)
    forest = SurvivalForest(**settings)
    with pytest.raises(InputError, match=message):
        forest.fit(**{"X": X, "y": y} | change)
    with pytest.raises(NotFittedError):
        forest.predict(X)
