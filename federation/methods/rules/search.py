"""Finding the rules that would lower the loss most."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.terms import (
    LINEAR,
    NOT_COLLECTED,
    RECORDED,
    Coefficients,
    Rows,
    Term,
    conjunction,
    is_linear,
)
from federation.stats.binning import MISSING
from federation.stats.kernels import kernel

RAREST = 0.005
"""The least share of the patients on either side of a main effect."""
RAREST_RULE = 0.04
"""The same for a rule that is searched for. The synthetic rows can be several times wrong about a rarer one,
and the fit would overshoot as far."""
SHIFTS = np.array([-0.12, -0.04, -0.015, 0.015, 0.04, 0.12])
ENDS = 1 | 1 << MISSING - 1 | 1 << MISSING
"""A condition that admits none of these bins has two bounds."""
MOST_PARENTS = 16


class Dictionary:
    """The simple terms of each feature, placed by how some rows are spread over its bins."""

    def __init__(self, rows: Rows, cutoffs: Cutoffs) -> None:
        self.rows, self.is_category = rows, cutoffs.bins.is_category
        self.spreads: dict[Term, float] = {}
        self._conditions: dict[tuple[int, tuple[float, ...]], list[Term]] = {}
        self._categories = set(np.flatnonzero(self.is_category).tolist())

    @cached_property
    def shares(self) -> np.ndarray:
        """(features, bins), among the patients of the sites that collect the feature."""
        counts = np.array([np.bincount(bins, minlength=NOT_COLLECTED + 1) for bins in self.rows.X_binned])
        counts = counts.reshape(-1, NOT_COLLECTED + 1)[:, :NOT_COLLECTED]
        return np.asarray(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))

    def main_effects(self, feature: int) -> list[Term]:
        """A number's linear term or a category's levels, and whether the value is missing."""
        if not self.is_category[feature]:
            missing = RAREST < self.shares[feature, MISSING] < 1 - RAREST
            return [((feature, LINEAR),), *[((feature, 1 << MISSING),)] * bool(missing)]
        levels = np.flatnonzero(np.abs(self.shares[feature] - 0.5) < 0.5 - RAREST).tolist()
        return [((feature, 1 << level),) for level in levels[len(levels) == 2 :]]

    def bounds(self, term: Term) -> int:
        """The number of a rule's conditions, with an interval counted as two."""
        count = len(term)
        for feature, admitted in term:
            count += not (admitted & ENDS or feature in self._categories)
        return count

    def design(self, terms: Sequence[Term]) -> np.ndarray:
        """The rows' design matrix. Each term's standard deviation is noted in `spreads`."""
        Z = self.rows.design(terms)
        self.spreads.update(
            zip(terms, np.sqrt(np.einsum("tp,tp->t", Z, Z) / Z.shape[1]).tolist(), strict=True)
        )
        return Z

    def neighbours(self, term: Term) -> list[Term]:
        """The rule with one of its cut-offs moved a little."""
        found = []
        for place, (feature, admitted) in enumerate(term):
            below = np.cumsum(self.shares[feature, :MISSING])
            edges = (admitted ^ admitted >> 1) & RECORDED >> 1
            for edge in range(0 if self.is_category[feature] else edges.bit_length()):
                for moved in (
                    np.searchsorted(below, below[edge] + SHIFTS).tolist() if edges >> edge & 1 else ()
                ):
                    changed = admitted ^ ((2 << edge) - 1) ^ ((2 << min(moved, MISSING - 1)) - 1)
                    found += [(*term[:place], (feature, changed), *term[place + 1 :])] * bool(changed)
        return found

    def by_size(self, coefficients: Coefficients) -> list[Term]:
        return sorted(coefficients, key=lambda term: -abs(coefficients[term]) * self.spreads[term])

    def steps(self, feature: int) -> list[Term]:
        return self.conditions(feature, (0.1, 0.3, 0.5, 0.7, 0.9))

    def halves(self, feature: int) -> list[Term]:
        """That a number is at most its median, or a category its commonest level; and the opposite."""
        half = self.conditions(feature, (0.5,))
        return [*half, *map(complement, half)]

    def leading(self, feature: int) -> list[Term]:
        """The one term that stands for a feature in a pair, if it has any."""
        return self.halves(feature)[:1] if self.is_category[feature] else [((feature, LINEAR),)]

    def conditions(self, feature: int, levels: tuple[float, ...]) -> list[Term]:
        """That a number is at most each of these quantiles, or a category one of as many common levels."""
        if (feature, levels) not in self._conditions:
            self._conditions[feature, levels] = self._placed(feature, levels)
        return self._conditions[feature, levels]

    def _placed(self, feature: int, levels: tuple[float, ...]) -> list[Term]:
        shares = self.shares[feature, :MISSING]
        if self.is_category[feature]:
            common = np.argsort(-shares, kind="stable")[: min(len(levels), np.count_nonzero(shares) - 1)]
            return [((feature, 1 << level),) for level in common.tolist() if shares[level]]
        below = np.cumsum(shares) / max(shares.sum(), 1e-9)
        splits = np.flatnonzero((shares > 0) & (below < 1 - RAREST))
        if not len(splits):
            return []
        nearest = splits[np.abs(below[splits] - np.array(levels)[:, None]).argmin(axis=1)]
        return [((feature, (2 << last) - 1),) for last in sorted(set(nearest.tolist()))]


