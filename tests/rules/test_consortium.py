import csv
import io
import re

import numpy as np
import pytest

import fedsurv
from federation.methods.rules import analysis
from federation.methods.rules.results import RulesOverall
from federation.methods.rules.settings import RulesSettings
from federation.reporting import render_report
from federation.round import allowed_steps
from federation.study.dictionary import Study
from fedsurv._memory import open_study
from tests.report.studies import run, simulated

SIZES = dict.fromkeys("abc", 500)


def test_it_predicts_for_a_hospital_that_took_no_part_and_lacks_a_column(tmp_path):
    study = open_study(simulated(SIZES), allowed_steps(), random_state=0)
    findings = analysis.run(study.sites, study.profiles, RulesSettings())
    (tmp_path / "rules.json").write_bytes(findings.models["rules.json"])
    model, (X, y) = fedsurv.load(tmp_path / "rules.json"), simulated({"new": 3000}, seed=1)["new"]
    with pytest.warns(UserWarning, match="lacks stage"):
        without = model.incidence_at(X.drop(columns="stage"), 500)
    observed = np.mean(y["event"] & (y["time"] <= 500))
    assert model.score(X, y) > 0.66 and "stage" in model.importance_
    assert [model.incidence_at(X, 500).mean(), without.mean()] == pytest.approx([observed] * 2, abs=0.04)


@pytest.mark.parametrize("binary", [False, True])
def test_the_printed_points_give_the_models_risk(binary):
    frames = simulated(SIZES, binary=binary)
    results = run(frames, analyses={"rules": {}}, horizons=[] if binary else [730])
    files = render_report(results)

    def sheet(name):
        text = files[f"tables/{name}.csv"].decode("utf-8-sig").replace("\N{MINUS SIGN}", "-")
        return [[cell.lstrip("'") for cell in row] for row in csv.reader(io.StringIO(text))][1:]

    patient = {"age": 71.0, "marker": 4.0, "stage": "III", "drug": "no"}
    score = 0.0
    for term, points in sheet("rules-points"):
        if linear := re.fullmatch(r"For each unit of (\w+) above (\S+), .* between (\S+) and (\S+)", term):
            centre, low, high = map(float, linear.groups()[1:])
            score += float(points) * (np.clip(patient[linear[1]], low, high) - centre)
        elif term == "Everybody" or all(holds(each, patient) for each in term[3:].split(" and ")):
            score += float(points)

    ensemble = RulesOverall.model_validate(results["rules"]).ensembles[0]
    features = Study.model_validate(results["study"]).features
    row = [
        [
            each.levels.index(patient[name]) if each.levels else patient[name]
            for name, each in features.items()
        ]
    ]
    assert len(ensemble.terms) > 3
    assert score == pytest.approx(ensemble.score(np.array(row, dtype=float), features)[0], abs=0.005)
    if not binary:
        baseline = results["rules"]["baseline"]
        stored = baseline["hazard"][0][0][baseline["grid"].index(730)]
        assert float(dict(sheet("rules-baseline"))["730"]) == pytest.approx(stored, rel=0.001)


def holds(condition, patient):
    if level := re.fullmatch(r"(\w+) is (not |one of |)(.+)", condition):
        return (patient[level[1]] in level[3].split(", ")) != (level[2] == "not ")
    return eval(condition, {}, patient)
