import io
import json

import numpy as np
import pandas as pd
import pytest

import fedsurv
from benchmarks.pooled import aalen_johansen
from federation.reporting import render_report
from tests.cox.cohorts import TERMS, blood, breast, divide, follow, simulate
from tests.report.studies import HOSTILE, run


def test_predictions_follow_the_true_risks():
    X, y, site = simulate(6000)
    fit = fedsurv.fit_cox(divide(X, y, site), random_state=0)
    truth = np.exp(-np.outer(np.exp(-0.5 * X.drug + 0.6 * X.x + 0.03 * (X.age - 60)), [0.3, 1]))
    for model in (fit.model_, fit["s0"]):
        assert np.abs(model.survival_at(X, [30, 100]) - truth).mean() < 0.02


@pytest.mark.parametrize("model", ["cox", "fine_gray"])
def test_mean_incidence_is_aalen_and_johansens(model):
    fit = fedsurv.fit_cox(blood(), model=model, random_state=0)
    y = np.concatenate([y for _, y in blood().values()])
    observed = aalen_johansen(y["time"], y["event"], y["competing"]).at(np.array([120, 240]))
    for models in (dict.fromkeys(blood(), fit.model_), fit):
        predicted = np.vstack([models[name].incidence_at(X, [120, 240]) for name, (X, _) in blood().items()])
        np.testing.assert_allclose(predicted.mean(axis=0), observed, atol=0.015)


def test_each_site_has_its_own_odds_and_the_consortium_those_of_all():
    X, _, site = simulate(6000)
    chance = 1 / (1 + np.exp(2 - site - X.x))
    frames = divide(X, np.random.default_rng(1).random(len(X)) < chance, site)
    fit = fedsurv.fit_cox(frames, random_state=0)
    for name, (rows, _) in frames.items():
        assert np.abs(fit[name].predict_proba(rows)[:, 1] - chance[rows.index]).mean() < 0.02
    assert fit.model_.predict_proba(X)[:, 1].mean() == pytest.approx(chance.mean(), abs=0.015)


def test_a_site_that_lacks_a_feature_predicts_as_well_as_the_rest_allows():
    X, y, site = simulate(6000)
    frames = divide(X, y, site)
    frames["s0"] = frames["s0"][0].drop(columns="x"), frames["s0"][1]
    model = fedsurv.fit_cox(frames, random_state=0, imputations=5)["s0"]
    without = fedsurv.fit_cox(divide(X, y, site), ["drug", "age"], random_state=0)["s0"]
    rows = frames["s0"][0]
    assert np.abs(model.survival_at(rows, [100]) - without.survival_at(rows, [100])).mean() < 0.02


@pytest.mark.parametrize("binary", [False, True])
def test_held_out_accuracy_is_a_coin_toss_on_noise(binary):
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X, _, site = simulate(300, seed=seed + 100)
        X[list("abcde")] = rng.normal(size=(len(X), 5))
        y = follow(rng, np.zeros(len(X)))
        accuracy = fedsurv.fit_cox(divide(X, y["event"] if binary else y, site), random_state=seed).accuracy_
        found += [(each.discrimination.federated, each.discrimination.external) for each in accuracy.values()]
    np.testing.assert_allclose(np.mean(found, axis=0), 0.5, atol=0.03)


@pytest.mark.parametrize(("frames", "model"), [(breast, "cox"), (blood, "cox"), (blood, "fine_gray")])
def test_a_saved_model_predicts_as_it_did(tmp_path, frames, model):
    fit = fedsurv.fit_cox(frames(), model=model, splines={"age": 4}, random_state=0)
    X = frames()["s0"][0].assign(age=lambda X: X.age.mask(X.age < 45))
    for saved in (fit.model_, fit["s0"]):
        saved.save(tmp_path / "any name")
        loaded = fedsurv.load(tmp_path / "any name")
        np.testing.assert_array_equal(loaded.incidence_at(X, [100]), saved.incidence_at(X, [100]))
        np.testing.assert_allclose(loaded.recalibrated(2, loaded.baseline).predict(X), 2 * saved.predict(X))


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 2}, "upgrade fedsurv"), ({"equation": {}}, "is damaged")]
)
def test_a_file_that_cannot_be_read_is_refused(tmp_path, change, message):
    path = tmp_path / "cox.json"
    fedsurv.fit_cox(breast("binary"), TERMS, random_state=0).model_.save(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(fedsurv.InputError, match=message):
        fedsurv.load(path)


def test_the_report_holds_the_ratios_and_all_that_a_prediction_needs():
    terms = {"terms": [*TERMS, "hormon:size"], "splines": {"age": 3}}
    results = run(breast(), horizons=(1825,), subgroups={"older": "age >= 60"}, analyses={"cox": terms})
    files = render_report(results)
    table = lambda name: pd.read_csv(io.BytesIO(files[f"tables/{name}.csv"]), index_col=0)  # noqa: E731
    knots = results["cox"]["design"]["variables"]["age"]["knots"]
    fit = fedsurv.fit_cox(breast(), random_state=0, **terms | {"splines": {"age": knots}})
    np.testing.assert_allclose(table("cox")[fit.summary_.columns], fit.summary_, rtol=1e-5)
    assert {
        "figures/cox-ratios.svg",
        "figures/cox-by-subgroup.svg",
        "tables/cox-subgroups.csv",
    } <= files.keys()

    young = {"age": knots[0] - 1, "hormon": 0, "size": "<=20", "nodes": 2}
    columns = pd.Series(young).reindex(table("cox-model").index, fill_value=0).astype(float)
    score = table("cox-model").coef @ (columns - table("cox-model")["mean"])
    by_hand = 1 - np.exp(-table("cox-baseline").hazard[1825] * np.exp(score))
    assert by_hand == pytest.approx(fit.model_.incidence_at(pd.DataFrame([young]), [1825]).item(), abs=0.005)


def test_hostile_names_stay_text_in_the_report():
    X, y, site = simulate()
    X["stage"] = np.take(HOSTILE["levels"], np.arange(len(y)) // 3 % 3)
    X = X.rename(columns={"x": "marker"}).rename(columns=HOSTILE["features"])
    page = render_report(run(divide(X, y, site), analyses={"cox": {}}))["report.html"].decode()
    assert "&lt;b&gt;bold" in page
    assert "<b>bold" not in page
    assert "<img src=x" not in page
