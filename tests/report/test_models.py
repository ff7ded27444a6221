"""A model shows itself and draws its figures from its file alone."""

import re
from pathlib import Path

import numpy as np
import pytest

import fedsurv
from federation.report.canvas import PALETTE
from federation.report.models import predictions_figure
from tests.report.studies import HOSTILE, simulated

SITES = simulated({"north": 400, "south": 400})
X, Y = SITES["north"]


def texts(figure):
    return [artist.get_text() for artist in figure.artists if hasattr(artist, "get_text")]


def reloaded(model, folder):
    model.save(folder / "model")
    return fedsurv.load(folder / "model")


@pytest.mark.parametrize("federated", [False, True])
def test_a_forests_importance_ranks_features_by_their_true_effects(federated, tmp_path):
    rng = np.random.default_rng(0)
    table = rng.normal(size=(3000, 4))
    y = fedsurv.outcome(rng.exponential(np.exp(-table @ [0, 1, 0.5, 0])), np.ones(3000))
    model = fedsurv.SurvivalForest(50, random_state=0).fit(table, y)
    if federated:
        model = fedsurv.fit_forest({"a": (table, y)}, random_state=0)["a"]
    names, importance = list(model.inputs.features), reloaded(model, tmp_path).importance_
    assert list(importance.index[:2]) == names[1:3] and importance.sum() == pytest.approx(1)
    assert importance.iloc[0] > 3 * importance.iloc[2]
    assert f"{importance.iloc[0]:.0%}" in texts(model.plot())
    assert "Row 1" in texts(model.plot(table[:2]))


def test_a_rule_ensemble_draws_the_ratios_of_its_table(tmp_path):
    model = reloaded(fedsurv.fit_rules(SITES, max_rules=8, random_state=0)["north"], tmp_path)
    ratios = [float(text) for text in texts(model.plot()) if re.fullmatch(r"\d\.\d{2,}", text)]
    assert ratios[: len(model.rules_)] == pytest.approx(model.rules_.hazard_ratio.tolist(), abs=0.005)


def test_a_saved_regression_draws_the_ratios_of_its_fit(tmp_path):
    fit = fedsurv.fit_cox(SITES, ["drug", "age", "stage"], per={"age": 10}, random_state=0)
    drawn = texts(reloaded(fit.model_, tmp_path).plot())
    ratios = [float(text) for text in drawn if re.fullmatch(r"\d\.\d{2,}", text)]
    assert ratios[:4] == pytest.approx(fit.summary_.hr.tolist(), abs=0.005)
    assert "Hazard ratio" in drawn and not any("interval" in text for text in drawn)


def test_a_model_that_was_fitted_to_arrays_claims_no_unit_of_time():
    fit = fedsurv.fit_cox(SITES, ["age"], random_state=0)
    assert fit.model_.time_unit == fit["north"].time_unit == "" and "Time" in texts(fit.model_.plot(X[:1]))


def test_patients_curves_are_the_models_predictions():
    model = fedsurv.fit_cox(SITES, ["age", "stage"], random_state=0).model_
    canvas = predictions_figure(model, X[:3], None).drawn()
    heights = {pen.colour: lines[0][::2, 1] for pen, lines in canvas.lines.items()}
    drawn = np.concatenate([heights[colour] for colour in PALETTE[:3]])
    assert np.corrcoef(drawn, model.survival_at(X[:3], model.unique_times_).ravel())[0, 1] < -0.99999
    assert "Mean of 400 patients" in texts(model.plot(X))
    with pytest.raises(fedsurv.InputError, match="one or more patients"):
        model.plot(X.iloc[0])


def test_a_binary_model_draws_each_patients_risk():
    model = fedsurv.fit_cox({"north": (X, Y["event"])}, ["age"], random_state=0).model_
    assert {"Ann", f"{model.predict_proba(X)[0, 1]:.0%}"} <= set(texts(model.plot(X[:1].set_axis(["Ann"]))))
    assert "Odds ratio" in texts(model.plot())
    with pytest.raises(fedsurv.InputError, match="fewer rows"):
        model.plot(X)


@pytest.mark.parametrize("fit", [fedsurv.fit_forest, fedsurv.fit_rules, fedsurv.fit_cox])
def test_names_stay_text_in_a_notebook(fit):
    sites = {name: (X.rename(columns=HOSTILE["features"]), y) for name, (X, y) in SITES.items()}
    shown = fit(sites, random_state=0)["north"]._repr_html_()
    assert "&lt;img src=x&gt;" in shown and shown.count("<img") == 1


@pytest.mark.parametrize("name", ["forest.npz", "rules.json"])
def test_a_released_model_shows_itself_and_claims_no_unit(name):
    model = fedsurv.load(Path(__file__).parents[1] / "formats" / "1" / name)
    assert "survival up to time" in model._repr_html_() and "<img" in model._repr_html_()
