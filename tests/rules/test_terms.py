import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.methods.rules.conditions import UNUSED, Rules, screen_twins
from federation.methods.rules.ensemble import Condition
from federation.methods.rules.lasso import quadratic_lasso
from federation.methods.rules.terms import Sketch, Terms
from federation.models.bins import Bins
from federation.stats.binning import MISSING
from fedsurv import Feature


def rules_of(*rules):
    """Each rule as a list of (feature, bins)."""
    features, admitted = np.full((len(rules), 3), UNUSED), np.zeros((len(rules), 3), np.uint64)
    for row, conditions in enumerate(rules):
        for place, (feature, bins) in enumerate(conditions):
            features[row, place], admitted[row, place] = feature, sum(1 << each for each in bins)
    return Rules.canonical(features, admitted)


def test_equivalent_rules_merge():
    ways = rules_of(
        [(0, range(5)), (1, range(3, 9))],
        [(1, range(3, 9)), (0, range(5))],
        [(0, range(8)), (1, range(3, 9)), (0, range(5))],
        [(0, range(6)), (1, range(3, 9))],
    )
    distinct, (positions,) = Rules.union([ways])
    assert len(distinct) == 2 and positions[0] == positions[1] == positions[2] != positions[3]


@given(st.integers(1, 70), st.integers(0, 999))
def test_bit_arithmetic_equals_the_dense_matrix(patients, seed):
    rng = np.random.default_rng(seed)
    X_binned = rng.choice([0, 1, 2, 62, MISSING], (4, patients)).astype(np.uint8)
    features, admitted = rng.integers(4, size=(30, 3)), rng.integers(2**64, size=(30, 3), dtype=np.uint64)
    held = np.array([True, False, True, True])
    dense = ((admitted[:, :, None] >> X_binned[features]) & 1).all(1) & held[features].all(1)[:, None]
    rules = Rules.canonical(features, admitted)
    np.testing.assert_array_equal(rules.count(X_binned[held], held), dense.sum(1))

    terms = Terms(rng.normal(size=(patients, 2)), rules.cover(X_binned[held], held), rng.random(30))
    Z = np.column_stack([np.ones(patients), terms.linear, dense.T - terms.shares])
    beta, values = rng.normal(size=33) * (rng.random(33) < 0.5), rng.normal(size=patients)
    np.testing.assert_allclose(terms.times(beta), Z @ beta, atol=1e-12)
    np.testing.assert_allclose(terms.sums(values), values @ Z, atol=1e-12)


def two_rules_that_share_one_patient():
    dense = np.zeros((200, 2), dtype=bool)
    dense[:40, 0] = dense[39:80, 1] = True
    linear = np.random.default_rng(0).normal(size=(200, 1))
    terms = Terms(linear, np.packbits(dense, axis=0, bitorder="little"), dense.mean(0))
    return terms, np.column_stack([np.ones(200), linear, dense - dense.mean(0)])


@pytest.mark.parametrize("ridge", [0.0, 4.0])
def test_the_sketch_is_unbiased_for_the_profiled_hessian(ridge):
    terms, Z = two_rules_that_share_one_patient()
    rng = np.random.default_rng(1)
    weight = rng.uniform(0.1, 0.25, 200)
    exact = (Z.T * weight) @ Z - np.outer(weight @ Z, weight @ Z) / (weight.sum() + ridge)
    drawn = [terms.sketched_gram(np.arange(4), weight, Sketch.draw(200, 400, rng), ridge) for _ in range(400)]
    np.testing.assert_allclose(np.mean(drawn, axis=0), exact, atol=0.12, rtol=0.01)


def test_a_curvature_cell_is_blurred_by_more_than_its_one_patient():
    terms, _ = two_rules_that_share_one_patient()
    rng = np.random.default_rng(2)
    cells = [
        terms.sketched_gram(np.arange(4), np.ones(200), Sketch.draw(200, 400, rng), 0.0)[2, 3]
        for _ in range(200)
    ]
    assert np.std(cells) > 1.4


def test_the_screen_drops_the_later_of_two_rules_that_single_out_few():
    rules, support = zip(
        ([(0, range(5))], 50),
        ([(0, range(6))], 53),  # three more than the first
        ([(0, range(5)), (1, range(9))], 50),  # the same patients
        ([(0, range(5, 20))], 48),  # with the first, all but two
        ([(0, range(8))], 70),
        ([(1, range(5))], 51),  # as large as the first, but not nested
        ([(2, range(30))], 100),  # everybody
        strict=True,
    )
    kept = screen_twins(rules_of(*rules), np.array(support), np.full(7, 100), margin=5)
    assert kept.tolist() == [True, False, False, False, True, True, False]


def test_coordinate_descent_equals_scikit_learns_lasso():
    from sklearn.linear_model import Lasso

    rng = np.random.default_rng(0)
    Z = rng.normal(size=(80, 12)) + rng.normal(size=(80, 1))
    y = Z[:, 0] - Z[:, 1] + rng.normal(size=80)
    expected = Lasso(0.1, fit_intercept=False, tol=1e-12).fit(Z, y).coef_
    found = quadratic_lasso(Z.T @ Z / 80, -y @ Z / 80, np.zeros(12), np.full(12, 0.1), 1e-12)
    np.testing.assert_allclose(found, expected, atol=1e-8)


AGE = Feature(type="number", range=(0, 100), unit="years"), np.array([40.0, 55.0, 70.0])
STAGE = Feature(type="category", levels=("I", "II", "III", "IV", "V")), np.arange(4.0)


@pytest.mark.parametrize(
    ("feature", "bins", "text"),
    [
        (AGE, [0], "x <= 40 years"),
        (AGE, [2, 3], "x > 55 years"),
        (AGE, [1, 2], "40 < x <= 70 years"),
        (AGE, [3, MISSING], "(x > 70 years or missing)"),
        (AGE, [MISSING], "x is missing"),
        (AGE, [0, 1, 2, 3], "x is recorded"),
        (STAGE, [1], "x is II"),
        (STAGE, [0, 2], "x is one of I, III"),
        (STAGE, [0, 1, 2, 3], "x is not V"),
        (STAGE, [0, MISSING], "(x is one of I, V or missing)"),  # V has no bin of its own
    ],
)
def test_a_condition_reads_and_applies_as_its_bins_do(feature, bins, text):
    feature, cuts = feature
    condition = Condition.of("x", feature, cuts, sum(1 << each for each in bins))
    values = np.append(np.arange(5.0) if feature.is_category else [-1, 40, 40.5, 55, 56, 70, 200], np.nan)
    X_binned = Bins.of({"x": feature}, [cuts]).apply(values[:, None])
    assert condition.text(feature) == text
    np.testing.assert_array_equal(condition.met(values, feature), np.isin(X_binned[0], bins))
