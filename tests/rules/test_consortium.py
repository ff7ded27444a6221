import numpy as np
import pytest

import fedsurv
from federation.methods.rules import analysis
from federation.methods.rules.settings import RulesSettings
from federation.round import allowed_steps
from fedsurv._memory import open_study
from tests.report.studies import simulated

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
