from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.models.cuts import choose_bins
from federation.stats.binning import MAX_CUTS, MISSING
from federation.stats.splitting import ANY_CUT, best_split, partition, workspace
from federation.study.dictionary import Feature
from tests.forest.slow_forest import NUMBER, mixed_rows, slow_bins


def search(column, residual, expected, is_category=False, min_leaf=1.0, ridge=1e-6, quantile=ANY_CUT):
    stats = np.column_stack([residual, expected, np.ones(len(column)), np.zeros(len(column))])
    rows, X_binned = np.arange(len(column), dtype=np.uint32), np.array([column], dtype=np.uint8)
    gain, feature, word = best_split(
        X_binned, np.array([is_category]), np.arange(1), rows, stats, min_leaf, ridge, quantile, *workspace()
    )
    return gain, feature, [bit for bit in range(64) if word >> bit & 1]


def score(right, residual, expected, ridge):
    sides = [residual[side].sum() ** 2 / (expected[side].sum() + ridge) for side in (right, ~right)]
    return sum(sides) - residual.sum() ** 2 / (expected.sum() + ridge)


@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([1e-6, 2.0]))
def test_a_number_gets_the_best_of_every_cut_and_direction(seed, min_leaf, ridge):
    rng = np.random.default_rng(seed)
    column = np.where(rng.random(40) < rng.choice([0, 0.3]), MISSING, rng.integers(0, MISSING, 40))
    residual, expected = rng.normal(size=40), rng.exponential(size=40)
    sides = [
        np.where(column == MISSING, way, column > cut) for cut in range(MISSING) for way in (False, True)
    ]
    best = max(score(s, residual, expected, ridge) for s in sides if min_leaf <= s.sum() <= 40 - min_leaf)
    gain, _, right = search(column, residual, expected, min_leaf=float(min_leaf), ridge=ridge)
    assert gain == pytest.approx(max(best, 0))
    assert best <= 0 or score(np.isin(column, right), residual, expected, ridge) == pytest.approx(best)


@given(st.integers(0, 2**32))
def test_a_category_gets_the_best_subset(seed):
    rng = np.random.default_rng(seed)
    levels = [0, 1, 7, 30, MISSING]
    column, residual, expected = np.repeat(levels, 8), rng.normal(size=40), np.ones(40)
    subsets = [subset for size in (1, 2) for subset in combinations(levels, size)]
    best = max(score(np.isin(column, subset), residual, expected, 1e-6) for subset in subsets)
    assert search(column, residual, expected, is_category=True)[0] == pytest.approx(best)


def test_unseen_bins_are_divided_at_the_middle_and_missing_values_follow_the_larger_side():
    column, residual = [10] * 3 + [20] * 5, np.array([-5.0] * 3 + [3.0] * 5)
    assert search(column, residual, np.ones(8))[2] == [*range(15, 64)]
    assert search(column, residual, np.ones(8), is_category=True)[2] == [
        bit for bit in range(64) if bit != 10
    ]
    assert search(column, residual, np.ones(8), min_leaf=4.0)[1] == -1


def test_partition_keeps_each_side_in_order():
    rows = np.array([5, 0, 3, 1, 4], dtype=np.uint32)
    column = np.array([1, 0, 0, MISSING, 1, 0], dtype=np.uint8)
    assert partition(column, np.uint64(2 + 2**MISSING), rows, rows.copy()) == 2
    assert rows.tolist() == [5, 1, 0, 3, 4]


def test_binning_agrees_with_counting_cuts():
    X, features, _, _ = mixed_rows(900, 0)
    bins = choose_bins(X, features, np.arange(600), 5)
    assert bins.counts.max() == MAX_CUTS
    np.testing.assert_array_equal(bins.apply(X), list(slow_bins(bins, X, features).values()))


@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(1, 10), st.integers(-9, 9))
def test_cuts_are_round_and_no_single_patient_sets_one(seed, rows, min_cell, exponent):
    values = np.random.default_rng(seed).lognormal(size=rows) * 10.0**exponent
    cuts = choose_bins(values[:, None], {"x": NUMBER}, np.arange(rows), min_cell).cuts
    assert (len(cuts) > 0) == (rows >= 2 * min_cell)
    assert (np.diff(cuts) > 0).all() and not np.isin(cuts, values).any()
    assert all(min((values < cut).sum(), (values > cut).sum()) >= min_cell for cut in cuts)
    nudged = choose_bins(values[:, None] * (1 + 1e-10), {"x": NUMBER}, np.arange(rows), min_cell).cuts
    np.testing.assert_array_equal(cuts, nudged)


def test_whole_numbers_are_cut_between_values_and_rare_values_get_no_bin():
    counts = np.repeat([0.0, 1, 2, 90], [40, 30, 28, 2])
    features = {"count": NUMBER, "level": Feature(type="category", levels=tuple(map(str, range(91))))}
    bins = choose_bins(np.column_stack([counts, counts]), features, np.arange(100), 5)
    assert bins.cuts.tolist() == [0.5, 1.5, 0, 1, 2]
    assert bins.apply(np.array([[90.0, 90.0]])).ravel().tolist() == [2, MISSING]


@given(st.integers(0, 2**32), st.floats(0, 1), st.integers(1, 10))
def test_a_quantile_names_the_only_threshold_tried(seed, quantile, min_leaf):
    rng = np.random.default_rng(seed)
    column, residual = rng.permutation(40), rng.normal(size=40)
    right = search(column, residual, np.ones(40), min_leaf=float(min_leaf), quantile=quantile)[2]
    assert abs(right[0] - min_leaf - quantile * (40 - 2 * min_leaf)) <= 0.5 + 1e-9


@pytest.mark.parametrize("quantile", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("column", [[3] * 6 + [4] * 34, [3] * 34 + [4] * 6, [3] * 30 + [MISSING] * 10])
def test_any_quantile_separates_two_values_or_the_missing(column, quantile):
    residual = np.where(np.array(column) == 3, -1.0, 1.0)
    right = search(column, residual, np.ones(40), min_leaf=5.0, quantile=quantile)[2]
    assert column[-1] in right and 3 not in right
