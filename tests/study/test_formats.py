"""One cohort gives the same table in every format and dialect, and a file past a limit is refused."""

import datetime as dt
import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pyreadstat
import pytest
import xlwt
from hypothesis import given, settings
from hypothesis import strategies as st
from pyxlsbwriter import XlsbWriter

from federation.intake import layout, typed_files
from federation.intake.drafting import Request, draft_study
from federation.intake.inputs import Inputs
from federation.study.dictionary import Feature
from federation.study.limits import MAX_CELL_CHARACTERS, MAX_COLUMNS, MAX_ROWS, MAX_WORKBOOK_BYTES
from federation.study.mapping import Source
from tests.study.exports import align, assert_same_patients, draft, patients, refusal

TOWNS = ("Malmö", "São Paulo", "a, b; c", 'the "old" one')
FEATURES = {
    "count": Feature(type="number", range=(-1e4, 1e4)),
    "dose": Feature(type="number", range=(-1e4, 1e4)),
    "town": Feature(type="category", levels=TOWNS),
}


def rows_of(table):
    return [list(table), *table.astype(object).where(table.notna(), None).values.tolist()]


def write_xls(table, path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("patients")
    for row, found in enumerate(rows_of(table)):
        for column, cell in enumerate(found):
            sheet.write(row, column, cell)
    workbook.save(path)


def write_xlsb(table, path):
    with XlsbWriter(str(path)) as writer:
        writer.add_sheet("patients")
        writer.write_sheet(rows_of(table))


def write_labelled(write):
    def writer(table, path):
        codes = table.town.map({town: code for code, town in enumerate(TOWNS)}).astype(float)
        write(table.assign(town=codes), str(path), variable_value_labels={"town": dict(enumerate(TOWNS))})

    return writer


def single(table):
    return table.astype({"dose": "float32", "town": "category"})


TYPED = {
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "xlsm": lambda table, path: table.to_excel(path, index=False),
    "ods": lambda table, path: table.to_excel(path, index=False, engine="odf"),
    "xls": write_xls,
    "xlsb": write_xlsb,
    "parquet": lambda table, path: table.to_parquet(path),
    "32.parquet": lambda table, path: single(table).to_parquet(path),
    "32.dta": lambda table, path: single(table).to_stata(path, version=118),
    "labelled.dta": write_labelled(pyreadstat.write_dta),
    "labelled.sav": write_labelled(pyreadstat.write_sav),
    "zsav": lambda table, path: pyreadstat.write_sav(table.fillna({"town": ""}), str(path), compress=True),
    "xpt": lambda table, path: pyreadstat.write_xport(table.fillna({"town": ""}), str(path)),
}


def cohort(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 40)
    table = pd.DataFrame(
        {
            "count": rng.integers(-50, 5000, size),
            "dose": rng.normal(0, 300, size).round(2),
            "town": rng.choice(TOWNS, size),
        }
    )
    return table.mask((rng.random(table.shape) < 0.2) & [False, True, True])


def assert_read_back(table, path):
    inputs = Inputs(site="north", features=FEATURES)
    expected = table.assign(town=table.town.map({town: code for code, town in enumerate(TOWNS)}))
    np.testing.assert_array_equal(inputs.matrix(inputs.read(path)), expected.to_numpy(dtype=float))


@pytest.mark.parametrize("suffix", TYPED)
@settings(derandomize=True, max_examples=5, deadline=None)
@given(st.integers(0, 1000))
def test_every_format_gives_the_table_back(tmp_path_factory, suffix, seed):
    TYPED[suffix](cohort(seed), path := tmp_path_factory.getbasetemp() / f"cohort.{suffix}")
    assert_read_back(cohort(seed), path)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    seed=st.integers(0, 1000),
    dialect=st.fixed_dictionaries(
        {
            "sep": st.sampled_from(",;\t| "),
            "decimal": st.sampled_from(".,"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
            "na_rep": st.sampled_from(["NA", ".", "'--"]),
            "quoting": st.sampled_from([0, 1, 2]),
            "index": st.booleans(),
            "index_label": st.sampled_from([None, False]),
        }
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    title=st.sampled_from(["", "Exported in May, by town\n\n"]),
    suffix=st.sampled_from(["csv", "txt.gz"]),
)
def test_every_dialect_gives_the_table_back(tmp_path_factory, seed, dialect, encoding, title, suffix):
    content = (title + cohort(seed).to_csv(**dialect)).encode(encoding)
    path = tmp_path_factory.getbasetemp() / f"cohort.{suffix}"
    path.write_bytes(gzip.compress(content) if suffix.endswith("gz") else content)
    assert_read_back(cohort(seed), path)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return draft(tmp_path_factory.mktemp("clean"), {"north": patients()}).study_path


def drafted(path, **options):
    request = Request(**{"event": "status", "time": "time"} | options)
    return draft_study([path], path.parent / "study", request)


def test_sas7bdat(study):
    """No Python package writes it. It holds `patients()`, from `readstat patients.dta patients.sas7bdat`."""
    path = Path(__file__).with_name("files") / "patients.sas7bdat"
    assert_same_patients(align(study, data=path)[0], align(study)[0])


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_labels_on_some_numbers_leave_them_numbers(study, tmp_path, write):
    labels = {"age": {89: "89 or older", 30: "None"}, "status": {0: "in follow-up", 1: "Died"}}
    path = tmp_path / f"north.{write.__name__[-3:]}"
    write(patients().fillna({"grade": ""}), str(path), variable_value_labels=labels)
    assert_same_patients(align(drafted(path).study_path)[0], align(study)[0])


@pytest.mark.parametrize("event", ["status=2", "status=dead"])
def test_a_labelled_event_is_named_by_its_code_or_its_label(study, tmp_path, event):
    table = patients().fillna({"grade": ""}).eval("status = status + 1")
    labels = {"status": {1: "alive", 2: "dead"}}
    pyreadstat.write_dta(table, str(path := tmp_path / "north.dta"), variable_value_labels=labels)
    assert_same_patients(align(drafted(path, event=event).study_path)[0], align(study)[0])


def test_a_one_labelled_as_no_event_is_asked_about(tmp_path):
    labels = {"status": {0: "verstorben", 1: "lebt"}, "age": {89: "not recorded"}}
    table = patients().fillna({"grade": ""})
    pyreadstat.write_sav(table, str(path := tmp_path / "north.sav"), variable_value_labels=labels)
    assert "`--event status=0`" in str(refusal(drafted, path))
    assert "--missing age=89" in refusal(align, drafted(path, event="status=0").study_path).private


def test_a_32_bit_number_matches_a_code_and_a_cut(tmp_path):
    pd.DataFrame({"dose": np.array([1.2, 1.3, 99.9], dtype="float32")}).to_stata(path := tmp_path / "new.dta")
    inputs = Inputs(
        site="north",
        features={"dose": Feature(type="category", levels=("low", "high"))},
        sources={"dose": Source(column="dose", bins=(1.2,), missing=("99.9",))},
    )
    np.testing.assert_array_equal(inputs.matrix(inputs.read(path))[:, 0], [0, 1, np.nan])


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "sav"])
def test_a_duration_is_read_in_its_own_unit(study, tmp_path, suffix):
    table, path = patients().fillna({"grade": ""}), tmp_path / f"north.{suffix}"
    if suffix == "sav":
        pyreadstat.write_sav(
            table.eval("time = time * 86400"), str(path), variable_format={"time": "DTIME13"}
        )
    elif suffix == "parquet":
        table.assign(time=pd.to_timedelta(table.time, "D")).to_parquet(path)
    else:
        workbook = openpyxl.Workbook()
        for row in rows_of(table.assign(time=[dt.timedelta(days) for days in table.time])):
            workbook.active.append(row)
        workbook.save(path)
    in_weeks = align(drafted(path, time_unit="weeks").study_path)[0]
    np.testing.assert_allclose(in_weeks.time * 7, align(study)[0].time)


