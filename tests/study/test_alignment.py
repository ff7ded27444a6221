"""What a site file can say, and what is refused."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from federation.intake.cohort import Cohort
from federation.study.dictionary import Feature
from federation.study.files import load_site_file, load_study
from tests.study.exports import align, assert_same_patients, draft, edit, edit_site, patients, refusal


@pytest.fixture
def study(tmp_path):
    return draft(tmp_path, {"north": patients()}).study_path


def replace_data(study, table):
    table.to_csv(study.parent.parent / "north.csv", index=False)


def with_cells(**cells):
    """The usual patients, with these cells in the file's row 12."""
    table = patients().astype(object)
    for column, cell in cells.items():
        table.loc[10, column] = cell
    return table


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("time", -31.25, "negative"),
        ("time", np.inf, "infinite"),
        ("time", "n/a", "is missing"),
        ("status", "null", "is missing"),
        ("status", 777, "never guessed"),
        ("size", "see notes", "no number"),
        ("size", 98765.5, "outside the declared range"),
        ("marker", -np.inf, "infinite"),
        ("grade", "anaplastic", "undeclared level"),
        ("patient_id", "P0-0011", "duplicate patient id"),
    ],
)
def test_a_bad_cell_is_refused_and_shown_only_in_private(study, column, cell, cause):
    replace_data(study, with_cells(**{column: cell}))
    error = refusal(align, study)
    assert f"Site north, north.csv: column `{column}`" in str(error)
    assert cause in str(error)
    assert "row 12" in error.private
    assert "row 12" not in str(error)
    assert str(cell) not in str(error).replace("infinite", "")


def test_every_problem_comes_at_once(study):
    replace_data(study, with_cells(time=-1, size="x", grade="y", status=3).drop(columns="age"))
    edit_site(study, lambda site: site["columns"].update(markr="marker"))
    assert len(str(refusal(align, study)).splitlines()) == 6


def test_a_time_of_zero_is_valid(study):
    replace_data(study, with_cells(time=0))
    assert align(study)[0].time[0] == 0


def test_excluded_rows_are_counted_with_reasons(study):
    table = patients().assign(centre="a")
    table.loc[:9, "centre"] = "b"
    table.loc[10:11, "centre"] = None
    table.loc[12:14, "age"] = 17
    table.loc[15:18, ["time", "status"]] = np.nan
    table.loc[19, "time"] = np.nan
    replace_data(study, table)
    edit_site(
        study,
        lambda site: site.update(site_rows={"column": "centre", "value": "A"}, keep={"age": {"min": 18}}),
    )
    edit_site(study, lambda site: site["outcome"].update(exclude_incomplete=True))
    cohort, _ = align(study)
    assert len(cohort) == 60
    assert cohort.excluded == {
        "no site recorded": 2,
        "outside the site's inclusion criteria": 3,
        "no outcome recorded": 4,
        "only part of the outcome recorded": 1,
    }


def test_a_third_code_is_refused_until_it_is_declared(study):
    table = with_cells(status=2)
    replace_data(study, table)
    edit_site(study, lambda site: site["outcome"].update(event_codes=1))
    assert "undeclared event code" in str(refusal(align, study))
    edit_site(study, lambda site: site["outcome"].update(competing_codes=2))
    cohort, _ = align(study)
    assert cohort.competing
    assert cohort.event.sum() == (table.status == 1).sum()


def test_a_site_that_holds_only_the_ones_of_a_one_two_coding_is_refused(study):
    replace_data(study, patients().eval("status = status + 1").eval("centre = status"))
    edit_site(study, lambda site: site.update(site_rows={"column": "centre", "value": 1}))
    assert "never guessed" in str(refusal(align, study))


def test_conversions_bins_and_codes_restore_the_clean_cohort(study):
    clean, _ = align(study)
    table = patients()
    replace_data(
        study,
        table.assign(
            size=(table["size"] / 10).round(3).fillna(-99),
            age=table.age - 100,
            time=table.time / 7,
            smoker=table.smoker + 1,
            grade=table.grade.map({"high": 5, "low": 10, "middle": 10.5}),
        ),
    )
    edit(study, lambda content: content["features"]["size"].update(unit="mm"))
    sources = {
        "size": {"column": "size", "unit": "cm", "missing": -99},
        "age": {"column": "age", "add": 100},
        "smoker": {"column": "smoker", "codes": {1: 0, 2: 1}},
        "grade": {"column": "grade", "bins": [5, 10]},
    }
    edit_site(
        study, lambda site: (site["columns"].update(sources), site["outcome"].update(time_unit="weeks"))
    )
    assert_same_patients(align(study)[0], clean)


