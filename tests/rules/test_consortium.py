import numpy as np
import pytest

import fedsurv
from federation.methods.rules import analysis
from federation.methods.rules.settings import RulesSettings
from federation.reporting import render_report
from federation.round import allowed_steps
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


def test_the_site_that_covers_for_one_with_few_events_says_nothing_that_counts_its_own():
    frames = simulated({"a": 300, "b": 300, "c": 300, "d": 30}, binary=True)
    X, _ = frames["d"]
    frames["d"] = X, np.arange(len(X)) < 3
    results = run(frames, analyses={"rules": {}}, horizons=[])
    open_site, covering = results["sites"]["b"], results["sites"]["c"]
    assert open_site["events"] and open_site["rules"]["calibration"] and open_site["rules"]["accuracy"]
    assert covering["events"] is None and covering["rules"]["auc"]["federated"] > 0.6
    assert not any(covering["rules"][name] for name in ("calibration", "accuracy", "f1", "brier"))
    assert b"leave out c and d: they would reveal a number of events" in render_report(results)["report.html"]
