"""What must hold whatever the data, and when the gate steps in."""

import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedsurv
from federation.methods.cox.analysis import ANALYSIS
from federation.methods.cox.estimation import estimate
from federation.methods.cox.newton import Newton
from federation.methods.cox.settings import CoxSettings
from federation.protocol.blurring import LEAST_SHARE
from federation.protocol.memory import MemoryTransport
from federation.protocol.participants import OPENING, introduce_sites
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.stats.efron import EfronLikelihood
from fedsurv._memory import open_study
from tests.cox.cohorts import TERMS, breast, divide, follow, simulate


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 40), st.booleans(), st.booleans())
def test_the_score_and_information_are_the_likelihoods_derivatives(seed, patients, late, fine_gray):
    rng = np.random.default_rng(seed)
    time, ending = np.sort(rng.integers(0, 8, patients)) * 1.0, rng.integers(0, 3, patients)
    likelihood = EfronLikelihood(
        time,
        ending == 1,
        rows=rng.random(patients) < 0.9,
        entry=late * np.floor(time * rng.random(patients)),
        strata=rng.integers(0, 2, patients),
        competing=ending == 2 if fine_gray else None,
    )
    Z, around, nudges = rng.normal(size=(patients, 2)), rng.normal(size=2), 1e-5 * np.eye(2)
    found = likelihood.contributions(Z, Z @ around)
    for column, nudge in enumerate(nudges):
        above, below = (likelihood.contributions(Z, Z @ (around + sign * nudge)) for sign in (1, -1))
        np.testing.assert_allclose(
            (above.log_likelihood - below.log_likelihood) / 2e-5, found.score[:, column], atol=1e-6
        )
        np.testing.assert_allclose(
            (below.score - above.score).sum(axis=0) / 2e-5, (Z.T @ found.curvature)[column], atol=1e-5
        )


def test_a_small_study_reaches_the_same_estimate_from_fewer_matrices(monkeypatch):
    frames, found, update = breast(), [], Newton.update
    matrices = Counter()

    def counting(newton, likelihood, score, information, **options):
        matrices[len(found)] += np.ndim(information) == 2 and len(score) > 3
        update(newton, likelihood, score, information, **options)

    monkeypatch.setattr(Newton, "update", counting)
    for patients in (0, 10**6):
        monkeypatch.setattr("federation.methods.cox.run.PATIENTS_PER_FIGURE", patients)
        found.append(fedsurv.fit_cox(frames, TERMS).summary_[["coef", "se"]])
    assert matrices[1] < matrices[0]
    np.testing.assert_allclose(found[1], found[0], atol=1e-6)


def test_units_and_origins_change_nothing():
    X, y, site = simulate()
    plain, other = (
        fedsurv.fit_cox(divide(X, y, site), random_state=0),
        X.assign(age=X.age + 1e6, x=X.x * 1e-7),
    )
    moved = fedsurv.fit_cox(divide(other, y, site), random_state=0)
    np.testing.assert_allclose(
        moved.summary_[["coef", "se"]].T * [1, 1, 1e-7], plain.summary_[["coef", "se"]].T, rtol=1e-6
    )
    np.testing.assert_allclose(moved.model_.predict(other), plain.model_.predict(X), atol=1e-5)


def test_sites_with_one_patient_or_no_event_take_part():
    X, y, site = simulate()
    site[:3], site[np.flatnonzero(~y["event"])[5:25]] = [3, 4, 4], 5
    frames = divide(X, y, site)
    found = fedsurv.fit_cox(frames, random_state=0)
    as_strata = fedsurv.fit_cox(divide(X.assign(site=site), y, 0 * site), strata="site", random_state=0)
    np.testing.assert_allclose(found.summary_, as_strata.summary_, rtol=1e-5)
    assert np.isfinite(found["s3"].survival_at(X, [50])).all()


def test_the_fits_share_a_few_round_trips():
    assert fedsurv.fit_cox(breast(), TERMS, robust=True, random_state=0).results_.round_trips <= 8


