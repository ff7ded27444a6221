import numpy as np
import pytest

import fedsurv
from tests.cox.cohorts import divide, simulate


def fit(X, y, site, terms=None, **settings):
    return fedsurv.fit_cox(divide(X, y, site), terms, random_state=0, **settings)


def marking(y, events, others):
    """So many patients with the event, and so many without."""
    rows = [*np.flatnonzero(y["event"])[:events], *np.flatnonzero(~y["event"])[:others]]
    return np.isin(np.arange(len(y)), rows)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("events", "others", "message"),
    [
        (0, 40, "`stage=III` separates .* merge that level with another"),
        (3, 40, "`stage=III` rests on too few events, under 5 .* merge that level with another"),
        (0, 3, "`stage=III` rests on too few patients"),
    ],
)
def test_a_level_with_too_few_events_is_named(events, others, message, binary):
    X, y, site = simulate()
    X["stage"] = np.where(marking(y, events, others), "III", np.where(X.age > 60, "II", "I"))
    with pytest.raises(fedsurv.FedsurvError, match=message):
        fit(X, y["event"] if binary else y, site, ["drug", "stage"])


@pytest.mark.parametrize("coding", [(0, 1), (1, 0), (2, 1)])
@pytest.mark.parametrize(
    ("events", "others", "message"),
    [(0, 40, "separates"), (2, 40, "rests on too few"), (0, 2, "rests on too few")],
)
def test_a_rare_factor_is_named_however_it_is_coded(coding, events, others, message):
    X, y, site = simulate()
    X["rare"] = np.take(coding, marking(y, events, others) * 1)
    with pytest.raises(fedsurv.FedsurvError, match=f"`rare` {message} .* leave `rare` out"):
        fit(X, y, site)


def test_a_level_that_is_rare_only_at_each_site_is_estimated():
    X, y, _ = simulate()
    X["rare"] = marking(y, 6, 6) * 1
    assert np.isfinite(fit(X, y, np.arange(len(y)) % 12).summary_.loc["rare"]).all()


@pytest.mark.parametrize("entry", [False, True])
def test_a_number_that_orders_the_events_separates(entry):
    X, y, site = simulate(300)
    X["leak"] = np.where(y["event"], 10 - np.log(y["time"]), 0)
    y = fedsurv.outcome(y["time"], y["event"], y["time"] * 0.3 * (site > 0) * entry)
    with pytest.raises(fedsurv.FedsurvError, match="`leak` separates"):
        fit(X, y, site)


def test_a_very_strong_factor_is_not_taken_for_separation():
    X, y, site = simulate(3000)
    X["strong"] = np.arange(len(y)) % 100 == 0
    time = np.where(X.strong, y["time"] / 300, y["time"])
    found = fit(X.astype(float), fedsurv.outcome(time, y["event"]), site).summary_.loc["strong"]
    assert abs(found.coef - np.log(300)) < 3 * found.se < 2


def test_collinear_terms_are_named_together():
    X, y, site = simulate()
    X["sum"] = X.age - 3 * X.x + site
    with pytest.raises(fedsurv.FedsurvError, match="`sum` is collinear with `x`, `age`"):
        fit(X, y, site, ["drug", "x", "age", "sum"])


@pytest.mark.parametrize("values", [(1, 2, 3), ("a", "b", "b"), ("a", "a", "a")])
def test_a_property_of_the_site_has_no_ratio(values):
    X, y, site = simulate()
    with pytest.raises(fedsurv.FedsurvError, match=r"`kind(=b)?` does not vary within any site"):
        fit(X.assign(kind=np.take(values, site)), y, site)


def test_a_model_needs_ten_events_for_each_coefficient():
    X, y, site = simulate(45)
    assert 20 <= y["event"].sum() < 30
    assert len(fit(X, y, site, ["drug", "x"]).summary_) == 2
    with pytest.raises(fedsurv.FedsurvError, match="3 coefficients needs 30 over all sites"):
        fit(X, y, site)


def test_too_few_competing_events_cost_only_their_own_model():
    X, y, site = simulate()
    competing = fedsurv.outcome(y["time"], y["event"] + 2 * marking(y, 0, 12))
    with pytest.warns(UserWarning, match="too few competing events"):
        found = fit(X, competing, site)
    assert found.competing_ is None
    np.testing.assert_allclose(found.summary_, fit(X, y, site).summary_, rtol=1e-9)


def test_a_level_without_patients_is_dropped_even_if_it_was_the_reference():
    X, y, site = simulate()
    X["arm"] = np.where(X.drug, "c", "b")
    arm = fedsurv.Feature(type="category", levels=("a", "b", "c"))
    with pytest.warns(UserWarning, match="`arm` has 1 level without patients: a"):
        found = fit(X, y, site, ["arm"], features={"arm": arm})
    np.testing.assert_allclose(found.summary_.loc[["arm=c"]], fit(X, y, site, ["drug"]).summary_, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": ["drug", "agee"]}, "`agee` is not a feature. Did you mean `age`"),
        ({"terms": ["drug", "drug"]}, "repeats"),
        ({"terms": ["drug", "drug:x"]}, "needs `x` among `terms`"),
        ({"terms": ["drug"], "strata": "drug"}, "both `terms` and `strata`"),
        ({"strata": "x"}, "`x` is neither"),
        ({"reference": {"age": "60"}}, "does not suit `age`"),
        ({"splines": {"age": [60, 50, 70]}}, "must ascend"),
        ({"splines": {"drug": 3}}, "too few distinct values"),
        ({"imputations": 1}, "understate"),
        ({"model": "weibull"}, "model"),
        ({"subgroups": {"old": "agee > 60"}}, "`subgroups.old`: `agee` is no feature"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings, message):
    with pytest.raises(fedsurv.InputError, match=message):
        fit(*simulate(), **settings)
