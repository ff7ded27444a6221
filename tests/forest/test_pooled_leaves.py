"""The default: shared shapes, and leaves from noisy sums."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedsurv
from benchmarks import forest_small_sites as small_sites
from benchmarks.cohorts import cohort, outcome, scatter, simulate, simulate_crossing, take
from benchmarks.forest_disclosure import Population
from benchmarks.pooled import kaplan_meier
from federation.errors import ProtocolError
from federation.methods.forest import steps
from federation.methods.forest.analysis import aggregate_trees, fit_leaves, train_locally
from federation.methods.forest.descent import Total
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.shapes import Shapes, bags, own_shapes
from federation.methods.forest.terms import Gradient
from federation.models.trees import complete
from federation.models.trees.settings import Growth
from federation.protocol.messages import decode, encode
from federation.protocol.records import Records
from federation.stats.cause_specific import CauseSpecific
from federation.stats.concordance import harrell_c
from fedsurv import Policy, fit_forest
from fedsurv._memory import open_study
from tests.forest.slow_forest import mixed_rows, slow_bins, slow_predict, unpack
from tests.forest.studies import TEST, findings, sites_of


def fitted(sites, policy=None, **chosen):
    """The coordinator's fit, and the first site with its part in it."""
    study, chosen = open_study(sites, steps.STEPS, random_state=0, policy=policy), ForestSettings(**chosen)
    found = fit_leaves(
        study.sites, aggregate_trees(study.sites.study, chosen, train_locally(study.sites, chosen))
    )
    site = study.transport.gates["a"].site
    site.memory["forest leaves"].take(found.totals[-1])
    return found, site, site.memory["forest leaves"]


def mixed_site(rows, seed):
    X, _, time, event = mixed_rows(rows, seed)
    table = (
        TEST[0].iloc[:rows, :0].assign(a=X[:, 0], b=X[:, 1], c=np.array(list("wxyz"))[X[:, 2].astype(int)])
    )
    return table.assign(d=X[:, 3]), outcome(event, time)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([40, 700]))
def test_the_kernels_agree_with_the_matrix_of_terms_and_with_the_finished_trees(seed, rows):
    found, site, leaves = fitted({"a": mixed_site(rows, seed)}, n_estimators=6)
    rng, splits, X = np.random.default_rng(seed), found.trees.splits, site.cohort.X
    coefficients, kept = rng.normal(size=found.trees.shape), np.ones(6, dtype=bool)
    trees, weight = splits.trees(coefficients, kept)
    binned, Z = slow_bins(trees.bins, X, site.cohort.features), np.zeros((rows, *splits.feature.shape))
    for tree, root in enumerate(unpack(trees)):
        pending = [(0, root, np.ones(rows, dtype=bool))]
        for position, node, reaches in pending:
            if node.feature:
                right = np.isin(binned[node.feature], node.right_bins)
                Z[:, tree, position] = reaches * splits.steps[tree, position, 1 * right]
                pending += [(2 * position + 1, node.left, reaches & ~right)]
                pending += [(2 * position + 2, node.right, reaches & right)]
    Z = Z.reshape(rows, -1)
    expected = Z @ coefficients.ravel()
    np.testing.assert_allclose(leaves.terms.log_ratios(coefficients)[0], expected, atol=1e-12)
    np.testing.assert_allclose(
        weight * slow_predict(trees, X, site.cohort.features)[:, 0], expected, atol=0.003
    )

    residual, case_weight = rng.normal(size=(2, rows))
    gradient, contributions = Gradient(leaves.terms, residual[None]), (Z - Z.mean(axis=0)) * residual[:, None]
    np.testing.assert_allclose(gradient.norms(), np.linalg.norm(contributions, axis=1), atol=1e-7)
    np.testing.assert_allclose(gradient.weighted_sum(case_weight), case_weight @ contributions, atol=1e-10)
    np.testing.assert_allclose(gradient.dot(coefficients), contributions @ coefficients.ravel(), atol=1e-10)


def test_chance_at_a_lacking_feature_averages_to_following_both_branches():
    found, site, leaves = fitted(sites_of(400, 400, 400, without=["x0", "x2"]), n_estimators=300)
    coefficients = found.trees.coefficients(found.totals)
    trees, weight = found.trees.splits.trees(
        coefficients, np.ones(len(found.trees.splits.feature), dtype=bool)
    )
    exact = weight * slow_predict(trees, site.cohort.X, site.cohort.features)[:, 0]
    assert np.std(leaves.terms.log_ratios(coefficients)[0] - exact) < 0.1 * np.std(exact)


def test_a_rare_factor_is_seen_though_no_site_could_see_it():
    assert 2.3 < np.median([small_sites.rare_factor(seed, whole_round=True) for seed in range(50, 55)]) < 4


