"""The models that a real round writes to model/: they hold no patient's value, and serve another hospital."""

import io
import json
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sksurv.util import Surv

import fedsurv
from tests.cli.test_validate import assert_equals_scikit_survival, command, figures
from tests.rounds.commands import Terminal, round_in_memory
from tests.rounds.studies import ID_MARKER, SITES, edit, patients, table_file, write_study

pytestmark = pytest.mark.services

DATA = Path(os.environ.get("FEDSURV_DATA", "absent"))
MODELS = ("forest.npz", "rules.json", "cox.json")


def published(study, tmp_path_factory):
    terminal = Terminal(study)
    terminal.environment["PREFECT_HOME"] = str(tmp_path_factory.getbasetemp() / "embedded-prefect")
    terminal.run("run", "study.yaml")
    return study.parent / "results" / "model"


@pytest.fixture(scope="module")
def without_a_centre(tmp_path_factory):
    """The bladder cancer trial's models, made without its largest centre, and that centre's patients."""
    if not (DATA / "eortc_bladder.csv").exists():
        pytest.skip("FEDSURV_DATA lacks the trial")
    folder, trial = tmp_path_factory.mktemp("eortc"), pd.read_csv(DATA / "eortc_bladder.csv")
    trial["status"] = 1 * (trial.status == 1)  # scikit-survival knows no competing event
    centres = trial.center.value_counts().index
    trial[trial.center.isin(centres[1:13])].to_csv(folder / "trial.csv", index=False)
    options = ["--site-column", "center", "--time", "surtime", "--event", "status", "--id", "OBS"]
    command("init", folder / "trial.csv", *options, "--out", folder / "study")
    cox = {"terms": ["CHEMO", "PRIORREC", "NOTUM", "GLOCAL"]}
    edit(folder / "study" / "study.yaml", analyses={"forest": {}, "rules": {}, "cox": cox})
    return published(folder / "study" / "study.yaml", tmp_path_factory), trial[trial.center == centres[0]]


@pytest.mark.xdist_group("eortc")
@pytest.mark.filterwarnings("ignore:The table lacks")
@pytest.mark.parametrize("lacking", [[], ["NOTUM", "TUM3CM"]])
@pytest.mark.parametrize("name", MODELS)
def test_a_model_validates_at_a_centre_that_took_no_part(without_a_centre, tmp_path, name, lacking):
    models, rows = without_a_centre
    X, y = rows.drop(columns=lacking), Surv.from_arrays(rows.status == 1, rows.surtime)
    X.to_csv(tmp_path / "new.csv", index=False)
    options = ["--time", "surtime", "--event", "status", "--at", 500.5, "--out", tmp_path, "--recalibrate"]
    assert (
        "new.csv lacks NOTUM" in command("validate", models / name, tmp_path / "new.csv", *options)
    ) == bool(lacking)
    found = figures(tmp_path)
    # At a tie, scikit-survival lets a censoring raise the weight of an event on the same day.
    assert_equals_scikit_survival(found, fedsurv.load(models / name), X, y, 500.5, 2e-3)
    assert found["C-index"] > 0.55
    after = fedsurv.load(tmp_path / name).incidence_at(X, 500.5).mean()
    assert after == pytest.approx(found["Observed risk"], abs=3 / len(X))  # a baseline spreads five events


def leaks(data, planted):
    """The planted values that a file holds as text of seven digits or more, or as floats at any offset."""
    parts = [data]
    if zipfile.is_zipfile(io.BytesIO(data)):
        archive = zipfile.ZipFile(io.BytesIO(data))
        parts += map(archive.read, archive.namelist())
    found = {ID_MARKER for part in parts if ID_MARKER.encode() in part}
    for part in parts:
        written = re.findall(rb"\d[\d,]*\.\d+(?:[eE][-+]?\d+)?", part)
        numbers = np.array(
            [float(text.replace(b",", b"")) for text in written]
            + [float(text.split(b",")[-1]) for text in written]
        )
        for value in planted:
            as_floats = (np.array(value, kind).tobytes() for kind in ("<f4", "<f8", ">f4", ">f8"))
            if np.isclose(numbers, value, rtol=5e-7, atol=0).any() or any(form in part for form in as_floats):
                found.add(value)
    return found


