"""A study with a secondary endpoint."""

import json

import pandas as pd
import pytest

import fedsurv
from federation.site.checking import check_study
from tests.rounds.commands import Terminal, assert_no_markers
from tests.rounds.studies import SITES, edit, site_file, table_file, write_study

ANALYSES = {"cox": {"terms": ["age"]}, "forest": {"n_estimators": 10}}


@pytest.fixture
def study(tmp_path):
    study = write_study(tmp_path / "study", analyses=ANALYSES, secondary_endpoints=["early"])
    for site in SITES:
        table = pd.read_csv(table_file(study, site))
        table.assign(early=table.died * (table.days < 400)).to_csv(table_file(study, site), index=False)
        edit(site_file(study, site), secondary_outcomes={"early": {"event": "early", "time": "days"}})
    return study


def test_check_counts_each_endpoint_and_names_a_site_that_lacks_one(study):
    events = pd.read_csv(table_file(study, "north")).early.sum()
    assert f"Site north: for `early` it has 200 patients and {events} events." in check_study(study).notes
    edit(site_file(study, "east"), secondary_outcomes={})
    (message,) = check_study(study).problems.messages
    assert message.startswith("Site east: the study has the endpoint `early`")


@pytest.mark.services
def test_a_round_analyses_each_endpoint_as_if_it_were_the_only_one(study, tmp_path_factory):
    terminal = Terminal(study)
    terminal.environment["PREFECT_HOME"] = str(tmp_path_factory.getbasetemp() / "embedded-prefect")
    terminal.run("run", "study.yaml", "--out", "out")
    out = study.parent / "out"
    tables = {site: pd.read_csv(table_file(study, site)) for site in SITES}
    for folder, event, name in (
        (out, "died", "cox.json"),
        (out / "endpoints/early", "early", "cox-early.json"),
    ):
        sites = {
            site: (rows[["age"]], fedsurv.outcome(rows.days, rows[event])) for site, rows in tables.items()
        }
        expected = fedsurv.fit_cox(sites, ["age"], random_state=0).summary_["coef"].item()
        for path in (folder / "model/cox.json", out / "sites/north" / name):
            young, old = fedsurv.load(path).predict(pd.DataFrame({"age": [50, 51]}))
            assert old - young == pytest.approx(expected, abs=1e-6)
    results = json.loads((out / "results.json").read_text())
    assert results["endpoints"]["early"]["sites"]["north"]["events"] == tables["north"].early.sum()
    assert "endpoints/early/report.html" in (out / "report.html").read_text()
    assert "trial: early" in (out / "endpoints/early/report.html").read_text()
    assert_no_markers(out / "endpoints")
