import json

import numpy as np
import pytest

import fedsurv
from benchmarks.cohorts import cohort, outcome, rotterdam_gbsg, scatter, simulate, simulate_crossing, take
from benchmarks.forest_disclosure import Population
from federation.errors import InputError, ProtocolError
from federation.methods.forest.analysis import federate, run
from federation.methods.forest.model import ForestModel
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.sharing import check_trees
from federation.methods.forest.steps import STEPS, Order, evaluate, train
from federation.models.trees.settings import Growth
from federation.protocol.messages import Nothing, encode
from federation.stats.concordance import harrell_c
from federation.stats.curves import kaplan_meier
from fedsurv import Policy, fit_forest
from fedsurv._memory import open_study
from tests.forest.slow_forest import slow_bins, unpack

TEST = simulate(1500, 8, seed=9)


def sites_of(*sizes, without=(), **keywords):
    """Sites a, b, ... of which the first lacks some columns."""
    sites = {
        name: simulate(size, 8, seed=ord(name), **keywords)
        for name, size in zip("abcdef", sizes, strict=False)
    }
    return sites | {"a": (sites["a"][0].drop(columns=list(without)), sites["a"][1])}


def findings(sites, policy=None, horizons=(0.5,), **settings):
    study = open_study(sites, STEPS, random_state=0, horizons=horizons, policy=policy)
    return run(study.sites, study.profiles, ForestSettings(**settings))


def test_marginalising_beats_the_strict_filter_which_beats_training_alone():
    sites = scatter(simulate(800, 8), 8, 0.35, np.random.default_rng(0))
    strict, default = (fit_forest(sites, random_state=0, compatibility=c) for c in ("strict", "marginalize"))
    models = [(strict[name].only([name]), strict[name], default[name]) for name in sites]
    scores = np.mean([[model.score(*TEST) for model in three] for three in models], axis=0)
    assert (np.diff(scores) > 0).all() and scores[2] > max(scores[0] + 0.015, 0.67)
    alone = [fedsurv.SurvivalForest(random_state=0).fit(*site).score(*TEST) for site in sites.values()]
    assert scores[2] > np.mean(alone) + 0.02


def test_results_account_for_every_tree():
    sites = sites_of(120, 150, 150, without=["x0"])
    default, strict = findings(sites), findings(sites, compatibility="strict").by_site["a"].received["b"]
    received = default.by_site["a"].received["b"]
    assert received.offered == received.used == 100 and not received.blocked_by
    assert strict.used == strict.compatible == 100 - received.marginalized < 50
    assert strict.blocked_by == {"x0": received.marginalized}
    assert strict.used < findings(sites, min_overlap=0.85).by_site["a"].received["b"].used < 100
    assert default.overall.pooled_trees == 300 and next(iter(default.overall.importance)) == "x0"
    saved = json.loads(default.by_site["b"].model_dump_json())
    assert all(0.55 < saved["c_index"][model] < 0.8 for model in ("local", "federated", "external"))


def test_evaluation_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    sites = {name: (X, rng.permutation(y)) for name, (X, y) in sites_of(400, 400, 400).items()}
    found = findings(sites, n_estimators=30).by_site.values()
    for model in ("local", "federated", "external"):
        assert np.mean([getattr(site.c_index, model) for site in found]) == pytest.approx(0.5, abs=0.035)


def test_a_constant_update_draws_one_forests_worth():
    sites = sites_of(100, 100, 1000)
    equal, by_size = (
        fit_forest(sites, random_state=0, update="constant", weighting=weighting)["a"].trees_
        for weighting in ("equal", "site_size")
    )
    assert sum(equal.values()) == sum(by_size.values()) == 100
    assert 20 < equal["c"] < 47 and by_size["c"] > 60


def test_a_model_stays_bounded_as_sites_join():
    sites = scatter(simulate(1800, 8), 30, 0, np.random.default_rng(0))
    trees = fit_forest(sites, random_state=0, n_estimators=10)["s00"].trees_
    assert len(trees) == 30 and sum(trees.values()) <= 110


