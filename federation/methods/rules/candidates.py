"""The steps that settle the candidate terms: each site proposes some, and all sites count them.

A site proposes a term only if `min_cell` of its own training patients stand on either side of it. Every
total over sites of that term therefore rests on at least so many, however few the other sites add.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TypeVar, cast

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from federation.errors import ProtocolError
from federation.methods.rules.boosting import as_rules, boost
from federation.methods.rules.conditions import Rules
from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.outcome import FITS, FOLDS, Outcome
from federation.methods.rules.settings import MAX_CONDITIONS
from federation.protocol.messages import Bools, Float64s, Message
from federation.protocol.site import Site
from federation.protocol.steps import Release, step

T = TypeVar("T")

MEMORY = "rules"
MIN_TREES = 60
"""A small site proposes noisy rules, so it proposes more than its share, and the lasso chooses."""
MIN_LEAF = 5
MAX_BOOSTED = 20_000
"""Rules are grown on at most so many of a site's patients. Their coefficients are fitted on all."""
CELLS_AT_ONCE = 2**16


class Plan(Message):
    cutoffs: Cutoffs
    patients: PositiveInt
    """At all the sites that take part."""
    min_cell: PositiveInt
    """The strictest of their policies."""
    trees: NonNegativeInt = Field(le=5000)
    max_conditions: int = Field(ge=1, le=MAX_CONDITIONS)

    @property
    def margin(self) -> int:
        """So many patients nearly always leave `min_cell` of them when a fold is held out."""
        return 2 * self.min_cell - 1


