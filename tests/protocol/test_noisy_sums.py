import numpy as np
import pytest
from scipy import optimize, stats

from federation.errors import PolicyError, ProtocolError
from federation.protocol.members import Size
from federation.protocol.noise import Budget, clipped_sum, signal, spectrum
from federation.protocol.releases import NoisySum
from federation.study.policy import Policy
from tests.protocol.sums import BUDGET, choose, hospital, next_round, noisy, study_of

FRAMES = {name: hospital(50, 20, seed=seed) for seed, name in enumerate("abcde")}


def nothing(fraction=1.0):
    return choose(lambda cohort: NoisySum(np.zeros((len(cohort), 20_000)), clip=2, fraction=fraction))


def test_each_contribution_is_clipped():
    terms, residual = np.array([[3.0, 4.0], [0.3, 0.4], [0.0, 0.0]]), np.array([-2.0, 1.0, 5.0])
    np.testing.assert_allclose(clipped_sum(terms, residual, clip=1), [-0.6 + 0.3, -0.8 + 0.4])


def test_without_noise_the_total_is_the_pooled_sum():
    release = choose(lambda cohort: NoisySum(cohort.X, clip=9, fraction=1, residual=cohort.event - 0.4))
    total = study_of(FRAMES, policy=Policy(noise=0)).sites.total(noisy, release)
    pooled = sum((y["event"] - 0.4) @ X[["mark", "x"]].to_numpy() for X, y in FRAMES.values())
    np.testing.assert_allclose(total.values, pooled, atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_the_noise_is_normal_and_enough_without_any_one_sites_share(count):
    total = study_of(dict(list(FRAMES.items())[:count])).sites.total(noisy, nothing(fraction=0.25))
    # With so many terms other patients hide nobody, so mu is 0.5, and a quarter of it squared is spent.
    assert total.sigma == pytest.approx(2 / 0.25 * np.sqrt(count / max(count - 1, 1)), rel=0.01)
    assert stats.kstest(total.values / total.sigma, "norm").pvalue > 0.001


@pytest.mark.parametrize(("events", "terms"), [(15, 200), (300, 200), (900, 10)])
def test_the_signal_solves_the_bound(events, terms):
    rows = np.random.default_rng(0).normal(size=(2000, terms)) * np.geomspace(1, 0.1, terms)
    eigenvalues = np.linalg.eigvalsh(np.cov(rows.T))
    eigenvalues /= eigenvalues.sum()

    def excess(mu):
        return (eigenvalues / (events * eigenvalues + mu**-2)).sum() - 0.25

    exact = 1.0 if excess(1.0) < 0 else optimize.brentq(excess, 0.1, 1)
    members = study_of(FRAMES).sites.members
    mu = signal(members, Size(patients=2000, events=events), BUDGET, terms, spectrum(rows))
    assert 0.9 * exact < mu <= exact + 1e-9


def test_analyses_share_the_bound():
    members = study_of(FRAMES).sites.members.model_copy(update={"budgets": 4.0})
    assert signal(members, Size(patients=0, events=0), Budget("a", 1), 100, None) == pytest.approx(0.25)


def test_analyses_divide_the_signal_that_one_would_have_alone():
    members, size = study_of(FRAMES).sites.members, Size(patients=200, events=30)
    alone = signal(members, size, BUDGET, 20, None)
    shared = members.model_copy(update={"budgets": 4.0})
    parts = [signal(shared, size, Budget("part", weight), 20, None) for weight in (1, 3)]
    assert 0.5 < alone < 1 and np.hypot(*parts) == pytest.approx(alone)


def test_no_request_lowers_the_noise():
    sites = study_of(FRAMES).sites
    sites.total(noisy, nothing(fraction=0.6))
    with pytest.raises(PolicyError, match="used up"):
        sites.total(noisy, nothing(fraction=0.6))
    sites.peers["b"] = sites.peers["b"].model_copy(update={"events": 5000})
    with pytest.raises(ProtocolError, match=r"Site b .* misstates"):
        sites.total(noisy, nothing(fraction=0.1))


def test_rounds_repeat_their_noise_until_any_site_changes_and_then_keep_half():
    first = study_of(FRAMES)
    before = first.sites.total(noisy, nothing()).values
    np.testing.assert_array_equal(next_round(first, FRAMES).total(noisy, nothing()).values, before)
    after = next_round(first, FRAMES | {"e": hospital(70, 30)}).total(noisy, nothing()).values
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(0.5, abs=0.03)
