"""The effect in all sites' patients, external controls, and more than two arms."""

import numpy as np
import pandas as pd
import pytest

import fedsurv
from benchmarks.causal_cohorts import Hard

YEARS = (0.5, 1.5)
ARMS = ("survival_control", "survival_treated")


def estimate(sites, target="*", times=YEARS, **options):
    return fedsurv.estimate_effect(sites, "drug", target, times, random_state=0, **options)


def errors(effect, truth, arm=None):
    """In standard errors."""
    rows = effect.to_frame().query("estimator == 'federated'" + (f" and arm == '{arm}'" if arm else ""))
    found, se = (
        np.array([rows.loc[rows["estimand"] == name, each] for name in ARMS]) for each in ("estimate", "se")
    )
    return np.abs(found - truth) / se


def hospital(patients, rng, age=0.0, treats=0.0, frailty=0.0, follow_up=4.0):
    """Older patients fare worse and are treated more often. The drug halves the hazard."""
    x = rng.normal(age, 1, patients)
    drug = rng.random(patients) < 1 / (1 + np.exp(-treats - 0.7 * x))
    onset = rng.exponential(2 * np.exp(-0.6 * x - frailty) * (1 + drug))
    end = rng.uniform(0, follow_up, patients)
    return pd.DataFrame({"age": x, "drug": drug * 1}), fedsurv.outcome(np.minimum(onset, end), onset <= end)


def truth(age, frailty=0.0):
    rate = np.exp(0.6 * np.asarray(age) + frailty) / 2
    return np.array([[np.exp(-rate * time / (1 + drug)).mean() for time in YEARS] for drug in (0, 1)])


def test_sites_that_are_each_too_small_give_the_effect_although_the_site_confounds():
    rng = np.random.default_rng(0)
    kinds = np.tile([-1.0, 1.0], 50)
    sites = {
        f"s{k}": hospital(30, rng, treats=0.8 * kind, frailty=0.6 * kind) for k, kind in enumerate(kinds)
    }
    with pytest.raises(fedsurv.InputError, match=r'cannot be the target.*target "\*"'):
        estimate(sites, "s0")
    effect = estimate(sites)
    ages = np.concatenate([X["age"] for X, _ in sites.values()])
    assert errors(effect, truth(ages, np.repeat(0.6 * kinds, 30))).max() < 3
    assert effect.weights.sum() == pytest.approx(1)
    assert effect.balance["after"].abs().max() < 0.02


def test_a_site_with_one_arm_or_short_follow_up_still_counts_among_all_sites():
    rng = np.random.default_rng(1)
    sites = {
        "a": hospital(4000, rng),
        "never treats": hospital(2000, rng, age=0.7, treats=-50),
        "joined late": hospital(4000, rng, follow_up=0.7),
    }
    effect = estimate(sites, confirmed={"joined late": ["*"], "never treats": ["*"]})
    assert errors(effect, truth(np.concatenate([X["age"] for X, _ in sites.values()]))).max() < 3
    assert "lacking at `joined late`, `never treats`" in effect.notes[0]


@pytest.fixture
def trial():
    rng = np.random.default_rng(2)
    registries = {name: hospital(3000, rng, age=age, treats=-50) for name, age in (("b", 0.6), ("c", 1.0))}
    return {"a": hospital(2000, rng, treats=50), **registries}


def test_older_external_controls_are_weighted_to_the_trial(trial):
    effect = estimate(trial, "a")
    assert errors(effect, truth(trial["a"][0]["age"])).max() < 3
    assert effect.balance[["before", "after"]].to_numpy()[0] == pytest.approx([-0.75, 0], abs=0.06)
    assert effect.diagnostics.loc["a", "effective_size_control"] < 0.7 * 6000
    assert "cannot test" in effect.notes[0]
    assert set(effect.to_frame()["estimator"]) == {"federated"}


def test_treated_patients_at_other_sites_are_no_part_of_an_external_comparison(trial):
    X, y = hospital(3000, np.random.default_rng(3), treats=50, frailty=2)
    effect = estimate(trial | {"d": (X, y)}, "a", confirmed={"d": ["*"]})
    assert effect.diagnostics.loc["d", "left_out"] == "it has no control patient"
    assert errors(effect, truth(trial["a"][0]["age"])).max() < 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda X, y: (X.assign(age=X["age"].abs() + 1), y), "do not overlap in `age`"),
        (lambda X, y: (X.assign(drug=1), y), "control arm has fewer than 10 patients"),
        (lambda X, y: (X.drop(columns="age"), y), "Site b is left out: it does not record `age`"),
        (
            lambda X, y: (X[y["time"] < 1], y[y["time"] < 1]),
            "control arm has fewer than 5 patients still at risk",
        ),
    ],
)
def test_controls_that_cannot_stand_for_the_trial_are_refused(trial, change, cause):
    with pytest.raises(fedsurv.InputError, match=cause):
        estimate({"a": trial["a"], "b": change(*trial["b"])}, "a", confirmed={"b": ["*"]})


