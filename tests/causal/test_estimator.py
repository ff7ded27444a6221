"""The statistics, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import norm
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator

import fedsurv
from benchmarks.causal_cohorts import PAPER, TIMES, Hard, Shift, five_sites, flchain, outcome, true_survival
from benchmarks.causal_flchain import DAYS, REFERENCE
from federation.methods.causal.intervals import shift_and_reach
from federation.methods.causal.results import e_values
from federation.methods.causal.tilt import tilt
from federation.methods.causal.weights import solve

YEARS = (0.5, 1.0, 2.0)
ARMS = ("survival_control", "survival_treated")


def estimate(sites, times=YEARS, **options):
    return fedsurv.estimate_effect(sites, "drug", "target", times, **{"random_state": 0} | options)


def column(effect, estimator, estimands=ARMS, name="estimate"):
    rows = effect.to_frame().query("estimator == @estimator")
    return np.array([rows.loc[rows["estimand"] == estimand, name] for estimand in estimands])


@pytest.mark.parametrize("tick", [None, 0.25], ids=["distinct times", "heavy ties"])
def test_without_covariates_the_target_curve_is_kaplan_meier(tick):
    X, y = Hard().simulate(800, np.random.default_rng(1))
    if tick:
        y["time"] = np.floor(y["time"] / tick) * tick
    effect = estimate({"target": (X[["drug"]], y)})
    for arm in (0, 1):
        own = y[X["drug"] == arm]
        times, survival, limits = kaplan_meier_estimator(own["event"], own["time"], conf_type="log-log")
        at = np.searchsorted(times, YEARS, side="right") - 1
        assert column(effect, "target_only")[arm] == pytest.approx(survival[at], abs=1e-8)
        assert column(effect, "target_only", name="lower")[arm] == pytest.approx(limits[0, at], abs=1e-3)
        assert column(effect, "target_only", name="upper")[arm] == pytest.approx(limits[1, at], abs=1e-3)
        if not tick:
            area = np.append(1, survival) @ np.diff(np.minimum([0, *times, np.inf], YEARS[-1]))
            rmst = column(effect, "target_only", ["rmst_control", "rmst_treated"])
            assert rmst[arm, -1] == pytest.approx(area, rel=0.005)


def test_without_covariates_the_incidence_is_aalen_and_johansen_s():
    rng = np.random.default_rng(2)
    X, y = Hard().simulate(1500, rng)
    time, ending = np.ceil(y["time"] * 10) / 10, y["event"] * rng.choice([1, 1, 2], len(y))
    effect = estimate({"target": (X[["drug"]], fedsurv.outcome(time, ending))})
    for arm, name in enumerate(("incidence_control", "incidence_treated")):
        own = X["drug"] == arm
        times, incidences = cumulative_incidence_competing_risks(ending[own], time[own])
        expected = incidences[1, np.searchsorted(times, YEARS, side="right") - 1]
        assert column(effect, "target_only", [name])[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("rho", [0.2, 0.55, 0.83, 0.91, 0.97, 0.995])
def test_the_interval_covers_whatever_the_sources_bias_and_is_shorter_without_it(rho):
    z = np.arange(-9, 18, 0.005)
    shift, reach = shift_and_reach(z, np.full(len(z), rho))
    for bias in np.arange(0, 10, 0.13):
        error = norm(rho * (z - bias), np.sqrt(1 - rho**2))
        covered = error.cdf(shift + 1.96 * reach) - error.cdf(shift - 1.96 * reach)
        assert np.average(covered, weights=norm.pdf(z - bias)) > 0.947
    assert np.average(reach, weights=norm.pdf(z)) < (0.88 if rho > 0.8 else 1)


def test_e_values_are_those_of_vanderweele_and_ding():
    assert e_values(3.9, 1.8, 8.7) == pytest.approx((7.26, 3.0), abs=0.01)
    assert e_values(0.8, 0.71, 0.91) == pytest.approx((1.81, 1.43), abs=0.01)
    assert e_values(1.06, 0.93, 1.22) == pytest.approx((1.31, 1.0), abs=0.01)


@given(st.integers(0, 2**32), st.integers(1, 6))
def test_the_weights_solve_the_penalised_problem(seed, sources):
    rng = np.random.default_rng(seed)
    U = rng.uniform(0.2, 1.5)
    W, P = rng.uniform(0.05, 2, sources), rng.exponential(0.7, sources)

    def objective(eta):
        return (1 - eta.sum()) ** 2 * U + eta**2 @ W + eta @ P

    at_most_one = {"type": "ineq", "fun": lambda eta: 1 - eta.sum()}
    best = minimize(
        objective, np.zeros(sources), bounds=[(0, 1)] * sources, constraints=at_most_one, tol=1e-12
    )
    assert solve(U, W, P) == pytest.approx(best.x, abs=1e-4)


def test_the_tilt_recovers_the_density_ratio_of_two_normal_populations():
    x = np.random.default_rng(0).standard_normal((50_000, 2))
    shift = np.array([0.5, -0.3])
    assert tilt(x - shift) == pytest.approx(np.exp(x @ shift - shift @ shift / 2), rel=0.06)


@pytest.mark.parametrize(
    ("site", "models", "consistent"),
    [
        (Hard(curved_weights=True), "cox", True),
        (Hard(curved_outcome=True), "cox", True),
        (Hard(curved_outcome=True, curved_weights=True), "cox", False),
        (Hard(curved_outcome=True, curved_weights=True), "ensemble", True),
        (Hard(confounding=2, crossing=True), "ensemble", True),
    ],
)
def test_one_right_set_of_models_removes_the_bias(site, models, consistent):
    effect = estimate({"target": site.simulate(30_000, np.random.default_rng(3))}, models=models)
    errors = (column(effect, "target_only") - site.truth(YEARS)) / column(effect, "target_only", name="se")
    assert (np.abs(errors).max() < 3.5) == consistent


def test_sources_with_other_patients_are_carried_over_to_the_target():
    sites = five_sites((Shift(covariate=3),), seed=4, source_size=30_000)
    effect = estimate(sites, TIMES, models="cox")
    error = column(effect, "source:source1") - true_survival()
    assert (np.abs(error) < 3 * column(effect, "source:source1", name="se")).all()
    assert np.abs(column(effect, "ivw") - true_survival()).max() > 2 * np.abs(error).max()
    balance = effect.balance.query("comparison == 'target'")
    assert balance["before"].abs().max() > 0.5
    assert balance["after"].abs().max() < 0.02


def test_agreeing_sources_lower_the_error_and_narrow_the_intervals():
    effects = [estimate(five_sites(PAPER["Homogeneous"], seed), TIMES, models="cox") for seed in range(12)]

    def mean_square(estimator, name, centre):
        return np.mean([(column(effect, estimator, name=name) - centre) ** 2 for effect in effects])

    truth = true_survival()
    assert mean_square("federated", "estimate", truth) < 0.6 * mean_square("target_only", "estimate", truth)
    assert mean_square("federated", "se", 0) < mean_square("target_only", "se", 0)


@pytest.mark.parametrize("weights", ["shared", "per_time"])
def test_a_source_with_the_effect_reversed_does_not_move_the_answer(weights):
    rng = np.random.default_rng(5)
    sites = {"target": Hard().simulate(1500, rng), "reversed": Hard(effect=0.7).simulate(5000, rng)}
    effect = estimate(sites, weights=weights)
    moved = column(effect, "federated", ["difference"]) - column(effect, "target_only", ["difference"])
    assert (np.abs(moved) < column(effect, "target_only", ["difference"], "se")).all()
    assert effect.diagnostics.loc["reversed", "discrepancy_z"] > 5
    assert effect.diagnostics.loc["reversed", "discrepancy_treated"] < -0.1


def test_a_bad_source_does_not_cost_a_good_one_its_weight():
    rng = np.random.default_rng(6)
    kinds = {"target": Hard(), "good": Hard(), "bad": Hard(effect=0.7)}
    weights = estimate({name: kind.simulate(1500, rng) for name, kind in kinds.items()}).weights
    assert weights["bad"] == 0
    assert weights["good"] > 0.25
    assert weights.sum() == pytest.approx(1)


def test_flchain_is_within_a_standard_error_of_the_reference():
    effect = fedsurv.estimate_effect(flchain(), "male", "target", DAYS, random_state=0)
    for estimand, (reference, errors) in REFERENCE.items():
        for estimator in ("target_only", "federated"):
            assert (np.abs(column(effect, estimator, [estimand])[0] - reference) < errors).all()
        assert column(effect, "target_only", [estimand], "se")[0, 1:] == pytest.approx(errors[1:], rel=0.25)
    assert any("interpolated at time 30," in note for note in effect.notes)
    assert "`mgus`" in effect.diagnostics.loc["source2", "left_out"]


@pytest.mark.parametrize("seed", range(8))
def test_small_studies_give_valid_curves_inside_their_intervals_and_bands(seed):
    rng = np.random.default_rng(seed)
    sites = {name: Hard().simulate(150, rng) for name in ("target", "source")}
    effect = estimate(sites, (0.01, 1.5), models="cox")
    curves = effect.curves()
    ordered = curves[["band_lower", "lower", "estimate", "upper", "band_upper"]].ffill(axis=1).bfill(axis=1)
    assert (np.diff(ordered, axis=1) >= -1e-12).all()
    assert (curves["se"] > 0).all()
    tested = effect.to_frame().dropna(subset="p")
    no_effect = tested["estimand"].str.endswith("ratio") * 1.0
    assert ((tested["p"] < 0.05) == ~no_effect.between(tested["lower"], tested["upper"])).all()
    for _, curve in curves[curves["estimand"].isin(ARMS)].groupby(["estimator", "estimand"]):
        limits = curve[["band_lower", "estimate", "band_upper"]].to_numpy()
        assert (np.diff(limits, axis=0) <= 0).all()
        assert ((limits >= 0) & (limits <= 1)).all()


def test_contrasts_have_the_standard_errors_of_their_bootstrap():
    rng = np.random.default_rng(7)
    drug, time = rng.integers(2, size=2000), rng.exponential(2, 2000)
    effect = estimate({"target": (pd.DataFrame({"drug": drug}), outcome(time, np.ones(2000)))})
    control, treated = (rng.choice(time[drug == arm], (3000, (drug == arm).sum())) for arm in (0, 1))
    alive = [(times > 2).mean(axis=1) for times in (control, treated)]
    lived = [np.minimum(times, 2).mean(axis=1) for times in (control, treated)]
    expected = np.std([alive[1] - alive[0], alive[1] / alive[0], lived[1] - lived[0]], axis=1)
    found = column(effect, "target_only", ["difference", "ratio", "rmst_difference"], "se")[:, -1]
    assert found == pytest.approx(expected, rel=0.05)
