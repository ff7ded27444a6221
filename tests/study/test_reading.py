"""A file as people really save it gives the same patients as a clean one, or says why not."""

import gzip
import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.intake import cells
from federation.intake.drafting import Request, draft_study
from federation.intake.inputs import Inputs
from federation.study.dictionary import Feature
from federation.study.mapping import Reading, Source
from tests.study.exports import align, assert_same_patients, draft, edit_site, patients, refusal


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return draft(tmp_path_factory.mktemp("clean"), {"north": patients()}).study_path


def csv(table, **options):
    return table.to_csv(index=False, **options)


def with_empty_rows(table):
    lines = csv(table).splitlines()
    return "\n".join([*lines[:4], "", ",,,,,,,", "  ", *lines[4:], ",,,,,,,", "", ""])


TEXTS = {
    "tabs": lambda table: csv(table, sep="\t"),
    "pipes": lambda table: csv(table, sep="|"),
    "semicolons": lambda table: csv(table, sep=";"),
    "decimal commas": lambda table: csv(table, sep=";", decimal=","),
    "quoted decimal commas": lambda table: csv(table, decimal=","),
    "tabs and decimal commas": lambda table: csv(table, sep="\t", decimal=","),
    "byte order mark": lambda table: "\ufeff" + csv(table),
    "carriage returns": lambda table: csv(table, lineterminator="\r"),
    "Windows line ends": lambda table: csv(table, lineterminator="\r\n"),
    "title": lambda table: 'Breast cancer, "final"\nstatus,checked\n\n' + csv(table),
    "comments": lambda table: "#id,age,size,marker,grade,smoker,status,time\n# x\n" + csv(table) + "# end\n",
    "sep line": lambda table: "sep=;\n" + csv(table, sep=";"),
    "empty rows": with_empty_rows,
    "trailing delimiter": lambda table: csv(table).replace("\n", ",\n"),
    "stray spaces": lambda table: csv(table).replace(",", " , "),
    "spaces": lambda table: csv(table, sep=" ", na_rep="NA"),
    "aligned columns": lambda table: table.to_string(index=False),
    "R's row names": lambda table: table.to_csv(sep=" ", na_rep="NA", index_label=False, quoting=2),
    "delimiter after the data rows": lambda table: csv(table).replace("\n", ",\n").replace(",\n", "\n", 1),
    "unused repeated header": lambda table: csv(table.assign(a="yes", b="no")).replace(",a,b", ",done,done"),
    "totals": lambda table: csv(table) + f"Total,{table.age.sum()},,,,,{table.status.sum()},\n",
    "full stops": lambda table: csv(table).replace("high", "high.", 1),
    "negatives in brackets": lambda table: re.sub(r",-([\d.]+)", r",(\1)", csv(table)),
    "minus signs behind": lambda table: re.sub(r",-([\d.]+)", r",\1-", csv(table)),
    "upper case": lambda table: csv(table).upper(),
    "all quoted": lambda table: csv(table, quoting=1),
    "shuffled": lambda table: csv(table.sample(frac=1, random_state=0).iloc[:, ::-1]),
    "true and false": lambda table: csv(table.astype({"status": bool})),
    "whole numbers with a point": lambda table: csv(table.astype({"status": float, "smoker": float})),
    **{
        f"missing as {spelled}": lambda table, spelled=spelled: csv(table, na_rep=spelled)
        for spelled in ("NA", "NULL", ".", "[Not Available]", "n/a", "'--")
    },
}
WRITERS = {
    "xlsx": lambda table, path: table.to_excel(path, index=False, startrow=2, startcol=1),
    "parquet": lambda table, path: table.set_index("patient_id").to_parquet(path),
    "dta": lambda table, path: table.astype({"grade": "category"}).to_stata(path, write_index=False),
    "sav": lambda table, path: pyreadstat.write_sav(table.fillna({"grade": ""}), str(path)),
    "xpt": lambda table, path: pyreadstat.write_xport(table.fillna({"grade": ""}), str(path)),
    "txt": lambda table, path: path.write_bytes(csv(table, sep="\t").encode("utf-8-sig")),
    "csv.gz": lambda table, path: path.write_bytes(gzip.compress(csv(table).encode())),
}


def assert_reads_as_clean(study, path):
    """Both under the clean file's site file, and when drafted afresh."""
    clean, inputs = align(study)
    assert_same_patients(align(study, data=path)[0], clean)
    drafted = draft_study([path], path.parent / "study", Request(event="status", time="time"))
    assert_same_patients(align(drafted.study_path)[0], clean)
    assert len(inputs.matrix(inputs.read(path))) == len(clean)


