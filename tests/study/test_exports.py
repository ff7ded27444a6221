"""Exports of registries and trials: what the event is, what a row is, and what may be published."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from federation.intake.drafting import Request, export_description
from federation.intake.levels import differ_by_a_slip
from federation.intake.unknown_codes import suspect_numbers
from federation.site.checking import check_study
from fedsurv.cli import app
from tests.study.exports import align, assert_same_patients, draft, edit_site, patients, refusal

pytestmark = pytest.mark.filterwarnings("error")

TABLE = patients()
DATED = {"time": (), "start": "first", "end": "last"}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return align(draft(tmp_path_factory.mktemp("clean"), {"north": TABLE}).study_path)[0]


def run(*arguments):
    """What a command prints, its error included."""
    result = CliRunner().invoke(app, list(map(str, arguments)))
    error = result.exception
    return result.output + (f"Error: {error}\n{error.private}" if error else "")


def answered(folder, table, options, asked):
    """The cohort after pasting the option that a question offers, which starts with `asked`."""
    table.to_csv(path := folder / "north.csv", index=False)
    printed = run("init", path, *options.split(), "--out", folder / "first")
    answer = shlex.split(re.search(f"`({asked}[^`]*)`", printed)[1])
    if answer[0] in options:
        options = re.sub(rf"{answer[0]} \S+", "", options)
    assert "Error" not in run("init", path, *options.split(), *answer, "--out", folder / "second")
    return align(folder / "second/study.yaml")[0]


def dated(form="%Y-%m-%d"):
    first = pd.Timestamp("1995-01-01") + pd.to_timedelta(np.arange(80) * 41, "D")
    last = first + pd.to_timedelta(TABLE.time.to_numpy(), "D")
    return TABLE.drop(columns="time").assign(first=first.strftime(form), last=last.strftime(form))


def visits(table=TABLE, each=3):
    return pd.concat([table.assign(visit=number, weight=table.age + number) for number in range(each)])


@pytest.mark.parametrize(
    "name", ["CNSR", "os_censored", "PFSCens", "alive", "event_free", "vital_status", "lebt"]
)
def test_a_flag_that_may_mean_censored_is_asked_about(clean, tmp_path, name):
    table = TABLE.drop(columns="status").assign(**{name: 1 - TABLE.status})
    assert_same_patients(answered(tmp_path, table, f"--event {name} --time time", "--event"), clean)
    edit_site(
        study := tmp_path / "second/study.yaml",
        lambda site: site.update(outcome={"event": name, "time": "time"}),
    )
    assert "may mean censored" in str(refusal(align, study))


def test_a_column_may_be_named_like_its_event(clean, tmp_path):
    table = TABLE.drop(columns="status").assign(Relapse=TABLE.status.map({0: "None seen", 1: "Relapse"}))
    assert_same_patients(
        align(draft(tmp_path, {"north": table}, event="Relapse=Relapse").study_path)[0], clean
    )


@pytest.mark.parametrize("named", ["to_death", "to_last_contact"])
def test_follow_up_split_over_two_columns_is_joined_and_nobody_is_dropped(clean, tmp_path, named):
    died = TABLE.status == 1
    contact = TABLE.time.mask(died, TABLE.time // 2).mask(died & (TABLE.age > 45))
    table = TABLE.drop(columns="time").assign(to_death=TABLE.time.where(died), to_last_contact=contact)
    assert_same_patients(answered(tmp_path, table, f"--event status --time {named}", "--time to"), clean)
    first = tmp_path / "first/study.yaml"
    assert "exclude_incomplete" not in run("check", first)
    edit_site(first, lambda site: site["outcome"].update(exclude_incomplete=True))
    assert "biases every result" in run("check", first)


def test_the_last_contact_never_stands_in_for_the_time_of_an_event(tmp_path):
    table = TABLE.assign(time=TABLE.time.where(TABLE.status == 1), contact=TABLE.time)
    table.loc[TABLE.status.idxmax(), "time"] = np.nan
    study = draft(tmp_path, {"north": table}, time=["contact", "time"]).study_path
    assert "`time` is missing, or holds a code declared as missing, in 1 row" in str(refusal(align, study))


@pytest.mark.parametrize(
    "table",
    [
        visits(),
        visits().sample(frac=1, random_state=0).rename(columns={"patient_id": "cases.submitter_id"}),
        visits().rename(columns={"patient_id": "Fall"}),
        visits(TABLE.assign(patient_id="Ann " + TABLE.patient_id), 6).rename(columns={"patient_id": "who"}),
        visits(TABLE.assign(patient_id=np.arange(80) * 7919 % 1000)).rename(columns={"patient_id": "x"}),
        pd.concat([TABLE, TABLE.head(1)]),
        pd.concat([TABLE.iloc[:, :6].assign(form="baseline"), TABLE.iloc[:, [0, 6, 7]].assign(form="end")]),
    ],
)
def test_a_patient_s_rows_are_read_as_one(clean, tmp_path, table):
    drafted = draft(tmp_path, {"north": table})
    assert (drafted.counts["north"].patients, drafted.counts["north"].events) == (80, TABLE.status.sum())
    assert_same_patients(align(drafted.study_path)[0], clean)
    edit_site(drafted.study_path, lambda site: [site.pop("id"), site.pop("merge_rows")])
    assert "`merge_rows: true`" in str(refusal(align, drafted.study_path))


def test_criteria_and_sites_recorded_in_one_of_a_patient_s_rows_hold_for_all(tmp_path):
    baseline = TABLE.iloc[:, :6].assign(centre=["north", "south"] * 40)
    study = draft(
        tmp_path, {"all": pd.concat([baseline, TABLE.iloc[:, [0, 6, 7]]])}, site_column="centre"
    ).study_path
    edit_site(study, lambda site: site.update(keep={"age": {"min": 50}}))
    cohort, north = align(study)[0], TABLE[::2]
    np.testing.assert_array_equal(cohort.time, np.sort(north.time[north.age >= 50]))
    assert list(cohort.excluded.values()) == [(north.age < 50).sum()]


def test_sites_may_number_their_patients_alike(tmp_path):
    table = TABLE.assign(centre=["north", "south"] * 40, patient_id=np.arange(80) // 2)
    assert len(align(draft(tmp_path, {"all": table}, site_column="centre").study_path)[0]) == 40


def test_rows_for_several_endpoints_ask_which(clean, tmp_path):
    table = pd.concat([TABLE.assign(PARAMCD="OS"), TABLE.assign(PARAMCD="PFS", time=TABLE.time // 2)])
    cohort = answered(tmp_path, table, "--event status --time time", "--keep")
    assert_same_patients(cohort, clean)
    assert not cohort.excluded


def test_intervals_of_follow_up_are_refused_without_an_offer_to_cut_them_short(tmp_path):
    table = visits().eval("time = time + 30 * visit").rename(columns={"patient_id": "Fall"})
    error = refusal(draft, tmp_path, {"north": table})
    assert "a row for each `visit`" in str(error)
    assert "keep" not in str(error) + error.private


def test_repeats_without_an_identifier_are_asked_about(tmp_path):
    study = draft(tmp_path, {"north": visits().drop(columns="patient_id")}).study_path
    assert "a patient may have several" in str(refusal(align, study))
    assert len(align(study, id=False)[0]) == 240


def test_times_that_follow_from_a_feature_are_no_repeats(tmp_path):
    table = patients(300).drop(columns="patient_id").assign(time=lambda rows: rows.time.clip(1, 365))
    on_age = draft(tmp_path, {"north": table.assign(born=table.age)}, age_scale="born").study_path
    assert len(align(on_age, id=None)[0]) == 300
    (folder := tmp_path / "copied").mkdir()
    copied = draft(folder, {"north": table.eval("time = age\nx = age")}, features="x").study_path
    assert len(align(copied, id=None)[0]) == 300


def test_a_patient_named_only_in_the_first_of_their_rows_is_asked_about(tmp_path):
    table = visits().assign(patient_id=lambda rows: rows.patient_id.where(rows.visit == 0))
    assert "`patient_id` is empty in 160 rows" in str(
        refusal(align, draft(tmp_path, {"north": table}).study_path)
    )


def test_drawn_numbers_name_patients_even_if_nothing_else_repeats_with_them(tmp_path):
    table = visits(TABLE.assign(patient_id=np.arange(80) * 7919 % 90_000))
    table = table.eval("time = time + visit\nage = age + visit").rename(columns={"patient_id": "LopNr"})
    assert "`LopNr` has a duplicate patient id" in str(refusal(draft, tmp_path, {"north": table}))


def test_a_flag_that_is_empty_for_the_censored_drops_nobody(clean, tmp_path):
    tables = {"north": TABLE.assign(status=TABLE.status.where(TABLE.status == 1))}
    message = str(refusal(align, draft(tmp_path, tables).study_path))
    assert "--censored ''" in message
    assert "exclude_incomplete" not in message
    (folder := tmp_path / "answered").mkdir()
    assert_same_patients(align(draft(folder, tables, event="status=1", censored=[""]).study_path)[0], clean)


def test_identifiers_dates_and_one_patient_s_levels_are_never_published(tmp_path):
    rng = np.random.default_rng(0)
    hidden = {
        "origin": TABLE.patient_id + "_diagnosis",
        "ptnum": rng.integers(0, 10**6, 80),
        "x1": np.sort(rng.choice(10**5, 80, replace=False)) + 5000,
        "x2": rng.choice(["2019-03-27", "2020-01-05", "none", "pending", "later"], 80),
        "x3": rng.choice([20190327, 20200105], 80),
        "x4": rng.choice(["Mar 2019", "Jan 2020"], 80),
        "x5": rng.choice(["Monday, 07 January 2019", "Friday, 10 January 2020"], 80),
        "x6": rng.choice(["2019年03月27日", "2020年01月05日"], 80),
        "x7": rng.choice(["2019-03-UN", "2020-01-UN"], 80),
        "x8": rng.choice(["27. März 2019", "5. Mai 2020"], 80),
        "x9": rng.choice([43551, 43835], 80),
        "x10": rng.choice(["Dr Ames", "Dr Bell"], 80),
        "hosp_no": np.arange(80) * 7919 % 90_000,
        "x11": (TABLE.time > 400).astype(int),
        "x12": TABLE.status * rng.integers(2005, 2018, 80),
        "RANDDT": rng.choice([21635, 21919], 80),
    }
    table = visits(TABLE.assign(**hidden, job=["astronaut", *np.resize(["nurse", "clerk"], 79)]), each=6)
    drafted = draft(tmp_path, {"north": table})
    assert list(drafted.study.features) == ["age", "size", "marker", "grade", "smoker", "job"]
    export_description(
        tmp_path / "north.csv", tmp_path / "sent.yaml", Request(event="status", time="time"), 5
    )
    public = drafted.study_path.read_text() + (tmp_path / "sent.yaml").read_text()
    assert not re.search("P0-|2019|2020|astronaut", public)


@pytest.mark.parametrize("name", ["days_to_enrollment", "time_at_entry"])
def test_the_time_of_entry_is_asked_about(tmp_path, name):
    table = TABLE.assign(time=TABLE.time + 3, **{name: TABLE.time // 3})
    cohort = answered(tmp_path, table, "--event status --time time", "--entry")
    np.testing.assert_array_equal(np.sort(cohort.entry), np.sort(table[name]))
    assert "delayed entry" in str(refusal(align, tmp_path / "first/study.yaml"))


def test_a_date_of_entry_is_asked_about(tmp_path):
    table = dated().assign(date_of_entry=dated()["last"].where(TABLE.age > 50, dated()["first"]))
    assert "delayed entry" in str(refusal(align, draft(tmp_path, {"north": table}, **DATED).study_path))


def test_a_mapped_column_that_gives_the_outcome_away_is_pointed_out(tmp_path):
    study = draft(tmp_path, {"north": TABLE.eval("x = time / 7")}, features="age,x").study_path
    assert "`x` gives the outcome away" in run("check", study)


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([0, 1] * 20 + [9], [9]),
        ([1, 2, 3, 4, 5] * 8 + [9] * 9, [9]),
        ([0, 2, 1, 5, 98, 99], [98, 99]),
        ([*range(60), 95, 97, *[98] * 9, *[99] * 9], [95, 97, 98, 99]),
        ([*range(40, 140), *[99] * 12], [99]),
        ([*range(0, 3000, 7), *[999] * 8], [999]),
        ([0.8, 1.2, 2.4, 1.6, 99.9], [99.9]),
        ([*range(18, 90), -1, -9], [-9, -1]),
        (list(range(30, 100)), []),
        ([95, 96, 97, 98, 99] * 10 + [88, 91, 93], []),
        ([-1, 0, 1] * 20, []),
        ([0, 0, 1, 3, 4, 9], []),
    ],
)
def test_codes_for_unknown_are_told_from_measurements(values, codes):
    assert suspect_numbers(np.array(values, dtype=float)) == codes


def test_honest_measurements_are_hardly_ever_asked_about():
    rng = np.random.default_rng(0)
    samples = [
        values.round()
        for size in (30, 300)
        for _ in range(100)
        for values in (
            rng.normal(75, 12, size),
            rng.exponential(300, size),
            rng.negative_binomial(1, 0.3, size),
        )
    ]
    assert sum(bool(suspect_numbers(values.astype(float))) for values in samples) <= 3


@pytest.mark.parametrize(("column", "code"), [("size", 999), ("smoker", 9), ("time", 99999)])
def test_a_code_for_unknown_stops_the_check_until_it_is_declared(tmp_path, column, code):
    coded = TABLE.assign(**{column: TABLE[column].mask(TABLE.index < 2, code)})
    coded.loc[7, "age"] = 9 if code == 9 else coded.age[7]
    if column == "time":
        coded.loc[:1, "status"] = np.nan
    cohort = answered(tmp_path, coded, "--event status --time time", "--missing")
    assert check_study(tmp_path / "first/study.yaml").problems.messages
    found = cohort.time if column == "time" else cohort.column(column)
    np.testing.assert_array_equal(np.sort(found[~np.isnan(found)]), np.sort(TABLE[column][2:].dropna()))
    assert not np.isnan(cohort.column("age")).any()


def test_a_code_among_binned_numbers_is_asked_about(tmp_path):
    classes = TABLE.assign(size=np.where(TABLE["size"] <= 20, "<=20", ">20"))
    coded = patients(seed=1).assign(size=lambda table: table["size"].mask(table.index < 3, 999))
    study = draft(tmp_path, {"south": classes, "north": coded}).study_path
    assert "--missing size=999" in refusal(align, study).private


def test_a_number_that_only_looks_like_a_code_can_be_declared_real(tmp_path):
    table = TABLE.assign(age=TABLE.age.mask(TABLE.index < 15, 99))
    assert answered(tmp_path, table, "--event status --time time", "--real").column("age").max() == 99


@pytest.mark.parametrize("day", ["9999-12-31", "1900-01-01", "0217-05-04", "2050-01-01", "0000-00-00"])
def test_a_date_that_stands_for_unknown_is_asked_about(tmp_path, day):
    table = dated()
    table.loc[TABLE.status == 0, "last"] = day
    assert (
        f"--missing last={day}"
        in refusal(align, draft(tmp_path, {"north": table}, **DATED).study_path).private
    )
    (folder := tmp_path / "declared").mkdir()
    study = draft(folder, {"north": table}, missing=f"last={day}", **DATED).study_path
    assert "closing_date" in str(refusal(align, study))
    edit_site(study, lambda site: site["outcome"].update(closing_date="2020-01-01"))
    until_closing = (pd.Timestamp("2020-01-01") - pd.to_datetime(table["first"])).dt.days
    expected = TABLE.time.where(TABLE.status == 1, until_closing)
    np.testing.assert_array_equal(align(study)[0].time, np.sort(expected))


@pytest.mark.parametrize("form", ["%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%Y:%H:%M:%S", "%m/%d/%Y %I:%M %p"])
def test_short_years_and_date_times(clean, tmp_path, form):
    assert_same_patients(align(draft(tmp_path, {"north": dated(form)}, **DATED).study_path)[0], clean)


@pytest.mark.parametrize("first_day", ["1899-12-30", "1960-01-01"])
def test_dates_as_serial_numbers(clean, tmp_path, first_day):
    table = dated()
    for name in ("first", "last"):
        table[name] = (pd.to_datetime(table[name]) - pd.Timestamp(first_day)).dt.days
    study = draft(tmp_path, {"north": table}, **DATED).study_path
    assert_same_patients(align(study)[0], clean)
    edit_site(study, lambda site: site["outcome"].update(closing_date="2020-01-01"))
    assert "no valid date" in str(refusal(align, study))


def test_doubtful_levels_are_pointed_out(tmp_path):
    south = patients(seed=1).replace({"grade": {"middle": "midlle", "low": "Not Reported"}})
    drafted = draft(tmp_path, {"north": TABLE, "south": south})
    for notes in (drafted.notes, check_study(drafted.study_path).notes):
        assert any("`middle` and `midlle`" in note for note in notes)
        assert any("--missing 'Not Reported'" in note for note in notes)


def test_a_rare_slip_is_not_hidden_among_other_levels(tmp_path):
    study = draft(tmp_path, {"north": TABLE.assign(grade=["midle", *TABLE.grade[1:]])}).study_path
    assert 'codes: {"midle": middle}' in refusal(align, study).private


@pytest.mark.parametrize(
    "pair", ["Stage II/Stage III", "Luminal A/Luminal B", "male/female", "ER+/ER-", "1.5/15"]
)
def test_levels_that_are_meant_to_differ_are_no_slip(pair):
    assert not differ_by_a_slip(*pair.split("/"))


def test_init_and_check_end_with_what_they_understood(tmp_path):
    visits().to_csv(path := tmp_path / "north.csv", index=False)
    drafting = run("init", path, "--event", "status", "--time", "time", "--out", tmp_path / "study")
    for printed in (drafting, run("check", tmp_path / "study")):
        assert re.search(rf"north +80 +{TABLE.status.sum()} +5 +{TABLE.time.median():g} days", printed)
        assert "Left out `weight`: it differs between a patient's rows." in printed
