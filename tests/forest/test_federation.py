"""What holds with either kind of leaves."""

import json

import numpy as np
import pytest

import fedsurv
from benchmarks.cohorts import outcome, rotterdam_gbsg, scatter, simulate, take
from benchmarks.pooled import kaplan_meier
from federation.errors import InputError, ProtocolError
from federation.methods.forest.analysis import evaluate, run
from federation.methods.forest.model import load_forest
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.steps import STEPS
from fedsurv._memory import open_study
from tests.forest.studies import ALLOWED, TEST, findings, fit, sites_of

either = pytest.mark.parametrize("leaves", ["pooled", "local"])


@either
def test_marginalising_beats_the_strict_filter_and_training_alone(leaves):
    sites = scatter(simulate(800, 8), 8, 0.35, np.random.default_rng(0))
    strict, default = (
        np.mean([model.score(*TEST) for model in fit(sites, leaves=leaves, compatibility=kind).values()])
        for kind in ("strict", "marginalize")
    )
    alone = np.mean(
        [fedsurv.SurvivalForest(random_state=0).fit(*site).score(*TEST) for site in sites.values()]
    )
    assert alone < strict < default + 0.002 and default > max(alone + 0.02, 0.67)


@either
def test_results_account_for_every_tree(leaves):
    sites = sites_of(120, 150, 150, without=["x0"])
    default = findings(sites, leaves=leaves)
    received = default.by_site["a"].received["b"]
    strict = findings(sites, leaves=leaves, compatibility="strict").by_site["a"].received["b"]
    assert received.offered == 100 and received.used == received.compatible > 95
    assert strict.used == strict.compatible == received.used - received.marginalized < 60
    assert strict.blocked_by == {"x0": 100 - strict.used}
    overlap = 0.6 if leaves == "pooled" else 0.87
    assert (
        strict.used
        < findings(sites, leaves=leaves, min_overlap=overlap).by_site["a"].received["b"].used
        < 100
    )
    assert default.overall.pooled_trees == 300 and set(list(default.overall.importance)[:2]) == {"x0", "x1"}
    saved = json.loads(default.by_site["b"].model_dump_json())
    assert all(0.55 < saved["c_index"][model] < 0.8 for model in ("local", "federated", "external"))


@either
def test_a_constant_update_draws_one_forests_worth(leaves):
    sites = sites_of(100, 100, 1000)
    equal, by_size = (
        fit(sites, leaves=leaves, update="constant", weighting=weighting)["a"]
        for weighting in ("equal", "site_size")
    )
    assert sum(equal.trees_.values()) == sum(by_size.trees_.values()) == 100
    assert 20 < equal.trees_["c"] < 47 and by_size.trees_["c"] > 60
    assert equal.score(*TEST) > 0.68 and 0.55 < equal.predict(TEST[0]).std() < 1.1


@either
def test_a_model_stays_bounded_as_sites_join(leaves):
    sites = scatter(simulate(1800, 8), 30, 0, np.random.default_rng(0))
    trees = fit(sites, leaves=leaves, n_estimators=10)["s00"].trees_
    assert len(trees) == 30 and sum(trees.values()) <= 126


@either
@pytest.mark.parametrize(("rows", "events"), [(1, 1), (40, 0), (60, 4), (8, 8)])
def test_a_tiny_site_gets_a_model(leaves, rows, events):
    sites = sites_of(60, 300, 300)
    X, y = take(sites["a"], np.arange(rows))
    sites["a"] = X, outcome(np.arange(rows) < events, y["time"])
    found, model = (
        findings(sites, leaves=leaves, n_estimators=30).by_site["a"],
        fit(sites, leaves=leaves)["a"],
    )
    assert found.c_index.local is None and (found.abstained is None) == (leaves == "pooled")
    assert model.score(*TEST) > 0.66 and 0.2 < model.survival_at(TEST[0], 0.5).mean() < 0.97


