"""What the Python API makes of DataFrames."""

import numpy as np
import pandas as pd
import pytest
from sksurv.util import Surv

import fedsurv
from federation.intake.frames import align_frame, infer_features
from federation.intake.outcome_arrays import split_outcome
from fedsurv._memory import open_study
from tests.study.exports import assert_same_patients, patients, refusal

TABLE = patients()
X = TABLE[["age", "size", "grade", "smoker"]]
Y = Surv.from_arrays(TABLE.status == 1, TABLE.time)


def opened(sites, **options):
    return open_study(sites, [], random_state=0, **options)


def site_of(X, y=Y):
    return align_frame("a", infer_features({"a": X}), X, y)


def records(**fields):
    return pd.DataFrame(fields).to_records(index=False)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (TABLE.status + 1, "never guessed"),
        (TABLE.status.where(TABLE.age > 40), "none missing"),
        (TABLE.status.map({0: "no", 1: "yes"}), "never guessed"),
        (records(event=TABLE.status + 1, time=TABLE.time), "never guessed"),
        (records(event=TABLE.status, time=-TABLE.time), "negative"),
        (records(event=TABLE.status, time=TABLE.time.where(TABLE.age > 40)), "missing"),
        (records(event=TABLE.status, entry=TABLE.time * 2, time=TABLE.time), "whose entry"),
        (TABLE[["status", "time"]].to_numpy(), "structured array"),
        (Y[:-1], "80 rows and `y` has 79"),
    ],
)
def test_a_bad_outcome_is_refused(y, cause):
    message = str(refusal(opened, {"a": (X, y)}))
    assert message.startswith("Site a")
    assert cause in message


@pytest.mark.parametrize("y", [TABLE[["status", "time"]], records(time=TABLE.time, event=TABLE.status == 1)])
def test_the_outcome_s_fields_are_told_apart(y):
    np.testing.assert_array_equal(split_outcome(y), [TABLE.status, TABLE.time])


@pytest.mark.parametrize(
    "table",
    [
        X.astype(object),
        X.convert_dtypes(),
        X.convert_dtypes(dtype_backend="pyarrow"),
        X.astype({"grade": "category", "smoker": bool, "age": str}),
        X.astype({"smoker": "boolean", "age": "float32"}),
        X.assign(nothing=np.nan, nobody=None).set_axis(["same"] * 80),
    ],
)
def test_dtypes_do_not_matter(table):
    cohort, inputs = site_of(table)
    assert_same_patients(cohort, site_of(X)[0])
    for rows in (slice(5, 6), slice(2, 9)):
        np.testing.assert_array_equal(inputs.matrix(table[rows]), inputs.matrix(X)[rows])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (X.replace({"age": {X.age[0]: np.inf}}), "infinite"),
        (X.assign(age=["old", *X.age[1:]]), "no number"),
        (X.assign(name=TABLE.patient_id), "identifier"),
        (X.assign(patient_id=np.arange(80) // 2), "identifier that repeats"),
        (X.assign(patient_id=TABLE.patient_id.astype("category")), "identifier"),
        (X.assign(seen=["2020-01-01", "2020-02-01"] * 40), "dates"),
        (X.assign(seen=pd.Timestamp("2020-01-01")), "dates"),
        (X.set_axis(["age", "age", "grade", "smoker"], axis=1), "more than one column"),
        (X.assign(grade=X.age), "numbers at site b and levels at site a"),
        (X.age.to_numpy(), "must be a DataFrame"),
    ],
)
def test_a_bad_table_is_refused(table, cause):
    assert cause in str(refusal(opened, {"a": (X, Y), "b": (table, Y)}))


def test_a_numeric_identifier_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="identifier"):
        assert "pid" not in infer_features({"a": X.assign(pid=np.arange(80))})


def test_a_code_for_unknown_is_pointed_out():
    with pytest.warns(UserWarning, match="`age` holds 999"):
        infer_features({"a": X.assign(age=X.age.mask(X.smoker == 1, 999))})


def test_a_small_site_may_show_many_of_a_large_site_s_levels():
    table = X.assign(ward=np.resize(list("abcdefghijklmnop"), 80))
    assert len(infer_features({"a": table, "b": table[:20]})["ward"].levels) == 16


def test_sites_keep_keys_that_are_not_text():
    sites = {1: (X, Y), 2: (X, Y)}
    assert list(fedsurv.fit_forest(sites, n_estimators=5, random_state=0)[1].only([2]).trees_) == ["2"]
    assert fedsurv.fit_rules(sites, evaluate=True, random_state=0)[2].accuracy_


def test_arrays_and_names_that_are_not_text():
    array = X[["age", "size"]].to_numpy()
    study = opened({1: (array, Y), 2: (pd.DataFrame(array), Y)})
    assert study.keys == {"1": 1, "2": 2}
    assert [profile.features for profile in study.profiles.values()] == [("x0", "x1"), ("0", "1")]
    assert "widths" in str(refusal(opened, {1: (array, Y), 2: (array[:, :1], Y)}))


def test_a_new_patient_is_not_refused_by_a_derived_range_or_an_unused_category():
    table = X.astype({"grade": pd.CategoricalDtype(["low", "middle", "high", "extreme"], ordered=True)})
    _, inputs = site_of(table)
    new = pd.DataFrame({"age": [140.5], "size": [-3], "grade": ["extreme"], "smoker": [2]})
    np.testing.assert_array_equal(inputs.matrix(new), [[140.5, 3, -3, 2]])