def test_the_search_finds_a_value_in_each_form():
    value = 61.738291047
    for kind in (np.float32, np.float64):
        np.savez_compressed(archive := io.BytesIO(), cuts=np.array([1, value], kind))
        assert leaks(archive.getvalue(), [value, 5.1234567]) == {value}
    for text in (f"[1,{value}]", f"{value:.7g}", f"{value:e}", str(np.float32(value))):
        assert leaks(text.encode(), [value, 5.1234567]) == {value}


@pytest.fixture(scope="module")
def every_analysis(tmp_path_factory):
    """A study whose round has run, and the values that were planted in its tables."""
    tmp_path = tmp_path_factory.mktemp("every-analysis")
    causal = {"treatment": "grade", "treated": "high", "target": "east", "confounders": ["age"]}
    analyses = {
        "describe": {},
        "curves": {"by": "grade"},
        "forest": {},
        "rules": {},
        "cox": {},
        "causal": causal,
    }
    study, rng, planted = write_study(tmp_path / "study", analyses=analyses), np.random.default_rng(0), []
    for seed, site in enumerate(SITES):
        table = patients(400, seed)
        for column in ("age", "size", "days"):
            # The values that a model would most readily repeat: the extremes and the quantiles.
            among = table[table.died == 1] if column == "days" else table
            ranked = among[column].sort_values().index
            rows = [*ranked[np.linspace(0, len(ranked) - 1, 5).astype(int)], table[column].idxmax()]
            table.loc[rows, column] += rng.uniform(0.01, 0.09, len(rows))
            planted += table.loc[rows, column].tolist()
        table.to_csv(table_file(study, site), index=False)
        assert leaks(table_file(study, site).read_bytes(), planted) == {ID_MARKER, *planted[-18:]}
    published(study, tmp_path_factory)
    return study, planted


@pytest.mark.xdist_group("every analysis")
def test_the_flow_takes_the_steps_of_each_methods_run_and_finds_the_same(every_analysis):
    study, _ = every_analysis
    stored, (expected, _) = (
        json.loads((study.parent / "results/results.json").read_text()),
        round_in_memory(study),
    )
    expected = json.loads(json.dumps(expected))
    for name, site in expected.pop("sites").items():
        assert list(stored["sites"][name]["released"]) == list(site.pop("released"))
        assert {key: stored["sites"][name][key] for key in site} == site
    assert {key: stored[key] for key in expected} == expected


@pytest.mark.xdist_group("every analysis")
@pytest.mark.parametrize("folder", ["model", "sites/east"])
@pytest.mark.parametrize("name", MODELS)
def test_a_rounds_models_know_the_studys_unit_of_time(every_analysis, tmp_path, folder, name):
    study, _ = every_analysis
    model, table = study.parent / "results" / folder / name, patients(300, 9)
    table.assign(weeks=table.days / 7).to_csv(new := tmp_path / "new.csv", index=False)
    options = [model, new, "--event", "died", "--at", 730, "--out", tmp_path]
    assert "at 2 years" in command("validate", *options, "--time", "days", "--recalibrate")
    in_days = figures(tmp_path)
    assert fedsurv.load(tmp_path / name).time_unit == "days"
    assert "at 2 years" in command("validate", *options, "--time", "weeks", "--time-unit", "weeks")
    assert figures(tmp_path) == pytest.approx(in_days)
    with pytest.raises(fedsurv.InputError, match=r"from 0 to \d+ days;"):
        command("predict", model, new, "--at", 99999)
    with pytest.raises(fedsurv.InputError, match="in days, not weeks"):
        fedsurv.validate(model, table, fedsurv.outcome(table.days / 7, table.died), time_unit="weeks")


@pytest.mark.xdist_group("every analysis")
def test_no_planted_value_is_in_the_models_of_a_round_with_every_analysis(every_analysis):
    study, planted = every_analysis
    folder = study.parent / "results" / "model"
    found = {path.name: leaks(path.read_bytes(), planted) for path in folder.rglob("*") if path.is_file()}
    assert found.keys() >= {*MODELS, "README.md"} and not any(found.values()), found
