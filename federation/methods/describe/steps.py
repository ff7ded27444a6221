"""A site's description of its patients."""

from collections import defaultdict
from typing import Self

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, model_validator

from federation.intake.cohort import Cohort
from federation.methods.describe.rounding import (
    can_divide,
    round_moments,
    round_nearest,
    round_running,
    round_tables,
)
from federation.protocol.messages import Float64s, Int32s, Message, Nothing
from federation.protocol.site import Site
from federation.protocol.steps import Release, step
from federation.stats.baseline import round_step

MIN_CELLS = 2
"""A site with fewer than this many times `min_cell` patients describes nothing but its exclusions."""
MIN_CELLS_FOR_MEAN = 4
MAX_INTERVALS = 40
BLOCK_VALUES = 2**22
"""Columns are summarised this many values at a time, which bounds the memory used."""


class LifeTable(Message):
    """Rounded counts in equal intervals from time zero. It ends when few patients remain.

    An event on a boundary belongs to the interval before, and a censoring to the one after.
    """

    step: PositiveFloat
    events: Int32s
    censored: Int32s

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        shape = self.events.shape
        if self.censored.shape != shape or len(shape) != 1 or not 0 < shape[0] <= MAX_INTERVALS:
            raise ValueError(f"a life table has 1 to {MAX_INTERVALS} intervals, each with two counts")
        if min(self.events.min(), self.censored.min()) < 0:
            raise ValueError("counts cannot be negative")
        return self


class FeatureTables(Message):
    """One entry for each of the site's features, in the order of its roll call."""

    missing: Int32s
    levels: Int32s
    """The counts of each category's levels, end to end. All zero where the site has too few patients."""
    mean: Float64s
    sd: Float64s
    """Zero for a category, and for a number that is not described."""


class Summary(Message):
    excluded: dict[str, NonNegativeInt | None]
    """By reason. None is a count under `min_cell`."""
    sparse: tuple[str, ...]
    features: FeatureTables | None
    life_table: LifeTable | None


@step("describe.summarise", stage="describe")
def summarise(site: Site, request: Nothing) -> Release[Summary]:
    """What leaves the site: counts in multiples of `min_cell`, and coarsely rounded means and SDs."""
    cohort, base = site.cohort, site.policy.min_cell

    def rounded(count: int) -> int | None:
        return None if site.policy.is_small(count) else int(round_nearest(count, base))

    described = len(cohort) >= MIN_CELLS * base
    summary = Summary(
        excluded={reason: rounded(count) for reason, count in cohort.excluded.items() if count},
        sparse=cohort.sparse,
        features=_feature_tables(cohort, base) if described else None,
        life_table=_life_table(site) if described and site.study.outcome == "survival" else None,
    )
    return Release(summary, smallest_cell=base)


def _feature_tables(cohort: Cohort, base: int) -> FeatureTables:
    features = list(cohort.features.values())
    integer = np.array([feature.integer for feature in features])
    sizes = np.array([len(feature.levels) * feature.is_category for feature in features], dtype=np.int64)
    starts = np.cumsum(sizes) - sizes
    missing, levels = np.zeros(len(features), dtype=np.int64), np.zeros(sizes.sum(), dtype=np.int64)
    mean, sd = np.zeros((2, len(features)))

    for size, columns in _blocks(sizes, max(1, BLOCK_VALUES // len(cohort))):
        X = cohort.X[:, columns]
        divided = size > 0 and can_divide(len(cohort), size + 1, base)
        cells, cell = (size + 1, np.nan_to_num(X + 1).astype(np.int64)) if divided else (2, ~np.isnan(X))
        counts = np.bincount((cell + cells * np.arange(len(columns))).ravel("K"), None, cells * len(columns))
        tables = round_tables(counts.reshape(-1, cells), base)
        missing[columns] = tables[:, 0]
        if divided:
            levels[starts[columns, None] + np.arange(size)] = tables[:, 1:]
        # Deciding on the released count keeps the decision from saying more than that count does.
        ample = tables[:, 1] >= MIN_CELLS_FOR_MEAN * base
        if size == 0 and ample.any():
            shown = columns[ample]
            mean[shown], sd[shown] = round_moments(X[:, ample], tables[ample, 1], integer[shown], base)
    return FeatureTables(missing=missing, levels=levels, mean=mean, sd=sd)


def _blocks(sizes: np.ndarray, width: int) -> list[tuple[int, np.ndarray]]:
    """Up to `width` columns at a time that have the same number of levels."""
    alike = defaultdict(list)
    for column, size in enumerate(sizes.tolist()):
        alike[size].append(column)
    return [
        (size, np.array(columns[start : start + width]))
        for size, columns in alike.items()
        for start in range(0, len(columns), width)
    ]


def _life_table(site: Site) -> LifeTable | None:
    """The grid and its end follow from the rounded counts alone, and so give nothing more away."""
    time, base = site.cohort.time, site.policy.min_cell
    # The offsets never change, so asking again, in this round or a later one, averages nothing out.
    rng = site.rng("describe", "life table")
    offsets = rng.integers(base, size=2)
    event = _without_small_side(site.cohort.event, base, rng)
    # Rounding a running count of patients, who are in order of time, keeps every `base`-th of them.
    events, censored = (
        times[round_running(np.ones(len(times), dtype=np.int64), base, offset) > 0]
        for times, offset in zip((time[event], time[~event]), offsets, strict=True)
    )
    kept = np.sort(np.concatenate([events, censored]))
    # An interval is in the table if enough patients enter it. Asking who is left would bias the curve.
    last = len(time) // base - MIN_CELLS
    if kept[last] == 0:
        return None
    width = round_step(kept[last] / np.clip(len(kept), 3, MAX_INTERVALS - 1))
    event_in = np.maximum(np.ceil(np.round(events / width, 9)) - 1, 0).astype(np.int64)
    censored_in = np.floor(np.round(censored / width, 9)).astype(np.int64)
    end = int(np.sort(np.concatenate([event_in, censored_in]))[last]) + 1
    return LifeTable(
        step=width,
        events=base * np.bincount(event_in[event_in < end], minlength=end),
        censored=base * np.bincount(censored_in[censored_in < end], minlength=end),
    )


def _without_small_side(event: np.ndarray, base: int, rng: np.random.Generator) -> np.ndarray:
    """Where few patients had the event, or few did not, hide who they are and how many.

    Their outcome goes to nobody or, at the toss of a coin, to `base` patients drawn at random. Leaving
    such sites out instead would bias the overall curve, since they are the ones with extreme risks.
    """
    usual = 2 * event.sum() > len(event)
    if not 0 < (event != usual).sum() < base:
        return event
    disguised = np.full(len(event), usual)
    disguised[rng.choice(len(event), base * int(rng.integers(2)), replace=False)] = not usual
    return disguised