def test_a_rare_factor_is_not_diluted_by_many_other_features():
    assert 2.3 < np.median([small_sites.rare_factor(seed, others=29) for seed in range(50, 57)]) < 4


def test_a_missing_value_that_was_never_seen_counts_as_the_average():
    rng = np.random.default_rng(0)
    X, y = rows = small_sites.with_rare_factor(2000, rng)
    for model in (
        small_sites.fit(scatter(rows, 4, 0, rng), 0)["s00"],
        fedsurv.SurvivalForest(random_state=0).fit(X, y),
    ):
        without, missing, has = (model.predict(X.assign(factor=value)).mean() for value in (0, np.nan, 1))
        assert 0 <= (missing - without) / (has - without) < 0.3


def test_the_consortiums_forest_serves_a_hospital_that_took_no_part(tmp_path):
    (X, y), rng = cohort("whas500"), np.random.default_rng(0)
    sites = scatter((X, y), 4, 0, rng)
    new_X, new_y = sites.pop("s03")
    (tmp_path / "forest.npz").write_bytes(findings(sites, horizons=(365,)).models["forest.npz"])
    model = fedsurv.load(tmp_path / "forest.npz")
    inside = X.drop(index=new_X.index), np.delete(y, new_X.index)
    observed = kaplan_meier(inside[1]["time"], inside[1]["event"]).at(np.array([30, 365, 1000]))
    np.testing.assert_allclose(
        model.survival_at(inside[0], [30, 365, 1000]).mean(axis=0), observed, atol=0.04
    )
    assert model.score(new_X, new_y) > 0.7
    with pytest.warns(UserWarning, match="chf"):
        lacking = model.predict(new_X.drop(columns="chf"))
    either = [model.predict(new_X.assign(chf=level)) for level in "01"]
    np.testing.assert_allclose(lacking, np.average(either, axis=0, weights=[0.7, 0.3]), atol=0.08)


def test_unfavourable_histology_has_its_risk():
    risks = [small_sites.wilms_tumour(seed, whole_round=True) for seed in range(50, 55)]
    assert np.mean(risks) == pytest.approx(0.44, abs=0.08)


@pytest.mark.parametrize("name", ["gbsg2", "whas500"])
def test_predictions_do_not_huddle_around_the_mean(name):
    measure = small_sites.calibration_slope(cohort(name))
    assert 0.8 < np.median([measure(seed, True) for seed in range(50, 61)]) < 1.25


def test_follow_up_in_whole_years_gives_the_right_risks():
    assert small_sites.whole_years(50, patients=9000) < 0.04


def test_incidence_on_mgus2_is_aalen_and_johansens():
    assert small_sites.competing_events(50) < 0.03


def test_one_mistyped_time_moves_no_prediction():
    sites = scatter(cohort("gbsg2"), 3, 0, np.random.default_rng(0))
    X, y = sites["s00"]
    last = np.argmax(y["time"])
    mistyped = sites | {
        "s00": (X, outcome(y["event"], np.where(np.arange(len(y)) == last, 91231, y["time"])))
    }
    # Any change draws other noise, which is not the point here.
    clean, moved = (
        fit_forest(each, random_state=0, policy=Policy(noise=0))["s00"].survival_at(X, [365, 1825])
        for each in (sites, mistyped)
    )
    assert np.abs(moved - clean).mean() < 0.015


def test_periods_let_curves_cross():
    sites = {name: simulate_crossing(500, seed=ord(name)) for name in "abc"}
    patients = sites["a"][0][:2].mul(0).assign(x0=[-1.0, 1.0])
    truth = np.exp(-(np.array([0.5, 1.5]) ** np.array([[3.0], [0.6]])))
    model = fit_forest(sites, random_state=0, periods=(0.5, 1, 50))["a"]
    np.testing.assert_allclose(model.survival_at(patients, [0.5, 1.5]), truth, atol=0.13)


def test_correlated_features_do_not_make_the_steps_overshoot():
    rng = np.random.default_rng(0)
    X = simulate(8000, 30)[0] * 0.45 + 0.9 * rng.normal(size=(8000, 1))
    y = outcome(rng.random(8000) < 0.7, rng.exponential(np.exp(-0.6 * X.x0)))
    training, test = (take((X, y), rows) for rows in np.split(np.arange(8000), [6000]))
    model = fit_forest(scatter(training, 6, 0, rng), random_state=0)["s00"]
    assert model.score(*test) > harrell_c(test[1]["time"], test[1]["event"], test[0].x0.to_numpy()) - 0.015


def test_depth_and_leaf_size_limit_the_trees():
    sites = sites_of(400, 400)
    assert findings(sites, max_depth=1, n_estimators=10).overall.depth == 1
    assert np.ptp(fit_forest(sites, random_state=0, min_samples_leaf=500)["a"].predict(TEST[0])) == 0


