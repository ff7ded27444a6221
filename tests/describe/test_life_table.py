import numpy as np
import pandas as pd
import pytest
from sksurv.datasets import load_whas500

import fedsurv
from federation.models.life_table import STEPS, LifeTable, life_table
from federation.models.time_counts import UNITS, recording
from federation.protocol.messages import Nothing, decode, encode
from tests.describe.studies import dealt, follow_up, opened, pooled


def table_of(time, event, entry=None, sites=4, horizons=()):
    table = life_table(opened(dealt(time, event, entry, sites=sites), STEPS, horizons=horizons).sites)
    return decode(LifeTable, encode(table), "The coordinator")


def test_early_events_at_twenty_small_sites():
    y = load_whas500()[1]
    times = [7, 30, 90, 365]
    table = table_of(y["lenfol"], y["fstat"], sites=20)
    assert table.survival(times) == pytest.approx(pooled(y["lenfol"], y["fstat"], times), abs=0.01)


def test_counts_are_exact_at_the_horizons():
    time, event = follow_up(1000)
    table = table_of(time, event, horizons=(30, 365, 1000))
    counted = table.totals(np.array([0, 30, 365, 1000]))
    assert counted["events"] == pytest.approx(np.histogram(time[event == 1], [0, 30, 365, 1000])[0])
    assert counted["time_at_risk"].sum() == pytest.approx(np.minimum(time, 1000).sum(), rel=0.005)


def test_whole_years_give_a_step_at_each():
    time, event = follow_up(2000)
    years, times = np.ceil(time / 365), np.arange(0, 6, 0.5)
    assert table_of(years, event).survival(times) == pytest.approx(pooled(years, event, times), abs=0.002)


def test_a_mistyped_time_moves_neither_curve_nor_grid():
    time, event = follow_up(1000)
    time[0] = 91231
    table, times = table_of(time, event), [30, 365, 1000, 1500]
    assert table.survival(times) == pytest.approx(pooled(time, event, times), abs=0.01)
    assert table.grid().max() < 4000


def test_rare_censoring_and_competing_events_do_not_coarsen_the_events():
    time, event = np.random.default_rng(0).exponential(size=1000), np.ones(1000, dtype=int)
    event[:6], event[6:12] = 0, 2
    table = table_of(time, event)
    assert len(table.knots) >= 15
    assert (table.censored.sum(), table.competing.sum()) == pytest.approx((6, 6))


@pytest.mark.parametrize("counts", [(2, 50, 0), (50, 2, 0), (50, 50, 2), (2, 50, 50), (2, 50, 2), (2, 2, 0)])
def test_a_rare_kind_cannot_be_had_by_subtraction(counts):
    event = np.repeat([0, 1, 2], counts)
    table = table_of(np.random.default_rng(0).exponential(size=len(event)), event, sites=1)
    totals = np.array([table.events.sum(), table.competing.sum(), table.censored.sum()])
    assert not np.isclose(totals, 2).any()
    assert table.exact == (counts[1] >= 5)
    assert sum(counts) < 5 or totals.sum() == pytest.approx(sum(counts))
    assert 0 < table.cumulative_hazard(table.grid())[-1] < np.inf


def test_grouped_counts_give_the_same_curve():
    table = table_of(*follow_up(1000))
    grid = table.grid(30)
    events, at_risk = table.grouped(grid)
    assert np.cumprod(1 - events[0] / at_risk) == pytest.approx(table.survival(grid[1:]))


@pytest.mark.parametrize("unit", [365.25, 91.3125, 1 / 12, 7 / 365.25])
def test_curves_and_models_step_at_ties_that_are_no_round_numbers(unit):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=3000)})
    visit, last = np.ceil(rng.exponential(5 / np.exp(0.5 * X.x))), rng.integers(1, 12, 3000)
    visits, event, read = np.minimum(visit, last), visit <= last, np.arange(1, 9)
    y = fedsurv.outcome(visits * unit, event)
    sites = {"a": (X[:2500], y[:2500]), "b": (X[2500:], y[2500:])}
    expected = pooled(visits, event, read)
    assert fedsurv.fit_curves(sites).to_frame(times=read * unit).estimate.to_numpy() == pytest.approx(
        expected, abs=0.003
    )
    model = fedsurv.fit_forest(sites, random_state=0)["a"]
    assert model.survival_at(X, read * unit).mean(axis=0) == pytest.approx(expected, abs=0.025)


def test_deaths_on_day_zero_show_although_censoring_is_not_in_whole_days():
    rng = np.random.default_rng(0)
    death = np.ceil(rng.exponential(1000, 1000)) * (rng.random(1000) > 0.08)
    last = rng.uniform(200, 2500, 1000)
    time, event = np.minimum(death, last), death <= last
    assert table_of(time, event).survival([0, 1]) == pytest.approx(pooled(time, event, [0, 1]), abs=0.01)


@pytest.mark.parametrize(("late", "silent"), [(1, True), (4, True), (5, False)])
def test_the_unit_of_entry_says_nothing_of_a_few_late_entrants(late, silent):
    time, event = follow_up(100)
    entry = 210.0 * (np.arange(100) < late)
    sites = opened(dealt(time + 300, event, entry, sites=1), STEPS).sites
    (said,) = sites.ask(recording, Nothing()).values()
    assert (said.entry_units == UNITS) == silent
