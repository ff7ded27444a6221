"""Trees as nested objects, walked by recursion: the slow answer that the kernels are checked against."""

from dataclasses import dataclass

import numpy as np

from federation.models.trees.arrays import LEAF, RATIO_STEPS, SHARE_STEPS
from federation.stats.binning import MISSING
from federation.study.dictionary import Feature

NUMBER = Feature(type="number", range=(-100, 100))


def mixed_rows(rows, seed, tied=True):
    """(X, features, time, event) with a number, a count, a category and a number with gaps."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [rng.normal(size=rows), rng.poisson(2, rows), rng.integers(0, 4, rows), rng.normal(size=rows)]
    )
    X[rng.random(rows) < 0.3, 3] = np.nan
    time = rng.exponential(np.exp(-X[:, 0] - X[:, 2] % 2 - np.isnan(X[:, 3])))
    features = {"a": NUMBER, "b": NUMBER, "c": Feature(type="category", levels=tuple("wxyz")), "d": NUMBER}
    return X, features, time.round(1) if tied else time, rng.random(rows) < 0.7


def slow_bins(bins, X, names):
    """{feature: each row's bin}, for the features in `names`."""
    binned = {}
    for name, is_category, cuts in zip(
        bins.features,
        bins.is_category,
        np.split(bins.cuts, np.cumsum(bins.counts)[:-1].astype(int)),
        strict=True,
    ):
        if name in names:
            values = X[:, list(names).index(name)]
            known = np.isin(values, cuts) if is_category else ~np.isnan(values)
            binned[name] = np.where(known, (cuts < values[:, None]).sum(axis=1), MISSING)
    return binned


@dataclass
class Node:
    value: np.ndarray | None = None
    feature: str | None = None
    right_bins: list | None = None
    share: float | None = None
    left: "Node | None" = None
    right: "Node | None" = None

    def predict(self, binned, rows):
        if self.feature is None:
            return np.tile(self.value, (rows, 1))
        left, right = self.left.predict(binned, rows), self.right.predict(binned, rows)
        if self.feature not in binned:
            return self.share * left + (1 - self.share) * right
        return np.where(np.isin(binned[self.feature], self.right_bins)[:, None], right, left)

    def descend(self, binned, rows):
        """Each node with the rows that reach it."""
        yield self, rows
        if self.feature is not None:
            right = np.isin(binned[self.feature][rows], self.right_bins)
            yield from self.left.descend(binned, rows[~right])
            yield from self.right.descend(binned, rows[right])


def unpack(trees):
    nodes, leaves = iter(trees.feature), iter(trees.log_ratio)
    splits = zip(trees.goes_right, trees.left_share, strict=True)

    def read():
        feature = next(nodes)
        if feature == LEAF:
            return Node(value=next(leaves) / RATIO_STEPS)
        word, share = next(splits)
        right_bins = [bit for bit in range(64) if int(word) >> bit & 1]
        return Node(None, trees.bins.features[feature], right_bins, share / SHARE_STEPS, read(), read())

    return [read() for _ in range(len(trees))]


def slow_predict(trees, X, names):
    binned = slow_bins(trees.bins, X, names)
    return np.mean([root.predict(binned, len(X)) for root in unpack(trees)], axis=0)


def slow_expected(time, event, entry=0.0):
    """Each row's expected events, if tied events leave the risk set halfway through on average."""
    expected = np.zeros(len(time))
    for t in np.unique(time[event]):
        tied = event & (time == t)
        share = ((time >= t) & ((entry < t) | (entry == 0))) - tied * (1 - 1 / tied.sum()) / 2
        expected += tied.sum() * share / share.sum()
    return expected
