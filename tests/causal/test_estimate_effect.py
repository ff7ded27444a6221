"""`estimate_effect` as users meet it: what it takes, leaves out and refuses."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import fedsurv
from benchmarks.causal_cohorts import Hard
from federation.methods.causal.results import CausalResults
from federation.study.arms import treated_level


@pytest.fixture
def sites():
    rng = np.random.default_rng(0)
    return {name: Hard().simulate(400, rng) for name in ("a", "b")}


def estimate(sites, **options):
    defaults = {"treatment": "drug", "target": "a", "times": [0.5, 2], "models": "cox", "random_state": 0}
    return fedsurv.estimate_effect(sites, **defaults | options)


def changed(sites, change):
    return {name: (change(X), y) for name, (X, y) in sites.items()}


def test_the_frame_holds_every_estimator_and_estimand_at_the_requested_times(sites):
    effect = estimate(sites, times=np.array([2, 0.37, 2]))
    frame = effect.to_frame()
    assert list(frame) == ["estimator", "estimand", "time", "estimate", "se", "lower", "upper", "p"]
    assert set(frame["estimator"]) == {"federated", "target_only", "ivw", "density_ratio_ivw", "source:b"}
    assert frame["time"].tolist() == [0.37, 2] * 5 * 9
    assert frame.drop(columns="p").notna().all().all()
    assert CausalResults.model_validate_json(effect.results.model_dump_json()) == effect.results
    assert "target_only" in repr(effect)


def test_the_order_of_rows_columns_and_sites_changes_nothing(sites):
    order = np.random.default_rng(1).permutation(400)
    shuffled = {name: (X.iloc[order, ::-1], y[order]) for name, (X, y) in reversed(sites.items())}
    assert estimate(shuffled, models="ensemble").results == estimate(sites, models="ensemble").results


def test_the_unit_of_time_changes_only_the_restricted_means(sites):
    years = estimate(sites).to_frame()
    for _, y in sites.values():
        y["time"] *= 365.25
    days = estimate(sites, times=[0.5 * 365.25, 2 * 365.25]).to_frame()
    unit = np.where(days["estimand"].str.startswith("rmst"), 365.25, 1)
    # The study's grid takes round times, which differ with the unit.
    assert ((days["estimate"] / unit - years["estimate"]).abs() < 0.25 * years["se"]).all()


@pytest.mark.parametrize(
    ("labels", "treated"),
    [
        ((False, True), None),
        (("no", "Yes"), None),
        (("placebo", "active"), None),
        (("surgery", "pill"), "pill"),
    ],
)
def test_a_treatment_may_be_spelt_in_many_ways(sites, labels, treated):
    relabelled = changed(sites, lambda X: X.assign(drug=X["drug"].map(dict(enumerate(labels)))))
    pd.testing.assert_frame_equal(
        estimate(relabelled, treated=treated).to_frame(), estimate(sites).to_frame()
    )


def test_the_treated_level_is_never_guessed(sites):
    with pytest.raises(fedsurv.InputError, match="set `treated` to A or B"):
        estimate(changed(sites, lambda X: X.assign(drug=X["drug"].map({0: "A", 1: "B"}))))
    # YAML reads a bare yes or no as a boolean.
    answer = fedsurv.Feature(type="category", levels=("yes", "no"))
    assert [treated_level(answer, declared) for declared in (True, False, "No", "maybe")] == [0, 1, 1, None]
    pairs = ("aspirin", "Placebo"), ("none", "tamoxifen"), ("control", "placebo"), ("1", "2")
    assert [treated_level(fedsurv.Feature(type="category", levels=pair)) for pair in pairs] == [
        0,
        1,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda X, y: (X.drop(columns="x2"), y), "does not record `x2`"),
        (lambda X, y: (X.drop(columns="drug"), y), "does not record `drug`"),
        (lambda X, y: (X.assign(drug=1), y), "control arm has fewer than 10"),
        (lambda X, y: (X[:12], y[:12]), "fewer than 10 patients"),
        (lambda X, y: (X.assign(x2=X["x2"].abs() + 0.5), y), "do not overlap the target's in `x2`"),
        (lambda X, y: (X.assign(x2=X["x2"] / 10), y), "do not overlap the target's in `x2`"),
        (lambda X, y: (X.assign(drug=(X["x1"] > 0).astype(int)), y), "positivity fails"),
        (lambda X, y: (X[y["time"] < 1.9], y[y["time"] < 1.9]), "past its follow-up"),
        (lambda X, y: (X[~y["event"]], y[~y["event"]]), "too few events"),
    ],
)
def test_a_source_that_cannot_help_is_left_out_with_its_reason(sites, spoil, reason):
    effect = estimate(sites | {"b": spoil(*sites["b"])}, confirmed={"b": ["*"]})
    assert reason in effect.diagnostics.loc["b", "left_out"]
    assert any(reason in note for note in effect.notes)
    assert effect.weights.to_dict() == {"a": 1, "b": 0}
    federated, alone = (effect.results.get(name, "difference") for name in ("federated", "target_only"))
    assert (federated.estimate, federated.se) == (alone.estimate, alone.se)


def test_a_source_that_lacks_the_first_level_has_no_overlap(sites):
    rng = np.random.default_rng(0)
    sites["a"][0]["grade"] = rng.choice(list("abcde"), 400, p=[0.04, 0.24, 0.24, 0.24, 0.24])
    sites["b"][0]["grade"] = rng.choice(list("bcde"), 400)
    assert estimate(sites).diagnostics.loc["b", "left_out"].endswith("in `grade=a`")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": [1, 60]}, "Site a cannot be the target: time 60 is past its follow-up.*times up to"),
        ({"times": [0, 1]}, "`times`"),
        ({"times": [np.nan]}, "`times`"),
        ({"times": []}, "give `times`"),
        ({"target": "c"}, "`c` is not a site"),
        ({"treatment": "dose"}, "`dose` is not a feature"),
        ({"treatment": "x1"}, "other than 0 and 1"),
        ({"confounders": ["x1", "drug"]}, "`drug` is the treatment"),
        ({"confounders": ["age"]}, "`age` is not a feature"),
        ({"models": "weibull"}, "`models`"),
        ({"policy": fedsurv.Policy(min_cell=300)}, "fewer than 300"),
    ],
)
def test_what_the_target_cannot_answer_is_refused(sites, options, message):
    with pytest.raises(fedsurv.InputError, match=message):
        estimate(sites, **options)


def test_a_binary_outcome_is_refused(sites):
    with pytest.raises(fedsurv.InputError, match="binary"):
        estimate({name: (X, y["event"]) for name, (X, y) in sites.items()})


def test_patients_with_missing_values_are_kept_or_counted(sites):
    X, _ = sites["a"]
    X.loc[:39, "x2"] = np.nan
    X["drug"] = X["drug"].mask(X.index >= 390)
    effect = estimate(sites, models="ensemble")
    found = effect.results.sites["a"].diagnostics
    assert (found.imputed, found.without_treatment) == ({"x2": 40}, 10)
    assert found.control.patients + found.treated.patients == 390
    assert effect.results.sites["b"].left_out is None
    assert "Site a: 10 patients are excluded because their treatment is missing." in effect.notes


def test_memory_does_not_grow_as_patients_times_distinct_times():
    frame = Hard().simulate(100_000, np.random.default_rng(0))
    tracemalloc.start()
    estimate({"a": frame})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 100_000
