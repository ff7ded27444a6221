"""Comparing two rounds must not expose a few patients."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from federation.protocol.changes import patients_differing, unmatched
from tasks.rounds import RoundFailed
from tests.rounds import toy
from tests.rounds.studies import FEATURES, add_patients, edit, patients, site_file, spoil_cell, table_file


def patients_at(trial, site):
    return trial.run()["sites"][site]["patients"]


def change_table(trial, site, change):
    path = table_file(trial.path, site)
    change(pd.read_csv(path)).to_csv(path, index=False)


@given(st.lists(st.integers(0, 6)), st.lists(st.integers(0, 6)))
def test_rows_are_matched_as_multisets(first, second):
    mine, theirs = np.array(first, dtype=np.uint64), np.array(second, dtype=np.uint64)
    assert Counter(mine[unmatched(mine, theirs)].tolist()) == Counter(first) - Counter(second)
    expected = max((Counter(first) - Counter(second)).total(), (Counter(second) - Counter(first)).total())
    assert patients_differing(mine, theirs) == expected


def test_a_few_added_patients_wait_until_there_are_enough(trial):
    first = trial.run()
    add_patients(trial.path, "east", 19, seed=10)
    second = trial.run()
    assert (second["toy"], second["sites"]) == (first["toy"], first["sites"])
    assert (first["unchanged_cohort"], second["unchanged_cohort"]) == ([], ["east"])
    note = trial.status().sites["east"].note
    assert "last release" in note and "19" not in note
    assert toy.calls["east", "count"] == 1

    add_patients(trial.path, "east", 1, seed=11)
    third = trial.run()
    assert (third["sites"]["east"]["patients"], third["unchanged_cohort"]) == (220, [])
    assert [toy.calls[site, "count"] for site in ("east", "north", "south")] == [2, 1, 1]
    assert len(list(trial.folder("east").path.glob("cohorts/*.npz"))) == 1


def test_one_event_among_the_added_patients_cannot_be_had_by_subtraction(trial):
    def grow(count, events):
        added = patients(count, seed=count).assign(died=(np.arange(count) < events).astype(int))
        change_table(trial, "east", lambda table: pd.concat([table, added]))
        east = trial.run()["sites"]["east"]
        return east["patients"], east["events"]

    _, first = grow(0, 0)
    assert [grow(20, 1), grow(0, 0), grow(30, 4)] == [(220, None), (220, None), (250, first + 5)]
    assert toy.calls["east", "count"] == 3


def test_a_criterion_that_excludes_a_few_patients_waits_too(trial):
    trial.run()
    edit(site_file(trial.path, "east"), keep={"age": {"min": 31}})
    second = trial.run()
    assert (second["sites"]["east"]["patients"], second["unchanged_cohort"]) == (200, ["east"])
    edit(site_file(trial.path, "east"), keep={"age": {"min": 50}})
    assert patients_at(trial, "east") < 180


def test_the_number_of_bad_rows_stays_at_the_site(trial):
    spoil_cell(trial.path, "east")
    with pytest.raises(RoundFailed, match="`age` has text that is no number in some rows"):
        trial.run()
    assert "in 1 row" in trial.folder("east").error_log.read_text()


def test_a_corrected_record_counts_once_and_a_reordered_file_not_at_all(trial):
    first = trial.run()
    change_table(trial, "east", lambda table: table.iloc[::-1, ::-1])
    change_table(trial, "north", lambda table: table.assign(age=table["age"] + (table.index < 19)))
    change_table(trial, "south", lambda table: table.assign(age=table["age"] + (table.index < 20)))
    second = trial.run()
    assert second["unchanged_cohort"] == ["north"]
    assert second["toy"]["mean_age"] == pytest.approx(first["toy"]["mean_age"] + 20 / 600)


def test_going_back_to_nearly_an_earlier_cohort_is_held_back_too(trial):
    trial.run()
    add_patients(trial.path, "east", 30, seed=10)
    assert patients_at(trial, "east") == 230
    change_table(trial, "east", lambda table: table.head(201))
    assert patients_at(trial, "east") == 230


def test_the_policy_can_let_every_change_through(trial):
    trial.run()
    change_table(trial, "east", lambda table: table.head(199))
    edit(site_file(trial.path, "east"), policy={"min_change": 0})
    assert patients_at(trial, "east") == 199


@pytest.mark.parametrize(("added", "count"), [(3, 200), (25, 225)])
def test_a_new_column_takes_effect_at_once_without_a_few_new_patients(trial, added, count):
    trial.run()
    add_patients(trial.path, "north", added, seed=10)
    edit(site_file(trial.path, "north"), columns={name: name for name in FEATURES})
    for _ in range(2):
        north = trial.run()["sites"]["north"]
        assert (north["features"], north["patients"]) == (["age", "grade", "size"], count)


def test_a_new_mapping_takes_effect_at_once_for_exactly_the_old_patients(trial):
    first = trial.run()
    add_patients(trial.path, "north", 3, seed=10)
    edit(site_file(trial.path, "north"), columns={"age": {"column": "age", "add": 3}, "size": "size"})
    assert trial.run()["toy"]["mean_age"] == pytest.approx(first["toy"]["mean_age"] + 1)


def test_a_round_keeps_the_cohort_that_it_began_with(trial, undisturbed):
    def fail_once(count):
        assert count != 2

    toy.hooks["north", "residual"] = fail_once
    with pytest.raises(RoundFailed):
        trial.run()
    for site in ("east", "north"):
        add_patients(trial.path, site, 50, seed=10)
    assert (trial.retry()["toy"], trial.models()) == undisturbed
    assert patients_at(trial, "north") == 250
