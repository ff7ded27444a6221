import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score
from sksurv import metrics
from typer.testing import CliRunner

import fedsurv
from benchmarks.pooled import aalen_johansen
from federation.methods.registry import ANALYSES
from fedsurv._memory import open_study
from fedsurv.cli import app
from tests.evaluation.test_baseline import simulate as competing
from tests.evaluation.test_held_out import frame
from tests.sites import simulate


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def figures(folder):
    table = pd.read_csv(folder / "tables" / "validation.csv")
    return dict(zip(table.measure, table.estimate, strict=True))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("models"), simulate(1500)
    fedsurv.SurvivalForest(30, periods=[40], random_state=0).fit(X, y).save(folder / "forest.npz")
    fedsurv.fit_rules({"a": (X, y)}, random_state=0)["a"].save(folder / "rules.json")
    fedsurv.fit_rules({"a": (X, y["event"])}, random_state=0)["a"].save(folder / "binary.json")
    return folder


def hospital(folder, patients=600, speed=1):
    X, y = simulate(patients, seed=1)
    y["time"] /= speed
    X.assign(days=y["time"], state=np.where(y["event"], "dead", "alive")).to_csv(
        folder / "new.csv", index=False
    )
    return X, y, [folder / "new.csv", "--event", "state=dead", "--out", folder / "out"]


