"""A site's patients as the causal analysis sees them, and the terms that describe their confounders."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from federation.methods.causal.messages import Question
from federation.models.design import NUMBER, Design
from federation.protocol.site import Site
from federation.study.dictionary import Feature
from federation.study.policy import Policy

FOLDS = 5
MAX_TERMS = 300
MIN_ARM = 10
MIN_FOLLOWED = 5
ARMS = ("control", "treated")

_FLAG = Feature(type="number", range=(0, 1))


class Unsupported(Exception):
    """Why a site cannot support the estimate, as a clause. It stops a target, and leaves a source out."""


@dataclass(frozen=True, eq=False)
class Patients:
    """Those whose treatment is recorded, in the cohort's order: by time, with events first at a tie."""

    features: dict[str, Feature]
    X: np.ndarray
    """The confounders, coded like `Cohort.X`."""
    treated: np.ndarray
    time: np.ndarray
    event: np.ndarray
    folds: np.ndarray
    rng: np.random.Generator
    """From the site's secret."""
    moved: bool = False
    """Whether the times are not quite the cohort's."""

    @classmethod
    def of(cls, site: Site, question: Question) -> Self:
        cohort = site.cohort
        if lacking := not_recorded(question, tuple(cohort.features)):
            raise Unsupported(lacking)
        features = {name: cohort.features[name] for name in question.confounders}
        if sum(len(feature.levels) or 1 for feature in features.values()) > MAX_TERMS:
            raise Unsupported(f"the confounders make over {MAX_TERMS} terms; name fewer in `confounders`")
        treatment = cohort.column(question.treatment)
        rows = np.flatnonzero(~np.isnan(treatment))
        if not np.isin(treatment[rows], (0, 1)).all():
            raise Unsupported(f"its `{question.treatment}` holds numbers other than 0 and 1; recode it")
        treated, event = treatment[rows] == question.treated, cohort.event[rows]
        needed = max(MIN_ARM, site.policy.min_cell)
        for arm, name in enumerate(ARMS):
            if (treated == arm).sum() < needed:
                raise Unsupported(f"its {name} arm has fewer than {needed} patients")
        X = cohort.X[np.ix_(rows, np.array([cohort.positions[name] for name in features], dtype=int))]
        # A changed cohort draws afresh, or trees that differ between rounds would point at its new patients.
        rng = site.rng("causal", str(cohort.row_hashes.sum()))
        return cls(
            features, X, treated, cohort.time[rows], event, site.folds(FOLDS, 2 * treated + event), rng
        )

    def with_times(self, time: np.ndarray) -> Self:
        order = np.lexsort((~self.event, time))
        rows = {name: getattr(self, name)[order] for name in ("X", "treated", "event", "folds")}
        return replace(self, time=time[order], moved=True, **rows)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def arms(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the control arm and of the treated arm."""
        return np.flatnonzero(~self.treated), np.flatnonzero(self.treated)

    def cells(self, times: np.ndarray) -> np.ndarray:
        """How many of `times` each patient is known to outlive. One censored at t has outlived t."""
        return np.where(
            self.event, np.searchsorted(times, self.time), np.searchsorted(times, self.time, side="right")
        )

    @cached_property
    def columns(self) -> np.ndarray:
        """What a design reads: the confounders, then for each a flag that it is missing.

        Levels move up by one, so that each has a term: a source may lack the first level too.
        """
        shift = np.array([feature.is_category for feature in self.features.values()])
        return np.hstack([self.X + shift, np.isnan(self.X)])

    @cached_property
    def design(self) -> Design:
        described = [
            feature.model_copy(update={"levels": ("", *feature.levels)}) if feature.is_category else feature
            for feature in self.features.values()
        ]
        described += [_FLAG] * len(described)
        return Design.fit(self.columns, {str(column): item for column, item in enumerate(described)})

    @cached_property
    def Z(self) -> np.ndarray:
        """The terms that vary here, for the models that stay at the site."""
        Z = self.design.apply(self.columns)
        return Z[:, np.ptp(Z, axis=0) > 0]

    def is_value(self, design: Design) -> np.ndarray:
        """The terms that describe a confounder's value, not whether it is missing."""
        return design.column < len(self.features)

    def support(self, design: Design, policy: Policy, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each term, the fewest patients that its mean over `rows` rests on.

        Zero marks a term that must be withheld, since it gives a small cell away, alone or by subtraction.
        """
        support = np.zeros(len(design.column), dtype=np.int64)
        for column in set(design.column.tolist()):
            terms = np.flatnonzero(design.column == column)
            values = self.columns[rows, column]
            values = values[~np.isnan(values)]
            if len(values) < policy.min_cell:
                continue
            if design.level[terms[0]] == NUMBER:
                unusual = len(values) - np.unique(values, return_counts=True)[1].max()
                support[terms] = 0 if policy.is_small(unusual) else unusual or len(values)
                continue
            counts = np.array([np.count_nonzero(values == level) for level in design.level[terms]])
            shown = (counts == 0) | (counts >= policy.min_cell)
            if policy.is_small(len(values) - counts[shown].sum()):
                shown[np.argmin(np.where(shown & (counts > 0), counts, np.inf))] = False
                shown &= counts > 0
            rest = len(values) - counts[shown].sum()
            support[terms] = shown * np.minimum(
                np.where(counts > 0, counts, len(values)), rest or len(values)
            )
        return support

    def shared_design(self, policy: Policy) -> Design:
        """The terms that may leave, with means and deviations rounded to under a hundredth of a deviation."""
        design = self.design
        kept = (self.support(design, policy) > 0) & (self.is_value(design) | (design.centre > 0))
        step = 10.0 ** np.floor(np.log10(design.scale[kept] / 100))
        return Design(
            column=design.column[kept],
            level=design.level[kept],
            centre=np.round(design.centre[kept] / step) * step,
            scale=np.round(design.scale[kept] / step) * step,
        )


def not_recorded(question: Question, features: tuple[str, ...]) -> str | None:
    lacking = [f"`{name}`" for name in (question.treatment, *question.confounders) if name not in features]
    return f"it does not record {', '.join(lacking[:10])}" if lacking else None


def term_name(features: Mapping[str, Feature], design: Design, term: int) -> str:
    name = list(features)[design.column[term]]
    level = design.level[term]
    return name if level == NUMBER else f"{name}={features[name].levels[level - 1]}"