@dataclass(frozen=True)
class Prepared:
    """The site's patients in the terms of the plan."""

    plan: Plan
    held: np.ndarray
    """Which of the plan's features the site has."""
    columns: np.ndarray
    """Each of the plan's features' column in the cohort, if held."""
    X_binned: np.ndarray
    folds: np.ndarray
    alone: bool

    @classmethod
    def of(cls, site: Site, plan: Plan) -> Self:
        cohort, bins = site.cohort, plan.cutoffs.bins
        columns = np.array([cohort.positions.get(name, -1) for name in bins.features], dtype=np.int64)
        held = columns >= 0
        X_binned = bins.only(held).apply(cohort.X, columns[held])
        alone = len(site.study.sites) == 1 or plan.patients <= len(cohort)
        return cls(plan, held, columns, X_binned, site.folds(FOLDS), alone)

    def scaled(self, site: Site, features: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Block by block: places among `features` of those held, and their values, (features, patients).

        A number is winsorised and mapped onto 0 to 1, which suits fixed point whatever its unit.
        """
        held, width = np.flatnonzero(self.held[features]), max(1, CELLS_AT_ONCE // len(site.cohort))
        for start in range(0, len(held), width):
            block = features[places := held[start : start + width]]
            low, high = self.plan.cutoffs.low[block, None], self.plan.cutoffs.high[block, None]
            yield places, (np.clip(site.cohort.X.T[self.columns[block]], low, high) - low) / (high - low)

    def check(self, rules: Rules) -> None:
        if rules.features.max(initial=-1) >= len(self.held):
            raise ProtocolError("The coordinator sent a rule on a feature that has no cut-offs.")

    def smallest_total(self, covered: np.ndarray, patients: int) -> int:
        """The fewest patients inside or outside any of some rules, in a total over the sites.

        A site that is alone knows that number. Among others it has the proposing site's word.
        """
        if not self.alone:
            return self.plan.min_cell
        cells = np.concatenate([covered, patients - covered])
        return int(cells[cells > 0].min(initial=patients))


def recall(site: Site, kind: type[T]) -> T:
    """What an earlier step of this analysis left at the site."""
    if kind not in site.memory.get(MEMORY, {}):
        raise ProtocolError(f"Site {site.name} was asked for the steps of `rules` out of order.")
    return cast(T, site.memory[MEMORY][kind])


class Proposal(Message):
    rules: tuple[Rules, ...] = Field(min_length=len(FITS), max_length=len(FITS))
    """For each fit, grown without the fold that it leaves out."""
    linear: Bools
    """Which of the plan's features vary enough here to be linear terms."""
    cases: NonNegativeInt
    """The events, or the rarer binary outcome, rounded down to 0, 1, `min_cell` or the plan's margin."""


@step("rules.propose", stage="train")
def propose(site: Site, request: Plan) -> Release[Proposal]:
    """What leaves the site: conditions on shared cut-offs, with no size, gain or leaf value."""
    prepared = Prepared.of(site, request)
    site.memory[MEMORY] = {Prepared: prepared}
    min_cell = max(request.min_cell, site.policy.min_cell)
    linear = prepared.held & ~request.cutoffs.bins.is_category
    numbers = np.flatnonzero(linear)
    for places, values in prepared.scaled(site, numbers):
        linear[numbers[places]] = _varies(values, prepared.folds, min_cell)
    rules = tuple(_grow(site, prepared, fit, min_cell) for fit in FITS)
    anything = linear.any() or any(len(grown) for grown in rules)
    cases = _cases(site, site.cohort.event)
    at_least = max(level for level in (0, 1, min_cell, max(min_cell, request.margin)) if level <= cases)
    return Release(Proposal(rules=rules, linear=linear, cases=at_least), min_cell if anything else None)


def _cases(site: Site, event: np.ndarray) -> int:
    events = int(event.sum())
    return min(events, len(event) - events) if site.study.outcome == "binary" else events


def _varies(values: np.ndarray, folds: np.ndarray, min_cell: int) -> np.ndarray:
    """Whether `min_cell` patients of every fit differ from a row's commonest value, if one has a majority."""
    recorded = ~np.isnan(values)
    medians = np.take_along_axis(np.sort(values), recorded.sum(axis=1, keepdims=True) // 2, axis=1)
    differs = recorded & (values != medians)
    by_fold = np.array([np.count_nonzero(differs & (folds == fold), axis=1) for fold in range(FOLDS)])
    return np.asarray(by_fold.sum(axis=0) - by_fold.max(axis=0) >= min_cell)


def _grow(site: Site, prepared: Prepared, fit: int, min_cell: int) -> Rules:
    plan, event, rng = prepared.plan, site.cohort.event, site.rng("rules.boost", str(fit))
    rows = np.flatnonzero(prepared.folds != fit)
    if len(rows) > MAX_BOOSTED:
        # Drawn by outcome, so that a rare one keeps its events.
        groups = (rows[event[rows]], rows[~event[rows]])
        rows = np.sort(np.concatenate([rng.permutation(group)[: MAX_BOOSTED // 2] for group in groups]))
    X_binned, bins = prepared.X_binned.take(rows, axis=1), plan.cutoffs.bins
    outcome, events = Outcome(site, rows=rows), int(event[rows].sum())
    trees = max(min(MIN_TREES, plan.trees), round(plan.trees * min(1, len(event) / plan.patients)))
    nodes = boost(
        X_binned,
        bins.is_category[prepared.held],
        outcome.likelihood,
        np.log((events + 0.5) / (len(rows) - events + 0.5)) if outcome.binary else 0.0,
        # Trees grown on a few events would be drawn around those patients.
        trees=trees if _cases(site, event[rows]) >= min_cell and len(X_binned) else 0,
        depth=plan.max_conditions,
        min_leaf=max(MIN_LEAF, min_cell),
        rng=rng,
    )
    rules = as_rules(*nodes, bins, X_binned, prepared.held, min_cell)
    covered = rules.count(X_binned, prepared.held)
    return rules[np.minimum(covered, len(rows) - covered) >= min_cell]


class Candidates(Message):
    rules: Rules
    linear: Bools


class Counts(Message):
    covered: Float64s
    """Patients, for each rule."""
    moments: Float64s
    """(3, linear terms): the number of recorded values, their sum and the sum of their squares."""

    @model_validator(mode="after")
    def _shaped(self) -> Self:
        if self.covered.ndim != 1 or self.moments.shape[:-1] != (3,):
            raise ValueError("there must be a count for each rule, and three moments for each linear term")
        return self


@step("rules.count", stage="train", summed=True)
def count(site: Site, request: Candidates) -> Release[Counts]:
    """What leaves the site, masked: the size of each rule, and moments of each number. No outcome."""
    prepared = recall(site, Prepared)
    prepared.check(request.rules)
    if request.linear.shape != prepared.held.shape:
        raise ProtocolError("The coordinator sent linear terms that do not fit its cut-offs.")
    moments = np.zeros((3, np.count_nonzero(request.linear)))
    for terms, block in prepared.scaled(site, np.flatnonzero(request.linear)):
        for term, values in zip(terms, block, strict=True):
            values = values[~np.isnan(values)]
            moments[:, term] = len(values), values.sum(), values @ values
    covered = request.rules.count(prepared.X_binned, prepared.held)
    smallest = prepared.smallest_total(covered, len(site.cohort))
    return Release(Counts(covered=covered, moments=moments), smallest)