@either
def test_with_hardly_any_events_a_round_goes_on_and_the_api_says_why(leaves):
    sites = sites_of(20, 20, event_share=0.05)
    assert findings(sites, leaves=leaves).overall.contributors == ()
    with pytest.raises(InputError, match=r"No site can grow a tree .*too few"):
        fit(sites, leaves=leaves)


@either
def test_a_site_that_shares_no_feature_keeps_its_own_forest(leaves):
    sites = sites_of(200, 200)
    sites["a"] = sites["a"][0].add_prefix("own "), sites["a"][1]
    found = findings(sites, leaves=leaves).by_site["a"]
    assert found.received["b"].used == 0 and found.received["b"].blocked_by and found.c_index.external is None
    assert fit(sites, leaves=leaves)["a"].score(TEST[0].add_prefix("own "), TEST[1]) > 0.65


@either
def test_a_lone_site_gets_about_the_model_that_it_would_have_had(leaves):
    (site,) = (sites := sites_of(400)).values()
    alone = fedsurv.SurvivalForest(random_state=0).fit(*site)
    assert fit(sites, leaves=leaves)["a"].score(*TEST) > alone.score(*TEST) - 0.015


@either
def test_a_large_site_is_not_misled_by_one_that_differs(leaves):
    sites = sites_of(1500, 1500)
    sites["b"] = -sites["b"][0], sites["b"][1]
    alone = fedsurv.SurvivalForest(random_state=0).fit(*sites["a"])
    assert fit(sites, leaves=leaves)["a"].score(*TEST) > alone.score(*TEST) - 0.015


@either
def test_shorter_follow_up_elsewhere_does_not_raise_late_survival(leaves):
    sites = rotterdam_gbsg()
    models, (X, y) = fit(sites, leaves=leaves), sites["rotterdam"]
    # GBSG's follow-up ends at 7 years. Rotterdam has 172 at risk at 12 years, and 26 at 15.
    observed, alone = kaplan_meier(y["time"], y["event"]).at(4383), fit({"rotterdam": (X, y)}, leaves=leaves)
    at_12, at_15 = models["rotterdam"].survival_at(X, [4383, 5479]).mean(axis=0)
    assert at_12 == pytest.approx(observed, abs=0.015)
    assert at_15 == pytest.approx(alone["rotterdam"].survival_at(X, 5479).mean(), abs=0.01)
    assert models["gbsg"].trees_["rotterdam"] == 100


@either
def test_delayed_entry_is_honoured(leaves):
    rng = np.random.default_rng(0)
    X = simulate(5000, 5)[0]
    time, entry = rng.exponential(np.exp(-0.7 * X.x0)), rng.uniform(0, 1, 5000) * (X.x1 > 0).to_numpy()
    seen = np.flatnonzero(time > entry)
    y = fedsurv.outcome(np.minimum(time, 3)[seen], time[seen] < 3, entry[seen])
    model = fit(scatter((X.iloc[seen], y), 3, 0, rng), leaves=leaves)["s00"]
    # Ignoring entry would make x1 look protective, and overstate survival by 0.1.
    assert abs(np.mean(model.predict(X.assign(x1=1.0)) - model.predict(X.assign(x1=-1.0)))) < 0.15
    assert model.survival_at(X, 0.5).mean() == pytest.approx((time > 0.5).mean(), abs=0.03)


@either
def test_incidence_follows_what_drives_either_cause(leaves):
    rng = np.random.default_rng(0)
    X = simulate(3000, 5)[0]
    hazards = np.exp([0.7 * X.x0 - 0.5, 0.8 * X.x1])
    times = rng.exponential(1 / hazards)
    y = fedsurv.outcome(times.min(axis=0).clip(max=2), (1 + times.argmin(axis=0)) * (times.min(axis=0) < 2))
    sites = scatter((X, y), 3, 0, rng)
    truth = hazards[0] / hazards.sum(axis=0) * -np.expm1(-hazards.sum(axis=0))
    for model in (fit(sites, leaves=leaves)["s00"], fedsurv.SurvivalForest(random_state=0).fit(X, y)):
        error = model.incidence_at(X[:500] + 0.01, 1)[:, 0] - truth[:500]
        assert abs(error.mean()) < 0.03 and np.abs(error).mean() < 0.07
    assert findings(sites, leaves=leaves, n_estimators=20).by_site["s01"].c_index.federated > 0.63


