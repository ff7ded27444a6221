"""The Python API matches rows by index and columns by name, or refuses."""

import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.model_selection import train_test_split

import fedsurv
from federation.intake.caller_tables import as_frame, has_column_names
from federation.intake.outcome_arrays import split_outcome, unpack_outcome
from fedsurv._memory import open_study
from tests.study.exports import assert_same_patients, patients, refusal

TABLE = patients().set_index("patient_id")
SHUFFLED = TABLE.sample(frac=1, random_state=0)
X = TABLE[["age", "size", "grade", "smoker"]]
Y = fedsurv.outcome(TABLE.time.to_numpy(), TABLE.status.to_numpy())
KINDS = {"arrow": lambda table: pa.table(table.reset_index(drop=True)), "polars": pl.from_pandas}


def cohort(X, y, **options):
    study = open_study({"a": (X, y)}, [], random_state=0, **options)
    return study.transport.gates["a"].site.cohort


def forest(X, y, **options):
    return fedsurv.SurvivalForest(10, random_state=0).fit(X, y, **options)


@pytest.mark.parametrize(
    "y",
    [
        SHUFFLED[["status", "time"]],
        fedsurv.outcome(SHUFFLED.time, SHUFFLED.status),
        fedsurv.outcome(SHUFFLED.time, TABLE.status),
        pickle.loads(pickle.dumps(fedsurv.outcome(SHUFFLED.time, SHUFFLED.status)[::-1].copy())),
    ],
)
def test_an_outcome_in_another_order_is_matched_by_index(y):
    assert_same_patients(cohort(X, y), cohort(X, Y))
    model = forest(X, y, sample_weight=SHUFFLED.smoker + 1)
    np.testing.assert_array_equal(model.predict(X), forest(X, Y, sample_weight=X.smoker + 1).predict(X))
    assert model.score(X, y) == model.score(X, Y)


def test_a_binary_outcome_is_matched_by_index():
    assert_same_patients(cohort(X, SHUFFLED.status), cohort(X, TABLE.status.to_numpy()))


@pytest.mark.parametrize("table", [X.reset_index(drop=True), X.rename(index={"P0-0000": "other"})])
def test_indexes_that_cannot_be_matched_are_refused(table):
    for numbered in (SHUFFLED, patients().sample(frac=1, random_state=0)):
        y = fedsurv.outcome(numbered.time, numbered.status)
        assert "different indexes" in str(refusal(cohort, table, y))


def test_an_outcome_keeps_its_index_through_scikit_learn_s_splits():
    train, _, y, _ = train_test_split(X, fedsurv.outcome(TABLE.time, TABLE.status), random_state=0)
    np.testing.assert_array_equal(split_outcome(y, train[::-1])[1], TABLE.time[train.index[::-1]])


@pytest.mark.parametrize("kind", KINDS)
def test_arrow_and_polars_tables_are_read_by_name(kind):
    backwards = KINDS[kind](X.iloc[:, ::-1])
    for y in (KINDS[kind](TABLE[["time", "status"]]), TABLE[["status", "time"]]):
        assert_same_patients(cohort(backwards, y), cohort(X, Y))
    expected = forest(X, Y).predict(X)
    np.testing.assert_array_equal(forest(X, Y).predict(backwards), expected)
    np.testing.assert_array_equal(forest(backwards, Y).predict(X), expected)
    assert "`size` is missing" in str(refusal(forest(X, Y).predict, KINDS[kind](X.drop(columns="size"))))


@pytest.mark.parametrize("copy", [TABLE.time, (TABLE.time / 30.44).round(), TABLE.time.where(X.age > 50)])
def test_a_copy_of_the_follow_up_time_is_refused(copy):
    for fit in (cohort, forest):
        assert "`seen` is a copy of the follow-up" in str(refusal(fit, X.assign(seen=copy), Y))
    assert list(cohort(X.assign(seen=copy), Y, columns=["age"]).features) == ["age"]


def test_a_flag_that_may_mean_censored_is_not_taken_as_the_event():
    y = TABLE[["time", "status"]].rename(columns={"status": "CNSR"})
    assert "may mean censored" in str(refusal(cohort, X, y))


def test_dictionaries_of_series_are_matched_by_index():
    for features in (X, {"age": TABLE.age}):
        found = unpack_outcome({"event": SHUFFLED.status, "time": SHUFFLED.time}, features)
        np.testing.assert_array_equal(found.time, TABLE.time)


def test_true_in_a_column_named_censored_is_asked_about():
    y = TABLE[["time"]].assign(censored=TABLE.status == 0)
    assert "may mean censored" in str(refusal(unpack_outcome, y))


@pytest.mark.filterwarnings("error")
def test_a_lazy_table_is_read_by_name():
    lazy = pl.LazyFrame({"age": [50, 60]})
    assert has_column_names(lazy)
    assert as_frame(lazy).age.tolist() == [50, 60]