def test_an_effect_that_differs_between_sites_is_found():
    X, _, site = simulate(1500)
    y = follow(np.random.default_rng(1), 0.6 * X.x + (site - 1) * 0.6 * X.drug)
    tests = fedsurv.fit_cox(divide(X, y, site), random_state=0).tests_.xs("heterogeneity", level="test")
    assert tests.p["drug"] < 1e-4 < 0.01 < tests.p["age"]
    assert tests.df["drug"] == 2


def test_one_large_site_is_not_compared_with_a_few_patients():
    X, y, _ = simulate()
    found = fedsurv.fit_cox(divide(X, y, np.arange(len(y)) < 6), random_state=0)
    assert "heterogeneity" not in found.tests_.index.unique("test")


def test_subgroups_that_differ_by_a_few_patients_are_withheld():
    X, y, site = simulate()
    cut = np.sort(X.x[X.x > 0])[2]
    with pytest.warns(UserWarning, match="subgroup `nearly`. These patients differ by only a few"):
        found = fedsurv.fit_cox(
            divide(X, y, site), subgroups={"high": "x > 0", "nearly": f"x > {cut}"}, random_state=0
        )
    assert found.subgroups_.index.unique("subgroup").tolist() == ["high"]


@pytest.mark.parametrize(("unknown", "outside"), [(2, 450), (20, 430)])
def test_a_subgroup_may_be_one_of_the_terms_and_have_gaps(unknown, outside):
    X, y, site = simulate()
    X["sex"] = np.where(np.arange(len(y)) % 2, "m", "f")
    X["noted"] = X.sex.mask(X.index.isin(range(1, 2 * unknown, 2)))
    found = fedsurv.fit_cox(
        divide(X, y, site), ["drug", "sex", "x"], subgroups={"women": "noted == 'f'"}, random_state=0
    )
    women = found.results_.subgroups["women"]
    assert list(women.inside.estimates.ratios) == ["drug", "x"]
    assert women.outside.counts.patients == outside


def again(first, chosen, staying):
    """A later round, at the first so many sites."""
    members = [Site(**vars(gate.site) | {"memory": {}}) for gate in first.transport.gates.values()][:staying]
    transport = MemoryTransport(members, [*OPENING, *ANALYSIS.steps])
    sites = Sites(first.sites.study, transport, [each.name for each in members], 2, "next")
    return estimate(sites, introduce_sites(sites), chosen)[0]


def test_another_model_of_the_same_patients_is_exact():
    first = open_study(divide(*simulate()), ANALYSIS.steps, random_state=0)
    exact = estimate(first.sites, first.profiles, CoxSettings(terms=["drug", "x"]))[0]
    later = again(first, CoxSettings(terms=["drug"]), staying=3)
    assert not later.blurred
    assert later.adjusted.ratios["drug"].coef == pytest.approx(exact.unadjusted["drug"].ratios["drug"].coef)


def test_a_checkpoint_holds_no_copy_of_the_patients():
    study = open_study(divide(*simulate(9000)), ANALYSIS.steps, random_state=0)
    estimate(study.sites, study.profiles, CoxSettings())
    assert len(pickle.dumps(study.transport.gates["s0"].site.memory["cox"])) < 200


@pytest.mark.parametrize("seed", range(8))
def test_a_fit_converges_when_the_gate_blurs_it(seed):
    X, y, site = simulate(200, seed=seed)
    X["stage"] = np.take(
        ["I", "II", "III"], np.random.default_rng(seed).choice(3, len(y), p=[0.5, 0.35, 0.15])
    )
    site[:6] = 3
    first = open_study(divide(X, y, site), ANALYSIS.steps, random_state=seed)
    chosen = CoxSettings(robust=bool(seed % 2))
    exact = estimate(first.sites, first.profiles, chosen)[0]

    blurred = again(first, chosen, staying=3)
    assert (exact.blurred, blurred.blurred) == (False, True)
    assert blurred.round_trips <= 10
    for before, after in zip(exact.adjusted.ratios.values(), blurred.adjusted.ratios.values(), strict=True):
        assert 0 < abs(after.coef - before.coef) < 1.5 * before.se
        # The standard error includes the variance that blurring adds.
        assert after.se == pytest.approx(before.se * np.sqrt(1 + LEAST_SHARE), rel=0.25)
