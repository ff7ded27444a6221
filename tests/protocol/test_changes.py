"""Neither two cohorts nor two times may differ by a small cell."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.causal_cohorts import Hard
from benchmarks.causal_pooled import as_site
from benchmarks.cohorts import outcome
from federation.intake.cohort import Cohort
from federation.methods.causal.messages import Question
from federation.methods.causal.steps import summarise_target
from federation.protocol.changes import ReleasedCohort
from federation.protocol.records import Records
from federation.study.policy import Policy

EVENT_DAYS = [2, 3, 4, 9, 12, 17, 21, 24, 26, 28, 33, 40, 45, 50, 58, 70]


def cohort_of(events, others, released=(), first_day=1.0):
    time = first_day + np.r_[np.arange(events), np.arange(others)]
    return ReleasedCohort.of(Cohort.build({}, {}, np.arange(len(time)) < events, time), released, Policy())


@pytest.mark.parametrize(
    ("events", "others", "released", "counted"),
    [
        (20, 29, False, True),
        (5, 45, True, True),
        (0, 50, False, False),
        (4, 90, False, False),
        (60, 1, False, False),
        (1, 99, True, False),
        (0, 100, True, False),
        (-50, -50, True, True),
    ],
)
def test_a_change_needs_a_twentieth_with_both_outcomes_or_else_a_tenth(events, others, released, counted):
    first = cohort_of(100, 900)
    second = cohort_of(100 + events, 900 + others, [first])
    assert (second.may_follow(first, Policy()), second.counted) == (released, counted)


def test_a_withheld_count_is_released_once_it_differs_enough_from_those_that_were():
    released = [cohort_of(14, 186)]
    for events, others in [(16, 204), (18, 230), (20, 260)]:
        released.append(cohort_of(events, others, released))
    assert [each.counted for each in released] == [True, False, False, True]


def test_a_corrected_column_is_released_with_its_counts():
    first = cohort_of(100, 900)
    corrected = cohort_of(101, 899, [first], first_day=0.5)
    assert corrected.may_follow(first, Policy()) and corrected.counted


def trial_site(extra_event):
    """Two equal arms, in which one patient has the event on this day."""
    time = np.tile([*EVENT_DAYS, extra_event, *[100] * 40], 2).astype(float)
    return as_site((pd.DataFrame({"drug": np.repeat([0, 1], 57)}), outcome(time < 100, time)), seed=0)


def target(site, times, confounders=()):
    question = Question(treatment="drug", treated=1, confounders=confounders, times=times, models="cox")
    summary = summarise_target.run(site, question).message
    cells = question.grid.cells(question.grid.requested)
    return summary.moments.mean[cells], np.sqrt(summary.moments.covariance[cells, cells]), summary.diagnostics


@pytest.mark.parametrize("days", [(30, 31), (31, 30)])
@pytest.mark.parametrize(("min_change", "hidden"), [(20, True), (0, False)])
def test_two_causal_rounds_do_not_show_an_event_between_their_times(days, min_change, hidden):
    site = replace(trial_site(extra_event=31), policy=Policy(min_change=min_change))
    (first, _, before), (second, _, after) = (target(site, (day,)) for day in days)
    assert np.abs(first - second) == pytest.approx(0 if hidden else 1 / 57, abs=1e-9)
    assert (before.events_moved, after.events_moved) == (False, hidden)


def test_later_causal_questions_are_answered_nearly_as_the_first_and_the_first_as_before():
    site = as_site(Hard().simulate(600, np.random.default_rng(0)), seed=0)
    for times in [(1.0, 2.0), (0.7, 1.5, 2.2), (0.5,), (1.0, 2.0)]:
        fresh, se, _ = target(replace(site, records=Records()), times, ("x1", "x2"))
        answer, _, _ = target(site, times, ("x1", "x2"))
        assert (np.abs(answer - fresh) < se).all()
    assert (answer == fresh).all()