@either
def test_a_second_round_resends_the_release_and_duplicates_no_tree(leaves):
    study = open_study(sites_of(100, 100), STEPS, random_state=0, policy=ALLOWED)
    run(study.sites, study.profiles, ForestSettings(leaves=leaves))
    gate, first = study.transport.gates["a"], study.models("forest.npz")["a"]
    for each in study.transport.gates.values():
        for key in [key for key in each.site.memory if "forest" in str(key)]:
            del each.site.memory[key]
    run(study.sites, study.profiles, ForestSettings(leaves=leaves))
    shared = [entry for entry in gate.records.entries() if entry.step in ("forest.shapes", "forest.train")]
    assert [entry.reused for entry in shared] == [False, True]
    np.testing.assert_array_equal(study.models("forest.npz")["a"].predict(TEST[0]), first.predict(TEST[0]))


@either
def test_the_order_of_rows_and_columns_changes_nothing(leaves):
    sites = sites_of(100, 100, without=["x3"])
    turned = {name: (X.iloc[::-1, ::-1], y[::-1]) for name, (X, y) in sites.items()}
    np.testing.assert_array_equal(
        *(fit(s, leaves=leaves)["a"].survival_at(TEST[0], 0.5) for s in (sites, turned))
    )


@either
def test_a_model_file_holds_no_patients_value(leaves, tmp_path):
    sites = sites_of(200, 200, 3)
    values = np.concatenate([np.append(X, y["time"]) for X, y in sites.values()])
    for model in fit(sites, leaves=leaves).values():
        model.save(tmp_path / "forest.npz")
        with np.load(tmp_path / "forest.npz", allow_pickle=False) as arrays:
            assert not any(np.isin(array.astype(float), values).any() for array in arrays.values())


@either
def test_only_makes_a_new_model_and_mistakes_are_named(leaves):
    sites = sites_of(300, 300)
    model = fit(sites, leaves=leaves)["a"]
    parts = np.array([model.only([name]).predict(TEST[0]) for name in "ab"])
    weights, residual, *_ = np.linalg.lstsq(parts.T, model.predict(TEST[0]))
    assert weights.sum() == pytest.approx(1, abs=1e-4) and residual < 1e-6
    assert model.only("b").trees_ == {"b": 100} and set(model.trees_) == {"a", "b"}
    with pytest.raises(InputError, match="no trees from z; it has trees from"):
        model.only(["b", "z"])


def test_mistaken_calls_are_named():
    sites = sites_of(100, 100)
    with pytest.raises(InputError, match="n_estimators"):
        fit(sites, n_estimator=10)
    with pytest.raises(InputError, match="follow-up times"):
        fit({name: (X, y["event"]) for name, (X, y) in sites.items()})
    with pytest.raises(ProtocolError, match="before it received"):
        evaluate(open_study(sites, STEPS, random_state=0).sites)


def test_a_damaged_or_newer_file_is_named(tmp_path):
    model, path = fit(sites_of(100, 100))["a"], tmp_path / "forest.npz"
    model.save(path)
    np.testing.assert_array_equal(
        fedsurv.load(path).survival_at(TEST[0], 0.5), model.survival_at(TEST[0], 0.5)
    )
    whole = path.read_bytes()
    with np.load(path) as file:
        arrays = dict(file)
    for damaged in (b"", b"text", whole[:-50], whole[:900] + bytes(200) + whole[1100:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_forest(path)
    for change, message in (({"format": 3}, "format 3"), ({"4": arrays["4"][:-1]}, "damaged")):
        np.savez(path, **arrays | change)
        with pytest.raises(InputError, match=message):
            load_forest(path)
