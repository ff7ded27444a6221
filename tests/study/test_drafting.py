"""`init`, `describe` and `check`."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from federation.intake.drafting import Request, draft_study, export_description
from federation.intake.ranges import number_feature
from federation.site.checking import check_study
from federation.study.files import load_site_file, load_study
from fedsurv.cli import app
from tests.study.exports import align, assert_same_patients, draft, edit, edit_site, patients, refusal


def problems(study_path):
    return "\n".join(check_study(study_path).problems.messages)


def test_differently_exported_columns_are_matched_and_harmonised(tmp_path):
    north = patients().rename(columns={"size": "size_mm"}).assign(sex=["male", "female"] * 40)
    south = patients(seed=1).assign(sex=["male", "female"] * 40)
    exported = pd.DataFrame(
        {
            "AGE_AT_DIAGNOSIS": south.age,
            "Tumour size (cm)": (south["size"] / 10).round(3),
            "Marker": south.marker,
            "GRADE": south.grade.str.upper(),
            "smoker": south.smoker.map({0: "no", 1: "yes"}),
            "Gender": south.sex.str[0].str.upper(),
            "vital": south.status.map({0: "Alive", 1: "Dead"}),
            "fu_years": south.time / 365.25,
        }
    )
    options = {"event": ["status", "vital=dead"], "time": ["time", "fu_years"], "time_unit": "days"}
    drafted = draft(tmp_path, {"north": north, "south": exported}, **options)
    (tmp_path / "alike").mkdir()
    alike = draft(tmp_path / "alike", {"north": north, "south": south.rename(columns={"size": "size_mm"})})
    assert_same_patients(align(drafted.study_path, "south")[0], align(alike.study_path, "south")[0])
    assert any("Matched" in note and "Gender" in note for note in drafted.notes)


def test_close_names_are_proposed_but_not_joined(tmp_path):
    south = patients(seed=1).rename(columns={"marker": "markers2", "size": "sizes"})
    drafted = draft(tmp_path, {"north": patients(), "south": south})
    assert {"size", "sizes", "marker", "markers2"} <= drafted.study.features.keys()
    assert ["`sizes`" in note for note in drafted.notes if "may be the same" in note] == [True]


@pytest.mark.parametrize("codes", [{0: "current", 1: "never"}, {0: 1, 1: 2}])
def test_codes_that_could_mean_either_level_are_not_guessed(tmp_path, codes):
    south = patients(seed=1)
    drafted = draft(tmp_path, {"north": patients(), "south": south.assign(smoker=south.smoker.map(codes))})
    holders = [site for site in ("north", "south") if "smoker" in align(drafted.study_path, site)[0].features]
    assert len(holders) == 1
    assert any("without guessing" in note for note in drafted.notes)


def test_a_number_is_binned_into_another_file_s_classes(tmp_path):
    north, south = patients(), patients(seed=1).assign(size=[20, 20.5, 50, 51] * 20)
    north["size"] = pd.cut(north["size"], [0, 20, 30, 999], labels=["<=20", "20-50", ">50"])
    cohort, _ = align(draft(tmp_path, {"north": north, "south": south}).study_path, "south")
    assert cohort.features["size"].levels == ("<=20", "20-50", ">50")
    assert np.bincount(cohort.column("size").astype(int)).tolist() == [20, 40, 20]


def test_identifiers_and_columns_that_give_the_outcome_away_are_left_out(tmp_path):
    table = patients()
    extra = {
        "row": np.arange(1, 81),
        "barcode": [f"X{n * 7919}" for n in range(80)],
        "seen": "2020-01-01",
        "remark": [f"remark number {n}" for n in range(80)],
        "state": table.status.map({0: "well", 1: "gone"}),
        "cause": np.where(table.status, ["heart", "lung"] * 40, None),
        "observed": table.time / 30.4,
        "relapse": [0, 1] * 40,
    }
    drafted = draft(tmp_path, {"north": table.assign(**extra)})
    assert list(drafted.study.features) == ["age", "size", "marker", "grade", "smoker"]
    reasons = drafted.left_out
    assert reasons.keys() == {"patient_id", *extra}
    assert {name for name in reasons if "outcome" in reasons[name]} == {
        "state",
        "cause",
        "observed",
        "relapse",
    }


@pytest.mark.parametrize(
    ("codes", "event", "cause"),
    [
        ([1, 2], "status", "never guessed"),
        (["Alive", "Dead"], "status", "never guessed"),
        ([0, 1, 1, 2], "status=1", "--competing"),
        (["Alive", "Dead"], "status=Deceased", "never holds Deceased"),
        ([0], "status=1", "Nobody has the event"),
    ],
)
def test_event_codes_are_never_guessed(tmp_path, codes, event, cause):
    table = patients().assign(status=np.resize(codes, 80))
    assert cause in str(refusal(draft, tmp_path, {"north": table}, event=event))
    assert not (tmp_path / "study").exists()


def test_a_one_that_means_different_things_in_two_files_is_refused(tmp_path):
    south = patients(seed=1)
    tables = {"north": patients(), "south": south.assign(status=south.status + 1)}
    assert "coded differently" in str(refusal(draft, tmp_path, tables, event="status=1"))
    drafted = draft(tmp_path, tables, event=["status=2", "status=1"])
    assert align(drafted.study_path, "south")[0].event.sum() == south.status.sum()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.assign(start=table.time // 3), "delayed entry"),
        (lambda table: pd.concat([table, table.head(1).assign(age=31)]), "duplicate patient id"),
        (lambda table: table.drop(columns="patient_id").assign(nr=[*range(1001, 1080), 1005]), "duplicate"),
        (lambda table: table.fillna({"size": -99}), "outside the declared range"),
        (lambda table: table.assign(age=table.age.astype(str).replace("30", "thirty") + " y"), "no number"),
        (lambda table: table.assign(smoker=["maybe", *table.smoker[1:]]), "undeclared level"),
    ],
)
def test_a_draft_does_not_paper_over_bad_data(tmp_path, change, cause):
    assert cause in problems(draft(tmp_path, {"north": change(patients())}).study_path)


def test_a_declared_missing_code_gives_the_clean_study(tmp_path):
    (tmp_path / "clean").mkdir()
    clean = draft(tmp_path / "clean", {"north": patients()})
    coded = draft(
        tmp_path, {"north": patients().fillna({"size": -99, "grade": "-99"})}, reading={"missing": -99}
    )
    assert coded.study.features == clean.study.features
    assert_same_patients(align(coded.study_path)[0], align(clean.study_path)[0])


def marked(seed):
    table = patients(seed=seed)
    table.loc[0, ["size", "grade", "time"]] = 77.7731, "rare-tumour", 4321.987
    return table


def test_the_public_files_hold_no_patient_s_value(tmp_path):
    drafted = draft(tmp_path, {"north": marked(0)})
    export_description(
        tmp_path / "north.csv", tmp_path / "north.yaml", Request(event="status", time="time"), 5
    )
    for path in (drafted.study_path, tmp_path / "north.yaml"):
        assert not re.search(rf"77\.7|rare-tumour|4321|P0-|{tmp_path.name}", path.read_text())
    assert drafted.study.features["grade"].levels == ("high", "low", "middle", "other")
    assert not problems(drafted.study_path)


@pytest.mark.parametrize(
    ("codes", "event", "header"), [([0, 1], "1", False), (["alive", "dead"], "dead=dead", True)]
)
def test_a_patient_s_row_is_never_taken_for_the_header(tmp_path, codes, event, header):
    table = patients().assign(status=codes * 40).drop(columns="smoker")
    table.to_csv(tmp_path / "north.csv", index=False, header=header)
    error = refusal(draft_study, [tmp_path / "north.csv"], tmp_path / "study", Request(event=event))
    assert "no header" in str(error)


def test_descriptions_draft_the_same_study_as_the_files(tmp_path):
    together = draft(tmp_path, {"north": patients(), "south": patients(seed=1).drop(columns="age")})
    request = Request(event="status", time="time")
    for site in ("north", "south"):
        export_description(tmp_path / f"{site}.csv", tmp_path / f"{site}.yaml", request, 5)
    apart = draft_study([tmp_path / "north.yaml", tmp_path / "south.yaml"], tmp_path / "far/study", Request())
    assert apart.study_path.read_text() == together.study_path.read_text()
    (tmp_path / "south.csv").rename(tmp_path / "far/study/south.csv")
    (tmp_path / "far/study/sites/north.yaml").unlink()
    checked = check_study(apart.study_path)
    assert not checked.problems.messages
    assert list(checked.sites) == ["south"]
    assert "No site file is here for north" in checked.notes[-1]


def test_anonymised_names_stay_in_the_site_files(tmp_path):
    tables = {"north": patients(), "south": patients(seed=1)}
    drafted = draft(tmp_path, tables, anonymise=True, treatment="smoker", target="north")
    assert not re.search(r"\b(age|size|marker|grade|smoker|middle)\b", drafted.study_path.read_text())
    assert drafted.study.analyses["causal"]["treated"] == "level_2"
    assert not problems(drafted.study_path)
    _, inputs = align(drafted.study_path)
    np.testing.assert_array_equal(inputs.only(["feature_5"]).matrix(patients())[:, 0], patients().smoker)


@pytest.mark.parametrize(
    ("arms", "declared", "treated"),
    [(["A", "B"], None, "B"), (["A", "B"], "a", "A"), (["aspirin", "placebo"], None, "aspirin")],
)
def test_a_drafted_comparison_runs_as_it_is(tmp_path, arms, declared, treated):
    tables = {"north": patients().assign(arm=arms * 40)}
    drafted = draft(tmp_path, tables, treatment="arm", target="north", features="age", treated=declared)
    causal = drafted.study.analyses["causal"]
    assert (causal["treated"], causal["confounders"]) == (treated, ["age"])
    assert any("B against A" in note for note in drafted.notes) == (treated == "B")
    assert not problems(drafted.study_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.assign(status=table.status * table.smoker), "control arm has too few events"),
        (lambda table: table.assign(time=table.time / 4), "past its follow-up"),
        (lambda table: table.assign(smoker=(table.age > 60) * 1), "positivity fails"),
        (lambda table: table.assign(age=None), "does not record `age`"),
    ],
)
def test_check_tries_the_causal_target(tmp_path, change, cause):
    study = draft(tmp_path, {"north": patients(200)}, treatment="smoker", target="north").study_path
    change(patients(200)).to_csv(tmp_path / "north.csv", index=False)
    assert cause in problems(study)


def test_a_comparison_in_all_sites_adjusts_for_what_they_all_record(tmp_path):
    tables = {"north": patients(200), "south": patients(200).drop(columns="age")}
    drafted = draft(tmp_path, tables, treatment="smoker", target="*")
    causal = drafted.study.analyses["causal"]
    assert causal["target"] == "*" and causal["confounders"] and "age" not in causal["confounders"]
    assert not problems(drafted.study_path)


def test_the_target_is_found_among_sites_with_one_safe_name(tmp_path):
    tables = {"all": patients().assign(centre=["St Mary", "St/Mary"] * 40)}
    drafted = draft(tmp_path, tables, site_column="centre", treatment="smoker", target="St/Mary")
    target = drafted.study.analyses["causal"]["target"]
    assert load_site_file(tmp_path / f"study/sites/{target}.yaml").site_rows.value == ("St/Mary",)


@pytest.mark.parametrize("count", [1, 3, 7])
def test_a_tiny_file_takes_the_features_of_the_others(tmp_path, count):
    north = patients().assign(stage=["1", "2", "3", "3a"] * 20)
    tiny = north[6 : 6 + count].replace({"stage": {"3a": "3"}})
    exported = tiny.assign(smoker=tiny.smoker == 1, grade=tiny.grade.str.upper())
    study = draft(tmp_path, {"tiny": exported, "north": north}, features="age,grade,smoker,stage").study_path
    cohort, inputs = align(study, "tiny")
    assert list(cohort.features) == ["age", "grade", "smoker", "stage"]
    np.testing.assert_array_equal(inputs.matrix(exported), align(study)[1].matrix(tiny))


def test_a_site_that_has_just_begun_shortens_no_horizon_and_has_no_other_unit(tmp_path):
    begun = patients(seed=1).assign(status=0, time=np.arange(80) % 40)
    drafted = draft(tmp_path, {"north": patients(), "begun": begun})
    assert drafted.study.horizons[-1] > 1000
    assert not problems(drafted.study_path)


def test_a_strong_predictor_that_separates_a_small_file_is_kept(tmp_path):
    small = patients(30, seed=1).eval("status = marker > marker.median()")
    assert "marker" in draft(tmp_path, {"north": patients(), "small": small}).study.features


def test_follow_up_is_no_predictor_of_a_binary_outcome(tmp_path):
    assert "time" not in draft(tmp_path, {"north": patients()}, time=()).study.features


def test_one_and_true_name_the_same_event(tmp_path):
    tables = {"north": patients().astype({"status": bool}), "south": patients()}
    study = draft(tmp_path, tables, event="status=1").study_path
    assert_same_patients(align(study)[0], align(study, "south")[0])


def test_zero_is_within_the_range_of_a_skewed_measurement():
    feature = number_feature(np.geomspace(0.2, 40, 200), strict=True)
    assert (feature.log_scale, feature.range[0]) == (True, 0)


def test_delayed_entry_in_a_later_export_is_refused(tmp_path):
    study = draft(tmp_path, {"north": patients()}).study_path
    patients().eval("entry = time // 3").to_csv(tmp_path / "north.csv", index=False)
    assert "delayed entry" in problems(study)
    edit_site(study, lambda site: site["outcome"].update(entry=False))
    assert not problems(study)


def test_bad_cells_do_not_hide_a_wrong_unit(tmp_path):
    study = draft(tmp_path, {"north": patients(), "south": patients(seed=1)}).study_path
    table = patients(seed=1).eval("time = time / 30.4")
    table.loc[0, ["age", "time"]] = 500, -1
    table.to_csv(tmp_path / "south.csv", index=False)
    found = problems(study)
    assert all(cause in found for cause in ("declared range", "negative time", "likely in months"))


def test_awkward_names_stay_text(tmp_path):
    names = {"age": "a: [b] #c", "size": "size, in {mm}", "marker": "no", "smoker": "010"}
    table = patients().rename(columns=names).assign(centre=["St. Mary's/../x", "Zürich"] * 40)
    table["grade"] = table.grade.map({"low": "None", "middle": "~", "high": '=1+"1"'})
    drafted = draft(
        tmp_path, {"all": table}, site_column="centre", features=["size, in {mm},no,grade", "010"]
    )
    assert load_study(drafted.study_path) == drafted.study
    assert drafted.study.sites == ("St-Mary-s-x", "Zurich")
    assert drafted.study.features.keys() == {"size, in {mm}", "no", "grade", "010"}
    assert len(drafted.study.features["grade"].levels) == 3
    assert sum(site.patients for site in check_study(drafted.study_path).sites.values()) == 80


def test_letter_case_is_kept_for_genotypes(tmp_path):
    drafted = draft(tmp_path, {"north": patients().assign(snp=["AA", "Aa", "aa", "aa"] * 20)})
    assert np.bincount(align(drafted.study_path)[0].column("snp").astype(int)).tolist() == [20, 20, 40]


def test_rows_that_no_site_claims_are_reported(tmp_path):
    drafted = draft(tmp_path, {"all": patients().assign(centre=list("abcd") * 20)}, site_column="centre")
    edit(drafted.study_path, lambda study: study["sites"].remove("d"))
    assert "No site of the study claims 20 rows of all.csv: d." in check_study(drafted.study_path).notes


def test_an_edited_file_is_never_overwritten(tmp_path):
    study = draft(tmp_path, {"north": patients()}).study_path
    draft(tmp_path, {"north": patients()})
    study.write_text(edited := study.read_text() + "seed: 7\n")
    assert "overwrite" in str(refusal(draft, tmp_path, {"north": patients(), "south": patients(seed=1)}))
    assert study.read_text() == edited
    assert not (study.parent / "sites/south.yaml").exists()


def test_a_study_moves_with_its_data(tmp_path):
    (tmp_path / "here").mkdir()
    draft(tmp_path / "here", {"north": patients()})
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert load_site_file(moved / "study/sites/north.yaml").data == (moved / "north.csv").resolve()


def test_the_commands(tmp_path):
    patients().to_csv(tmp_path / "north.csv", index=False)
    study, runner = tmp_path / "study/study.yaml", CliRunner()
    drafted = runner.invoke(
        app, ["init", str(tmp_path / "north.csv"), "--event", "status", "--out", str(study.parent)]
    )
    assert "Left out `patient_id`" in drafted.output
    assert (load_study(study).outcome, list(load_study(study).analyses)) == ("binary", ["rules"])
    checked = runner.invoke(app, ["check", str(study)])
    assert checked.exit_code == 0
    assert re.search(rf"north +80 +{patients().status.sum()} ", checked.output)
    edit(study, lambda content: content["analyses"].update(forrest={}))
    assert "forrest" in str(runner.invoke(app, ["check", str(study)]).exception)


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=30), st.booleans())
def test_bounds_lie_beyond_the_values_or_at_zero(values, strict):
    low, high = number_feature(np.array(values), strict=strict).range
    assert low < min(values) or low == min(values) == 0 or (low == 0 and min(values) > 0)
    assert high > max(values)


@pytest.mark.parametrize("law", ["normal", "lognormal", "exponential", "uniform"])
def test_a_range_admits_the_next_patient_and_is_still_tight(law):
    draw = getattr(np.random.default_rng(0), law)
    refused = []
    for _ in range(20):
        seen, following = 5 + draw(size=200), 5 + draw(size=1000)
        low, high = number_feature(seen, strict=True).range
        refused.append(np.mean((following < low) | (following > high)))
        assert high - low < 3 * np.ptp(seen)
    assert np.mean(refused) < 0.002
