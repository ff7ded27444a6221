from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sksurv.datasets import load_gbsg2
from sksurv.nonparametric import kaplan_meier_estimator

from federation.errors import ProtocolError
from federation.methods.describe.analysis import _describe_site
from federation.methods.describe.results import SurvivalCurve
from federation.methods.describe.steps import LifeTable, summarise
from federation.protocol.messages import Nothing
from federation.study.policy import Policy
from tests.report.studies import gbsg2, members_of, outcome, results_of, run, simulated

THREE = {"a": ["progrec"], "b": ["menostat"], "c": []}


def pooled_curve(y, times):
    event, time = (y[name] for name in y.dtype.names)
    steps, survival, band = kaplan_meier_estimator(event, time, conf_type="log-log")
    points = np.searchsorted(steps, times, side="right") - 1
    return survival[points], band[:, points]


@pytest.mark.parametrize(("min_cell", "tolerance"), [(1, 0.004), (5, 0.02)])
def test_the_overall_curve_matches_pooled_kaplan_meier(min_cell, tolerance):
    _, y = load_gbsg2()
    curve = SurvivalCurve(**run(gbsg2(THREE), policy=Policy(min_cell=min_cell))["describe"]["curve"])
    times = [500, 1000, 1500, 2000]
    survival, band = pooled_curve(y, times)
    points = [curve.times.index(time) for time in times]
    assert np.take(curve.survival, points) == pytest.approx(survival, abs=tolerance)
    widened = np.take(np.subtract(curve.upper, curve.lower), points) / (band[1] - band[0])
    assert (widened > 0.97).all() and (widened < (1.03 if min_cell == 1 else 1.5)).all()
    at_risk = [(y["time"] >= time).sum() for time in times]
    assert np.take(curve.at_risk, points) == pytest.approx(at_risk, abs=3 * min_cell)


def test_rounding_at_a_hundred_small_sites_does_not_bias_the_curve():
    frames = simulated({f"site {index}": 25 for index in range(100)})
    curve = SurvivalCurve(**run(frames)["describe"]["curve"])
    survival, _ = pooled_curve(np.concatenate([y for _, y in frames.values()]), [500, 1000])
    assert [curve.at(time)[0] for time in (500, 1000)] == pytest.approx(survival, abs=0.025)


def test_follow_up_that_stops_on_a_grid_point_counts_as_at_risk_there():
    time = np.minimum(np.random.default_rng(0).exponential(20, 4000), 10)
    results = run({"a": (pd.DataFrame({"x": np.arange(4000)}), outcome(time < 10, time))})
    curve = SurvivalCurve(**results["describe"]["curve"])
    assert curve.times[-1] == 10
    assert curve.survival[-1] == pytest.approx((time == 10).mean(), abs=0.002)


def test_characteristics_are_close_to_the_truth():
    frames = simulated({"a": 800, "b": 300})
    for name, site in run(frames)["sites"].items():
        X, found = frames[name][0], site["describe"]["characteristics"]
        for position, feature in enumerate(site["features"]):
            column = X[feature]
            assert abs(found["missing"][position] - column.isna().sum()) < 5
            if feature in found["levels"]:
                assert np.abs(found["levels"][feature] - column.value_counts().sort_index()).max() < 5
            else:
                assert found["mean"][position] == pytest.approx(column.mean(), abs=0.05 * column.std())
                assert found["sd"][position] == pytest.approx(column.std(), rel=0.05)


def test_blocks_of_columns_change_nothing(monkeypatch):
    frames = simulated({"a": 120})
    whole = run(frames)
    monkeypatch.setattr("federation.methods.describe.steps.BLOCK_VALUES", 1)
    assert run(frames) == whole


def test_row_order_changes_nothing():
    ((X, y),) = simulated({"a": 120}).values()
    assert run({"a": (X[::-1], y[::-1])}) == run({"a": (X, y)})


def test_exclusions_are_rounded_and_small_ones_hidden():
    (site,) = members_of(simulated({"a": 50}))
    cohort = replace(site.cohort, excluded={"no time": 3, "filtered out": 18, "no event": 0})
    described = results_of([replace(site, cohort=cohort)])["sites"]["a"]["describe"]
    assert described["excluded"] == {"no time": None, "filtered out": 20}


def test_a_binary_outcome_has_no_curve():
    assert run(simulated({"a": 60}, binary=True))["describe"] == {"curve": None, "curve_sites": []}


@pytest.mark.parametrize(("time", "event", "end"), [(0, True, None), (7, False, 1), (7, True, 0)])
def test_everybody_leaving_at_once(time, event, end):
    y = outcome(np.full(30, event), np.full(30, time))
    curve = run({"a": (pd.DataFrame({"x": np.arange(30)}), y)})["describe"]["curve"]
    assert (curve and round(curve["survival"][-1], 1)) == end


def test_a_description_that_contradicts_the_roll_call_is_refused():
    (site,) = members_of(simulated({"a": 50}))
    profile, summary = align.run(site, Nothing()).message.profile, summarise.run(site, Nothing()).message
    crowded = summary.model_copy(update={"life_table": LifeTable(step=1, events=[60], censored=[5])})
    with pytest.raises(ProtocolError, match="more patients"):
        _describe_site(site.study, "a", profile, crowded)
    with pytest.raises(ProtocolError, match="other features"):
        _describe_site(site.study, "a", profile.model_copy(update={"features": ("age",)}), summary)


@settings(max_examples=100)
@given(
    rows=st.lists(st.tuples(st.booleans(), st.integers(0, 400)), min_size=2, max_size=90),
    unit=st.sampled_from([1e-3, 0.1, 1, 1e4]),
    min_cell=st.integers(1, 11),
)
def test_any_cohort_gives_a_proper_curve_or_none(rows, unit, min_cell):
    event, time = np.array(rows).T
    frames = {"a": (pd.DataFrame({"x": time}), outcome(event, time * unit))}
    if curve := run(frames, policy=Policy(min_cell=min_cell))["describe"]["curve"]:
        lower, survival, upper = (np.array(curve[key]) for key in ("lower", "survival", "upper"))
        assert ((lower >= 0) & (lower <= survival) & (survival <= upper) & (upper <= 1)).all()
        assert (np.diff(survival) <= 0).all() and (np.diff(curve["at_risk"]) <= 0).all()
        assert (np.diff(curve["times"]) > 0).all()