@pytest.mark.parametrize(
    ("write", "form", "per_day"),
    [
        (pyreadstat.write_dta, "%tdDD/NN/CCYY", 1),
        (pyreadstat.write_dta, "%tcCCYY-NN-DD_HH:MM", 86_400_000),
        (pyreadstat.write_xport, "WORDDATE18", 1),
        (pyreadstat.write_xport, "DATETIME20", 86_400),
    ],
)
def test_dates_in_any_display_format_are_dates(study, tmp_path, write, form, per_day):
    first = 19_000.0 + 3 * np.arange(80)
    days = {"first": first, "last": first + patients().time, "seen": first // 50 * 50}
    table = patients().drop(columns="time").fillna({"grade": ""}).join(pd.DataFrame(days) * per_day)
    path = tmp_path / ("north.dta" if write is pyreadstat.write_dta else "north.xpt")
    write(table, str(path), variable_format=dict.fromkeys(days, form))
    found = drafted(path, time=(), start="first", end="last")
    assert found.left_out["seen"] == "holds dates"
    assert_same_patients(align(found.study_path)[0], align(study)[0])


def test_months_counted_by_stata_are_dates(tmp_path):
    table = patients().assign(seen=pd.date_range("2001-01-01", periods=80, freq="MS")[::-1])
    table.to_stata(path := tmp_path / "north.dta", convert_dates={"seen": "tm"}, write_index=False)
    drafted = draft_study([path], tmp_path / "study", Request(event="status", time="time"))
    assert drafted.left_out["seen"] == "holds dates"


def test_text_in_a_workbook_has_no_usual_decimal_mark(tmp_path):
    table = patients().assign(time=[f"{time:,.0f}".replace(",", ".") for time in patients().time])
    table.to_excel(path := tmp_path / "north.xlsx", index=False)
    assert "may group thousands" in str(refusal(drafted, path))


def many_rows(path):
    with gzip.open(path, "wb", compresslevel=1) as file:
        file.write(b"time,status" + b",x" * 18 + b"\n")
        for _ in range(10):
            file.write((b"5,1" + b",0" * 18 + b"\n") * (MAX_ROWS // 10))
        file.write(b"5,1" + b",0" * 18 + b"\n")


def large_workbook(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for part in range(MAX_WORKBOOK_BYTES // 2**24 + 1):
            archive.writestr(f"xl/worksheets/sheet{part}.xml", b" " * 2**24)


def stray_cell(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["time", "status"])
    workbook.active["XFD1048576"] = 1
    workbook.save(path)


def long_shared_text(path):
    notes = pa.DictionaryArray.from_arrays(
        np.zeros(10_000, dtype=np.int32), ["x" * (MAX_CELL_CHARACTERS + 1)]
    )
    pyarrow.parquet.write_table(pa.table({"note": notes}), path, store_schema=False)


TOO_LARGE = {
    "rows.csv.gz": many_rows,
    "columns.csv": lambda path: path.write_text("time,status" + ",x" * MAX_COLUMNS + "\n"),
    "cell.csv": lambda path: path.write_text(f"time,status,x\n5,1,{'x' * (MAX_CELL_CHARACTERS + 1)}\n"),
    "quote.csv": lambda path: path.write_text('time,status,x\n5,1,"' + "x" * 30 * MAX_CELL_CHARACTERS),
    "rows.parquet": lambda path: pyarrow.parquet.write_table(pa.table({"x": pa.nulls(MAX_ROWS + 1)}), path),
    "cell.parquet": long_shared_text,
    "unpacked.xlsx": large_workbook,
    "stray.xlsx": stray_cell,
}
UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from federation.errors import InputError
from federation.intake.tables import read_table
from federation.study.mapping import Reading
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**29, 3 * 2**29))
for name in sys.argv[1:]:
    try:
        read_table(Path(name), Reading(), ["time", "status"])
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_files_past_a_limit_are_refused_under_a_cap_on_memory(tmp_path):
    for name, write in TOO_LARGE.items():
        write(tmp_path / name)
    command = [sys.executable, "-c", UNDER_A_CAP, *(tmp_path / name for name in TOO_LARGE)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    refused = [line.partition(":")[0] for line in done.stdout.splitlines() if "limit" in line]
    assert refused == list(TOO_LARGE), done.stdout + done.stderr


def test_the_other_limits(study, tmp_path, monkeypatch):
    patients().to_excel(path := tmp_path / "north.xlsx")
    for module, limit in ((layout, "DATA_BYTES"), (layout, "CELLS"), (typed_files, "WORKBOOK_CELLS")):
        with monkeypatch.context() as patch:
            patch.setattr(module, f"MAX_{limit}", 100)
            assert "limit" in str(refusal(align, study, data=path))