def test_a_clean_file_gives_what_pandas_reads(study):
    cohort, inputs = align(study)
    table = patients()
    X = inputs.matrix(inputs.read(study.parent.parent / "north.csv"))
    expected = table[list(inputs.features)].assign(grade=table.grade.map({"high": 0, "low": 1, "middle": 2}))
    np.testing.assert_array_equal(X, expected.to_numpy(dtype=float))
    np.testing.assert_array_equal(cohort.time, np.sort(table.time))
    assert cohort.event.sum() == table.status.sum()


@pytest.mark.parametrize("form", TEXTS)
def test_messy_text(study, tmp_path, form):
    (tmp_path / "north.csv").write_bytes(TEXTS[form](patients()).encode())
    assert_reads_as_clean(study, tmp_path / "north.csv")


@pytest.mark.parametrize("suffix", WRITERS)
def test_formats(study, tmp_path, suffix):
    WRITERS[suffix](patients(), tmp_path / f"north.{suffix}")
    assert_reads_as_clean(study, tmp_path / f"north.{suffix}")


def test_the_sheet_with_the_columns_is_found_and_two_are_not_guessed_between(study, tmp_path):
    path = tmp_path / "north.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame({"Read me": ["exported in May"]}).to_excel(workbook, sheet_name="notes")
        patients().to_excel(workbook, sheet_name="2023", index=False)
    assert len(align(study, data=path)[0]) == 80
    with pd.ExcelWriter(path, mode="a") as workbook:
        patients().head(30).to_excel(workbook, sheet_name="2024", index=False)
    assert "`sheet`" in str(refusal(align, study, data=path))
    assert len(align(study, data=path, reading=Reading(sheet="2024"))[0]) == 30


def test_another_code_page_is_pointed_out_and_can_be_declared(tmp_path):
    path = tmp_path / "north.csv"
    path.write_bytes(csv(patients().assign(town=["Łódź", "Kraków"] * 40)).encode("cp1250"))
    for encoding in (None, "cp1250"):
        request = Request(event="status", time="time", reading={"encoding": encoding})
        drafted = draft_study([path], tmp_path / str(encoding), request)
        assert any("--encoding" in note for note in drafted.notes) == (encoding is None)
    assert drafted.study.features["town"].levels == ("Kraków", "Łódź")


@pytest.mark.parametrize(("delimiter", "mark"), [(",", ","), (";", ".")])
def test_a_mark_that_may_group_thousands_must_be_declared(study, tmp_path, delimiter, mark):
    table, path = patients(), tmp_path / "north.csv"
    grouped = table.assign(time=[f"{time:,.0f}".replace(",", mark) for time in table.time])
    path.write_text(csv(grouped, sep=delimiter, decimal="." if mark == "," else ","))
    assert "may group thousands" in str(refusal(align, study, data=path))
    assert_same_patients(align(study, data=path, reading=Reading(thousands=mark))[0], align(study)[0])
    request = Request(event="status", time="time")
    assert_same_patients(
        align(draft_study([path], tmp_path / "shown", request).study_path)[0], align(study)[0]
    )
    path.write_text(csv(grouped.drop(columns=["size", "marker"]), sep=delimiter))
    assert "may group thousands" in str(refusal(draft_study, [path], tmp_path / "unshown", request))


def test_a_long_file_keeps_each_row_whole_and_shows_one_repeat(study, tmp_path):
    table, path = patients().sample(70_000, replace=True, random_state=0), tmp_path / "north.csv"
    table = table.assign(patient_id=[f"p{row}" for row in range(70_000)], time=np.arange(70_000.0)[::-1] / 7)
    path.write_text(csv(table))
    np.testing.assert_array_equal(align(study, data=path)[0].column("age"), table.age[::-1])
    path.write_text(csv(table).replace("p69999,", " P3,"))
    assert "duplicate patient id" in str(refusal(align, study, data=path))