@pytest.mark.parametrize(("sizes", "features"), [((150, 150, 150), 8), ((400,), 40)])
def test_evaluation_finds_nothing_in_noise(sizes, features):
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        rows = [simulate(size, features, seed=10 * seed + number) for number, size in enumerate(sizes)]
        sites = {f"s{number}": (X, rng.permutation(y)) for number, (X, y) in enumerate(rows)}
        found += [site.c_index for site in findings(sites, seed=seed, n_estimators=30).by_site.values()]
    for model in ("local", "federated", "external")[: 1 + min(len(sizes), 2)]:
        assert np.mean([getattr(each, model) for each in found]) == pytest.approx(0.5, abs=0.02)


def test_subtracting_a_site_from_the_totals_gives_the_fit_without_it():
    sites = sites_of(300, 300, 300)
    sites["a"] = -sites["a"][0], sites["a"][1]
    _, site, leaves = fitted(sites, Policy(noise=0))
    external = leaves.cross_validate(site, site.folds(5) != 0)[0]["external"].ravel()
    others = fit_forest({name: sites[name] for name in "bc"}, random_state=0, policy=Policy(noise=0))["b"]
    expected = others.predict(TEST[0][:300].mul(0) + site.cohort.X)
    assert np.corrcoef(external, expected)[0, 1] > 0.95


def test_shapes_ignore_the_outcomes_of_patients_that_they_did_not_draw():
    site = open_study(sites_of(600), steps.STEPS, random_state=0).transport.gates["a"].site
    growth, cohort = Growth(n_estimators=40, max_features=None), site.cohort
    in_bag = bags(site, 40, growth.max_samples)
    # The first patient has an event, and others take their turn at that outcome.
    pair = np.array([0, np.flatnonzero(~cohort.event)[-1]])
    X = cohort.X.copy(order="F")
    X[pair] = X[pair[::-1]]
    swapped = replace(site, cohort=replace(cohort, X=X), records=Records())
    same = (own_shapes(site, growth, 3).feature == own_shapes(swapped, growth, 3).feature).all(axis=1)
    assert same[~in_bag[:, pair].any(axis=1)].all() and not same.all()


def test_shapes_are_kept_until_the_events_have_doubled():
    rows, shapes, records = simulate(1000, 8), [], Records()
    features = open_study({"a": rows}, [], random_state=0).sites.study.features
    for size in (250, 350, 800):
        study = open_study({"a": take(rows, np.arange(size))}, [], random_state=0, features=features)
        shapes.append(
            encode(own_shapes(replace(study.transport.gates["a"].site, records=records), Growth(), 2))
        )
    assert shapes[0] == shapes[1] != shapes[2]


def test_with_few_events_shapes_say_nothing_of_the_patients():
    first, second = (
        train_locally(
            open_study({"a": simulate(25, 8, seed=seed)}, steps.STEPS, random_state=0).sites, ForestSettings()
        )
        for seed in (1, 2)
    )
    assert complete.SQUARED_EVENTS_PER_FEATURE * 2 > 15**2
    for field in ("feature", "level", "subset"):
        np.testing.assert_array_equal(getattr(first["a"].shapes, field), getattr(second["a"].shapes, field))


def test_shapes_do_not_tell_who_had_a_rare_event_though_greedy_ones_would(monkeypatch):
    population = Population(simulate(1500, 100, event_share=0.07))
    assert (population.attack(300, range(4)) < [0.56, 0.62]).all()
    monkeypatch.setattr(CauseSpecific, "counts_to_split", lambda self, counts: 100 * counts)
    assert population.attack(300, range(2))[1] > 0.62


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("feature", lambda feature: feature + 8),
        ("feature", lambda feature: feature - 1),
        ("feature", lambda feature: np.hstack([feature, feature])),
        ("level", lambda level: level * 0),
        ("level", lambda level: level + 31),
        ("subset", lambda subset: subset[1:]),
        ("features", lambda features: ("x0",) * 8),
    ],
)
def test_malformed_shapes_are_refused_on_arrival(field, damage):
    shapes = train_locally(open_study(sites_of(50), steps.STEPS, random_state=0).sites, ForestSettings())[
        "a"
    ].shapes
    with pytest.raises(ProtocolError, match="Site a sent an invalid Shapes"):
        decode(Shapes, encode(shapes.model_copy(update={field: damage(getattr(shapes, field))})), "Site a")


def test_a_total_out_of_turn_is_refused():
    sites = open_study(sites_of(50), steps.STEPS, random_state=0).sites
    with pytest.raises(ProtocolError, match="out of turn"):
        sites.total(steps.next_sum, Total(step=0, values=np.zeros(3), sigma=1.0))
