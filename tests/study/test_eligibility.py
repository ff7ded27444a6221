"""Eligibility criteria, derived features, the landmark and the cap, against pandas."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from federation.errors import InputError
from federation.intake.inputs import Inputs
from federation.study.dictionary import Feature
from federation.study.expressions import Expression
from federation.study.files import load_study
from tests.study.exports import align, draft, edit, edit_site, patients, refusal

FEATURES = {
    "a": Feature(type="number", range=(-9, 9)),
    "b c": Feature(type="number", range=(-9, 9)),
    "stage": Feature(type="category", levels=("I", "II", "3")),
}
COLUMNS = {"a": np.array([1, 2, np.nan]), "b c": np.array([np.nan, 4, 0]), "stage": np.array([0, 2, np.nan])}
TABLE = patients()


@pytest.fixture
def study(tmp_path):
    return draft(tmp_path, {"north": TABLE}).study_path


def declare(study, features=(), **keys):
    edit(study, lambda content: (content.update(keys), content["features"].update(features)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a >= 2", [0, 1, np.nan]),
        ("0 < a < `b c`", [np.nan, 1, np.nan]),
        ("a > 1 and `b c` > 1", [0, 1, 0]),
        ("a == 1 or `b c` > 1", [1, 1, np.nan]),
        ("missing(a) or not a in [2, 3]", [1, 0, 1]),
        ('stage != "I"', [0, 1, np.nan]),
        ("stage in ('II', 3)", [0, 1, np.nan]),
        ("a * 0.1 + 0.2 <= 0.3", [1, 0, np.nan]),
        ("max(sqrt(`b c`), -a) ** 2 / 2 == (2 if a > 1 else 0)", [np.nan, 1, np.nan]),
    ],
)
def test_a_condition_is_unknown_only_where_it_depends_on_a_missing_value(text, expected):
    np.testing.assert_array_equal(Expression(text, FEATURES, "here").holds(COLUMNS, 3), expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("open('notes.txt') == 1", "no number"),
        ("a.real > 1", "no number"),
        ("[a for a in [1]] == 1", "`in` and a list|no number"),
        ("a = 1", "`==` for equality"),
        ("a + 1", "no condition"),
        ("stge == 'I'", "Did you mean `stage`"),
        ("stage == I", "no level in quotes"),
        ("stage == 'IV'", "levels are I, II, 3"),
        ("stage > 1", "is a category"),
        ("log(a, 2) > 1", "one value"),
        ("-" * 200 + "a > 1", "limit"),
        ("a > 1 or " * 200 + "a > 1", "limit"),
    ],
)
def test_anything_outside_the_grammar_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        Expression(text, FEATURES, "here").holds({}, 0)


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(re.split(" ", "a stage 1 'I' ( ) [ ] , == < in not and if else - ** log"))))
def test_any_text_gives_a_condition_or_a_message(words):
    try:
        holds = Expression(" ".join(words), FEATURES, "here").holds(COLUMNS, 3)
    except InputError as error:
        assert str(error).startswith("here: ")
    else:
        assert set(holds[~np.isnan(holds)]) <= {0, 1}


def test_exclusions_flow_in_the_order_of_the_criteria(study):
    criteria = {"over 50": "age > 50", "graded": 'grade in ["low", "high"]'}
    declare(study, {"age": {"type": "number", "range": [50, 100]}}, eligibility=criteria, leave_out=["grade"])
    old = TABLE[TABLE.age > 50]
    cohort, inputs = align(study)
    flow = {
        "not eligible: over 50": (TABLE.age <= 50).sum(),
        "not eligible: graded": (old.grade == "middle").sum(),
        "eligibility unknown: graded": old.grade.isna().sum(),
    }
    assert list(cohort.excluded.items()) == [item for item in flow.items() if item[1]]
    np.testing.assert_array_equal(cohort.time, np.sort(old.time[old.grade.isin(["low", "high"])]))
    assert "grade" not in cohort.features
    assert inputs.matrix(old.drop(columns="grade")).shape == (len(old), 4)
    edit_site(study, lambda site: site["columns"].pop("grade"))
    assert "`graded` needs `grade`" in str(refusal(align, study))


def test_derived_features_train_and_predict_from_the_site_s_own_columns(study):
    features = {
        "ratio": {"type": "number", "range": [0, 10]},
        "rise": {"type": "category", "levels": ["steep", "flat"]},
    }
    derived = {"ratio": "size / age", "rise": '"steep" if ratio > 0.4 else "flat"'}
    declare(study, features, derived=derived, leave_out=["size"])
    cohort, inputs = align(study)
    ratio = TABLE["size"] / TABLE.age
    np.testing.assert_allclose(np.sort(cohort.column("ratio")), np.sort(ratio))
    saved = Inputs.model_validate_json(inputs.only(["rise"]).model_dump_json())
    expected = (ratio <= 0.4).where(ratio.notna()).astype(float)
    np.testing.assert_array_equal(saved.matrix(TABLE[["age", "size"]])[:, 0], expected)

    declare(study, derived={"ratio": "log(marker)"})
    assert "`ratio` as the study derives it is undefined" in str(refusal(align, study))
    edit_site(study, lambda site: site["columns"].pop("marker"))
    assert "ratio" not in align(study)[0].features
    declare(study, derived={"ratio": "ratio + 1"})
    assert "derive that above it" in str(refusal(load_study, study))


def test_a_landmark_restarts_time_and_a_cap_censors(study):
    landmark, cap = np.sort(TABLE.time)[20], np.sort(TABLE.time)[60] - np.sort(TABLE.time)[20]
    declare(study, landmark=float(landmark), max_follow_up=float(cap), horizons=[100])
    cohort, _ = align(study)
    left = TABLE[TABLE.time > landmark].eval("time = time - @landmark")
    expected = pd.DataFrame(
        {"time": left.time.clip(upper=cap), "event": (left.status == 1) & (left.time <= cap)}
    )
    assert sorted(zip(cohort.time, cohort.event, strict=True)) == sorted(expected.itertuples(index=False))
    assert cohort.excluded == {"follow-up ended by the landmark": 80 - len(left)}


def test_each_rule_enters_the_digest(study):
    text, digests = study.read_text(), {load_study(study).digest}
    rules = [
        "landmark: 30",
        "max_follow_up: 9000",
        "eligibility: {a: age > 1, b: age > 2}",
        "eligibility: {b: age > 2, a: age > 1}",
        "derived: {marker: age}",
        "eligibility: {}",
    ]
    for rule in rules:
        study.write_text(f"{text}\n{rule}\n")
        digests.add(load_study(study).digest)
    assert len(digests) == len(rules)
