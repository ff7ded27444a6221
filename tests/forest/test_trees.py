from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv.nonparametric import nelson_aalen_estimator

from federation.errors import ProtocolError
from federation.methods.forest.members import Ensemble, Member
from federation.models.trees import growing
from federation.models.trees.arrays import LEAF, RATIO_STEPS, Trees
from federation.models.trees.growing import grow_forest
from federation.models.trees.kernel import ROWS_TO_SEARCH
from federation.models.trees.routing import Router
from federation.models.trees.settings import Growth
from federation.protocol.messages import decode, encode
from federation.stats.binning import MISSING
from federation.stats.cause_specific import CauseSpecific
from federation.stats.searched_splits import SPLIT_RIDGE
from federation.study.dictionary import Feature
from tests.forest.slow_forest import NUMBER, mixed_rows, slow_bins, slow_expected, slow_predict, unpack


def grow(data, seed=0, weight=None, threads=1, **growth):
    return grow_forest(*data, np.random.default_rng(seed), Growth(**growth), weight=weight, threads=threads)


def test_without_ties_the_slow_hazard_is_scikit_survivals():
    _, _, time, event = mixed_rows(80, 0, tied=False)
    _, hazard = nelson_aalen_estimator(event, time)
    np.testing.assert_allclose(slow_expected(time, event)[np.argsort(time)], hazard)


