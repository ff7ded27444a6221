from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.cohorts import outcome
from benchmarks.rules_cohorts import divide, simulate
from benchmarks.rules_solvers import Pooled, design, validate
from federation.errors import PolicyError, ProtocolError
from federation.methods.rules.analysis import ANALYSIS
from federation.methods.rules.candidates import Candidates, Prepared, count, propose, recall
from federation.methods.rules.conditions import Rules
from federation.methods.rules.derivatives import Fits, Point, Points, average_duals, derive
from federation.methods.rules.fedda import dual_averaging
from federation.methods.rules.outcome import FITS, FULL
from fedsurv._memory import open_study


def uneven_sites(survival):
    """Three sites with a category, missing values and tied times. One lacks a feature."""
    rng = np.random.default_rng(3)
    X, y = simulate("non-linear", 330, rng, features=6)
    X["grade"] = rng.choice(["a", "b", "c"], len(y))
    X["x2"] = X["x2"].mask(rng.random(len(y)) < 0.2)
    sites = divide((X, y), [2, 3, 5], [4, 3, 3])
    if survival:
        for name, (table, case) in sites.items():
            time = np.ceil(20 * rng.exponential(np.exp(-case - 1.5 * (table["x3"] < 0) - 0.5 * table["x4"])))
            sites[name] = table, outcome(rng.random(len(case)) < 0.7, time)
    return sites | {"s01": (sites["s01"][0].drop(columns="x1"), sites["s01"][1])}


@pytest.fixture(scope="module", params=["binary", "survival"])
def fitted(request):
    sites = uneven_sites(request.param == "survival")
    study, validated = validate(sites, trees=12)
    pooled = Pooled(sites, validated.penalty)
    return study, validated, pooled, pooled.optimum(validated), study.sites.round_trips


def test_newton_reaches_the_pooled_optimum_within_forty_round_trips(fitted):
    study, validated, pooled, optimum, trips_so_far = fitted
    before = study.sites.round_trips
    solution = validated.newton.refine(validated.fits[FULL], validated.penalty, 100)
    assert solution.converged and np.count_nonzero(solution.beta) > 3
    assert solution.objective == pytest.approx(optimum, abs=1e-6)
    assert pooled.at(validated.ensemble(FULL, solution.beta)) == pytest.approx(optimum, abs=1e-6)
    assert trips_so_far + study.sites.round_trips - before + 1 <= 40


def test_dual_averaging_reaches_the_same_optimum(fitted):
    study, validated, pooled, optimum, _ = fitted
    drift = partial(study.sites.total, average_duals)
    solution = dual_averaging(drift, validated.fits[FULL], validated.penalty, 330, steps=1, rounds=5000)
    assert solution.converged
    assert pooled.at(validated.ensemble(FULL, solution.beta)) == pytest.approx(optimum, abs=1e-6)


def test_local_steps_gain_on_the_first_round_trips(fitted):
    study, validated, _, optimum, _ = fitted
    drift = partial(study.sites.total, average_duals)
    start, later = (
        dual_averaging(drift, validated.fits[FULL], validated.penalty, 330, 5, rounds) for rounds in (1, 20)
    )
    assert optimum < later.objective < optimum + 0.5 * (start.objective - optimum)


def test_every_rule_of_every_fit_has_min_cell_training_patients_on_either_side(fitted):
    study, validated, *_ = fitted
    for fit in FITS:
        inside = outside = 0
        for gate in study.transport.gates.values():
            prepared, rules = recall(gate.site, Prepared), validated.newton.basis.rules[fit]
            training = prepared.X_binned[:, prepared.folds != fit]
            covered = rules.count(training, prepared.held)
            inside += covered
            outside += (training.shape[1] - covered) * rules.usable(prepared.held)
        assert len(inside) > 20 and min(inside.min(), outside.min()) >= 5


def test_supports_are_those_of_the_sites_that_hold_the_features(fitted):
    _, validated, pooled, *_ = fitted
    terms = validated.ensemble(FULL, np.ones(validated.newton.basis.size(FULL))).terms
    Z = np.vstack([design(terms, X) for X, _ in pooled.sites.values()])
    np.testing.assert_allclose(Z.mean(axis=0), 0, atol=1e-6)


def test_subtracting_a_fold_fit_does_not_leave_the_held_out_patients(fitted):
    study, *_ = fitted
    fits = recall(study.transport.gates["s00"].site, Fits)
    weight = fits.each[0].outcome.likelihood.weight
    assert not weight[fits.folds == 0].any()
    assert (1 - weight)[fits.folds != 0].std() > 0.2


def test_a_folds_rules_do_not_depend_on_its_held_out_outcomes(fitted):
    site = replace(fitted[0].transport.gates["s02"].site)
    plan, folds = recall(site, Prepared).plan, site.folds(5)

    class SameFolds(type(site)):
        def folds(self, count):
            return folds

    flipped = replace(site.cohort, event=site.cohort.event ^ (folds == 0))
    before, after = (
        propose.run(SameFolds(**vars(site) | {"cohort": cohort, "memory": {}}), plan).message.rules
        for cohort in (site.cohort, flipped)
    )
    assert np.array_equal(before[0].admitted, after[0].admitted)
    assert not np.array_equal(before[1].admitted, after[1].admitted)


def test_requests_that_do_not_fit_are_refused(fitted):
    sites = fitted[0].sites
    with pytest.raises(ProtocolError, match="do not fit"):
        sites.total(derive, Points(points=(Point(fit=0, beta=np.zeros(2), working=np.zeros(1)),)))
    unknown = Rules.canonical(np.full((1, 3), 99), np.ones((1, 3), np.uint64))
    with pytest.raises(ProtocolError, match="no cut-offs"):
        sites.total(count, Candidates(rules=unknown, linear=np.zeros(7)))
    with pytest.raises(ProtocolError, match="out of order"):
        open_study(uneven_sites(False), ANALYSIS.steps, random_state=0).sites.total(
            count, Candidates(rules=unknown, linear=np.zeros(7))
        )


def test_a_site_withholds_totals_planned_for_a_smaller_min_cell(fitted):
    plan = recall(fitted[0].transport.gates["s00"].site, Prepared).plan
    study = open_study(fitted[2].sites, ANALYSIS.steps, random_state=0)
    proposal = study.sites.ask(propose, plan.model_copy(update={"min_cell": 2}))["s00"]
    with pytest.raises(PolicyError, match="fewer than 5"):
        study.sites.total(count, Candidates(rules=proposal.rules[FULL], linear=proposal.linear))


def test_a_lone_site_withholds_a_rule_of_few_patients():
    X, y = simulate("linear", 60, np.random.default_rng(0))
    study, _ = validate({"a": (X, y)}, trees=0)
    bins = recall(study.transport.gates["a"].site, Prepared).X_binned[0]
    rare = np.flatnonzero(np.bincount(bins) == 1)[0]
    rule = Rules.canonical(np.zeros((1, 3), int), np.full((1, 3), 1 << int(rare), np.uint64))
    with pytest.raises(PolicyError, match="fewer than 5"):
        study.sites.total(count, Candidates(rules=rule, linear=np.zeros(10)))