def importance(coefficients: Coefficients, features: int, spreads: Mapping[Term, float]) -> np.ndarray:
    """(features,): the standard deviations of a feature's terms, added up."""
    found = [0.0] * features
    for term, coefficient in coefficients.items():
        for feature, _ in term:
            found[feature] += abs(coefficient) * spreads[term] / len(term)
    return np.array(found)


def complement(term: Term) -> Term:
    """Of a single condition, among the recorded values."""
    return ((term[0][0], RECORDED & ~term[0][1]),)


def parents(
    dictionary: Dictionary, features: Sequence[int], terms: Sequence[Term], conditions: int
) -> list[Term]:
    """Rules to which one more condition could be added: the present ones, their parts, and the halves."""
    found: list[Term] = []
    for rule in terms:
        if not is_linear(rule):
            found += [rule, *(rule[:place] + rule[place + 1 :] for place in range(len(rule)))]
    found = [rule for rule in dict.fromkeys(found) if 0 < len(rule) < conditions][:MOST_PARENTS]
    found += [complement(rule) for rule in found if dictionary.bounds(rule) == 1]
    used = {feature for term in terms for feature, _ in term}
    for feature in features if conditions > 1 else ():
        found += dictionary.halves(feature)[: 1 + (feature in used)]
    return list(dict.fromkeys(found))


def best_rules(
    dictionary: Dictionary,
    features: Sequence[int],
    starts: Sequence[Term],
    residuals: np.ndarray,
    curvature: np.ndarray,
) -> list[Term]:
    """The best single condition on each feature, and the best condition to add to each of `starts`."""
    rows, columns = dictionary.rows, np.array(features, dtype=np.int64)
    inside = np.vstack([np.ones(len(rows), dtype=bool), rows.design(starts) > 0])
    gains = np.zeros((len(inside), len(features)))
    admitted = np.zeros(gains.shape, dtype=np.uint64)
    statistics = np.column_stack([residuals, curvature]).astype(np.float32)
    _best_conditions(rows.X_binned, columns, dictionary.is_category, inside, statistics, gains, admitted)
    found: list[Term] = [
        ((features[each], int(admitted[0, each])),) for each in np.flatnonzero(gains[0]).tolist()
    ]
    for position, start in enumerate(starts, 1):
        if gains[position, best := gains[position].argmax()]:
            found.append(conjunction([*start, (features[best], int(admitted[position, best]))]))
    return found


@kernel
def _best_conditions(
    X_binned: np.ndarray,
    features: np.ndarray,
    is_category: np.ndarray,
    inside: np.ndarray,
    statistics: np.ndarray,
    gains: np.ndarray,
    admitted: np.ndarray,
) -> None:
    """A rule's gain is its score statistic against everybody else."""
    whole = statistics[:, 1].sum()
    histogram = np.empty((NOT_COLLECTED + 1, 2), dtype=np.float32)
    for start in range(len(inside)):
        members = np.flatnonzero(inside[start])
        own = statistics[members]
        for place, feature in enumerate(features):
            histogram[:] = 0
            bins = X_binned[feature]
            for member in range(len(members)):
                cell = bins[members[member]]
                histogram[cell, 0] += own[member, 0]
                histogram[cell, 1] += own[member, 1]
            residual, weight = histogram[:MISSING, 0].sum(), histogram[:MISSING, 1].sum()
            below, below_weight = 0.0, 0.0
            for cell in range(NOT_COLLECTED):
                if histogram[cell, 1] == 0:
                    continue
                alone = is_category[feature] or cell == MISSING
                below = histogram[cell, 0] + (0.0 if alone else below)
                below_weight = histogram[cell, 1] + (0.0 if alone else below_weight)
                condition = np.uint64(1) << np.uint64(cell)
                condition |= np.uint64(0) if alone else condition - np.uint64(1)
                for side in range(2 - (cell == MISSING)):
                    total = residual - below if side else below
                    size = weight - below_weight if side else below_weight
                    rest = weight + histogram[MISSING, 1] - size
                    gain = total**2 / (size * (1 - size / whole))
                    if min(size, rest) > RAREST_RULE * whole and gain > gains[start, place]:
                        gains[start, place] = gain
                        admitted[start, place] = np.uint64(RECORDED) & ~condition if side else condition