def test_a_composite_endpoint_is_the_first_event(study):
    rows = [(1, 5, 1, 9), (0, 4, 1, 8), (0, 3, 0, 7), (1, 2, 0, 6)]
    outcome = pd.DataFrame(rows, columns=["recur", "rtime", "status", "time"])
    replace_data(study, patients().head(4).assign(**outcome))
    edit_site(study, lambda site: site.update(outcome=[{"event": "recur", "time": "rtime"}, site["outcome"]]))
    cohort, _ = align(study)
    assert list(zip(cohort.time, cohort.event, strict=True)) == [(2, 1), (5, 1), (7, 0), (8, 1)]


def test_a_lacking_level_is_no_missing_column_but_a_nearly_empty_one_is(study):
    table = patients().replace("high", "low")
    table.loc[3:, "marker"] = np.nan
    replace_data(study, table)
    cohort, inputs = align(study)
    assert cohort.features["grade"].levels == ("high", "low", "middle")
    assert cohort.sparse == ("marker",)
    assert inputs.matrix(table.drop(columns="marker")).shape == (80, 4)


def test_prediction_refuses_an_undeclared_level(study):
    _, inputs = align(study)
    for rows in (slice(10, 11), slice(8, 14), slice(None)):
        assert "undeclared level" in str(refusal(inputs.matrix, with_cells(grade="anaplastic")[rows]))


def test_rows_ascend_in_time_with_events_first():
    time, event = np.array([2.0, 0.0, -0.0, 2.0, 1e300, 0.5]), np.array([0, 0, 1, 1, 1, 0])
    cohort = Cohort.build({"a": Feature(type="number", range=(0, 9))}, {"a": np.arange(6.0)}, event, time)
    assert cohort.column("a").tolist() == [2, 1, 5, 3, 0, 4]


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("study.yaml", "horizons:", "horizon:", "Did you mean `horizons`?"),
        ("study.yaml", "range:", "rang:", "Did you mean `range`?"),
        ("study.yaml", "leave_out: []", "leave_out: [sizes]", "Did you mean `size`?"),
        ("study.yaml", "outcome: survival", "name: again", "line 6: `name` is given twice"),
        ("study.yaml", "sites: [north]", "sites: [north, ../up]", "cannot name"),
        ("study.yaml", "sites: [north]", "sites: [north, North]", "twice"),
        ("study.yaml", "format: 1", "format: 2", "upgrade"),
        ("study.yaml", "high, low", ", ".join(map(str, range(300))), "limit of 255"),
        ("study.yaml", "  age:", "\tage:", "never tabs"),
        ("sites/north.yaml", "min_cell:", "min_cells:", "Did you mean `min_cell`?"),
        ("sites/north.yaml", "  event:", "  evnt:", "Did you mean `event`?"),
        ("sites/north.yaml", "  age: age", "  agee: age", "Did you mean `age`?"),
        ("sites/north.yaml", "  age: age", "  age: time", "reads the outcome"),
        ("sites/north.yaml", "  age: age", "  age: {column: age, unit: cm}", "cannot be converted"),
        ("sites/north.yaml", "# confirmed: [time]", "confirmed: [tiem]", "Did you mean `time`?"),
    ],
)
def test_a_mistake_in_either_file_is_named(study, file, old, new, expected):
    path = study.parent / file
    path.write_text(path.read_text().replace(old, new))
    assert expected in str(refusal(align, study))


def test_yaml_keeps_codes_as_they_are_written(study):
    study.write_text(study.read_text().replace("high, low, middle", "no, yes, off, 010, 1:30, true"))
    assert load_study(study).features["grade"].levels == ("no", "yes", "off", "010", "1:30", "true")
    site = study.parent / "sites/north.yaml"
    site.write_text(
        site.read_text().replace("grade: grade", "grade: {column: grade, codes: {1: no, true: yes}}")
    )
    assert load_site_file(site).columns["grade"].codes == {"1": "no", "true": "yes"}


def test_a_feature_can_be_left_out_in_the_study_file_alone(study):
    edit(study, lambda content: content.update(leave_out=["size"]))
    assert list(align(study)[0].features) == ["age", "grade", "marker", "smoker"]


def test_the_reference_page_s_files_work_together(tmp_path):
    page = (Path(__file__).parents[2] / "docs/study-files.md").read_text()
    study, site = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    export = "patient,AGE,size_cm,positive_nodes,SEX,status,months\n1,60,2.3,3,2,Dead,12\n2,45,1,0,1,Lost,3\n"
    for name, text in {"study.yaml": study, "sites/north.yaml": site, "exports/north.csv": export}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    cohort, _ = align(tmp_path / "study.yaml")
    assert dict(zip(cohort.features, cohort.X[0], strict=True)) == {"age": 60, "large": 1, "size": 23}
    assert (cohort.time.tolist(), sum(cohort.excluded.values())) == ([365.25], 1)


def test_loading_the_yaml_files_imports_no_numerical_library():
    script = "import sys, federation.study.files; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
