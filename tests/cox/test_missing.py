import numpy as np
import pytest

import fedsurv
from benchmarks import cox_simulation
from tests.cox.cohorts import divide, simulate

TERMS = ["drug", "age", "confounder"]


@pytest.mark.parametrize("kind", ["number", "two levels", "three levels"])
def test_a_confounder_that_most_sites_lack_is_adjusted_for(kind):
    def fit(lacking, terms=TERMS):
        frames = cox_simulation.simulate(np.random.default_rng(0), kind, lacking, patients=3000)
        return fedsurv.fit_cox(frames, terms, random_state=0, imputations=10)

    found, whole, ignoring = fit(3), fit(0).summary_, fit(0, TERMS[:2]).summary_
    assert ignoring.coef["drug"] - whole.coef["drug"] > 0.25
    assert abs(found.summary_.coef["drug"] - whole.coef["drug"]) < 0.05
    assert whole.se["drug"] < found.summary_.se["drug"] < found.complete_cases_.se["drug"]
    assert (found.results_.counts.patients, found.results_.incomplete) == (15000, 9000)


def test_the_complete_cases_are_the_sites_that_hold_everything():
    frames = cox_simulation.simulate(np.random.default_rng(1), "number", 3)
    holders = fedsurv.fit_cox(dict(list(frames.items())[3:]), TERMS, random_state=0).summary_
    np.testing.assert_allclose(
        fedsurv.fit_cox(frames, TERMS, random_state=0).complete_cases_, holders, rtol=1e-5
    )
    without = fedsurv.fit_cox(frames, TERMS, random_state=0, imputations=0)
    np.testing.assert_allclose(without.summary_, holders, rtol=1e-5)
    assert without.results_.missing == "left out"


@pytest.mark.parametrize("binary", [False, True])
def test_values_that_are_missing_because_of_the_outcome_are_imputed_without_bias(binary):
    X, y, site = simulate(9000)
    outcome, rng = y["event"] if binary else y, np.random.default_rng(0)
    whole = fedsurv.fit_cox(divide(X, outcome, site), random_state=0).summary_.coef
    X["x"] = X.x.mask(rng.random(len(y)) < 0.1 + 0.5 * (y["event"] & (X.drug == 1)))
    X["age"] = X.age.mask(rng.random(len(y)) < 0.1)
    found = fedsurv.fit_cox(divide(X, outcome, site), random_state=0, imputations=10)
    assert abs(found.complete_cases_.coef["drug"] - whole["drug"]) > 0.2
    np.testing.assert_allclose(found.summary_.coef, whole, atol=0.05)


def test_strata_predict_a_missing_value():
    X, y, site = simulate(9000)
    X["ward"] = np.where(X.x + 2 * X.drug + np.random.default_rng(1).normal(size=len(y)) > 1, "a", "b")
    fit = lambda X: fedsurv.fit_cox(divide(X, y, site), strata="ward", random_state=0, imputations=10)  # noqa: E731
    np.testing.assert_allclose(
        fit(X.assign(x=X.x.mask(site > 0))).summary_.coef, fit(X).summary_.coef, atol=0.05
    )


def test_a_few_missing_values_are_filled_in_and_more_are_left_out():
    X, y, site = simulate()
    whole = fedsurv.fit_cox(divide(X, y, site), random_state=0)
    X.loc[:2, "x"] = np.nan
    few = fedsurv.fit_cox(divide(X, y, site), subgroups={"old": "age > 60"}, random_state=0)
    assert (few.results_.missing, few.results_.counts.patients, len(few.subgroups_)) == ("filled", 900, 2)
    np.testing.assert_allclose(few.summary_.coef, whole.summary_.coef, atol=0.02)

    X.loc[:11, "x"] = np.nan
    with pytest.warns(UserWarning, match="fewer than 30 incomplete patients"):
        more = fedsurv.fit_cox(divide(X, y, site), random_state=0)
    rest = fedsurv.fit_cox(divide(X[12:], y[12:], site[12:]), random_state=0)
    np.testing.assert_allclose(more.summary_, rest.summary_, rtol=1e-5)


def test_features_that_no_site_holds_together_are_refused():
    frames = divide(*simulate(sites=2))
    frames = {
        name: (X.drop(columns=column), y)
        for (name, (X, y)), column in zip(frames.items(), ["x", "age"], strict=True)
    }
    with pytest.raises(fedsurv.InputError, match="Leave out `x`, and site s0 records the rest"):
        fedsurv.fit_cox(frames, random_state=0)


def test_a_subgroup_with_few_incomplete_patients_is_fitted_without_them():
    X, y, site = simulate(1500)
    old = np.flatnonzero(X.age > 60)
    X.loc[[*old[:8], *np.flatnonzero(X.age <= 60)[:200]], "x"] = np.nan
    found = fedsurv.fit_cox(divide(X, y, site), subgroups={"old": "age > 60"}, random_state=0).results_
    inside, outside = found.subgroups["old"].inside, found.subgroups["old"].outside
    assert (inside.counts.patients, outside.counts.patients) == (len(old) - 8, 1500 - len(old))