def test_a_confounder_that_some_site_lacks_is_named_and_rare_or_missing_values_stop_nothing():
    rng = np.random.default_rng(4)
    sites = {name: Hard().simulate(500, rng) for name in "ab"}
    for X, _ in sites.values():
        X["stage"] = np.where(X.index < 1, "IV", rng.choice(["I", "II", "III"], 500))
        X.loc[:49, "x2"] = np.nan
        X.loc[7, "drug"] = np.nan
    sites["a"][0]["marker"] = rng.normal(size=500)
    effect = estimate(sites)
    assert effect.results.confounders == ["stage", "x1", "x2"]
    assert "Not every site records `marker`" in effect.notes[0]
    assert not effect.balance["term"].str.contains("IV").any()
    assert errors(effect, Hard().truth(YEARS)).max() < 3


@pytest.mark.parametrize("target", ["a", "*"])
def test_each_of_three_arms_is_compared_with_the_control(target):
    rng, sites, ratios = np.random.default_rng(5), {}, {"high": 0.4, "low": 0.8, "placebo": 1.0}
    for name in "ab":
        x = rng.normal(size=4000)
        arm = (np.outer(x, [0.8, -0.5, 0]) + rng.gumbel(size=(4000, 3))).argmax(axis=1)
        onset = rng.exponential(2 * np.exp(-0.6 * x) / np.array(list(ratios.values()))[arm])
        end = rng.uniform(0, 4, 4000)
        X = pd.DataFrame({"age": x, "drug": np.array(list(ratios))[arm]})
        sites[name] = X, fedsurv.outcome(np.minimum(onset, end), onset <= end)
    effect = estimate(sites, target)
    for level in ("high", "low"):
        expected = [truth(x, np.log(ratios[each]))[0] for each in ("placebo", level)]
        assert errors(effect, expected, level).max() < 3.5
    assert estimate(sites, target, control="low", models="cox").results.control == "low"


@pytest.mark.parametrize("target", ["a", "*"])
def test_subgroups_differ_only_where_the_effect_does(target):
    rng, sites = np.random.default_rng(6), {}
    for name in "ab":
        X = pd.DataFrame({each: rng.integers(2, size=3000) for each in ("drug", "marker", "male")})
        onset = rng.exponential(2 * (1 + 2 * X["drug"] * X["marker"]))
        sites[name] = X.assign(rare=(X.index < 12) * 1), fedsurv.outcome(onset, np.ones(3000))
    subgroups = {"positive": "marker == 1", "men": "male == 1", "rare": "rare == 1"}
    effect = estimate(sites, target, subgroups=subgroups, confounders=["marker", "male"], models="cox")
    found = effect.subgroups.set_index(["subgroup", "side"])
    gain = np.exp(-1.5 / 6) - np.exp(-1.5 / 2)
    assert ((found["estimate"] - [gain, 0, gain / 2, gain / 2]).abs() < 3 * found["se"]).all()
    assert (
        found.loc["positive", "p_interaction"].max() < 1e-6 < 0.01 < found.loc["men", "p_interaction"].min()
    )
    assert any("no estimate inside the subgroup `rare`" in note for note in effect.notes)


def test_with_many_confounders_large_sites_fit_their_own_models_and_small_ones_are_refused():
    rng = np.random.default_rng(7)
    X, y = Hard().simulate(1200, rng)
    X = X.join(pd.DataFrame(rng.normal(size=(1200, 14))).add_prefix("noise"))
    effect = estimate({k: (X[k::3], y[k::3]) for k in range(3)}, models="cox")
    assert not effect.results.pooled_weights
    assert errors(effect, Hard().truth(YEARS)).max() < 3
    balance = effect.balance.set_index("term").loc["x1"]
    assert balance["before"] > 0.5 > 0.15 > abs(balance["after"])
    with pytest.raises(fedsurv.InputError, match="need 1680 patients in all, or 160 at every site"):
        estimate({k: (X[k::10], y[k::10]) for k in range(10)})
