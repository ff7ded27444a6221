"""Synthetic patients, drawn from releases alone. They stand in for the Hessian, which no site sends."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.terms import NOT_COLLECTED, Rows
from federation.models.marginals import Marginals
from federation.protocol.messages import Float64s, Message
from federation.stats.likelihoods import expit

ROWS = 1024


class SiteSize(Message):
    lacking: tuple[NonNegativeInt, ...]
    """Features, by their position in the cut-offs."""
    patients: PositiveFloat
    events: tuple[NonNegativeFloat, ...] = Field(min_length=1, max_length=2)
    """Of each cause. Where the site withholds a count, it has its share of the study's."""


class Population(Message):
    """All that is public about the study's patients."""

    marginals: Marginals
    cutoffs: Cutoffs
    sites: dict[str, SiteSize] = Field(min_length=1)
    binary: bool
    seed: NonNegativeInt
    related: tuple[NonNegativeInt, ...] = ()
    correlation: Float64s = Field(default_factory=lambda: np.eye(0))
    """Of the `related` features, in a Gaussian copula. The others are taken as independent."""
    correlation_noise: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        features = self.cutoffs.bins.features
        named = [*self.related, *(each for site in self.sites.values() for each in site.lacking)]
        if max(named, default=-1) >= len(features) or not set(features) <= set(self.marginals.features):
            raise ValueError("each feature needs cut-offs and a histogram")
        if self.correlation.shape != (len(self.related),) * 2:
            raise ValueError("each two related features need a correlation")
        return self

    @property
    def patients(self) -> float:
        return sum(site.patients for site in self.sites.values())

    @property
    def causes(self) -> int:
        return min(len(site.events) for site in self.sites.values())

    def events(self, cause: int = 0) -> float:
        return sum(site.events[cause] for site in self.sites.values())

    def rate(self, cause: int = 0) -> float:
        """The share of patients with that event, short of none or all."""
        return (self.events(cause) + 0.5) / (max(self.patients, self.events(cause)) + 1)

    def draw_many(self) -> "Synthetic":
        """For figures that people read: up to eight times the rows, as far as the features are few."""
        return self.draw(ROWS * int(np.clip(256 // max(len(self.cutoffs.bins), 1), 1, 8)))

    def draw(self, count: int = ROWS) -> "Synthetic":
        """Sites that lack the same features form a group, which has rows in proportion to its patients."""
        groups = list(dict.fromkeys(site.lacking for site in self.sites.values()))
        group_of = {name: groups.index(site.lacking) for name, site in self.sites.items()}
        patients = np.bincount(list(group_of.values()), [site.patients for site in self.sites.values()])
        counts = np.ceil(count * patients / patients.sum()).astype(np.int64)
        group = np.repeat(np.arange(len(groups)), counts)
        X = self._values(len(group))
        rows = Rows.of(X, np.arange(X.shape[1]), self.cutoffs)
        for position, lacking in enumerate(groups):
            cells = np.ix_(np.array(lacking, dtype=np.int64), group == position)
            rows.X_binned[cells], rows.standardised[cells] = NOT_COLLECTED, 0
        return Synthetic(self, rows, group, group_of)

    def _values(self, count: int) -> np.ndarray:
        rng, names, related = np.random.default_rng(self.seed), self.cutoffs.bins.features, list(self.related)
        normal = rng.standard_normal((count, len(names)))
        if related:
            # Chance correlations are taken out first, so that the rows have exactly the measured ones.
            uncorrelated = np.linalg.qr(normal[:, related] - normal[:, related].mean(axis=0))[0]
            values, vectors = np.linalg.eigh(self.correlation)
            root = vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T
            normal[:, related] = np.sqrt(count) * uncorrelated @ root
        # Ranks give each column the study's histogram exactly.
        levels = np.empty(normal.shape)
        np.put_along_axis(levels, normal.argsort(axis=0), (np.arange(count)[:, None] + 0.5) / count, axis=0)
        X = self.marginals.draw(levels, names)
        missing = self.marginals.missing[[self.marginals.positions[name] for name in names]]
        for column in np.flatnonzero(missing):
            X[rng.random(count) < missing[column], column] = np.nan
        return X


@dataclass(frozen=True)
class Synthetic:
    population: Population
    rows: Rows
    group: np.ndarray
    group_of: dict[str, int]
    cause: int = 0
    held_out: tuple[str, float] = ("", 0.0)
    """A site, and the share of its patients that the rows do not stand for."""

    def without(self, site: str, share: float) -> Self:
        return replace(self, held_out=(site, share))

    @property
    def information(self) -> float:
        """The curvature of the loss along a standardised term."""
        return float(self.risks(np.zeros(len(self.rows))).curvature.sum())

    def risks(self, score: np.ndarray) -> "Risks":
        """The rows' risks if `score` were true, matched to the study's share of events."""
        population, binary = self.population, self.population.binary
        rate = population.rate(self.cause)
        information = np.zeros(self.group[-1] + 1)
        for name, site in population.sites.items():
            # A site's own level of risk takes up one of its patients.
            events = site.events[self.cause] * max(1 - 1 / site.patients, 0.1)
            kept = 1 - self.held_out[1] * (name == self.held_out[0])
            others = max(1 - site.events[self.cause] / site.patients, 0) if binary else 1
            information[self.group_of[name]] += kept * events * others
        patients = (information / np.bincount(self.group))[self.group] / (rate * (1 - binary * rate))
        return Risks.of(score, np.maximum(patients, 1e-9), rate, binary)


@dataclass(frozen=True)
class Risks:
    patients: np.ndarray
    """How many each row stands for."""
    risk: np.ndarray
    score: np.ndarray
    binary: bool

    @classmethod
    def of(cls, score: np.ndarray, patients: np.ndarray, rate: float, binary: bool) -> Self:
        risk = _risk(score + level(score, patients, rate, binary), binary)[0]
        return cls(patients, risk, score, binary)

    @property
    def curvature(self) -> np.ndarray:
        return np.asarray(self.patients * self.risk * (1 - self.binary * self.risk))

    def at(self, assumed: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The events less those expected, and their stretch, if a site took the score to be `assumed`."""
        events = self.patients * self.risk
        if self.binary:
            risk = Risks.of(assumed, self.patients, events.sum() / self.patients.sum(), True).risk
            return events - self.patients * risk, stretch(risk)
        expected = events * np.exp(np.clip(assumed - self.score, -30, 30))
        return events - expected * events.sum() / expected.sum(), 1.0


def stretch(risk: np.ndarray) -> np.ndarray:
    """The factor that takes the larger of a binary outcome's two possible residuals to one."""
    return np.asarray(1 / np.maximum(risk, 1 - risk))


def level(score: np.ndarray, weight: np.ndarray, rate: float, binary: bool = True) -> float:
    """What must be added to the scores for their mean risk to be `rate`."""
    added = float(np.log(rate / (1 - rate) if binary else -np.log1p(-rate)))
    shares = weight / weight.sum()
    for _ in range(50):
        risk, slope = _risk(score + added, binary)
        change = (rate - shares @ risk) / max(shares @ slope, 1e-12)
        added += min(max(change, -1.0), 1.0)
        if abs(change) < 0.01:
            break
    return added


def _risk(score: np.ndarray, binary: bool) -> tuple[np.ndarray, np.ndarray]:
    """And its derivative. For a survival outcome everybody is taken to be followed equally long."""
    if binary:
        risk = expit(score)
        return risk, risk * (1 - risk)
    hazard = np.exp(np.minimum(score, 30))
    risk = -np.expm1(-hazard)
    return risk, hazard * (1 - risk)
