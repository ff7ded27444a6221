import math

import numpy as np
import pytest

import fedsurv
from fedsurv.cox import _ratios
from tests.cox.cohorts import TERMS, R, blood, breast

WITHOUT_AGE = ["hormon", "size", "nodes"]
BLOOD = ["sex", "age", "mspike", "hgb"]


def assert_equals_r(table, name):
    for column, expected in R[name].items():
        np.testing.assert_allclose(table[column], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "outcome", "terms", "settings"),
    [
        ("plain", "days", TERMS, {}),
        ("tied", "years", TERMS, {}),
        ("tied_robust", "years", TERMS, {"robust": True}),
        ("entry", "age", WITHOUT_AGE, {}),
        ("entry_robust", "age", WITHOUT_AGE, {"robust": True}),
        ("strata", "years", TERMS, {"strata": ["meno", "grade"], "robust": True}),
        ("reference", "days", ["size", "age"], {"reference": {"size": ">50"}, "per": {"age": 10}}),
        ("interaction", "days", ["hormon", "age", "size", "hormon:size", "hormon:age"], {}),
        ("spline", "days", ["hormon", "age"], {"splines": {"age": [35, 50, 60, 75]}}),
        ("logistic", "binary", TERMS, {}),
        ("logistic_robust", "binary", TERMS, {"robust": True}),
    ],
)
def test_estimates_equal_those_of_the_pooled_rows(name, outcome, terms, settings):
    assert_equals_r(fedsurv.fit_cox(breast(outcome), terms, random_state=0, **settings).summary_, name)


def test_the_summary_follows_the_order_of_the_terms():
    table = fedsurv.fit_cox(breast(), TERMS, random_state=0).summary_
    assert table.index.tolist() == ["hormon", "age", "size=20-50", "size=>50", "nodes"]
    assert table.columns.tolist() == ["coef", "se", "hr", "lower", "upper", "p"]
    np.testing.assert_allclose(table.lower, np.exp(table.coef - 1.959964 * table.se), rtol=1e-6)
    assert table.p["hormon"] == pytest.approx(math.erfc(abs(table.coef / table.se)["hormon"] / 2**0.5))


def test_unadjusted_ratios_are_those_of_each_term_alone():
    fit = fedsurv.fit_cox(breast(), TERMS, random_state=0)
    assert_equals_r(fit.unadjusted_.loc[["size=20-50", "size=>50"]], "size_alone")
    robust = fedsurv.fit_cox(breast("years"), TERMS, robust=True, random_state=0)
    assert_equals_r(robust.unadjusted_.loc[["nodes"]], "nodes_alone_robust")


def test_a_category_is_tested_as_a_whole():
    test = fedsurv.fit_cox(breast(), "size", random_state=0).tests_.loc["size", "effect"]
    assert (test.statistic, test.df) == (pytest.approx(R["size_wald"], rel=1e-6), 2)


@pytest.mark.parametrize(
    ("name", "outcome", "terms"),
    [("plain", "days", TERMS), ("tied", "years", TERMS), ("entry", "age", WITHOUT_AGE)],
)
def test_proportional_hazards_are_tested_as_by_cox_zph(name, outcome, terms):
    found = fedsurv.fit_cox(breast(outcome), terms, random_state=0).results_
    tests = [*(found.tests[term].proportional_hazards for term in terms), found.proportional_hazards]
    np.testing.assert_allclose([test.statistic for test in tests], R[f"{name}_trend"], rtol=1e-4)


def test_each_cause_gets_its_own_hazard():
    fit = fedsurv.fit_cox(blood(), BLOOD, random_state=0)
    assert_equals_r(fit.summary_, "progression")
    assert_equals_r(fit.competing_, "death")


@pytest.mark.parametrize(("name", "late"), [("fine_gray", False), ("fine_gray_entry", True)])
def test_fine_gray_equals_r(name, late):
    assert_equals_r(fedsurv.fit_cox(blood(late), BLOOD, model="fine_gray", random_state=0).summary_, name)


def test_a_subgroup_and_the_other_patients_are_fitted_apart():
    fit = fedsurv.fit_cox(breast(), TERMS, subgroups={"older": "age >= 60"}, random_state=0)
    assert_equals_r(_ratios(fit.results_.subgroups["older"].inside.estimates), "older")
    assert_equals_r(_ratios(fit.results_.subgroups["older"].outside.estimates), "younger")
    (one, of_one), (other, of_other) = (
        (R[name]["coef"][0], R[name]["se"][0]) for name in ("older", "younger")
    )
    row = fit.subgroups_.loc["older", "inside", "hormon"]
    assert row.coef == pytest.approx(one)
    assert row.p_difference == pytest.approx(
        math.erfc(abs(one - other) / math.hypot(of_one, of_other) / 2**0.5)
    )