@pytest.mark.parametrize(("seed", "tied", "periods"), [(0, True, ()), (1, False, ()), (2, True, (0.2, 0.6))])
def test_large_nodes_get_the_best_log_rank_split_and_leaves_their_ratios(seed, tied, periods, monkeypatch):
    monkeypatch.setattr(CauseSpecific, "counts_to_split", lambda self, counts: counts[[len(periods) // 2]])
    monkeypatch.setattr(growing, "CACHED_ROWS", 500 if seed else 5000)
    X, features, time, event = data = mixed_rows(1600, seed, tied)
    grown = grow(data, seed, n_estimators=1, max_features=None, periods=periods)
    binned, drawn = slow_bins(grown.trees.bins, X, features), np.flatnonzero(np.isnan(grown.out_of_bag[:, 0]))
    bounds = [-1, *periods, np.inf]
    accrued = np.array([slow_expected(time, event & (time > a) & (time <= b)) for a, b in pairwise(bounds)])
    counted = event & (time > periods[0]) & (time <= periods[1]) if periods else event
    for node, rows in unpack(grown.trees)[0].descend(binned, drawn):
        expected = accrued[len(periods) // 2, rows]
        expected = expected * counted[rows].sum() / (expected.sum() or 1)

        def gain(right, rows=rows, expected=expected):
            excess = (counted[rows] - expected)[right].sum()
            return sum(excess**2 / (expected[side].sum() + SPLIT_RIDGE) for side in (right, ~right))

        sides = [
            np.where(binned[name][rows] == MISSING, way, binned[name][rows] > cut)
            for name in "abd"
            for cut in np.unique(binned[name][rows])[: 64 * (len(rows) >= ROWS_TO_SEARCH)]
            for way in (False, True)
        ]
        best = max((gain(side) for side in sides if 5 <= side.sum() <= len(rows) - 5), default=0)
        if node.feature:
            right = np.isin(binned[node.feature][rows], node.right_bins)
            assert gain(right) > (best - 1e-4 if len(rows) >= ROWS_TO_SEARCH else 0)
            assert 5 <= right.sum() <= len(rows) - 5
            assert node.share == pytest.approx(np.clip(1 - right.mean(), 0.05, 0.95), abs=0.0251)
        else:
            observed = np.histogram(time[rows][event[rows]] - 1e-9, bounds)[0]
            ratio = (observed + 1) / (accrued[:, rows].sum(axis=1) + 1)
            np.testing.assert_allclose(node.value, np.log(ratio), atol=0.501 / RATIO_STEPS)


def test_a_small_node_takes_the_feature_that_matters_however_it_is_coded():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(300, 3)), rng.random(300) < 0.15])
    time = rng.exponential(np.exp(-2.5 * X[:, 3]))
    for feature, flip in ((NUMBER, 0), (NUMBER, 1), (Feature(type="category", levels=("no", "yes")), 0)):
        features = dict.fromkeys("abc", NUMBER) | {"d": feature}
        trees = grow(
            (np.abs(X - [-9, -9, -9, flip]), features, time, time > 0), max_depth=1, max_features=None
        ).trees
        assert np.mean([root.feature == "d" for root in unpack(trees)]) > 0.5


def test_out_of_bag_predictions_come_from_the_trees_that_left_the_row_out(monkeypatch):
    monkeypatch.setattr(growing, "CACHED_ROWS", 1000)
    X, features, _, _ = data = mixed_rows(8000, 0)
    grown = grow(data, n_estimators=1, min_samples_leaf=30)
    left_out = ~np.isnan(grown.out_of_bag[:, 0])
    assert left_out.mean() == pytest.approx(0.368, abs=0.02)
    np.testing.assert_allclose(grown.out_of_bag[left_out], slow_predict(grown.trees, X[left_out], features))


def test_threads_row_order_and_copying_rows_change_nothing(monkeypatch):
    monkeypatch.setattr(growing, "CACHED_ROWS", 1000)
    X, features, time, event = data = mixed_rows(12_000, 0)
    first, order = grow(data, n_estimators=9), np.random.default_rng(0).permutation(len(X))
    monkeypatch.setattr(growing, "MAX_FEATURES_COPIED", 0)
    second = grow((X[order], features, time[order], event[order]), n_estimators=9, threads=3)
    assert encode(first.trees) == encode(second.trees)
    np.testing.assert_array_equal(first.out_of_bag[order], second.out_of_bag)


def test_repeated_rows_do_not_fill_a_leaf():
    X, features, time, event = mixed_rows(60, 0)
    rows = np.repeat(np.arange(60), 6)
    trees = grow((X[rows], features, time[rows], event[rows]), n_estimators=20).trees
    binned = slow_bins(trees.bins, X, features)
    assert min(len(among) for root in unpack(trees) for _, among in root.descend(binned, np.arange(60))) >= 5


@given(st.integers(0, 2**32), st.integers(1, 150), st.sets(st.sampled_from("abcd")), st.booleans())
def test_folded_trees_predict_what_following_both_branches_does(seed, rows, held, with_periods):
    trees = grow(mixed_rows(rows, seed), seed, n_estimators=4, periods=(0.3,) * with_periods).trees
    names = sorted(held, reverse=True)
    X = mixed_rows(30, seed + 1)[0][:, ["abcd".index(name) for name in names]]
    folded = Router.of(trees, names, max_detour=np.inf).predict(X)
    np.testing.assert_allclose(folded, slow_predict(trees, X, names), atol=1e-5)


def test_an_ensemble_is_the_weighted_sum_of_its_members():
    data, names, weights = mixed_rows(120, 0), ["a", "b", "c"], np.array([[0.5, 2.0], [1.0, 0.1], [3.0, 1.0]])
    forests = [
        grow(data, seed, n_estimators=3, max_depth=2, periods=(0.3,) * (seed != 1)).trees for seed in range(3)
    ]
    members = [
        Member(sites={"s": 3}, trees=trees, weight=w) for trees, w in zip(forests, weights, strict=True)
    ]
    X = mixed_rows(5000, 1)[0][:, :3]
    expected = sum(member.weight * slow_predict(member.trees, X, names) for member in members)
    np.testing.assert_allclose(Ensemble(members, names, 2).log_ratios(X, threads=2), expected, atol=1e-5)


def test_limiting_the_detour_drops_splits_but_hardly_moves_predictions():
    rng = np.random.default_rng(0)
    X, names = rng.normal(size=(6000, 12)), [f"x{column}" for column in range(12)]
    data = X, dict.fromkeys(names, NUMBER), rng.exponential(np.exp(X[:, 0] + X[:, 11])), np.ones(6000, bool)
    trees = grow(data, n_estimators=20).trees
    exact, limited = Router.of(trees, names[:5], max_detour=np.inf), Router.of(trees, names[:5])
    assert len(limited.chains[0].feature) < 0.7 * len(exact.chains[0].feature)
    assert np.corrcoef([router.predict(X[:500, :5])[:, 0] for router in (limited, exact)])[0, 1] > 0.999


def test_taking_trees_keeps_their_predictions_and_drops_unused_features():
    X, features, _, _ = data = mixed_rows(100, 0)
    trees = grow(data, n_estimators=6, max_depth=1).trees
    taken, binned = trees.take(np.array([1, 4])), slow_bins(trees.bins, X, features)
    expected = np.mean([unpack(trees)[position].predict(binned, 100) for position in (1, 4)], axis=0)
    np.testing.assert_allclose(slow_predict(taken, X, features), expected)
    assert len(taken.bins) <= 2


@pytest.mark.parametrize(
    ("field", "damage"),
    [
        ("feature", lambda feature: feature[:-1]),
        ("feature", lambda feature: np.roll(feature, -1)),
        ("feature", lambda feature: np.where(feature == LEAF, LEAF, 4)),
        ("feature", lambda feature: np.where(feature == LEAF, -2, feature)),
        ("feature", lambda feature: feature[None]),
        ("goes_right", lambda words: words[1:]),
        ("left_share", lambda shares: shares * 0),
        ("left_share", lambda shares: shares + 19),
        ("log_ratio", lambda ratios: ratios[1:]),
        ("log_ratio", lambda ratios: ratios[:, :0]),
        ("log_ratio", lambda ratios: ratios * np.nan),
        ("log_ratio", lambda ratios: np.full_like(ratios, -32768)),
        ("bins", lambda bins: bins.model_copy(update={"cuts": bins.cuts[1:]})),
        ("bins", lambda bins: bins.model_copy(update={"cuts": bins.cuts + np.inf})),
        ("bins", lambda bins: bins.model_copy(update={"features": ("a", "a", "c", "d")})),
    ],
)
@pytest.mark.filterwarnings("ignore:Pydantic serializer")
def test_malformed_trees_are_refused_on_arrival(field, damage):
    trees = grow(mixed_rows(100, 0), n_estimators=3).trees
    assert len(decode(Trees, encode(trees), "Site north")) == 3
    with pytest.raises(ProtocolError, match="Site north sent an invalid Trees"):
        decode(Trees, encode(trees.model_copy(update={field: damage(getattr(trees, field))})), "Site north")
