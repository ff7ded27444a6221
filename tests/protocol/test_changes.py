"""Neither two cohorts nor two times may differ by a small cell."""

import numpy as np
import pytest

from federation.intake.cohort import Cohort
from federation.protocol.changes import ReleasedCohort
from federation.study.policy import Policy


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
