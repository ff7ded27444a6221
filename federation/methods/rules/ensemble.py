"""A fitted ensemble in the dictionary's names and units: what is sent to the sites, saved and read."""

from collections.abc import Collection, Mapping
from functools import reduce
from operator import and_
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat

from federation.methods.rules.settings import MAX_CONDITIONS
from federation.protocol.messages import Message
from federation.stats.time_grid import round_step
from federation.study.dictionary import Feature

ROWS_AT_ONCE = 2**14
"""So many stay in the processor's cache from one term to the next."""

Columns = Mapping[str, np.ndarray]


class TermRow(Message):
    """One row of the rule table."""

    rule: str
    """As people read it: "GCS <= 5 and age > 55 years", or "age, per 10 years" for a linear term."""
    kind: Literal["rule", "linear"]
    features: tuple[str, ...]
    coefficient: float
    """The log of `ratio`."""
    ratio: float
    """The odds or hazard ratio, with the other terms held fixed. It is shrunk toward one."""
    support: float | None
    """The share of patients whom the rule covers, at the sites that hold its features. None if linear."""
    importance: float
    """The standard deviation of the term's contribution, as a share of the sum over terms."""


class Condition(Message):
    """`above < value <= at_most` for a number, or one of `levels` for a category."""

    feature: str
    above: float | None = None
    at_most: float | None = None
    levels: tuple[str, ...] = ()
    recorded: bool = True
    """False when no recorded value meets the condition."""
    missing: bool = False
    """Whether a missing value meets it."""

    def met(self, values: np.ndarray, feature: Feature) -> np.ndarray:
        """For a column coded like `Cohort.X`."""
        if not self.recorded:
            return np.isnan(values) & self.missing
        if feature.is_category:
            admitted = np.array([*(level in self.levels for level in feature.levels), self.missing])
            return admitted[np.where(np.isnan(values), -1, values).astype(np.int64)]
        met = values <= (np.inf if self.at_most is None else self.at_most)
        if self.above is not None:
            met &= values > self.above
        return met | np.isnan(values) if self.missing else met

    def text(self, feature: Feature) -> str:
        name, unit = self.feature, f" {feature.unit}".rstrip()
        if not self.recorded:
            return f"{name} is missing"
        if self.levels:
            others = [level for level in feature.levels if level not in self.levels]
            negated = 0 < len(others) < len(self.levels) - 1
            listed = others if negated else list(self.levels)
            text = f"{name} is {'not ' * negated}{listed[0]}"
            if len(listed) > 1:
                text = f"{name} is {'none' if negated else 'one'} of {', '.join(listed)}"
        elif self.above is not None and self.at_most is not None:
            text = f"{self.above:.12g} < {name} <= {self.at_most:.12g}{unit}"
        elif self.above is not None:
            text = f"{name} > {self.above:.12g}{unit}"
        elif self.at_most is not None:
            text = f"{name} <= {self.at_most:.12g}{unit}"
        else:
            text = f"{name} is recorded"
        return f"({text} or missing)" if self.missing else text


class Rule(Message):
    """Adds `coefficient * (applies - support)` to the score."""

    conditions: tuple[Condition, ...] = Field(min_length=1, max_length=MAX_CONDITIONS)
    coefficient: float
    support: float = Field(ge=0, le=1)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(condition.feature for condition in self.conditions)

    @property
    def spread(self) -> float:
        return abs(self.coefficient) * float(np.sqrt(self.support * (1 - self.support)))

    def applies(self, columns: Columns, features: Mapping[str, Feature]) -> np.ndarray:
        return reduce(
            and_, (each.met(columns[each.feature], features[each.feature]) for each in self.conditions)
        )

    def contribution(self, columns: Columns, features: Mapping[str, Feature]) -> np.ndarray:
        return self.coefficient * (self.applies(columns, features) - self.support)

    def row(self, features: Mapping[str, Feature], importance: float) -> TermRow:
        return TermRow(
            rule=" and ".join(condition.text(features[condition.feature]) for condition in self.conditions),
            kind="rule",
            features=self.features,
            coefficient=self.coefficient,
            ratio=_ratio(self.coefficient),
            support=self.support,
            importance=importance,
        )


class Linear(Message):
    """Adds `coefficient * (value - centre)`, with the value held between `low` and `high`; 0 if missing."""

    feature: str
    coefficient: float
    low: float
    high: float
    centre: float
    scale: PositiveFloat
    """The standard deviation of the winsorised value."""

    @property
    def features(self) -> tuple[str, ...]:
        return (self.feature,)

    @property
    def spread(self) -> float:
        return abs(self.coefficient) * self.scale

    def contribution(self, columns: Columns, features: Mapping[str, Feature]) -> np.ndarray:
        values = columns[self.feature]
        return np.where(
            np.isnan(values), 0.0, self.coefficient * (values.clip(self.low, self.high) - self.centre)
        )

    def row(self, features: Mapping[str, Feature], importance: float) -> TermRow:
        feature = features[self.feature]
        per = max(round_step(0.45 * self.scale), 1.0 if feature.integer else 0.0)
        return TermRow(
            rule=f"{self.feature}, per {per:.12g} {feature.unit}".rstrip(),
            kind="linear",
            features=self.features,
            coefficient=self.coefficient * per,
            ratio=_ratio(self.coefficient * per),
            support=None,
            importance=importance,
        )


def _ratio(coefficient: float) -> float:
    return float(np.exp(min(coefficient, 700.0)))


class Ensemble(Message):
    """Scores a patient in log odds, or in log hazard against the study's average patient."""

    intercept: float = 0.0
    terms: tuple[Rule | Linear, ...] = Field(default=(), max_length=10_000)
    """In descending importance."""

    @property
    def features(self) -> list[str]:
        return sorted({name for term in self.terms for name in term.features})

    def within(self, features: Collection[str]) -> Self:
        """Without the terms that need other features. Terms are centred, so the mean score stays."""
        terms = tuple(term for term in self.terms if all(name in features for name in term.features))
        return self.model_copy(update={"terms": terms})

    def rescaled(self, slope: float, added: float = 0.0) -> Self:
        """The ensemble whose score is `added + slope * score`."""
        terms = tuple(
            term.model_copy(update={"coefficient": slope * term.coefficient}) for term in self.terms
        )
        return type(self)(intercept=added + slope * self.intercept, terms=terms)

    def score(self, X: np.ndarray, features: Mapping[str, Feature]) -> np.ndarray:
        """`X` is coded like `Cohort.X`, with a column for each of `features`."""
        scores = np.full(len(X), self.intercept)
        for start in range(0, len(X), ROWS_AT_ONCE):
            block = slice(start, start + ROWS_AT_ONCE)
            columns = dict(zip(features, X[block].T, strict=True))
            for term in self.terms:
                scores[block] += term.contribution(columns, features)
        return scores

    def table(self, features: Mapping[str, Feature]) -> tuple[TermRow, ...]:
        whole = sum(term.spread for term in self.terms) or 1.0
        return tuple(term.row(features, term.spread / whole) for term in self.terms)

    def importance(self) -> dict[str, float]:
        """Each feature's share, in descending order. A rule's is split equally among its features."""
        whole = sum(term.spread for term in self.terms) or 1.0
        shares = dict.fromkeys(self.features, 0.0)
        for term in self.terms:
            for name in term.features:
                shares[name] += term.spread / whole / len(term.features)
        return dict(sorted(shares.items(), key=lambda item: -item[1]))
