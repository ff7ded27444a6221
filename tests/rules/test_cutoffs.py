from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from federation.errors import ProtocolError
from federation.methods.rules.analysis import ANALYSIS, federate
from federation.methods.rules.cutoffs import (
    Histograms,
    Spend,
    choose_cutoffs,
    count_bins,
    histograms,
    pool_histograms,
    public_edges,
)
from federation.methods.rules.noise import discrete_laplace
from federation.methods.rules.settings import RulesSettings
from federation.protocol.memory import MemoryTransport
from federation.protocol.participants import OPENING, introduce_sites
from federation.protocol.sites import Sites
from fedsurv import Feature, Policy
from fedsurv._memory import open_study

NUMBER = Feature(type="number", range=(-5, 5))


@pytest.mark.parametrize("scale", [Fraction(1, 2), Fraction(10, 3), Fraction(40)])
def test_noise_follows_the_discrete_laplace_law(scale):
    noise = discrete_laplace(bytes(32), scale, 100_000)
    law = stats.dlaplace(1 / float(scale))
    edges = np.unique(law.ppf(np.linspace(0.001, 0.999, 60)))
    observed = np.bincount(np.searchsorted(edges, noise))
    assert noise.dtype == np.int64
    assert stats.chisquare(observed, len(noise) * np.diff([0, *law.cdf(edges), 1])).pvalue > 1e-3
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.015


def site_with(seed, features=3, rows=200, **options):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, features))).add_prefix("x")
    y = (X["x0"] + rng.normal(size=rows) > 0).to_numpy(int)
    study = open_study(
        {"a": (X, y)}, ANALYSIS.steps, random_state=0, features=dict.fromkeys(X, NUMBER), **options
    )
    return study.transport.gates["a"].site


def noise_of(site, epsilon):
    exact = np.concatenate([count_bins(NUMBER, column) for column in site.cohort.X.T])
    return histograms.run(site, Spend(epsilon=epsilon)).message.counts - exact


def test_the_features_share_epsilon_and_the_policy_caps_it():
    site = site_with(0, features=100, policy=Policy(max_epsilon=0.5))
    assert histograms.run(site, Spend(epsilon=8)).epsilon == 0.5
    assert noise_of(site, 8).std() == pytest.approx(stats.dlaplace(0.5 / 100).std(), rel=0.1)


def test_noise_repeats_only_for_the_same_data_epsilon_and_secret():
    site = site_with(0, features=20)
    np.testing.assert_array_equal(noise_of(site, 1), noise_of(site, 1))
    others = (
        noise_of(site_with(1, features=20), 1),
        noise_of(site, 0.999),
        noise_of(replace(site, secret=b"x"), 1),
    )
    for other in others:
        assert abs(np.corrcoef(noise_of(site, 1), other)[0, 1]) < 0.2


def test_scheduled_rounds_stop_spending_at_the_budget_and_go_on():
    policy = Policy(epsilon_budget=1.5)
    records, found = site_with(0).records, []
    for number, seed in enumerate([0, 0, 1, 2]):
        site = replace(site_with(seed, policy=policy), records=records)
        sites = Sites(
            site.study, MemoryTransport([site], [*OPENING, *ANALYSIS.steps]), ["a"], number, str(number)
        )
        found.append(federate(sites, introduce_sites(sites), RulesSettings(trees=10), evaluate=False))
    spent = [entry.epsilon for entry in records.entries() if entry.step == "rules.histograms"]
    assert spent == [1.0, 0.0, 0.5, 0.0]
    assert [by_site["a"].epsilon for _, by_site in found] == [1.0, 1.0, 0.5, 0.0]
    last, _ = found[-1]
    assert last.cutoffs == "grid" and "`epsilon_budget` is spent" in last.notes[0]
    assert next(iter(last.importance)) == "x0"


def test_cutoffs_follow_the_quantiles_of_all_sites():
    values = np.random.default_rng(0).normal(size=(2, 50_000)) + np.array([[-0.5], [0.5]])
    replies = {
        str(site): Histograms(features=("x",), counts=count_bins(NUMBER, each), epsilon=1)
        for site, each in enumerate(values)
    }
    cutoffs = choose_cutoffs({"x": NUMBER}, pool_histograms({"x": NUMBER}, replies))
    np.testing.assert_allclose(cutoffs.bins.cuts, np.quantile(values, np.arange(1, 32) / 32), atol=0.08)
    assert (cutoffs.low[0], cutoffs.high[0]) == (-2.5, 2.5)


def test_histograms_of_another_size_name_their_site():
    with pytest.raises(ProtocolError, match="Site north"):
        pool_histograms({"x": NUMBER}, {"north": Histograms(features=("x",), counts=np.ones(3), epsilon=1)})


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e7), st.booleans(), st.booleans(), st.integers(0, 99))
def test_any_range_and_counts_give_ascending_cutoffs_within_it(low, width, integer, log_scale, seed):
    low = abs(low) if log_scale else low
    feature = Feature(type="number", range=(low, low + width), integer=integer, log_scale=log_scale)
    counts = np.random.default_rng(seed).poisson(0.5, len(count_bins(feature, np.empty(0))))
    for cuts in (public_edges(feature, 62), choose_cutoffs({"x": feature}, {"x": counts}).bins.cuts):
        assert len(cuts) <= 62 and (np.diff(cuts) > 0).all() and ((cuts >= low) & (cuts < low + width)).all()
