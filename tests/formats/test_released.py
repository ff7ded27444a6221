"""What each released format version stored, from simulated patients. Add a folder; never rewrite one."""

import json
from pathlib import Path

import pytest

import fedsurv
from federation.reporting import render_report
from federation.site.checking import check_study

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda p: p.name
)


def test_study_files_open_and_give_the_same_cohorts(folder):
    checked = check_study(folder / "study.yaml")
    checked.problems.stop_if_any()
    stored = json.loads((folder / "results.json").read_text())["sites"]
    assert {name: (site.patients, site.events) for name, site in checked.sites.items()} == {
        name: (site["patients"], site["events"]) for name, site in stored.items()
    }


@pytest.mark.parametrize("name", ["forest.npz", "rules.json"])
def test_models_predict_as_they_did(folder, name):
    model, stored = fedsurv.load(folder / name), json.loads((folder / "predictions.json").read_text())[name]
    patients = model.inputs.read(folder / "north.csv")[:3]
    assert model.predict(patients) == pytest.approx(stored["risk"], abs=1e-7)
    assert model.survival_at(patients, [1000])[:, 0] == pytest.approx(stored["survival_at_1000"], abs=1e-7)


def test_a_rounds_results_still_make_a_report(folder):
    results = json.loads((folder / "results.json").read_text())
    page = render_report(results)["report.html"].decode()
    assert f"{results['sites']['north']['forest']['c_index']['federated']:.3f}" in page


def test_an_upgraded_report_has_every_table_and_figure_and_claims_no_later_method(folder):
    files = render_report(json.loads((folder / "results.json").read_text()))
    both = {"causal-balance", "features-by-site", "survival"}
    both |= {
        f"{model}-{kind}"
        for model in ("forest", "rules")
        for kind in ("accuracy", "calibration", "importance")
    }
    tables = {
        "causal-estimates",
        "causal-sites",
        "characteristics",
        "forest-exchange",
        "forest-pooled",
        "missingness",
    }
    tables |= {"participants", "provenance", "released", "released-contents", "rules", "rules-pooled"}
    figures = {"causal-curves", "participant-flow"}
    assert {f"tables/{name}.csv" for name in both | tables} <= set(files)
    assert {f"figures/{name}.svg" for name in both | figures} <= set(files)
    if folder.name == "1":
        assert not [words for words in (b"oisy sum", b"Nadeau") if words in files["report.html"]]
