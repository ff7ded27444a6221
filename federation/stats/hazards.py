"""Baseline hazards in each step of a time grid, as a multiple of a reference that changes only in blocks.

The reference is the study's life table or, without one, a constant hazard. Each block's multiple is its
events over those that the reference expects of the patients at risk in it. This is Breslow's estimator with
blocks of several events in place of single event times, so no step of the result marks one patient.

So a small site follows the study and a large one follows itself. Where few patients remain a block is long,
and the curve is smoother than Kaplan-Meier's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from federation.stats.curves import hazard, tail_sums
from federation.stats.time_grid import just_after

PRIOR_LEVEL_EVENTS = 5
"""The life table's level of hazard counts as this many of the site's own events."""
PRIOR_SHAPE_EVENTS = 20
"""And its course over time as this many."""
RISK_CLASSES = 32
LEAST_TIME_LEFT = 0.05


class Outcomes(Protocol):
    """Patients' follow-up, as a `Cohort` holds it."""

    @property
    def time(self) -> np.ndarray: ...
    @property
    def event(self) -> np.ndarray: ...
    @property
    def competing_event(self) -> np.ndarray: ...
    @property
    def entry(self) -> np.ndarray: ...
    @property
    def competing(self) -> bool: ...


@dataclass(frozen=True)
class Patients:
    """`Outcomes` without a cohort's features. `time` is all zero if the outcome is binary."""

    time: np.ndarray
    event: np.ndarray
    competing_event: np.ndarray
    entry: np.ndarray
    competing: bool


@dataclass(frozen=True)
class PooledHazards:
    """What a baseline takes from the study's life table."""

    times: np.ndarray
    """The edges of short intervals, from zero to the end of follow-up."""
    hazards: np.ndarray
    """(causes, intervals): what accrues in each."""
    knots: np.ndarray
    """The edges of a few long intervals, in which the counts below are known."""
    events: np.ndarray
    time_at_risk: np.ndarray

    def without(self, outcomes: Outcomes, rows: np.ndarray) -> "PooledHazards":
        """With some of its patients taken out: each long interval's hazard changes as its rate does."""
        events = np.maximum(self.events - _events(self.knots, outcomes, 1.0 * rows, len(self.events)), 0)
        period, ones = np.zeros(len(self.knots) - 1, dtype=np.int64), np.ones((rows.sum(), 1, 1))
        (share,) = _person_time(self.knots, period, outcomes.time[rows], ones)
        share -= _person_time(self.knots, period, outcomes.entry[rows], ones)[0]
        # The table's time at risk is an estimate, so the subtraction is trusted only so far.
        left = np.maximum(1 - hazard(share * np.diff(self.knots), self.time_at_risk), LEAST_TIME_LEFT)
        change = hazard(events, self.events) / left
        hazards = self.hazards * change[:, _step_of(self.knots, self.times[1:])]
        return PooledHazards(self.times, hazards, self.knots, events, left * self.time_at_risk)


