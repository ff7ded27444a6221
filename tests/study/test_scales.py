"""Mismatched units stop a study, and honest differences do not."""

import numpy as np
import pytest
from sksurv.util import Surv

from benchmarks.causal_cohorts import PAPER, five_sites
from benchmarks.intake_units import DIFFERENCES, MISTAKES, objections, share_stopped, simulate_site
from federation.protocol.scales import UNKNOWN, measure_scales
from federation.site.checking import check_study
from fedsurv._memory import open_study
from tests.study.exports import draft, edit, edit_site, patients, refusal


@pytest.mark.parametrize("mistake", [name for name in MISTAKES if "weeks" not in name])
def test_a_mistaken_unit_is_caught(mistake):
    assert share_stopped(100, 20, seed=1, **MISTAKES[mistake]) == 1


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_an_honest_difference_passes(difference):
    assert share_stopped(100, 20, seed=1, **DIFFERENCES[difference]) == 0


@pytest.mark.parametrize("scenario", PAPER)
def test_the_causal_simulation_s_shifts_pass(scenario):
    for seed in range(3):
        assert len(open_study(five_sites(PAPER[scenario], seed), [], random_state=0).profiles) == 5


def test_many_tiny_sites_pass():
    rng = np.random.default_rng(2)
    assert not objections(*(simulate_site(rng, size) for size in [*range(8, 30), *range(1, 30)]))


def test_a_gene_panel_with_batch_effects_passes():
    rng = np.random.default_rng(3)
    assert not objections(*(simulate_site(rng, size, genes=2000) for size in (60, 20, 100)))


def test_among_several_sites_only_the_odd_one_is_named():
    rng = np.random.default_rng(4)
    (message,) = objections(
        simulate_site(rng, 60), simulate_site(rng, 5000, size_scale=10), simulate_site(rng, 60)
    )
    assert message.startswith("Site 1: its values of `size` are about 10 times larger")


def test_no_summary_rests_on_a_small_cell():
    cohort = simulate_site(np.random.default_rng(5), 19)
    assert (measure_scales(cohort, 20, ()).logs == UNKNOWN).all()


@pytest.mark.parametrize(("days", "unit"), [(365.25 / 12, "months"), (365.25, "years")])
def test_check_names_the_site_and_its_likely_time_unit(tmp_path, days, unit):
    study = draft(
        tmp_path, {"north": patients(300).eval(f"time = time / {days}"), "south": patients(seed=1)}
    ).study_path
    (message,) = check_study(study).problems.messages
    assert message.startswith("Site north: its follow-up times")
    assert f"likely in {unit}" in message
    edit_site(study, lambda site: site["outcome"].update(time_unit=unit))
    assert not check_study(study).problems.messages


def test_a_site_can_confirm_that_a_difference_is_real(tmp_path):
    south = patients(seed=1)
    study = draft(tmp_path, {"north": patients(), "south": south.assign(size=south["size"] / 10)}).study_path
    edit(study, lambda content: content["features"]["size"].update(unit="mm"))
    (message,) = check_study(study).problems.messages
    assert message.startswith("Site south")
    assert "likely in cm" in message
    edit_site(study, lambda site: site.update(confirmed=["size"]), "south")
    assert not check_study(study).problems.messages


def test_the_roll_call_stops_a_round():
    table = patients()
    sites = {
        name: (table[["age"]], Surv.from_arrays(table.status, table.time / days))
        for name, days in (("a", 1), ("b", 30))
    }
    assert "Site b: its follow-up times" in str(refusal(open_study, sites, [], random_state=0))
    assert list(open_study(sites, [], random_state=0, confirmed={"b": ["time"]}).profiles) == ["a", "b"]
