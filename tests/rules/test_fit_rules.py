import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.cohorts import DATA, cohort, outcome, scatter
from benchmarks.rules_cohorts import divide, simulate, trauma
from federation.errors import PolicyError
from federation.methods.rules.model import load_rules
from fedsurv import Feature, InputError, Policy, fit_rules


def needs(file):
    return pytest.mark.skipif(not (DATA / file).exists(), reason=f"{file} is not at hand")


def ward(rows, seed):
    """Risk is high only where GCS <= 5 and age > 55, and where lactate is missing."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "GCS": rng.integers(3, 12, rows),
            "age": rng.integers(20, 90, rows),
            "lactate": np.where(rng.random(rows) < 0.2, np.nan, rng.uniform(1, 9, rows)),
            "arm": rng.choice(["left", "right", "both"], rows),
        }
    )
    logit = -2.5 + 5 * ((X.GCS <= 5) & (X.age > 55)) + 2 * X.lactate.isna()
    return X, (rng.logistic(size=rows) < logit).to_numpy(int)


@pytest.fixture(scope="module")
def binary():
    age = Feature(type="number", range=(0, 110), unit="years", integer=True)
    return fit_rules(divide(ward(2400, 0), [1, 1, 1]), random_state=0, features={"age": age}, evaluate=True)[
        "s00"
    ]


@pytest.fixture(scope="module")
def gbsg2():
    sites = scatter(cohort("gbsg2"), 3, 0, np.random.default_rng(0))
    return sites, fit_rules(sites, random_state=0, evaluate=True, horizons=[730])


def test_the_planted_rules_are_found_and_read_in_the_dictionarys_units(binary):
    table = binary.rules_
    assert list(table) == ["rule", "kind", "features", "coefficient", "odds_ratio", "support", "importance"]
    assert table.rule[0] in {f"GCS <= 5 and age > {age} years" for age in (54, 55, 56)}
    assert table.support[0] == pytest.approx(1 / 3 * 34 / 70, abs=0.02)
    assert table.odds_ratio[0] == pytest.approx(np.exp(table.coefficient[0]))
    assert table.importance.is_monotonic_decreasing and table.importance.sum() == pytest.approx(1)
    assert set(binary.importance_.index[:3]) == {"GCS", "age", "lactate"}


def test_binary_predictions_follow_scikit_learn_and_are_calibrated(binary):
    X, y = ward(5000, 1)
    probabilities = binary.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(binary.predict(X), binary.classes_[probabilities.argmax(axis=1)])
    assert binary.score(X, y) == np.mean(binary.predict(X) == y)
    assert probabilities[:, 1].mean() == pytest.approx(y.mean(), abs=0.025)
    assert roc_auc_score(y, probabilities[:, 1]) == pytest.approx(binary.accuracy_.auc.federated, abs=0.04)
    assert None not in (binary.accuracy_.f1.local, binary.accuracy_.accuracy.federated)


def test_a_prediction_ignores_other_rows_and_the_order_of_columns(binary):
    X, _ = ward(50, 2)
    assert binary.decision_function(X.iloc[[7], ::-1])[0] == binary.decision_function(X)[7]


def test_explanations_add_up_to_the_difference_between_two_patients(binary):
    X = pd.DataFrame({"GCS": [3, 11], "age": [80, 30], "lactate": [np.nan, 2.0], "arm": ["left", "both"]})
    sick, well = binary.explain(X.iloc[0]), binary.explain(X.iloc[[1]])
    assert sick.rule.iloc[0] == binary.rules_.rule[0] and binary.rules_.rule[0] not in set(well.rule)
    assert sick.contribution.sum() - well.contribution.sum() == pytest.approx(
        -np.diff(binary.decision_function(X))[0]
    )
    with pytest.raises(InputError, match="one patient"):
        binary.explain(X)


def test_survival_curves_agree_with_breslows_from_scikit_survival(gbsg2):
    from sksurv.linear_model.coxph import BreslowEstimator

    sites, models = gbsg2
    for name, (X, y) in sites.items():
        model = models[name]
        expected = BreslowEstimator().fit(model.predict(X), y["event"], y["time"])
        curves = zip(
            model.predict_survival_function(X[:9]),
            expected.get_survival_function(model.predict(X[:9])),
            strict=True,
        )
        for ours, theirs in curves:
            np.testing.assert_allclose(ours([500, 1000, 1500]), theirs([500, 1000, 1500]), atol=0.03)
        assert model.score(X, y) > 0.66 and model.accuracy_.horizons[0].brier.federated < 0.2
    assert "hazard_ratio" in model.rules_ and {"pnodes", "progrec"} <= set(model.importance_.index[:3])


def test_a_saved_model_predicts_the_same(binary, gbsg2, tmp_path):
    sites, models = gbsg2
    for model, X in ((binary, ward(99, 3)[0]), (models["s00"], sites["s00"][0])):
        model.save(tmp_path / "rules.json")
        loaded = load_rules(tmp_path / "rules.json")
        np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
        pd.testing.assert_frame_equal(loaded.rules_, model.rules_)
    np.testing.assert_array_equal(loaded.survival_at(X, [365]), model.survival_at(X, [365]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: json.dumps(saved)[:-40], "damaged"),
        (lambda saved: "[]", "damaged"),
        (lambda saved: json.dumps(saved | {"format": 3}), "upgrade"),
        (lambda saved: json.dumps(saved | {"inputs": saved["inputs"] | {"features": {}}}), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_named(binary, tmp_path, damage, message):
    path = tmp_path / "rules.json"
    binary.save(path)
    path.write_text(damage(json.loads(path.read_text())))
    with pytest.raises(InputError, match=message):
        load_rules(path)


def test_the_model_depends_on_the_seed_but_not_on_any_order():
    sites = divide(ward(300, 4), [1, 2])
    reversed_sites = {name: (X.iloc[::-1, ::-1], y[::-1]) for name, (X, y) in reversed(sites.items())}
    first, same, other = (
        fit_rules(each, random_state=seed, trees=20)["s01"].ensemble
        for each, seed in ((sites, 0), (reversed_sites, 0), (sites, 1))
    )
    assert first == same != other


def test_max_rules_makes_a_short_model_that_still_predicts():
    rng = np.random.default_rng(0)
    sites, (X, y) = divide(simulate("non-linear", 3000, rng), [1, 1]), simulate("non-linear", 3000, rng)
    model = fit_rules(sites, random_state=0, max_rules=8, max_conditions=2)["s00"]
    assert len(model.rules_) <= 8 and model.rules_.features.map(len).max() == 2
    assert model.results_.converged and roc_auc_score(y, model.decision_function(X)) > 0.77


def test_a_given_penalty_and_the_grid_are_used():
    model = fit_rules(
        divide(ward(300, 5), [1, 1]), random_state=0, penalty=0.02, cutoffs="grid", evaluate=True
    )["s00"]
    assert (model.results_.penalty, model.results_.cutoffs) == (0.02, "grid")


@pytest.mark.parametrize("survival", [False, True])
def test_every_kind_of_site_receives_a_model(survival):
    X, y = ward(500, 6)
    y[400:440] = 0
    y = outcome(y, np.random.default_rng(0).exponential(np.exp(-y))) if survival else y
    sites = {
        "large": (X[:300], y[:300]),
        "no age": (X[300:400].drop(columns="age"), y[300:400]),
        "no events": (X[400:440], y[400:440]),
        "one column": (X[440:490][["arm"]], y[440:490]),
        "six": (X[490:496], y[490:496]),
        "two": (X[496:498].assign(private=[0.123, 4.56]), y[496:498]),
    }
    models = fit_rules(sites, random_state=0, evaluate=True, trees=30)
    assert "private" not in models["two"].importance_
    assert "age" in models["two"].importance_ and "age" not in models["no age"].importance_
    assert models["no events"].accuracy_.discrimination.federated is None
    for name, (table, _) in sites.items():
        assert np.isfinite(models[name].decision_function(table)).all()
    assert roc_auc_score(ward(999, 7)[1], models["two"].decision_function(ward(999, 7)[0])) > 0.8


def test_what_cannot_be_done_is_said():
    X, y = ward(60, 0)
    with pytest.raises(InputError, match="max_rules"):
        fit_rules({"a": (X, y)}, max_rule=3)
    with pytest.raises(InputError, match="No patient"):
        fit_rules({"a": (X, 0 * y)})
    with pytest.raises(InputError, match="too few patients"):
        fit_rules({"a": (X[:3], [0, 1, 0]), "b": (X[3:6], [1, 1, 0])})
    with pytest.warns(UserWarning, match="`epsilon` has no effect"):
        fit_rules({"a": (X, y)}, epsilon=10, trees=0)
    with pytest.raises(PolicyError, match="allow_exact_rules"):
        fit_rules({"a": (X, y)}, solver="fedda")
    with pytest.warns(UserWarning, match="before it converged"):
        fit_rules({"a": (X, y)}, solver="fedda", max_iterations=2, policy=Policy(allow_exact_rules=True))


@needs("trauma.csv")
def test_trauma():
    models = fit_rules(trauma(), random_state=0, evaluate=True)
    assert models["hospital3"].importance_.index[0] == "GCS"
    assert np.mean([model.accuracy_.auc.federated for model in models.values()]) > 0.91


@needs("lung.csv")
def test_eighteen_tiny_sites():
    table = pd.read_csv(DATA / "lung.csv").dropna(subset="inst")
    sites = {
        f"{inst:.0f}": (rows.drop(columns=["inst", "time", "status"]), outcome(rows.status == 2, rows.time))
        for inst, rows in table.groupby("inst")
    }
    models = fit_rules(sites, random_state=0, evaluate=True, horizons=[180])
    assert len(models) == 18 and models["1"].results_.converged
    for name, (X, _) in sites.items():
        assert ((survival := models[name].survival_at(X, 100)) > 0).all() and (survival <= 1).all()
