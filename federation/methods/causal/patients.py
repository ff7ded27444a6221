"""A site's patients as the causal analysis sees them, and the terms that describe their confounders."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from federation.methods.causal.messages import Basis, Question
from federation.models.design import NUMBER, Design
from federation.protocol.site import Site
from federation.study.dictionary import Feature

FOLDS = 5
MAX_TERMS = 300
MAX_SQUARE = 9.0
"""Keeps one outlier from standing for the spread of all patients."""
EVENT, COMPETING, CENSORED = range(3)

_FLAG = Feature(type="number", range=(0, 1))


class Unsupported(Exception):
    """Why a site cannot support the estimate, as a clause. It stops a target, and leaves a source out."""


@dataclass(frozen=True, eq=False)
class Patients:
    """A row for each of the cohort's patients, in its order, whether or not the question uses them."""

    features: dict[str, Feature]
    X: np.ndarray
    """The confounders, coded like `Cohort.X`."""
    arm: np.ndarray
    """-1 for a patient who is not used."""
    arms: int
    population: np.ndarray
    """Those whom the site's curves are about. External controls are not among them."""
    time: np.ndarray
    ending: np.ndarray
    """`EVENT`, `COMPETING` or `CENSORED`, which is their order at a tie."""
    grid: np.ndarray
    """The question's times."""
    folds: np.ndarray
    rng: np.random.Generator
    """From the site's secret."""

    @classmethod
    def of(cls, site: Site, question: Question) -> Self:
        cohort = site.cohort
        if lacking := not_recorded(question, cohort.features):
            raise Unsupported(lacking)
        if cohort.delayed_entry:
            raise Unsupported("some of its patients enter late, and curves must start when treatment does")
        features = {name: cohort.features[name] for name in question.confounders}
        if sum(len(feature.levels) or 1 for feature in features.values()) > MAX_TERMS:
            raise Unsupported(f"the confounders make over {MAX_TERMS} terms; name fewer in `confounders`")
        treatment = cohort.column(question.treatment)
        matches = treatment[:, None] == np.array(question.arms)
        if (~matches.any(axis=1) & ~np.isnan(treatment)).any():
            raise Unsupported(
                f"its `{question.treatment}` holds numbers other than 0 and 1; recode it, or make it "
                "a category"
            )
        arm = np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
        is_external = bool(question.external) and site.name != question.target
        if is_external:
            arm[~np.isin(arm, question.external)] = -1
        ending = np.select([cohort.event, cohort.competing_event], [EVENT, COMPETING], CENSORED)
        return cls(
            features,
            cohort.X[:, [cohort.positions[name] for name in features]],
            arm,
            len(question.arms),
            (arm >= 0) & (not is_external),
            cohort.time,
            ending,
            question.grid.times,
            site.folds(FOLDS, 3 * arm + ending),
            site.rng("causal"),
        )

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def used(self) -> np.ndarray:
        return self.arm >= 0

    @cached_property
    def in_arm(self) -> np.ndarray:
        """(patients, arms) bool."""
        return np.asarray(self.arm[:, None] == np.arange(self.arms))

    @cached_property
    def rank(self) -> np.ndarray:
        """Of each row's time and ending, without gaps."""
        return np.unique(3 * np.cumsum(np.diff(self.time, prepend=0) > 0) + self.ending, return_inverse=True)[
            1
        ]

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.rank, kind="stable")

    @cached_property
    def cell(self) -> np.ndarray:
        """How many of `grid` each patient is known to outlive. One censored at t has outlived t."""
        before, until = (np.searchsorted(self.grid, self.time, side) for side in ("left", "right"))
        return np.where(self.ending == CENSORED, until, before)

    @property
    def followed(self) -> np.ndarray:
        """Those who are still at risk at the last time."""
        return np.asarray(self.cell == len(self.grid))

    @property
    def events(self) -> np.ndarray:
        """Those who have the event by then."""
        return np.asarray((self.ending == EVENT) & ~self.followed)

    @cached_property
    def columns(self) -> np.ndarray:
        """What a design reads: the confounders, then for each a flag that it is missing.

        Levels move up by one, so that each has a term: a source may lack the first level too.
        """
        shift = np.array([feature.is_category for feature in self.features.values()])
        return np.hstack([self.X + shift, np.isnan(self.X)])

    @cached_property
    def Z(self) -> np.ndarray:
        """The terms that vary here, for the models that stay at the site."""
        Z = design_of(self.features, self.columns[self.used]).apply(self.columns)
        return Z[:, np.ptp(Z[self.used], axis=0) > 0] if self.used.any() else Z[:, :0]

    def terms(self, basis: Basis) -> np.ndarray:
        """(patients, basis). A square has mean zero where its term has variance one."""
        Z = basis.design.apply(self.columns)
        squared = list(basis.squared)
        recorded = ~np.isnan(self.columns[:, basis.design.column[squared]])
        return np.hstack([Z, recorded * (np.minimum(Z[:, squared] ** 2, MAX_SQUARE) - 1)])


def design_of(features: Mapping[str, Feature], columns: np.ndarray | None = None) -> Design:
    """Every term that `Patients.columns` can have, standardised by `columns` if they are given."""
    described = [
        feature.model_copy(update={"levels": ("", *feature.levels)}) if feature.is_category else feature
        for feature in features.values()
    ]
    described += [_FLAG] * len(described)
    columns = np.empty((0, len(described))) if columns is None else columns
    return Design.fit(columns, {str(column): item for column, item in enumerate(described)})


def not_recorded(question: Question, features: Collection[str]) -> str | None:
    lacking = [f"`{name}`" for name in (question.treatment, *question.confounders) if name not in features]
    return f"it does not record {', '.join(lacking[:10])}" if lacking else None


def term_name(features: Mapping[str, Feature], design: Design, term: int) -> str:
    is_flag, column = divmod(int(design.column[term]), len(features))
    name, level = list(features)[column], design.level[term]
    if is_flag:
        return f"{name} missing"
    return name if level == NUMBER else f"{name}={features[name].levels[level - 1]}"


def arm_name(question: Question, treatment: Feature, arm: int) -> str:
    """As in "its control arm"."""
    if len(question.arms) == 2:
        return ("control", "treated")[arm]
    return f"`{treatment.levels[question.arms[arm]]}`"
