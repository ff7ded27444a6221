"""The causal analysis in a round: what it releases, when it refuses, its report, and real services."""

import json
import signal

import numpy as np
import pandas as pd
import pytest

import fedsurv
from benchmarks.causal_cohorts import Hard
from federation.errors import ProtocolError
from federation.methods.causal import steps
from federation.methods.causal.analysis import ANALYSIS, FirstEstimate
from federation.methods.causal.messages import CurvesRequest
from federation.methods.causal.settings import CausalSettings
from federation.protocol.memory import MemoryTransport
from federation.protocol.messages import decode, encode
from federation.protocol.sites import Sites
from federation.reporting import render_report
from federation.round import allowed_steps, run_round
from fedsurv._memory import open_study
from tests.rounds.commands import Terminal, environment
from tests.rounds.studies import SITES, table_file, write_study


def round_of(frames, subgroups=None, **causal):
    opened = open_study(frames, [], random_state=0, horizons=(1, 2), subgroups=subgroups)
    study = opened.sites.study.model_copy(update={"analyses": {"causal": {"treatment": "drug", **causal}}})
    members = [
        type(gate.site)(**vars(gate.site) | {"memory": {}}) for gate in opened.transport.gates.values()
    ]
    return Sites(study, MemoryTransport(members, allowed_steps()), frames, 1, "test")


def hospitals(patients=500, **kind):
    rng = np.random.default_rng(0)
    return {name: Hard(**kind).simulate(patients, rng) for name in "ab"}


def test_a_question_without_an_answer_is_refused_before_any_other_analysis():
    frames = {name: (X.assign(drug=(X["x1"] > 0) * 1), y) for name, (X, y) in hospitals().items()}
    for target, cause in (("a", "positivity fails"), ("*", "do not overlap in `x1`")):
        sites = round_of(frames, target=target)
        with pytest.raises(fedsurv.InputError, match=cause):
            run_round(sites)
        own = {step.name for step in ANALYSIS.steps}
        assert all(step in own or step.startswith("round.") for step in sites.traffic["a"])


def test_patients_who_enter_late_are_refused_at_the_target_and_left_out_elsewhere():
    frames = hospitals()
    X, y = frames["b"]
    frames["b"] = X, fedsurv.outcome(y["time"], y["event"], entry=y["time"] / 2)
    assert "enter late" in fedsurv.estimate_effect(frames, "drug", "a", [1], models="cox").notes[-1]
    with pytest.raises(fedsurv.InputError, match="enter late"):
        fedsurv.estimate_effect(frames, "drug", "b", [1])


@pytest.mark.parametrize("patients", [100, 300, 1000])
def test_a_site_releases_no_more_knots_than_its_events_carry(patients):
    frames = hospitals(patients)
    sites = open_study(frames, ANALYSIS.steps, random_state=0).sites
    settings = CausalSettings(
        treatment="drug", target="a", times=tuple(np.arange(1, 151) / 100), models="cox"
    )
    first = FirstEstimate(settings)(sites)
    events = first.curves.total["events"]
    assert events.size <= max(2, frames["a"][1]["event"].sum() / 20)
    X, y = frames["a"]
    knots = first.request.question.grid.times[first.curves.knots]
    for arm in (0, 1):
        counts = np.bincount(np.searchsorted(knots, y["time"][y["event"] & (X.drug == arm)]))[: len(knots)]
        assert counts[counts > 0].min() >= 5

    off_the_grid = CurvesRequest.model_construct(request=first.request, knots=(999,), subgroup=None)
    with pytest.raises(ProtocolError, match="knots must ascend"):
        decode(steps.sum_risks.request, encode(off_the_grid), "The coordinator")


def test_a_target_too_small_for_its_confounders_adjusts_for_them_but_shares_no_mean():
    rng = np.random.default_rng(1)
    noise = pd.DataFrame(rng.normal(size=(200, 30))).add_prefix("noise")
    sites = round_of({name: (X.join(noise), y) for name, (X, y) in hospitals(200).items()}, target="a")
    found = run_round(sites)["causal"]
    assert "needs 320 patients" in found["sites"]["b"]["left_out"]
    assert not {"causal.means", "causal.balance"} & sites.traffic["a"].keys()


def competing(frames):
    rng = np.random.default_rng(2)
    return {
        name: (X, fedsurv.outcome(y["time"], y["event"] * rng.choice([1, 1, 2], len(y))))
        for name, (X, y) in frames.items()
    }


def external(frames):
    return {
        name: (X[rows], y[rows]) for name, (X, y) in frames.items() for rows in [X["drug"] == (name == "a")]
    }


def three_arms(frames):
    doses = np.where(np.arange(500) % 2, "low", "high")
    return {name: (X.assign(drug=np.where(X["drug"], doses, "none")), y) for name, (X, y) in frames.items()}


@pytest.mark.parametrize(
    ("change", "target", "words"),
    [
        (dict, "*", ["Over all sites, survival", "Marginal hazard ratio", "E-value", "by subgroup"]),
        (external, "a", ["The data cannot test this", "Overlap of the arms", "Balance of the confounders"]),
        (competing, "a", ["Risk with drug = 1", "subdistribution hazard ratio"]),
        (three_arms, "a", ["Survival with drug = high", "Survival with drug = low", "With “low” it is"]),
    ],
)
def test_the_report(change, target, words):
    sites = round_of(change(hospitals()), {"high x2": "x2 > 0"}, target=target, models="cox")
    page = render_report(run_round(sites))["report.html"].decode()
    assert [each for each in words if each not in page] == []


@pytest.mark.services
@pytest.mark.parametrize("target", ["east", "*"])
def test_across_real_services_the_answer_is_that_in_memory(up, tmp_path, target):
    causal = {"treatment": "grade", "treated": "high", "target": target, "confounders": ["age"]}
    study = write_study(tmp_path, analyses={"causal": causal})
    running, terminal = up(study, environment=environment()), Terminal(study)
    terminal.run("run", ".")
    running.interrupt(signal.SIGINT)
    found = json.loads((tmp_path / "results" / "results.json").read_text())["causal"]
    assert found["sites"]["north"]["left_out"] == "it does not record `grade`"

    tables = {site: pd.read_csv(table_file(study, site)) for site in SITES if site != "north"}
    frames = {
        site: (rows[["age", "grade"]], fedsurv.outcome(rows["days"], rows["died"]))
        for site, rows in tables.items()
    }
    expected = fedsurv.estimate_effect(frames, times=[365, 1000], random_state=0, **causal).results
    ours = type(expected).model_validate(found).get("federated", "difference").at(1000)
    assert ours == pytest.approx(expected.get("federated", "difference").at(1000), abs=0.02)