def test_a_last_patient_is_no_row_of_totals(tmp_path):
    table = (
        patients().assign(patient_id=["Partial"] * 79 + ["Total"]).rename(columns={"patient_id": "surgery"})
    )
    assert len(align(draft(tmp_path, {"north": table}).study_path)[0]) == 80


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (csv(patients()).replace("marker", "age"), "duplicate column"),
        (csv(patients()) + "Total,80\n", "number of cells"),
        (csv(patients().assign(note="x")).replace(",x\n", ',"x\n', 1), "unclosed quote"),
        ("", "empty"),
        (csv(patients().head(0)), "no patient"),
        (csv(patients(), header=False), "`status` is missing"),
    ],
)
def test_a_broken_file_is_refused_without_quoting_it(study, tmp_path, content, cause):
    (tmp_path / "north.csv").write_text(content)
    message = str(refusal(align, study, data=tmp_path / "north.csv"))
    assert cause in message
    assert "P0-" not in message


def dated(table, form):
    start = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.arange(len(table)) * 7, "D")
    end = start + pd.to_timedelta(table.time.to_numpy(), "D")
    return table.drop(columns="time").assign(first=start.strftime(form), last=end.strftime(form))


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d%b%Y", "%B %d, %Y", "%Y%m%d"])
def test_follow_up_as_two_dates(study, tmp_path, form):
    drafted = draft(tmp_path, {"north": dated(patients(), form)}, time=(), start="first", end="last")
    assert_same_patients(align(drafted.study_path)[0], align(study)[0])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta"])
def test_follow_up_as_typed_dates(study, tmp_path, suffix):
    table = dated(patients(), "%Y-%m-%d").astype({"first": "datetime64[s]", "last": "datetime64[s]"})
    WRITERS[suffix](table, path := tmp_path / f"north.{suffix}")
    drafted = draft_study([path], tmp_path / "study", Request(event="status", start="first", end="last"))
    assert_same_patients(align(drafted.study_path)[0], align(study)[0])


def test_an_ambiguous_date_order_is_asked_for(tmp_path):
    table = patients().drop(columns="time").assign(first="01/02/2020", last="01/03/2020")
    options = {"time": (), "start": "first", "end": "last"}
    assert "date_order" in str(refusal(draft, tmp_path, {"north": table}, **options))
    path = draft(tmp_path, {"north": table}, reading={"date_order": "day-first"}, **options).study_path
    assert set(align(path)[0].time) == {29}
    edit_site(path, lambda site: site["reading"].update(date_order="month-first"))
    assert set(align(path)[0].time) == {1}


INPUTS = Inputs(
    site="north",
    features={
        "dose": Feature(type="number", range=(-1e4, 1e4)),
        "region": Feature(type="category", levels=("NA", "-", "1", "2.5", "true", "2020-01-01")),
        "size": Feature(type="category", levels=("small", "large")),
    },
    sources={"size": Source(column="size", bins=(20,), multiply=10, missing=("-99",))},
)
ROWS = st.tuples(
    st.sampled_from(["1", "6,044", "2,5", "0,1", "", "NULL", " 7 ", "1e3", "1 234,5"]),
    st.sampled_from(["NA", "na", "-", "01", "1.0", "2,5", "TRUE", "", "2020-01-01"]),
    st.sampled_from(["2", "2,1", "-99", "."]),
)


@given(st.lists(ROWS, min_size=1, max_size=24))
def test_a_row_is_read_alike_whatever_the_other_rows(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "rows.csv"

    def matrix(chosen):
        path.write_text("\n".join(map(";".join, [("dose", "region", "size"), *chosen])))
        return INPUTS.matrix(INPUTS.read(path))

    alone = {row: matrix([row])[0] for row in set(rows[:6])}
    together = matrix(rows)
    assert len(together) == len(rows)
    np.testing.assert_array_equal(together[:6], [alone[row] for row in rows[:6]])


def test_a_patient_of_whom_nothing_is_known_keeps_a_row(tmp_path):
    (tmp_path / "new.csv").write_text("dose,region,size\n1,NA,2\nNA,,NA\n\n3,-,2.1\n")
    table = INPUTS.read(tmp_path / "new.csv")
    assert list(table.index) == [2, 3, 5]
    np.testing.assert_array_equal(INPUTS.matrix(table), [[1, 0, 0], [np.nan] * 3, [3, 1, 1]])


def test_inputs_survive_a_model_file_and_hold_no_path(study):
    inputs = align(study)[1]
    text = inputs.model_dump_json()
    assert "north.csv" not in text
    np.testing.assert_array_equal(
        Inputs.model_validate_json(text).matrix(patients()), inputs.matrix(patients())
    )


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_survives_either_decimal_mark(value):
    assert cells.number(repr(value)).value == cells.number(repr(value).replace(".", ",")).value == value
