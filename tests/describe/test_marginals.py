import numpy as np
import pandas as pd
import pytest

import fedsurv
from federation.models.marginals import STEPS, Marginals, marginals
from federation.protocol.messages import decode, encode
from federation.stats.histograms import encoding
from federation.study.policy import Policy
from tests.describe.studies import dealt, follow_up, opened


def table(patients):
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "age": rng.normal(60, 10, patients),
            "marker": np.where(rng.random(patients) < 0.3, np.nan, rng.lognormal(0, 1, patients)),
            "nodes": rng.poisson(2, patients),
            "stage": rng.choice(["I", "II", "III"], patients, p=[0.7, 0.2, 0.1]),
        }
    )


def marginals_of(X, **options):
    return marginals(opened(dealt(*follow_up(len(X)), X=X), STEPS, **options).sites)


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-3), (1, 0.03)])
def test_shares_are_those_of_the_pooled_rows(noise, tolerance):
    X = table(2000)
    found = decode(Marginals, encode(marginals_of(X, policy=Policy(noise=noise))), "The coordinator")
    assert found.shares("stage") == pytest.approx(X.stage.value_counts(normalize=True).values, abs=tolerance)
    assert found.missing == pytest.approx(X.isna().mean().values, abs=tolerance)
    assert found.share_below("nodes", 2.5) == pytest.approx((X.nodes <= 2).mean(), abs=tolerance)
    for name in ("age", "marker"):
        reached = [(X[name].dropna() <= value).mean() for value in found.quantiles(name, [0.1, 0.5, 0.9])]
        assert reached == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


def test_a_loose_range_does_not_move_the_quantiles():
    found = marginals_of(table(600), features={"age": fedsurv.Feature(type="number", range=(0, 500))})
    assert found.cutoffs("age", [0.25, 0.5, 0.75]) == pytest.approx([53, 60, 67], abs=4)


def test_swamped_features_still_get_cutoffs_among_their_values():
    X = pd.DataFrame(np.random.default_rng(2).normal(size=(200, 1000))).add_prefix("gene")
    found = marginals_of(X)
    below = np.array([(X[name] <= found.quantiles(name, 0.5)).mean() for name in X])
    assert np.mean((below > 0.15) & (below < 0.85)) > 0.95
    assert found.missing.sum() == 0


def test_draws_follow_the_distribution_and_sites_are_asked_once():
    X = table(2000)
    sites = opened(dealt(*follow_up(2000), X=X), STEPS).sites
    found, trips = marginals(sites), sites.round_trips
    drawn = found.draw(np.random.default_rng(0).random((4000, 4)))
    assert drawn[:, [0, 2]].mean(axis=0) == pytest.approx([60, 2], rel=0.08)
    assert set(drawn[:, 3]) == {0, 1, 2}
    assert marginals(sites) is found and sites.round_trips == trips


@pytest.mark.parametrize("ordered", [False, True])
def test_no_patient_contributes_more_than_the_clip(ordered):
    assert all(np.linalg.norm(encoding(bins, ordered), axis=1).max() <= 1 + 1e-12 for bins in range(1, 130))
