import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, brier_score_loss, f1_score, roc_auc_score
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from federation.evaluation.accuracy import Predictions, binary_accuracy, survival_accuracy
from federation.evaluation.calibration import net_benefit, risk_groups
from federation.evaluation.cox_baseline import ridge_cox
from federation.evaluation.horizons import scoring_times
from federation.evaluation.metrics import Status
from federation.evaluation.pooling import pool
from federation.evaluation.results import Calibration
from federation.intake.cohort import Cohort
from federation.stats.concordance import harrell_c
from tests.sites import one_site, simulate

HORIZONS = (30.0, 120.0)


def predictions(risk, horizons=HORIZONS):
    return Predictions(risk, -np.expm1(-np.outer(np.exp(risk), horizons) / 100))


def assess(site, folds=None):
    a, b = site.cohort.column("a"), site.cohort.column("b")
    folds, times = np.zeros(len(a), dtype=int) if folds is None else folds, np.array(site.study.horizons)
    given = {"local": predictions(a, times), "federated": predictions(a - 0.5 * b, times)}
    return survival_accuracy(site, folds, times, given).message


@given(st.integers(0, 10_000))
def test_harrell_c_equals_scikit_survival_with_ties(seed):
    rng = np.random.default_rng(seed)
    time, risk, event = rng.integers(0, 8, 60), rng.integers(0, 6, 60), rng.random(60) < 0.6
    assert harrell_c(time, event, risk) == pytest.approx(
        metrics.concordance_index_censored(event, time, risk)[0]
    )


def test_survival_metrics_equal_scikit_survival():
    site = one_site(*simulate(400), horizons=HORIZONS)
    y, local = Surv.from_arrays(site.cohort.event, site.cohort.time), predictions(site.cohort.column("a"))
    found = assess(site)
    assert found.c_index.local == pytest.approx(
        metrics.concordance_index_censored(y["event"], y["time"], local.risk)[0], abs=1e-4
    )
    assert found.uno_c.local == pytest.approx(
        metrics.concordance_index_ipcw(y, y, local.risk, 120)[0], abs=1e-4
    )
    slope = CoxPHSurvivalAnalysis(ties="efron").fit(local.risk[:, None], y).coef_[0]
    assert found.calibration_slope.local == pytest.approx(slope, abs=1e-4)
    auc = metrics.cumulative_dynamic_auc(y, y, local.risk, HORIZONS)[0]
    assert [at.auc.local for at in found.horizons] == pytest.approx(auc, abs=1e-4)
    brier = metrics.brier_score(y, y, 1 - local.incidence, HORIZONS)[1]
    assert [at.brier.local for at in found.horizons] == pytest.approx(brier, abs=1e-4)


def test_paired_interval_covers_the_true_difference():
    X, y = simulate(100_000, seed=999)
    truth = harrell_c(y["time"], y["event"], X.a - 0.5 * X.b) - harrell_c(y["time"], y["event"], X.a)
    sites = [one_site(*simulate(100, seed)) for seed in range(150)]
    found = [assess(site).c_index for site in sites]
    assert 0.90 <= np.mean([c.lower <= truth <= c.upper for c in found]) <= 0.995
    assert np.mean([c.difference_se for c in found]) == pytest.approx(
        np.std([c.difference for c in found]), rel=0.25
    )


def test_binary_metrics_equal_scikit_learn():
    X, y = simulate(300)
    site = one_site(X, y["event"].astype(int))
    risk, outcome = 1 / (1 + np.exp(-site.cohort.column("a").round(1))), site.cohort.event
    found = binary_accuracy(site, np.zeros(300, dtype=int), {"federated": risk}).message
    assert found.auc.federated == pytest.approx(roc_auc_score(outcome, risk), abs=1e-4)
    assert found.brier.federated == pytest.approx(brier_score_loss(outcome, risk), abs=1e-4)
    assert found.accuracy.federated == pytest.approx(accuracy_score(outcome, risk >= 0.5))
    assert found.f1.federated == pytest.approx(f1_score(outcome, risk >= 0.5))
    slope = LogisticRegression(C=1e9, tol=1e-8).fit(np.log(risk / (1 - risk))[:, None], outcome).coef_[0, 0]
    assert found.calibration_slope.federated == pytest.approx(slope, abs=1e-4)
    assert found.observed_over_expected.federated == pytest.approx(outcome.sum() / risk.sum())
    assert found.auc.difference is None and "local" in found.auc.note


