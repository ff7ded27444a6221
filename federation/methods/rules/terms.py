"""The terms of an ensemble, and their values for some patients, real or synthetic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from federation.errors import ProtocolError
from federation.intake.cohort import Cohort
from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.settings import MAX_CONDITIONS
from federation.protocol.messages import Message
from federation.stats.binning import MISSING
from federation.stats.kernels import kernel

LINEAR = 0
"""In place of a set of bins: the term is the feature's standardised value."""
RECORDED = 2**MISSING - 1
EVERY_BIN = 2 ** (MISSING + 1) - 1
NOT_COLLECTED = MISSING + 1
"""The bin of every patient at a site that lacks the feature."""
ROWS_AT_ONCE = 2**13

Term = Annotated[
    tuple[tuple[NonNegativeInt, Annotated[int, Field(ge=0, le=EVERY_BIN)]], ...],
    Field(min_length=1, max_length=MAX_CONDITIONS),
]
"""Conditions in ascending order of feature: its position in the cut-offs, and a bit for each admitted bin."""
Coefficients = dict[Term, float]


class Score(Message):
    """Coefficients as they travel."""

    terms: tuple[tuple[Term, float], ...] = ()

    @classmethod
    def of(cls, coefficients: Coefficients) -> Self:
        return cls(terms=tuple(coefficients.items()))

    @property
    def coefficients(self) -> Coefficients:
        return dict(self.terms)


def is_linear(term: Term) -> bool:
    return term[0][1] == LINEAR


def conjunction(conditions: Iterable[tuple[int, int]]) -> Term:
    """The rule that all the conditions hold, with those on one feature joined."""
    joined: dict[int, int] = {}
    for feature, admitted in conditions:
        joined[feature] = joined.get(feature, EVERY_BIN) & admitted
    return tuple(sorted(joined.items()))


@dataclass(frozen=True)
class Rows:
    """Patients on the shared cut-offs. Both arrays are (features, patients)."""

    X_binned: np.ndarray
    standardised: np.ndarray
    """float32: each number, winsorised, in standard deviations from the study's mean. Zero if missing."""

    @classmethod
    def of(cls, X: np.ndarray, columns: np.ndarray, cutoffs: Cutoffs) -> Self:
        """`columns` gives each feature's column in `X`, or -1 if it has none."""
        held = columns >= 0
        X_binned = np.full((len(columns), len(X)), NOT_COLLECTED, dtype=np.uint8)
        X_binned[held] = cutoffs.bins.only(held).apply(X, columns[held])
        standardised = np.zeros(X_binned.shape, dtype=np.float32)
        _standardise(
            np.require(X.T, np.float64, ["C", "W"]),
            columns,
            np.array([cutoffs.low, cutoffs.high, cutoffs.centre, cutoffs.scale]),
            standardised,
        )
        return cls(X_binned, standardised)

    @classmethod
    def at_site(cls, cohort: Cohort, cutoffs: Cutoffs) -> Self:
        columns = [cohort.positions.get(name, -1) for name in cutoffs.bins.features]
        return cls.of(cohort.X, np.array(columns, dtype=np.int64), cutoffs)

    def __len__(self) -> int:
        return int(self.X_binned.shape[1])

    def take(self, patients: np.ndarray) -> Self:
        return type(self)(self.X_binned.take(patients, axis=1), self.standardised.take(patients, axis=1))

    def followed_by(self, other: "Rows") -> Self:
        return type(self)(
            np.hstack([self.X_binned, other.X_binned]), np.hstack([self.standardised, other.standardised])
        )

    def design(self, terms: Sequence[Term]) -> np.ndarray:
        """(terms, patients) float32, centred on these patients. A term is zero where a feature is lacking."""
        return self.design_and_means(terms)[0]

    def design_and_means(self, terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
        padded = (
            each for term in terms for pair in (term * MAX_CONDITIONS)[:MAX_CONDITIONS] for each in pair
        )
        conditions = np.fromiter(padded, dtype=np.uint64).reshape(len(terms), MAX_CONDITIONS, 2)
        if len(terms) and conditions[:, :, 0].max() >= len(self.X_binned):
            raise ProtocolError("A term of the rule ensemble uses a feature that has no cut-offs.")
        Z, means = np.empty((len(terms), len(self)), dtype=np.float32), np.empty(len(terms))
        _fill_design(self.X_binned, self.standardised, conditions, Z, means)
        return Z, means

    def score(self, coefficients: Coefficients, centred_on: "Rows | None" = None) -> np.ndarray:
        """(patients,), with a mean of zero among these or other patients."""
        terms, values = list(coefficients), np.array(list(coefficients.values()), dtype=np.float32)
        Z, means = self.design_and_means(terms)
        if centred_on is not None:
            Z += np.nan_to_num(means - centred_on.design_and_means(terms)[1])[:, None].astype(np.float32)
        return (values @ Z).astype(np.float64)


@kernel
def _standardise(by_feature: np.ndarray, columns: np.ndarray, limits: np.ndarray, out: np.ndarray) -> None:
    for feature in range(len(columns)):
        if columns[feature] >= 0:
            low, high, centre, scale = limits[:, feature]
            for row, value in enumerate(by_feature[columns[feature]]):
                out[feature, row] = (min(max(value, low), high) - centre) / scale if value == value else 0.0


@kernel
def _fill_design(
    X_binned: np.ndarray, standardised: np.ndarray, conditions: np.ndarray, Z: np.ndarray, means: np.ndarray
) -> None:
    for term in range(len(Z)):
        features, admitted, z = conditions[term, :, 0], conditions[term, :, 1], Z[term]
        a, b, c = X_binned[features[0]], X_binned[features[1]], X_binned[features[2]]
        in_a, in_b, in_c = admitted[0], admitted[1], admitted[2]
        collected = 0
        for row in range(len(z)):
            collected += (a[row] | b[row] | c[row]) < NOT_COLLECTED
        if in_a == LINEAR:
            values = standardised[features[0]]
            total = values.sum()
        else:
            values, count = z, np.int64(0)
            for row in range(len(z)):
                met = (
                    (in_a >> (a[row] & MISSING)) & (in_b >> (b[row] & MISSING)) & (in_c >> (c[row] & MISSING))
                )
                applies = (met & 1) * ((a[row] | b[row] | c[row]) < NOT_COLLECTED)
                z[row] = np.float32(applies)
                count += np.int64(applies)
            total = np.float32(count)
        mean = np.float32(total / max(collected, 1))
        means[term] = mean if collected else np.nan
        for row in range(len(z)):
            z[row] = values[row] - mean if (a[row] | b[row] | c[row]) < NOT_COLLECTED else np.float32(0)
