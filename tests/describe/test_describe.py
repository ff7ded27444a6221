import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sksurv.datasets import load_gbsg2, load_whas500

import fedsurv
from federation.methods.describe.results import Description
from federation.reporting import render_report
from federation.study.policy import Policy
from tests.describe.studies import dealt, follow_up, pooled
from tests.report.studies import gbsg2, members_of, outcome, results_of, run, simulated


def sheet(results, name):
    return pd.read_csv(io.BytesIO(render_report(results)[f"tables/{name}.csv"]), dtype={"level": str})


def entries(X, **keys):
    results = run(dealt(*follow_up(len(X)), X=X), **keys)
    columns = [*results["describe"]["characteristics"], *results.get("curves", {}).get("characteristics", ())]
    return {column["name"]: column["entries"] for column in columns}


def test_early_survival_from_twenty_small_sites():
    X, y = load_whas500()
    results = run(dealt(y["lenfol"], y["fstat"], X=X, sites=20), horizons=(365, 1095))
    (curve,) = Description(**results["describe"]).curves
    for time in (7, 30, 90, 365, 1095):
        (estimate, at_risk), truth = curve.at(time), pooled(y["lenfol"], y["fstat"], time)
        assert estimate.value == pytest.approx(truth, abs=0.01)
        assert estimate.lower < truth < estimate.upper
        assert at_risk == pytest.approx((y["lenfol"] >= time).sum(), abs=10)


def test_an_ordinary_study_gets_exact_characteristics_by_group():
    X = load_gbsg2()[0].loc[:, ["age", "horTh", "pnodes", "tgrade"]]
    frames = gbsg2({"a": [], "b": [], "c": []})
    table = sheet(run(frames, analyses={"curves": {"by": "horTh"}}), "characteristics")
    assert table.note.isna().all()
    for group, rows in [("All", X), *X.groupby("horTh", observed=True)]:
        found = table[table.group == group].set_index("feature")
        for name in ("age", "pnodes"):
            assert found.loc[name, ["mean", "sd"]].tolist() == pytest.approx(
                [rows[name].mean(), rows[name].std()], rel=1e-4
            )
        assert (
            found.loc["tgrade"].dropna(subset="level").set_index("level")["count"].to_dict()
            == rows.tgrade.value_counts().to_dict()
        )


def test_a_feature_is_described_over_the_sites_that_collect_it():
    frames = simulated({"a": 300, "b": 300, "c": 300})
    marker = pd.concat([frames[name][0].marker for name in "ab"])
    found = run(frames)["describe"]["characteristics"][0]["entries"]["marker"]
    assert (found["patients"], found["missing"]) == (600, marker.isna().sum())
    assert found["mean"] == pytest.approx(marker.mean(), rel=1e-5)


