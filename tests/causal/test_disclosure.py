"""What leaves a site, and what it must not depend on."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedsurv
from benchmarks.causal_cohorts import Hard, outcome
from benchmarks.causal_pooled import as_site
from federation.errors import ProtocolError
from federation.methods.causal.grid import Grid, place_knots
from federation.methods.causal.messages import LeftOut, Question, SourceQuestion
from federation.methods.causal.steps import summarise_source, summarise_target
from federation.protocol.messages import decode, encode


def ask(confounders=("x1", "x2"), times=(1.0, 2.0), models="cox"):
    return Question(treatment="drug", treated=1, confounders=confounders, times=times, models=models)


@given(st.integers(0, 2**32), st.integers(2, 12), st.integers(1, 60))
def test_knots_lie_min_cell_events_apart_and_none_dominates(seed, min_cell, requested):
    rng = np.random.default_rng(seed)
    grid = Grid.of(rng.uniform(0.01, 1, requested))
    time = np.sort(rng.exponential(rng.uniform(0.2, 5), rng.integers(80)))
    weight = rng.lognormal(size=len(time))
    knots = place_knots(grid, np.searchsorted(grid.extended, time), weight, len(grid) + 3, min_cell)
    if knots is None:
        inside = weight[time <= grid.extended[len(grid) + 3]]
        assert len(inside) < min_cell or inside.max() / inside.sum() > 2.5 / min_cell
        return
    groups = np.split(weight, np.searchsorted(time, grid.extended[knots.positions]))[:-1]
    assert knots.fewest_events == min(map(len, groups)) >= min_cell
    assert max(group.max() / group.sum() for group in groups) <= 2.5 / min_cell + 1e-9
    fill = knots.fill(len(grid.extended))
    assert set(np.flatnonzero(np.abs(fill).sum(axis=0))) <= set(knots.positions)
    assert (np.diff(fill @ grid.extended, prepend=0) >= -1e-12).all()


def test_moving_an_event_between_two_knots_changes_nothing_that_is_sent():
    def sent(day):
        events = [2, 3, 4, day, 28, 32, 33, 40, 50, 58]
        time = np.tile([*events, *[100] * 40], 2).astype(float)
        frame = pd.DataFrame({"drug": np.repeat([0, 1], 50)}), outcome(time, time < 100)
        release = summarise_target.run(as_site(frame, seed=0), ask((), (30, 60)))
        assert release.smallest_cell == 5
        summary = release.message
        baselines = [arm.baselines["kaplan_meier"] for arm in summary.anchor.arms]
        return np.concatenate([summary.moments.mean, summary.moments.covariance.ravel(), *baselines])

    assert sent(7) == pytest.approx(sent(23), abs=1e-12)


def test_a_value_that_few_patients_have_is_in_no_mean_coefficient_or_diagnostic():
    rng = np.random.default_rng(0)
    X, y = Hard().simulate(400, rng)
    X["rare"] = (X.index < 2).astype(int)
    X["one_arm"] = ((X["drug"] == 0) & (X["x2"] > 0) | (X.index == X["drug"].idxmax())).astype(int)
    anchor = summarise_target.run(as_site((X, y), seed=0), ask(("rare", "one_arm"))).message.anchor
    assert anchor.design.column.tolist() == [1]
    assert anchor.arms[0].coefficients[0] != 0
    assert anchor.arms[1].coefficients[0] == 0

    X["stage"] = np.where(X.index < 2, "IV", rng.choice(["I", "II", "III"], 400, p=[0.5, 0.3, 0.2]))
    X.loc[:2, "x1"] = np.nan
    X.loc[10, "drug"] = np.nan
    effect = fedsurv.estimate_effect({"a": (X, y)}, "drug", "a", [1], models="cox", random_state=0)
    # Stage III goes too, or the others would give stage IV away by subtraction.
    assert set(effect.balance["term"]) == {"stage=I", "stage=II", "x1", "x2"}
    found = effect.results.sites["a"].diagnostics
    assert (found.imputed, found.without_treatment, found.treated.patients) == ({"x1": None}, None, None)


def test_means_that_aim_the_weights_at_one_patient_get_no_figures():
    rng = np.random.default_rng(1)
    anchor = summarise_target.run(as_site(Hard().simulate(400, rng), seed=0), ask()).message.anchor
    X, y = Hard().simulate(400, rng)
    outlier = X.loc[X["x1"].idxmax(), ["x1", "x2"]].to_numpy(dtype=float)
    aimed = anchor.model_copy(
        update={
            "design": anchor.design.model_copy(update={"centre": outlier}),
            "spread_out": np.zeros(2, bool),
        }
    )
    reply = summarise_source.run(as_site((X, y), seed=0), SourceQuestion(question=ask(), anchor=aimed))
    assert isinstance(reply.message.answer, LeftOut)


def test_what_is_sent_does_not_grow_with_patients():
    sizes = [
        len(
            encode(
                summarise_target.run(as_site(Hard().simulate(n, np.random.default_rng(0)), 0), ask()).message
            )
        )
        for n in (300, 10_000)
    ]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)


@pytest.mark.parametrize("other", [ask(confounders=()), ask(times=(0.123, 2.0))])
def test_a_source_refuses_a_model_that_does_not_fit_the_question(other):
    site = as_site(Hard().simulate(400, np.random.default_rng(0)), seed=0)
    anchor = summarise_target.run(site, ask(models="ensemble")).message.anchor
    data = encode(SourceQuestion.model_construct(question=other, anchor=anchor))
    with pytest.raises(ProtocolError, match="invalid SourceQuestion"):
        decode(SourceQuestion, data, "The coordinator")
