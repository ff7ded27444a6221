import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fedsurv
from fedsurv.cli import app
from tests.sites import simulate


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    X, y = simulate(200)
    models = {
        "forest.npz": fedsurv.fit_forest({"a": (X, y)}, random_state=0)["a"],
        "rules.json": fedsurv.fit_rules({"a": (X, y)}, random_state=0)["a"],
        "binary.json": fedsurv.fit_rules({"a": (X, y["event"])}, random_state=0)["a"],
    }
    for name, model in models.items():
        model.save(folder / name)
    X[["c", "a", "b"]].to_csv(folder / "new.csv", index=False)
    return folder, X, models


def predict(folder, model, *options):
    arguments = ["predict", str(folder / model), str(folder / "new.csv"), *options]
    return pd.read_csv(io.StringIO(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout))


@pytest.mark.parametrize("name", ["forest.npz", "rules.json"])
def test_the_command_prints_what_the_model_predicts(saved, name):
    folder, X, models = saved
    printed = predict(folder, name, "--at", "30, 90.5")
    assert list(printed) == ["risk", "survival_at_30", "survival_at_90.5"]
    curves = np.array([curve([30, 90.5]) for curve in models[name].predict_survival_function(X)])
    assert printed.to_numpy() == pytest.approx(np.column_stack([models[name].predict(X), curves]), abs=1e-9)


def test_one_patient_is_read_alike_however_the_table_is_stored(saved):
    _, X, models = saved
    X = X[:20].assign(b=np.arange(20) % 3, c=X.c[:20].astype(np.float32))
    layouts = [
        X.copy(),
        pd.concat([X[name] for name in "cab"], axis=1),
        X.assign(note="x"),
        X.convert_dtypes(),
    ]
    for table in [*layouts, X.assign(d=1.0, e=2)[list("ebdac")].copy()]:
        alone = [models["forest.npz"].predict(table[row : row + 1])[0] for row in range(20)]
        assert alone == pytest.approx(models["forest.npz"].predict(X))


def test_rows_that_could_shift_the_predictions_are_pointed_out(saved, tmp_path):
    folder, X, _ = saved
    header, first, second = X[["c", "a", "b"]][:2].to_csv(index=False).split()
    (tmp_path / "odd.csv").write_text("\n".join([header, "-,-,-", first, ",,", second]))
    done = CliRunner().invoke(app, ["predict", str(folder / "forest.npz"), str(tmp_path / "odd.csv")])
    assert len(done.stdout.split()) == 4
    assert "row 2 holds no value" in done.stderr
    assert "The first is row 4" in done.stderr


def test_a_file_that_is_saved_another_way_is_read_with_options_and_keeps_its_names(saved, tmp_path):
    folder, _, models = saved
    text = "Пациент;a;b;c\n007;1,250;0,500;1\n=Иванов;-1,250;0,125;2\n"
    (tmp_path / "new.csv").write_text(text, "cp1251")
    arguments = ["predict", str(folder / "rules.json"), str(tmp_path / "new.csv"), "--id", "Пациент"]
    printed = CliRunner().invoke(app, [*arguments, "--encoding", "cp1251", "--decimal", ","]).stdout
    table = pd.read_csv(io.StringIO(printed), dtype={"id": str})
    X = pd.DataFrame({"a": [1.25, -1.25], "b": [0.5, 0.125], "c": [1, 2]})
    assert table.id.tolist() == ["007", "'=Иванов"]
    assert table.risk.to_numpy() == pytest.approx(models["rules.json"].predict(X))
    (tmp_path / "new.csv").write_text('a,b,c\n"1,000",0,1\n')
    assert "group thousands" in str(CliRunner().invoke(app, arguments[:3]).exception)
    assert CliRunner().invoke(app, [*arguments[:3], "--thousands", ","]).exit_code == 0


def test_a_binary_outcomes_risk_is_its_probability(saved):
    folder, X, models = saved
    expected = models["binary.json"].predict_proba(X)[:, 1]
    assert predict(folder, "binary.json").risk.to_numpy() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("forest.npz", ["--at", "5000"], "follow-up"),
        ("forest.npz", ["--at", "-1"], "follow-up"),
        ("forest.npz", ["--at", "one year"], "numbers"),
        ("binary.json", ["--at", "30"], "binary"),
        ("new.csv", [], "is no model"),
        ("forest.npz", ["--id", "name"], "`name` is missing"),
        ("forest.npz", ["--encoding", "western"], "no such encoding"),
        ("absent.npz", [], "not a file"),
    ],
)
def test_refusals(saved, model, options, cause):
    with pytest.raises(fedsurv.InputError, match=cause):
        predict(saved[0], model, *options)


def imported_by(code):
    listing = "; import sys; print(*{name.partition('.')[0] for name in sys.modules})"
    done = subprocess.run([sys.executable, "-c", code + listing], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_what_is_never_imported(saved):
    assert not imported_by("import fedsurv.cli") & {"numpy", "pandas", "prefect"}
    arguments = ["predict", str(saved[0] / "forest.npz"), str(saved[0] / "new.csv")]
    code = f"from fedsurv import *; from fedsurv.cli import app; app({arguments}, standalone_mode=False)"
    assert not imported_by(code) & {"prefect", "boto3", "matplotlib"}