def test_a_hidden_cell_does_not_follow_by_subtraction():
    def described(rare, missing):
        stage = np.repeat(["I", "II", "III"], [400 - rare, 200, rare])
        age = np.where(np.arange(600) < missing, np.nan, 60.0 + np.arange(600) // 4 % 2 * 20)
        flag = 1 * (np.arange(600) >= rare)
        found = entries(pd.DataFrame({"stage": stage, "age": age, "flag": flag}))["All"]
        return found["stage"], found["flag"], {key: found["age"][key] for key in ("patients", "missing")}

    stage, flag, age = described(1, 4)
    assert (stage["levels"], stage["at_most"]) == ({"I": 400, "II": 200, "III": None}, "I")
    assert (flag["levels"], age) == ({"0": None, "1": 600}, {"patients": 600, "missing": None})
    assert described(4, 1) == (stage, flag, age)


def test_a_level_that_is_small_in_one_group_is_hidden_in_all():
    stage = np.repeat(["I", "II", "III", "I", "II", "III"], [200, 98, 2, 180, 80, 40])
    X = pd.DataFrame({"stage": stage, "arm": np.repeat(["a", "b"], 300)})
    found = entries(X, analyses={"curves": {"by": "arm"}})
    assert found["All"]["stage"]["levels"] == {"I": 380, "II": 178, "III": 42}
    assert found["a"]["stage"]["levels"] == {"I": 202, "II": 98, "III": None}
    assert found["b"]["stage"]["levels"] == {"I": 220, "II": 80, "III": None}


@pytest.mark.parametrize(("patients", "features", "estimated"), [(200, 200, False), (1000, 45, True)])
def test_exact_figures_stay_within_what_the_study_carries(patients, features, estimated):
    X = pd.DataFrame(np.random.default_rng(0).normal(50, 10, (patients, features))).add_prefix("x")
    found = [entry for entry in entries(X)["All"].values() if entry]
    exact = [entry for entry in found if not entry["approximate"]]
    assert (
        sum(1 + (entry["sd"] is not None and not entry["approximate_sd"]) for entry in exact)
        == patients // 25
    )
    assert len(found) == (features if estimated else len(exact))
    assert [entry["mean"] for entry in found] == pytest.approx([50] * len(found), abs=5)


def test_no_curve_shows_kaplan_meier_when_events_compete():
    time, event = follow_up(600)
    event[::3] = 2
    files = render_report(run(dealt(time, event), analyses={"curves": {"by": "x"}}))
    assert "Kaplan" not in files["report.html"].decode() and "tables/survival.csv" not in files
    curves = pd.read_csv(io.BytesIO(files["tables/cumulative-incidence.csv"]))
    total = sum(np.interp(700, each.time, each.incidence) for _, each in curves.groupby("cause"))
    assert total == pytest.approx(1 - pooled(time, 1 * (event > 0), 700), abs=0.015)


def test_row_order_changes_nothing():
    ((X, y),) = simulated({"a": 120}).values()
    assert run({"a": (X[::-1], y[::-1])}) == run({"a": (X, y)})


def test_small_exclusions_are_hidden():
    (site,) = members_of(simulated({"a": 50}))
    cohort = replace(site.cohort, excluded={"no time": 3, "filtered out": 18, "no event": 0})
    described = results_of([replace(site, cohort=cohort)])["sites"]["a"]["describe"]
    assert described["excluded"] == {"no time": None, "filtered out": 18}


def test_a_binary_outcome_has_no_curve():
    assert run(simulated({"a": 60}, binary=True))["describe"]["curves"] == []
    with pytest.raises(fedsurv.InputError, match="curves need follow-up times"):
        run(simulated({"a": 60}, binary=True), analyses=["curves"])


@pytest.mark.parametrize(("time", "event", "end"), [(0, True, []), (7, False, [1]), (7, True, [0])])
def test_everybody_leaving_at_once(time, event, end):
    y = outcome(np.full(30, event), np.full(30, time))
    curves = run({"a": (pd.DataFrame({"x": np.arange(30)}), y)})["describe"]["curves"]
    assert [curve["estimate"][-1] for curve in curves] == end


def test_the_first_release_keeps_its_tables_and_curves_by_site():
    results = json.loads((Path(__file__).parents[1] / "formats/1/results.json").read_text())
    table, curves = sheet(results, "characteristics"), sheet(results, "survival")
    for name, site in results["sites"].items():
        stored, found = site["describe"], table[table.group == name]
        assert found["mean"].dropna().tolist() == list(filter(None, stored["characteristics"]["mean"]))
        levels = found[found.level.notna()].groupby("feature")["count"].agg(list).to_dict()
        assert levels == stored["characteristics"]["levels"]
        assert curves[curves.site == name].survival.tolist() == stored["curve"]["survival"]
    assert curves[curves.site == "All sites"].lower.tolist() == results["describe"]["curve"]["lower"]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.integers(2, 60), min_size=1, max_size=3),
    min_cell=st.integers(1, 11),
    seed=st.integers(0, 99),
)
def test_no_study_is_too_small_to_describe(sizes, min_cell, seed):
    frames = simulated({f"site {index}": size for index, size in enumerate(sizes)}, seed=seed)
    results = run(frames, policy=Policy(min_cell=min_cell), analyses={"curves": {"by": "stage"}})
    table = sheet(results, "participants")
    assert len(table) == len(sizes)
    for column in (*results["describe"]["characteristics"], *results["curves"]["characteristics"]):
        for entry in filter(None, column["entries"].values()):
            counts = [entry["missing"], *entry["levels"].values()]
            assert entry["approximate"] or not any(0 < (count or 0) < min_cell for count in counts)


def test_a_later_round_is_blurred_and_says_so():
    frames, keys = simulated({"a": 400, "b": 300}), {"analyses": {"curves": {"by": "drug"}}}
    first = members_of({name: (X[30:], y[30:]) for name, (X, y) in frames.items()}, **keys)
    assert "blurred" not in render_report(results_of(first))["report.html"].decode()
    study = first[0].study
    later = members_of(frames, features=study.features, **keys)
    results = results_of(
        [replace(site, records=then.records) for site, then in zip(later, first, strict=True)]
    )
    assert render_report(results)["report.html"].decode().count("these are blurred") == 2
    X, y = pd.concat([X for X, _ in frames.values()]), np.concatenate([y for _, y in frames.values()])
    for name, curve in sheet(results, "curves").groupby("group"):
        rows = y[X.drug == name]
        truth = pooled(rows["time"], rows["event"], [300, 1000])
        assert np.interp([300, 1000], curve.time, curve.estimate) == pytest.approx(truth, abs=0.03)
