"""The subtractions that a reader could try, by listing every truth that fits what was released.

The reader is granted the life table's secret offset, which a real one would have to guess.
"""

from functools import cache, partial
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.methods.describe.rounding import (
    can_divide,
    round_moments,
    round_nearest,
    round_running,
    round_tables,
)
from federation.methods.describe.steps import summarise
from federation.protocol.messages import Nothing, encode
from federation.study.dictionary import Feature
from federation.study.policy import Policy
from tests.report.studies import members_of, outcome, run, simulated

BASE = Policy().min_cell


@cache
def divisions(total, cells):
    """Every way to divide `total` patients among the cells."""
    cuts = np.array(list(combinations(range(total + cells - 1), cells - 1)))
    return np.diff(cuts, prepend=-1, append=total + cells - 1) - 1


def tabled(truths):
    return round_tables(truths, BASE) if can_divide(truths[0].sum(), truths.shape[1], BASE) else 0 * truths


ROUNDINGS = [tabled, *(partial(round_running, base=BASE, offset=offset) for offset in range(BASE))]


@cache
def readings(rounding, total, cells):
    """For each release that can occur, every table that gives it."""
    truths = divisions(total, cells)
    release = np.unique(rounding(truths) @ 100 ** np.arange(cells), return_inverse=True)[1]
    return [truths[release == index] for index in range(release.max() + 1)]


def exposes(candidates):
    """Whether some cell, or sum of cells, is the same small count in all of these tables."""
    sums = candidates @ np.array(list(product((0, 1), repeat=candidates.shape[1]))).T
    least, most = sums.min(axis=0), sums.max(axis=0)
    return ((least == most) & (least > 0) & (least < BASE)).any()


def test_the_reader_defeats_ordinary_rounding():
    assert any(map(exposes, readings(partial(round_nearest, base=BASE), 19, 2)))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_no_cell_or_sum_of_cells_follows_from_the_exact_total(rounding):
    for total, cells in product(range(10, 23), range(2, 6)):
        assert not any(map(exposes, readings(rounding, total, cells)))


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_two_rounds_do_not_expose_the_added_patients(rounding):
    for total, cells, more in product(range(10, 23), (2, 3), (0, 1)):
        rounds = (readings(rounding, size, cells) for size in (total, total + Policy().min_change + more))
        for first, second in product(*rounds):
            differences = (second[:, None] - first).reshape(-1, cells)
            possible = differences[(differences >= 0).all(axis=1)]
            assert not (len(possible) and exposes(possible)), (first, second)


@given(truth=st.lists(st.integers(0, 30), min_size=6, max_size=6), base=st.integers(1, 7))
def test_counts_are_multiples_and_small_cells_look_empty(truth, base):
    truth = np.array(truth)
    released = round_tables(truth[None], base)[0]
    others = np.arange(6) != truth.argmax()
    assert (released % base == 0).all()
    assert ((released == 0) == (truth < base))[others].all()
    assert (np.abs(released - truth) <= base / 2)[others & (truth >= base)].all()


def release(X, y, **keys):
    (site,) = members_of({"a": (X, y)}, **keys)
    return summarise.run(site, Nothing()).message


def test_a_rare_level_leaves_no_trace():
    y = outcome(np.arange(60) % 2, np.arange(60))
    features = {"stage": Feature(type="category", levels=("I", "II", "IV"))}
    releases = {
        encode(
            release(
                pd.DataFrame({"stage": ["IV"] * rare + ["I"] * (37 - rare) + ["II"] * 23}),
                y,
                features=features,
            )
        )
        for rare in range(BASE)
    }
    assert len(releases) == 1


def test_levels_are_withheld_where_every_one_might_be_small():
    X = pd.DataFrame({"stage": ["I"] * 12 + ["II", "III", "IV", None] * 2})
    assert list(release(X, np.arange(20) % 2).features.levels) == [0, 0, 0, 0]


def test_a_count_shared_by_many_features_cannot_be_averaged():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(61, 200))).add_prefix("gene")
    X.iloc[:7] = np.nan
    assert len(set(release(X, np.arange(61) % 2).features.missing)) == 1


def test_a_feature_and_its_opposite_say_no_more_than_one_of_them():
    treated = np.arange(43) < 12
    X = pd.DataFrame({"treated": np.where(treated, "yes", "no"), "untreated": np.where(treated, "no", "yes")})
    levels = release(X, np.arange(43) % 2).features.levels
    assert list(levels) == list(levels[::-1])


@pytest.mark.parametrize("usual", [False, True])
def test_a_withheld_number_of_events_leaves_no_trace(usual):
    X, time = pd.DataFrame({"age": np.arange(40.0)}), np.arange(40) * 10 + 3
    releases = {encode(release(X, outcome((np.arange(40) < few) != usual, time))) for few in range(1, BASE)}
    assert len(releases) == 1


@given(secret=st.binary(min_size=1, max_size=2), patients=st.integers(10, 60))
def test_the_last_patients_time_leaves_no_trace(secret, patients):
    X, event = pd.DataFrame({"age": np.arange(patients) % 7}), np.arange(patients) % 2
    time = np.arange(patients) * 13.7
    releases = {
        encode(release(X, outcome(event, [*time[:-1], last]), secret=secret)) for last in (9000, 90_000)
    }
    assert len(releases) == 1


@pytest.mark.parametrize("ones", range(BASE))
def test_a_mean_does_not_count_the_few_who_differ(ones):
    X = (np.arange(200) < ones).astype(float)[:, None]
    assert np.array(round_moments(X, np.array([200]), np.array([True]), BASE)).tolist() == [[0], [0]]


def test_an_outlier_cannot_be_read_from_the_mean():
    ordinary = np.random.default_rng(0).normal(50, 10, 99)
    X = np.column_stack([[*ordinary, outlier] for outlier in (1e3, 1e6)])
    mean, sd = round_moments(X, np.array([100, 100]), np.array([False, False]), BASE)
    assert (mean[0], sd[0]) == (mean[1], sd[1])


def test_two_means_say_little_of_the_one_added_value():
    """Twenty patients are added, of whom only one has the feature, and the reader knows the exact counts."""
    X = np.random.default_rng(0).normal(50, 10, (101, 2000))
    first, second = (
        round_moments(X[:n], np.full(2000, 100), np.zeros(2000, bool), BASE)[0] for n in (100, 101)
    )
    guess = 101 * second - 100 * first
    assert np.corrcoef(guess, X[-1])[0, 1] ** 2 < 0.2


def test_tiny_sites_release_nothing_but_the_roll_call():
    results = run(simulated({"two": 2, "nine": 9, "large": 200}))
    for name in ("two", "nine"):
        described = results["sites"][name]["describe"]
        assert described["characteristics"] is None and described["curve"] is None
    assert results["describe"]["curve_sites"] == ["large"]