def assert_equals_scikit_survival(found, model, X, y, time, tolerance):
    risk, survival = model.predict(X), model.survival_at(X, [time])
    assert found["C-index"] == pytest.approx(
        metrics.concordance_index_censored(y["event"], y["time"], risk)[0]
    )
    expected = {
        "Uno's C": metrics.concordance_index_ipcw(y, y, risk, time)[0],
        "AUC": metrics.cumulative_dynamic_auc(y, y, 1 - survival[:, 0], [time])[0][0],
        "Brier score": metrics.brier_score(y, y, survival, [time])[1][0],
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("name", ["forest.npz", "rules.json"])
def test_the_figures_are_scikit_survivals(models, tmp_path, name):
    X, y, arguments = hospital(tmp_path)
    printed = command("validate", models / name, *arguments, "--time", "days", "--at", "60")
    assert_equals_scikit_survival(figures(tmp_path / "out"), fedsurv.load(models / name), X, y, 60, 1e-6)
    assert printed.splitlines()[0] in (tmp_path / "out" / "report.html").read_text()


def test_a_patient_s_rows_count_once(models, tmp_path):
    X, y, arguments = hospital(tmp_path)
    table = pd.read_csv(arguments[0]).rename_axis("patient_id")
    pd.concat([table, table[table.state == "dead"]]).to_csv(arguments[0])
    command("validate", models / "rules.json", *arguments, "--time", "days", "--at", "60")
    model = fedsurv.load(models / "rules.json")
    assert_equals_scikit_survival(figures(tmp_path / "out"), model, X, y, 60, 1e-6)


def consortium_model(folder, frames, name, **settings):
    analysis = ANALYSES[name]
    study = open_study(frames, analysis.steps, random_state=0)
    ((file, data),) = analysis.run(study.sites, study.profiles, analysis.settings(**settings)).models.items()
    (folder / file).write_bytes(data)
    return folder / file


@pytest.mark.parametrize("name", ["forest", "rules", "cox"])
def test_where_events_compete_both_commands_give_cumulative_incidence(tmp_path, name):
    frames = {site: frame(*competing(1500, site, rival=0.3)) for site in range(2)}
    path = consortium_model(tmp_path, frames, name, **({"terms": ["score"]} if name == "cox" else {}))
    new, score = competing(3000, 9, rival=0.3)
    table = pd.DataFrame(
        {"score": score.clip(-3, 3), "years": new.time, "end": new.event + 2 * new.competing_event}
    )
    table.to_csv(tmp_path / "new.csv", index=False)
    true = aalen_johansen(new.time, new.event, new.competing_event).at(5)
    printed = pd.read_csv(io.StringIO(command("predict", path, tmp_path / "new.csv", "--at", 5)))
    assert list(printed) == ["risk", "incidence_at_5"]
    assert printed.incidence_at_5.mean() == pytest.approx(true, abs=0.03)
    options = ["--time", "years", "--event", "end=1", "--at", 5, "--out", tmp_path / "out"]
    assert "none were declared" not in command(
        "validate", path, tmp_path / "new.csv", *options, "--competing", 2
    )
    assert figures(tmp_path / "out")["Observed risk"] == pytest.approx(true)


def test_binary_figures_and_net_benefit(models, tmp_path):
    X, y, arguments = hospital(tmp_path)
    command("validate", models / "binary.json", *arguments)
    found, risk = figures(tmp_path / "out"), fedsurv.load(models / "binary.json").predict_proba(X)[:, 1]
    assert found["AUC"] == pytest.approx(roc_auc_score(y["event"], risk))
    assert found["Brier score"] == pytest.approx(brier_score_loss(y["event"], risk))
    benefit = pd.read_csv(tmp_path / "out" / "tables" / "net-benefit.csv").set_index("threshold").net_benefit
    treated = y["event"][risk >= 0.6]
    assert benefit[0.6] == pytest.approx((treated.sum() - 1.5 * (~treated).sum()) / len(X))


@pytest.mark.parametrize("name", ["forest.npz", "rules.json"])
def test_a_recalibrated_model_has_the_hospitals_risk_and_the_same_ranking(models, tmp_path, name):
    X, y, arguments = hospital(tmp_path, 3000, speed=2)
    printed = command("validate", models / name, *arguments, "--time", "days", "--at", "30", "--recalibrate")
    before = figures(tmp_path / "out")
    assert "are too low" in printed and before["Observed / expected"] > 1.3
    found = fedsurv.validate(fedsurv.load(tmp_path / "out" / name), X, y, [30])
    after = found.summary_.set_index("measure").estimate
    assert after[["Observed / expected", "Calibration slope"]].tolist() == pytest.approx([1, 1], abs=0.04)
    assert after["C-index"] == pytest.approx(before["C-index"], abs=0.005)
    assert "<svg" in found.plot()._repr_svg_() and "not clearly off" in found._repr_html_()


def fine_and_gray(patients, seed, share, effect):
    """Their own simulation, in which the incidence is 1 - (1 - share * (1 - exp(-t))) ** exp(effect * x)."""
    rng = np.random.default_rng(seed)
    x, chance = rng.uniform(-1.5, 1.5, patients), rng.random(patients)
    reached = (1 - (1 - chance) ** np.exp(-effect * x)) / share
    time = np.where(reached < 1, -np.log1p(-reached.clip(max=1 - 1e-12)), rng.exponential(size=patients))
    censored = rng.uniform(0.5, 4, patients)
    status = np.where(time < censored, 1 + (reached >= 1), 0)
    return pd.DataFrame({"x": x, "years": np.minimum(time, censored), "end": status})


def test_a_recalibrated_fine_gray_model_gives_the_hospitals_true_incidence(tmp_path):
    old, new = fine_and_gray(3000, 0, share=0.2, effect=1), fine_and_gray(20_000, 1, share=0.45, effect=0.5)
    sites = {"a": (old[["x"]], fedsurv.outcome(old.years, old.end))}
    fedsurv.fit_cox(sites, model="fine_gray", random_state=0).model_.save(tmp_path / "cox.json")
    new.to_csv(tmp_path / "new.csv", index=False)
    arguments = [
        "validate",
        tmp_path / "cox.json",
        tmp_path / "new.csv",
        "--time",
        "years",
        "--event",
        "end=1",
    ]
    arguments += ["--at", "0.5,2", "--out", tmp_path / "out", "--recalibrate"]
    with pytest.raises(fedsurv.InputError, match="--competing"):
        command(*arguments, "--censored", 0, "--censored", 2)
    assert "overstates the differences" in command(*arguments, "--competing", 2)
    X, times = pd.DataFrame({"x": [-1, 0, 1.0]}), np.array([0.5, 2])
    true = 1 - (1 + 0.45 * np.expm1(-times)) ** np.exp(0.5 * X.to_numpy())
    assert fedsurv.load(tmp_path / "out" / "cox.json").incidence_at(X, times) == pytest.approx(
        true, abs=0.015
    )


@pytest.mark.parametrize("name", ["forest", "rules", "cox"])
@pytest.mark.parametrize("rival", [0, 0.3])
def test_each_cause_is_recalibrated_by_itself(tmp_path, name, rival):
    """At the new hospital the event is as before, and the competing one strikes all alike."""
    frames = {site: frame(*competing(2500, site, rival=rival)) for site in range(2)}
    path = consortium_model(tmp_path, frames, name, **({"terms": ["score"]} if name == "cox" else {}))
    new, score = competing(20_000, 9)
    other = np.random.default_rng(1).exponential(1 / 0.4, len(score))
    y = fedsurv.outcome(np.minimum(new.time, other), np.where(other < new.time, 2, new.event))
    fedsurv.validate(
        fedsurv.load(path), pd.DataFrame({"score": score.clip(-3, 3)}), y, [4]
    ).recalibrated().save(path)
    X = pd.DataFrame({"score": np.sort(score.clip(-3, 3))})
    hazard = 0.2 * np.exp(X.to_numpy())
    true = hazard / (hazard + 0.4) * -np.expm1(-4 * (hazard + 0.4))
    # By halves of the patients, since a forest's curve is rough from one score to the next.
    errors = (fedsurv.load(path).incidence_at(X, [4]) - true).reshape(2, -1).mean(axis=1)
    assert errors == pytest.approx(0, abs=0.025)


def test_a_recalibrated_binary_model_has_the_hospitals_risk(models):
    X, y = simulate(3000, seed=1)
    outcome = y["event"] & (y["time"] < 30)
    model = fedsurv.validate(fedsurv.load(models / "binary.json"), X, outcome).recalibrated()
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(outcome.mean(), abs=1e-4)


def test_intervals_cover_the_figures_of_the_population(models):
    model = fedsurv.load(models / "rules.json")
    X, y = simulate(80_000, seed=5)
    true = fedsurv.validate(model, X, y, [60]).summary_.estimate
    found = [fedsurv.validate(model, X[part::200], y[part::200], [60]).summary_ for part in range(120)]
    assert np.mean([true.between(each.lower, each.upper) for each in found], axis=0).min() > 0.88


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "name the column of follow-up"),
        (["--time", "dys"], "column `dys` is missing"),
        (["--time", "days", "--event", "state"], "takes the codes as --event COL=VALUE"),
        (["--time", "days", "--at", "1e6"], "follow-up runs from 0 to"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(models, tmp_path, options, message):
    *_, arguments = hospital(tmp_path)
    with pytest.raises(fedsurv.InputError, match=message):
        command("validate", models / "rules.json", *arguments, *options)
    assert not (tmp_path / "out").exists()


def test_a_rounds_report_is_never_replaced(models, tmp_path):
    X, y, _ = hospital(tmp_path)
    for name in ("results.json", "report.html"):
        (tmp_path / name).write_text("the round's")
    with pytest.raises(fedsurv.InputError, match="a round's report"):
        fedsurv.validate(models / "rules.json", X, y).save(tmp_path)
    assert (tmp_path / "report.html").read_text() == "the round's"
    with pytest.raises(fedsurv.InputError, match="one fitted model"):
        fedsurv.validate({"north": fedsurv.load(models / "rules.json")}, X, y)


def test_recalibration_never_replaces_the_model(models, tmp_path):
    *_, arguments = hospital(tmp_path)
    with pytest.raises(fedsurv.InputError, match="would replace"):
        command(
            "validate", models / "rules.json", *arguments, "--time", "days", "--out", models, "--recalibrate"
        )


@pytest.mark.parametrize("name", ["forest.npz", "rules.json", "binary.json"])
def test_predict_names_the_feature_that_drove_a_risk(models, tmp_path, name):
    pd.DataFrame({"a": [2, 0, -2], "b": [0, 2, 0], "c": 1}).to_csv(tmp_path / "few.csv", index=False)
    printed = pd.read_csv(
        io.StringIO(command("predict", models / name, tmp_path / "few.csv", "--explain", 2))
    )
    assert list(printed) == ["risk", "driver_1", "effect_1", "driver_2", "effect_2"]
    assert printed.driver_1.tolist() == ["a", "b", "a"] and np.sign(printed.effect_1).tolist() == [1, -1, -1]