def test_what_cannot_be_estimated_is_marked():
    X, y = simulate(200)
    early, usable, late = assess(one_site(X, y, horizons=(1e-4, 60, 5000))).horizons
    assert (early.auc.federated, late.brier.federated) == (None, None)
    assert "events" in early.auc.note and "followed" in late.brier.note
    assert usable.auc.federated > 0.7
    y["event"][3:] = False
    assert assess(one_site(X, y)).c_index.model_dump(exclude_defaults=True) == {"note": "fewer than 5 events"}


def test_a_horizon_at_the_end_of_follow_up_is_assessed():
    X, y = simulate(300)
    stopped = Surv.from_arrays(y["event"] & (y["time"] <= 60), np.minimum(y["time"], 60))
    whole, cut = (assess(one_site(X, outcome, horizons=(60,))).horizons[0] for outcome in (y, stopped))
    assert (cut.auc.local, cut.brier.local) == pytest.approx((whole.auc.local, whole.brier.local))


def test_cox_baseline_equals_scikit_survival():
    cohort = one_site(*simulate(300, whole_days=True)).cohort
    folds, Z = np.arange(300) % 2, (cohort.X - cohort.X.mean(axis=0)) / cohort.X.std(axis=0)
    peer = CoxPHSurvivalAnalysis(alpha=3).fit(Z[::2], Surv.from_arrays(cohort.event[::2], cohort.time[::2]))
    assert ridge_cox(cohort, folds)[1::2, 0, 1] == pytest.approx(peer.predict(Z[1::2]), abs=1e-3)


@given(st.integers(0, 10_000), st.booleans())
def test_two_horizons_are_scored_on_the_same_events_or_differ_by_a_cell(seed, tied):
    _, y = simulate(60, seed)
    cohort = Cohort.build({}, {}, y["event"], np.ceil(y["time"] / 10) * 10 if tied else y["time"])
    horizons, events = np.arange(1.0, 300), cohort.time[cohort.event]
    times = scoring_times(cohort, horizons, 5)
    scored = np.isfinite(times)
    assert (
        scored.any()
        and np.diff(np.searchsorted(events, np.unique(times[scored]), "right"), prepend=0).min() >= 5
    )
    assert all(Status.at(cohort, time).cases >= 5 for time in np.unique(times[scored]))
    if not tied:
        moved = np.searchsorted(events, times[scored], "right") - np.searchsorted(
            events, horizons[scored], "right"
        )
        assert np.abs(moved).max() < 5


@given(st.integers(0, 10_000), st.integers(20, 600))
def test_no_calibration_group_holds_a_small_cell(seed, patients):
    rng = np.random.default_rng(seed)
    risk = rng.beta(1, 3, patients).round(1)
    case = rng.random(patients) < risk
    case[:5], case[5:10] = True, False
    group = risk_groups(risk, Status.binary(case), min_cell=5)
    assert min(np.bincount(group[rows], minlength=group.max() + 1).min() for rows in (case, ~case)) >= 5


def test_net_benefit_by_hand():
    groups = Calibration(share=(0.6, 0.4), predicted=(0.1, 0.5), observed=(0.05, 0.6))
    model, everyone = net_benefit(groups, np.array([0.2]))
    assert model == pytest.approx(0.24 - 0.16 / 4)
    assert everyone == pytest.approx(0.27 - 0.73 / 4)


def test_pooling_by_hand():
    # Equal variances: tau squared is the sample variance less the common one.
    pooled = pool([0.0, 0.2, 0.4], [0.1, 0.1, 0.1])
    assert (pooled.estimate, pooled.tau**2, pooled.i_squared) == pytest.approx((0.2, 0.03, 0.75))
    assert pooled.upper == pytest.approx(0.2 + 1.96 * np.sqrt(0.04 / 3), abs=1e-4)
    assert pool([0.1], [0.05]).tau == 0
    assert pool([0.0, 0.2], [0.0, 0.1]).estimate == pytest.approx(0.1)


def test_a_handful_of_pairs_gives_no_concordance():
    site = one_site(*simulate(14))
    assert site.cohort.event.sum() >= 5
    found = assess(site, site.folds(5)).c_index
    assert (found.federated, found.note) == (None, "too few patients to compare")