def deconvolved(
    grid: np.ndarray, periods: Sequence[float], table: PooledHazards, ratios: np.ndarray, classes: int = 2000
) -> np.ndarray:
    """(causes, steps): the baseline under which patients with these hazard `ratios` would give the table.

    Those at high risk leave first, so it falls less over time than the table's own hazard. Past the table's
    end, its late rate continues. Patients of like risk are taken together, in at most so many `classes`.
    """
    end = table.times[-1]
    edges = np.union1d(table.times, [time for time in periods if time < end])
    observed = _regrid(table.hazards, table.times, edges)

    ranked = ratios[np.argsort(ratios[:, 0].sum(axis=1))] if len(ratios) else np.ones((1, *ratios.shape[1:]))
    starts = np.unique(np.arange(classes) * len(ranked) // classes)
    sizes = np.diff(starts, append=len(ranked))
    period = np.minimum(np.searchsorted(periods, edges[1:]), ratios.shape[2] - 1)
    means = (np.add.reduceat(ranked, starts) / sizes[:, None, None])[:, :, period]
    baseline = observed / means.mean(axis=0)
    for _ in range(30):
        by_cause = means * baseline
        either = by_cause.sum(axis=1) + 1e-300
        passed = np.cumsum(either, axis=1) - either
        alive = sizes[:, None] * np.exp(passed.min(axis=0) - passed)
        chances = np.einsum("kci,ki->ci", by_cause, alive * -np.expm1(-either) / either) / alive.sum(axis=0)
        change = (observed + 1e-12) / (as_hazards(chances) + 1e-12)
        baseline = baseline * change
        if np.abs(change - 1).max() < 0.005:
            break
    late = _regrid(baseline, edges, end * np.array([0.75, 1]))
    return _regrid(np.hstack([baseline, late]), np.append(edges, 1.25 * end), grid)


def fit_hazards(
    grid: np.ndarray,
    periods: Sequence[float],
    outcomes: Outcomes,
    ratios: np.ndarray,
    weight: np.ndarray,
    table: PooledHazards | None,
    min_cell: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The baseline, (causes, steps), for patients with hazard `ratios`, and their events in each step."""
    causes, kept = ratios.shape[1], weight > 0
    if table is None:
        reference = np.tile(
            np.diff(grid) * (grid[1:] > outcomes.entry[kept].min(initial=np.inf)), (causes, 1)
        )
    else:
        rest = table if kept.all() else table.without(outcomes, ~kept)
        reference = deconvolved(grid, periods, rest, ratios, RISK_CLASSES)
    events = _events(grid, outcomes, weight, causes)
    counted = _events(grid, outcomes, 1.0 * kept, causes)
    may_end = np.isin(grid[1:], grid if table is None else table.times)
    blocks = [_blocks(counts, may_end, min_cell) for counts in counted]

    time, entry, ratios, weight = outcomes.time[kept], outcomes.entry[kept], ratios[kept], weight[kept]
    ended = np.flatnonzero((outcomes.event | outcomes.competing_event)[kept])
    # An event happened at some point since the time before it, which matters when times are coarse.
    distinct = np.union1d(0, time)
    since = np.maximum(distinct[np.maximum(np.searchsorted(distinct, time[ended]) - 1, 0)], entry[ended])
    period = np.minimum(np.searchsorted(periods, grid[1:]), ratios.shape[2] - 1)
    risk = ratios * weight[:, None, None]
    followed = _person_time(grid, period, time, risk)
    if entry.any():
        followed -= _person_time(grid, period, entry, risk)
    last_ratios = ratios[ended, :, period[_step_of(grid, time[ended])]].T

    unspent = np.full(len(ended), 0.5)
    for _ in range(5):
        after = risk[ended] * unspent[:, None, None]
        exposure = followed - _person_time(grid, period, time[ended], after)
        expected = reference * np.maximum(exposure + _person_time(grid, period, since, after), 0)
        fitted = reference * [
            _multiples(*by_cause, borrows=table is not None)
            for by_cause in zip(events, expected, blocks, strict=True)
        ]
        accrued = (last_ratios * (_at(fitted, grid, time[ended]) - _at(fitted, grid, since))).sum(axis=0)
        # The share of a stretch that is left after an event in it, under a constant hazard.
        accrued = np.clip(accrued, 1e-4, 50)
        before, unspent = unspent, 1 - 1 / accrued + 1 / np.expm1(accrued)
        if np.abs(unspent - before) @ accrued <= 0.002 * len(ended):
            break
    return fitted, events[0]


def _multiples(events: np.ndarray, expected: np.ndarray, block: np.ndarray, borrows: bool) -> np.ndarray:
    """Observed over expected in each step's block: gamma-Poisson posterior means, if the site `borrows`."""
    events, expected = np.bincount(block, events), np.bincount(block, expected)
    multiples = hazard(events, expected)
    if borrows:
        level = (events.sum() + PRIOR_LEVEL_EVENTS) / (expected.sum() + PRIOR_LEVEL_EVENTS)
        reliance = events.sum() / (events.sum() + PRIOR_SHAPE_EVENTS) * (len(events) > 1)
        multiples = np.where(expected > 0, multiples, level)
        multiples = reliance * multiples + (1 - reliance) * level
    return np.asarray(multiples[block])


def _blocks(events: np.ndarray, may_end: np.ndarray, min_cell: int) -> np.ndarray:
    """Each step's block. A block ends as soon as it may, once it holds `min_cell` events."""
    block, number, held = [], 0, 0.0
    for count, may in zip(events.tolist(), may_end.tolist(), strict=True):
        block.append(number)
        number, held = (number + 1, 0.0) if may and held + count >= min_cell else (number, held + count)
    return np.array(block)


def _step_of(grid: np.ndarray, time: np.ndarray) -> np.ndarray:
    return np.asarray(np.searchsorted(just_after(grid[1:-1]), time))


def _events(grid: np.ndarray, outcomes: Outcomes, weight: np.ndarray, causes: int) -> np.ndarray:
    step, weight = _step_of(grid, outcomes.time), weight * (outcomes.time <= grid[-1])
    flags = (outcomes.event, outcomes.competing_event)[:causes]
    return np.array([np.bincount(step, weight * flag, len(grid) - 1) for flag in flags])


def _person_time(grid: np.ndarray, period: np.ndarray, until: np.ndarray, risk: np.ndarray) -> np.ndarray:
    """(causes, steps): `risk`, (rows, causes, periods), times the share of each step before a row's time."""
    part, whole = np.modf(np.interp(until, grid, np.arange(len(grid))))
    step = whole.astype(np.int64)
    sums = np.empty((*risk.shape[1:], len(grid) - 1))
    for index in np.ndindex(risk.shape[1:]):
        each = risk[:, *index]
        beyond = tail_sums(np.bincount(step, each, len(grid)))[1:]
        sums[index] = beyond + np.bincount(step, each * part, len(grid))[:-1]
    return sums[:, period, np.arange(len(period))]


def as_hazards(chances: np.ndarray) -> np.ndarray:
    """Each cause's hazard over an interval, from the probabilities of the causes in it."""
    either = np.maximum(chances.sum(axis=0), 1e-300)
    return np.asarray(chances / either * -np.log1p(-np.minimum(either, 0.99)))


def _at(accrued: np.ndarray, grid: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(causes, times): the cumulative hazard, at a constant rate within steps and after the last."""
    step = _step_of(grid, times)
    left = (grid[step + 1] - times) / (grid[step + 1] - grid[step])
    return np.asarray(np.cumsum(accrued, axis=1)[:, step] - left * accrued[:, step])


def _regrid(accrued: np.ndarray, edges: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(np.diff(_at(accrued, edges, grid)), 0))