def test_a_release_does_not_depend_on_who_else_takes_part():
    sites, order = sites_of(100, 100), Order(growth=Growth())
    newcomer = simulate(100, 12, seed=5)
    releases = [
        encode(open_study(frames, STEPS, random_state=0).sites.ask(train, order)["a"])
        for frames in (
            sites,
            sites | {"c": newcomer},
            {"a": (sites["a"][0].iloc[::-1, ::-1], sites["a"][1][::-1])},
        )
    ]
    assert releases[0] == releases[1] == releases[2]


def test_a_second_round_resends_the_release_and_duplicates_no_tree():
    study = open_study(sites_of(100, 100), STEPS, random_state=0)
    federate(study.sites, ForestSettings())
    gate, first = study.transport.gates["a"], study.models("forest.npz")["a"]
    gate.site.memory.clear()
    federate(study.sites, ForestSettings(compatibility="strict"))
    assert [entry.reused for entry in gate.records.entries() if entry.step == train.name] == [False, True]
    np.testing.assert_array_equal(study.models("forest.npz")["a"].predict(TEST[0]), first.predict(TEST[0]))


@pytest.mark.parametrize(
    ("rows", "events", "reason"),
    [(1, 1, "events"), (40, 0, "events"), (60, 4, "events"), (8, 8, "patients to split")],
)
def test_a_site_that_contributes_nothing_still_gets_a_model(rows, events, reason):
    sites = sites_of(60, 300, 300)
    X, y = take(sites["a"], np.arange(rows))
    sites["a"] = X, outcome(np.arange(rows) < events, y["time"])
    found, model = findings(sites, n_estimators=30).by_site["a"], fit_forest(sites, random_state=0)["a"]
    assert (found.abstained, found.shared_trees, found.c_index.local) == (f"too few {reason}", 0, None)
    assert set(model.trees_) == {"b", "c"} and model.score(*TEST) > 0.66
    assert 0.2 < model.survival_at(TEST[0], 0.5).mean() < 0.95


def test_a_site_that_shares_no_feature_keeps_its_own_forest():
    sites = sites_of(200, 200)
    sites["a"] = sites["a"][0].add_prefix("own "), sites["a"][1]
    found = findings(sites, n_estimators=20).by_site["a"]
    assert found.received["b"].used == 0 and found.received["b"].blocked_by
    assert found.c_index.difference == 0 and found.c_index.external is None


def test_without_any_tree_a_round_goes_on_and_the_api_says_why():
    sites = sites_of(6, 4)
    assert findings(sites).overall.contributors == ()
    with pytest.raises(InputError, match=r"No site can grow a tree .*too few"):
        fit_forest(sites)


def test_a_large_site_discounts_trees_that_mislead_it():
    sites = sites_of(1500, 1500)
    sites["b"] = -sites["b"][0], sites["b"][1]
    model = fit_forest(sites, random_state=0, n_estimators=40)["a"]
    assert model.only(["b"]).score(*TEST) < 0.4
    assert model.score(*TEST) > model.only(["a"]).score(*TEST) - 0.01


def test_shorter_follow_up_elsewhere_does_not_raise_late_survival():
    sites = rotterdam_gbsg()
    models, (X, y) = fit_forest(sites, random_state=0), sites["rotterdam"]
    observed = kaplan_meier(y["time"], y["event"]).at(5479)
    assert models["rotterdam"].survival_at(X, 5479).mean() == pytest.approx(observed, abs=0.02)
    assert models["gbsg"].trees_["rotterdam"] == 100
    with pytest.raises(InputError, match="follow-up"):
        models["gbsg"].survival_at(sites["gbsg"][0], 5479)


def test_periods_are_shared_only_where_the_policy_allows():
    sites = {name: simulate_crossing(400, seed=ord(name)) for name in "ab"}
    settings = {"horizons": (0.3,), "periods": (0.5, 1.0, 50.0), "n_estimators": 30}
    allowed, withheld = (
        findings(sites, Policy(allow_periods=ok), **settings).by_site["a"] for ok in (True, False)
    )
    assert withheld.periods_withheld and not allowed.periods_withheld
    assert allowed.horizons[0].brier.external < withheld.horizons[0].brier.external


