"""Baselines against the curves that generated the data, and against Kaplan-Meier."""

from types import SimpleNamespace

import numpy as np
import pytest
from sksurv.datasets import load_whas500
from sksurv.nonparametric import kaplan_meier_estimator

from federation.errors import InputError
from federation.intake.cohort import Cohort
from federation.models import life_table as tables
from federation.models.baseline import Baseline
from fedsurv import outcome
from fedsurv._memory import open_study

SCORES = np.array([-1.0, 0.0, 1.0])


def simulate(patients, seed=0, rate=0.2, rival=0.0, late=False, whole=False):
    """Constant hazards. The score raises that of the event and lowers that of the competing one."""
    rng = np.random.default_rng(seed)
    score = rng.normal(size=patients)
    first = rng.exponential(1 / (rate * np.exp(score)))
    second = rng.exponential(1 / (rival * np.exp(-score / 2) + 1e-12))
    censored = rng.uniform(2, 12, patients)
    if whole:
        first, censored = np.ceil(first), np.ceil(censored)
    time, entry = np.min([first, second, censored], axis=0), rng.uniform(-1, 4, patients).clip(0) * late
    seen = entry < time
    cohort = SimpleNamespace(
        time=time[seen],
        event=(first == time)[seen],
        competing_event=(second == time)[seen],
        entry=entry[seen],
        competing=rival > 0,
    )
    return cohort, score[seen]


def life_table(cohort):
    y = outcome(cohort.time, cohort.event + 2 * cohort.competing_event, cohort.entry)
    X = np.random.default_rng(0).normal(size=(len(y), 1))
    return tables.life_table(open_study({"a": (X, y)}, tables.STEPS, random_state=0).sites)


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("kind", [{}, {"late": True}, {"whole": True}, {"whole": True, "rate": 0.6}], ids=str)
def test_survival_is_the_true_one(kind, pooled):
    cohort, score = simulate(30_000, **kind)
    table = life_table(cohort) if pooled else None
    times = np.array([1, 2, 5, 8])
    true = np.exp(-kind.get("rate", 0.2) * np.outer(np.exp(SCORES), times))
    assert Baseline.fit(cohort, score, table).survival(SCORES, times) == pytest.approx(true, abs=0.012)


@pytest.mark.parametrize("source", ["site", "both", "life table"])
def test_incidence_allows_for_competing_events(source):
    cohort, score = simulate(100_000, rival=0.15)
    log_ratios, table = np.column_stack([score, -score / 2]), life_table(cohort)
    if source == "life table":
        baseline = Baseline.from_life_table(table, log_ratios)
    else:
        baseline = Baseline.fit(cohort, log_ratios, table if source == "both" else None)
    event, rival = 0.2 * np.exp(SCORES)[:, None], 0.15 * np.exp(-SCORES / 2)[:, None]
    rows, times = np.column_stack([SCORES, -SCORES / 2]), np.array([2, 5, 8])
    for entry in (0, 2):
        free = np.exp(-(event + rival) * (times - entry))
        assert baseline.survival(rows, times, entry) == pytest.approx(free, abs=0.012)
        true = event / (event + rival) * (1 - free)
        assert baseline.incidence(rows, times, entry) == pytest.approx(true, abs=0.012)


def test_ratios_change_with_the_period():
    rng = np.random.default_rng(1)
    treated = rng.random(30_000) < 0.5
    early = rng.exponential(1 / np.where(treated, 0.6, 0.2))
    time = np.where(early <= 1, early, 1 + rng.exponential(5, len(early)))
    cohort = Cohort.build({"x": None}, {"x": 1.0 * treated}, time < 6, np.minimum(time, 6))
    log_ratios = np.outer(cohort.X[:, 0], [np.log(3), 0])[:, None]
    survival = Baseline.fit(cohort, log_ratios, periods=[1]).survival(np.log([[[1, 1]], [[3, 1]]]), [1, 4])
    assert survival == pytest.approx(np.exp(-np.array([[0.2, 0.8], [0.6, 1.2]])), abs=0.012)


def test_early_survival_is_kaplan_meiers_and_a_mistyped_time_does_not_move_it():
    _, y = load_whas500()
    times, survival = kaplan_meier_estimator(y["fstat"], y["lenfol"])
    days, curves = [7, 30, 365, 1500], []
    for longest in (y["lenfol"].max(), 19991231):
        time = np.where(y["lenfol"] == y["lenfol"].max(), longest, y["lenfol"])
        baseline = Baseline.fit(Cohort.build({}, {}, y["fstat"], time), np.zeros(500))
        curves.append(baseline.survival(np.zeros(1), days)[0])
    assert curves[0] == pytest.approx(survival[np.searchsorted(times, days, side="right") - 1], abs=0.012)
    assert curves[1] == pytest.approx(curves[0], abs=0.002)
    with pytest.raises(InputError, match="follow-up runs from 0 to 24"):
        baseline.survival(np.zeros(1), [5000])


def test_a_small_site_follows_the_life_table_and_a_large_one_itself():
    table = life_table(simulate(5000, rate=0.05)[0])
    errors = {"alone": [], "pooled": []}
    for seed in range(30):
        cohort, score = simulate(15, seed, rate=0.05)
        for name, given in (("alone", None), ("pooled", table)):
            errors[name].append(Baseline.fit(cohort, score, given).incidence(np.zeros(1), 5)[0, 0] - 0.221)
    assert np.mean(np.square(errors["pooled"])) < np.mean(np.square(errors["alone"])) / 3
    assert abs(np.mean(errors["pooled"])) < 0.025
    cohort, score = simulate(3000, rate=0.2)
    assert Baseline.fit(cohort, score, table).incidence(np.zeros(1), 5) == pytest.approx(0.632, abs=0.025)


def test_patients_who_are_left_out_are_taken_out_of_the_life_table():
    (mine, score), (others, _) = simulate(1500, rate=0.4), simulate(1500, 1, rate=0.1)
    both = SimpleNamespace(**{key: np.append(value, vars(others)[key]) for key, value in vars(mine).items()})
    without = Baseline.fit(mine, score, life_table(both), training=np.zeros(1500))
    assert without.survival(np.zeros(1), [2, 6])[0] == pytest.approx(np.exp([-0.2, -0.6]), abs=0.03)


def test_no_step_marks_one_patients_event():
    time = np.r_[11.0, 23, 37, 41, 53, 59, np.full(50, 200)]
    baseline = Baseline.fit(Cohort.build({}, {}, time < 200, time), np.zeros(56))
    rate = np.diff(baseline.hazard[0, 0]) / np.diff(baseline.grid)
    assert len(np.unique(rate.round(9))) == 2


def test_no_time_is_a_patients_and_json_keeps_everything():
    cohort, score = simulate(200, rival=0.1)
    baseline = Baseline.fit(cohort, score, horizons=[3.33])
    assert 3.33 in baseline.grid and not np.isin(baseline.grid, cohort.time).any()
    assert (Baseline.model_validate_json(baseline.model_dump_json()).hazard == baseline.hazard).all()
