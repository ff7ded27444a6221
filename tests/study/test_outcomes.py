"""Competing events, delayed entry and age as the time scale, from a site's file."""

import numpy as np
import pandas as pd
import pytest

import fedsurv
from federation.intake.outcomes import too_long
from tests.study.exports import align, draft, edit_site, patients, refusal


def rows(cohort):
    status = cohort.event + 2 * cohort.competing_event
    return sorted(zip(cohort.entry.round(6), cohort.time.round(6), status, strict=True))


def expected(entry, time, status):
    return sorted(zip(np.round(entry, 6), np.round(time, 6), status, strict=True))


def test_competing_codes_mark_competing_events(tmp_path):
    table = patients().assign(status=np.resize([0, 1, 2, 3], 80))
    study = draft(tmp_path, {"north": table}, event="status=1", competing="2,3").study_path
    assert rows(align(study)[0]) == expected(table.time * 0, table.time, table.status.clip(upper=2))


def test_the_first_event_of_a_composite_decides_and_the_studied_one_wins_a_tie(tmp_path):
    study = draft(tmp_path, {"north": patients()}).study_path
    pairs = {"status": [1, 0, 1, 1, 0], "time": [3, 4, 5, 9, 7], "died": [1, 1, 1, 1, 0]}
    patients().head(5).assign(**pairs, seen=[8, 4, 5, 6, 10]).to_csv(tmp_path / "north.csv", index=False)
    death = {"event": "died", "competing_codes": 1, "time": "seen"}
    edit_site(study, lambda site: site.update(outcome=[site["outcome"], death]))
    assert rows(align(study)[0]) == [(0, 3, 1), (0, 4, 2), (0, 5, 1), (0, 6, 2), (0, 10, 0)]
    edit_site(study, lambda site: site.update(outcome=death))
    assert "only competing events" in str(refusal(align, study))


def test_entry_is_read_from_a_time_or_a_date(tmp_path):
    table = patients().eval("time = time + 3").eval("joined = time // 3")
    right = expected(table.joined, table.time, table.status)
    assert rows(align(draft(tmp_path, {"north": table}, entry="joined").study_path)[0]) == right
    start = pd.Timestamp("2001-01-01") + pd.to_timedelta(table.index, "D")
    dates = {name: start + pd.to_timedelta(table[name], "D") for name in ("joined", "time")}
    (folder := tmp_path / "dates").mkdir()
    options = {"time": (), "start": "onset", "end": "time", "entry": "joined"}
    study = draft(folder, {"north": table.assign(onset=start, **dates)}, **options).study_path
    assert rows(align(study)[0]) == right


def test_entry_at_the_end_is_counted_out_and_entry_after_it_is_refused(tmp_path):
    table = patients().eval("time = time + 3").eval("joined = time // 3")
    table.loc[0, "joined"] = table.time[0]
    study = draft(tmp_path, {"north": table}, entry="joined").study_path
    assert align(study)[0].excluded == {"follow-up ends on entry": 1}
    table.eval("joined = joined + 1").to_csv(tmp_path / "north.csv", index=False)
    assert "entry after the end of follow-up in 1 row" in str(refusal(align, study))


@pytest.mark.parametrize("unit", ["days", "months"])
def test_age_can_be_the_time_scale(tmp_path, unit):
    table = patients().eval("time = time + 1")
    drafted = draft(tmp_path, {"north": table}, age_scale="age", time_unit=unit)
    assert (drafted.study.time_scale, drafted.study.time_unit) == ("age", "years")
    assert "age" not in drafted.study.features
    leaving = table.age + table.time / {"days": 365.25, "months": 12}[unit]
    assert all(table.age.min() < horizon < leaving.max() for horizon in drafted.study.horizons)
    assert rows(align(drafted.study_path)[0]) == expected(table.age, leaving, table.status)
    edit_site(drafted.study_path, lambda site: site["outcome"].pop("age"))
    assert "time scale is age" in str(refusal(align, drafted.study_path))


@pytest.mark.parametrize("fit", [fedsurv.fit_forest, fedsurv.fit_rules, fedsurv.fit_curves])
def test_a_date_typed_as_a_time_is_refused_in_python(fit):
    table = patients()
    y = fedsurv.outcome(table.time.where(table.index != 7, 19991231), table.status)
    with pytest.raises(fedsurv.InputError, match="Site north: `y` has 1 time far beyond") as refused:
        fit({"north": (table[["age"]], y)})
    assert "19991231" not in str(refused.value)


def test_a_date_typed_as_a_time_is_refused_in_a_file(tmp_path):
    study = draft(tmp_path, {"north": (table := patients())}).study_path
    table.assign(time=table.time.where(table.index != 7, 19991231)).to_csv(
        tmp_path / "north.csv", index=False
    )
    assert "column `time` is too large for a time in 1 row" in str(refusal(align, study))


@pytest.mark.parametrize("unit", [1e-3, 1, 24, 1440, 86400])
def test_long_tailed_times_are_possible_in_any_unit(unit):
    for seed in range(50):
        assert not too_long(unit * np.random.default_rng(seed).lognormal(5, 2, 40)).any()