@pytest.mark.parametrize(("min_cell", "event_share", "least"), [(5, 0.6, 5), (12, 0.9, 12), (5, 0.07, 35)])
def test_no_request_gets_a_leaf_below_the_sites_floor(min_cell, event_share, least):
    study = open_study(
        sites_of(300, event_share=event_share), STEPS, random_state=0, policy=Policy(min_cell=min_cell)
    )
    order = Order(growth=Growth(n_estimators=30, min_samples_leaf=1, max_samples=0.9))
    shared, site = study.sites.ask(train, order)["a"].contribution, study.transport.gates["a"].site
    binned = slow_bins(shared.trees.bins, site.cohort.X, site.cohort.features)
    sizes = [len(rows) for root in unpack(shared.trees) for _, rows in root.descend(binned, np.arange(300))]
    assert min(sizes) >= shared.min_leaf >= least


def test_a_model_file_holds_no_patients_value(tmp_path):
    sites = sites_of(200, 200, 3)
    values = np.concatenate([np.append(X, y["time"]) for X, y in sites.values()])
    for model in fit_forest(sites, random_state=0).values():
        model.save(tmp_path / "forest.npz")
        with np.load(tmp_path / "forest.npz", allow_pickle=False) as arrays:
            assert not any(np.isin(array.astype(float), values).any() for array in arrays.values())


def test_membership_is_hard_to_infer_and_a_release_is_small():
    population, scores = Population(cohort("gbsg2")), []
    for seed in range(10):
        members, outsiders = np.split(np.random.default_rng(seed).permutation(686), [55])
        scores.append(
            population.auc(population.evidence(population.trees(members, seed)), members, outsiders)
        )
    assert (np.mean(scores, axis=0) < [0.62, 0.66]).all()
    assert len(encode(population.offer(np.arange(686), 0))) < 500_000


def test_a_site_with_more_features_than_events_hides_its_members_and_still_learns():
    population, figures = Population(simulate(800, 300)), []
    y = population.rows[1]
    for seed in range(4):
        members, outsiders = np.split(np.random.default_rng(seed).permutation(800), [150])
        trees = population.trees(members, seed)
        risk = population.log_ratios(trees)[outsiders, 0]
        membership, _ = population.auc(population.evidence(trees), members, outsiders)
        figures.append((membership, harrell_c(y["time"][outsiders], y["event"][outsiders], risk)))
    membership, c_index = np.mean(figures, axis=0)
    assert membership < 0.6 < c_index


def test_requests_and_trees_out_of_place_are_refused():
    study = open_study(sites_of(100), STEPS, random_state=0)
    with pytest.raises(ProtocolError, match="before it received"):
        study.sites.ask(evaluate, Nothing())
    trees, features = (
        study.sites.ask(train, Order(growth=Growth()))["a"].contribution.trees,
        study.sites.study.features,
    )
    with pytest.raises(ProtocolError, match=r"Site a .* dictionary"):
        check_trees("a", trees, {"x0": features["x0"]}, Growth())
    with pytest.raises(ProtocolError, match="number of trees"):
        check_trees("a", trees, features, Growth(n_estimators=10))


def test_only_makes_a_new_model_and_mistakes_are_named():
    sites = sites_of(100, 100)
    models = fit_forest(sites, random_state=0)
    from_b = [model.only(["b"]).predict(TEST[0]) for model in models.values()]
    assert np.corrcoef(from_b)[0, 1] == pytest.approx(1) and set(models["a"].trees_) == {"a", "b"}
    with pytest.raises(InputError, match="no trees from z; it has trees from a, b"):
        models["a"].only(["b", "z"])
    with pytest.raises(InputError, match="n_estimators"):
        fit_forest(sites, n_estimator=10)
    with pytest.raises(InputError, match="follow-up times"):
        fit_forest({name: (X, y["event"]) for name, (X, y) in sites.items()})


def test_a_damaged_or_newer_file_is_named(tmp_path):
    model, path = fit_forest(sites_of(100, 100), random_state=0)["a"], tmp_path / "forest.npz"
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
            ForestModel.load(path)
    for change, message in (({"format": 2}, "format 2"), ({"4": arrays["4"][:-1]}, "damaged")):
        np.savez(path, **arrays | change)
        with pytest.raises(InputError, match=message):
            ForestModel.load(path)
