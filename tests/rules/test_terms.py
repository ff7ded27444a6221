import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.methods.rules.lasso import quadratic_lasso
from federation.methods.rules.naming import as_condition
from federation.methods.rules.terms import LINEAR, NOT_COLLECTED, Rows, conjunction
from federation.models.bins import Bins
from federation.stats.binning import MISSING
from fedsurv import Feature


def test_equivalent_rules_are_one_term():
    assert conjunction([(1, 0b110), (0, 0b111), (0, 0b11)]) == conjunction([(0, 0b11), (1, 0b110)])


@given(st.integers(1, 70), st.integers(0, 999))
def test_the_design_is_centred_and_zero_where_a_feature_is_not_collected(patients, seed):
    rng = np.random.default_rng(seed)
    X_binned = rng.choice([0, 1, 2, 62, MISSING, NOT_COLLECTED], (4, patients)).astype(np.uint8)
    rows = Rows(X_binned, (rng.normal(size=(4, patients)) * (X_binned < MISSING)).astype(np.float32))
    rules = [
        conjunction(
            zip(
                rng.integers(4, size=3).tolist(),
                rng.integers(2**64, size=3, dtype="u8").tolist(),
                strict=True,
            )
        )
        for _ in range(20)
    ]
    terms = [((2, LINEAR),), *rules]
    for term, found in zip(terms, rows.design(terms), strict=True):
        held = np.all([X_binned[feature] != NOT_COLLECTED for feature, _ in term], axis=0)
        met = np.all([[admitted >> int(b) & 1 for b in X_binned[at]] for at, admitted in term], axis=0)
        values = met if term in rules else rows.standardised[2]
        expected = np.where(held, values - values[held].sum() / max(held.sum(), 1), 0)
        np.testing.assert_allclose(found, expected, atol=1e-5)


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
    condition = as_condition("x", feature, cuts, sum(1 << each for each in bins))
    values = np.append(np.arange(5.0) if feature.is_category else [-1, 40, 40.5, 55, 56, 70, 200], np.nan)
    X_binned = Bins.of({"x": feature}, [cuts]).apply(values[:, None])
    assert condition.text(feature) == text
    np.testing.assert_array_equal(condition.met(values, feature), np.isin(X_binned[0], bins))
