"""The baseline hazards that turn a model's log hazard ratios into probabilities.

Log ratios have the shape (rows, causes, periods), and trailing axes may be left out. Cause 0 is the event
under study and cause 1 any competing event. A cause without ratios has the same hazard for everybody.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import field_serializer, model_validator

from federation.errors import InputError
from federation.protocol.messages import Float64s, Message
from federation.stats.hazards import Outcomes, PooledHazards, as_hazards, deconvolved, fit_hazards
from federation.stats.time_grid import follow_up, just_after, time_grid

if TYPE_CHECKING:
    from federation.models.life_table import LifeTable

LIFE_TABLE_POINTS = 60
_ROWS_IN_CACHE = 256
_ROWS_FOR_BASELINE = 2000


class Baseline(Message):
    """Step functions on a grid of round times, which hold no patient's time."""

    grid: Float64s
    hazard: Float64s
    """(causes, periods, grid): the cumulative hazard that accrues within each period at a log ratio of 0."""
    period_share: Float64s
    """How the periods' log ratios are averaged into one risk score."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        """Format 1 had one cause, and its rule ensembles had one period and other names."""
        if isinstance(stored, dict) and stored.keys() == {"times", "cumulative_hazard"}:
            return {"grid": stored["times"], "hazard": [[stored["cumulative_hazard"]]], "period_share": [1]}
        if isinstance(stored, dict) and np.ndim(stored.get("hazard", ())) == 2:
            return stored | {"hazard": [stored["hazard"]]}
        return stored

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        shape = self.hazard.shape
        if len(shape) != 3 or shape[1:] != self.period_share.shape + self.grid.shape or 0 in shape:
            raise ValueError("a baseline needs a hazard for each cause, period and time")
        if (
            self.grid[0] != 0
            or (np.diff(self.grid) <= 0).any()
            or (np.diff(self.hazard, prepend=0) < 0).any()
        ):
            raise ValueError("a baseline's times and hazards ascend from zero")
        return self

    @field_serializer("grid", "hazard", "period_share", when_used="json")
    def _as_lists(self, array: np.ndarray) -> Any:
        return array.tolist()

    @classmethod
    def fit(
        cls,
        cohort: Outcomes,
        log_ratios: np.ndarray,
        life_table: "LifeTable | None" = None,
        *,
        training: np.ndarray | None = None,
        periods: Sequence[float] = (),
        horizons: Sequence[float] = (),
        min_cell: int = 5,
    ) -> Self:
        """A site's baseline.

        Args:
            cohort: the patients' outcomes, in any order.
            log_ratios: theirs, at best from models that did not see them.
            life_table: the study's, which counts these patients too. The fewer events a site has, the more
                it follows that. Without one, the baseline comes from the cohort alone.
            training: each patient's weight. Those with none are taken out of the life table as well.
            periods: the times at which the log ratios change.
            horizons: times that the grid must hold.
            min_cell: the hazard changes only after at least so many events.

        Returns:
            A baseline that ends where follow-up does, at the site or in the life table.
        """
        weight = np.ones(len(cohort.time)) if training is None else np.asarray(training, dtype=np.float64)
        competing = cohort.competing or (life_table is not None and life_table.competing.any())
        ratios = np.exp(_shaped(log_ratios, 1 + int(competing)))
        pooled = None if life_table is None else _pooled(life_table, ratios.shape[1], horizons)
        edges = () if pooled is None else pooled.times
        grid = time_grid(max([follow_up(cohort.time[weight > 0]), *edges]), (*horizons, *periods, *edges))
        accrued, events = fit_hazards(grid, periods, cohort, ratios, weight, pooled, min_cell)
        return cls._by_period(grid, accrued, periods, events, min_cell)

    @classmethod
    def from_life_table(
        cls,
        life_table: "LifeTable",
        log_ratios: np.ndarray,
        *,
        periods: Sequence[float] = (),
        horizons: Sequence[float] = (),
    ) -> Self:
        """The baseline of a model that belongs to no site.

        Args:
            life_table: the study's.
            log_ratios: those of rows that stand for the study's patients, such as synthetic ones.
            periods: the times at which the log ratios change.
            horizons: times that the grid must hold.

        Returns:
            The baseline under which those rows would, on average, fare as the life table says.
        """
        ratios = np.exp(_shaped(log_ratios, 1 + int(life_table.competing.any())))
        pooled = _pooled(life_table, ratios.shape[1], horizons)
        grid = time_grid(pooled.times[-1], (*horizons, *periods, *pooled.times))
        events = life_table.totals(grid)["events"]
        return cls._by_period(grid, deconvolved(grid, periods, pooled, ratios), periods, events, 1)

    @classmethod
    def _by_period(
        cls, grid: np.ndarray, accrued: np.ndarray, periods: Sequence[float], events: np.ndarray, cell: int
    ) -> Self:
        """From the hazards, (causes, steps), and the events in each step of the grid."""
        within = np.searchsorted(periods, grid[1:]) == np.arange(len(periods) + 1)[:, None]
        hazard = np.zeros((len(accrued), len(within), len(grid)))
        np.cumsum(accrued[:, None] * within, axis=2, out=hazard[:, :, 1:])
        # Counted in whole cells, since a model's file must not tell one patient's period.
        cells = within @ events // cell + 1
        return cls(grid=grid, hazard=hazard, period_share=cells / cells.sum())

    @property
    def causes(self) -> int:
        return len(self.hazard)

    @property
    def periods(self) -> int:
        return len(self.period_share)

    @property
    def period_starts(self) -> list[float]:
        """When each period but the first begins: the last time before its hazard rises."""
        flat = (self.hazard[:, 1:].sum(axis=0) == 0).sum(axis=1)
        return list(np.minimum.accumulate(self.grid[flat - 1][::-1])[::-1].tolist())

    def checked(self, times: Any, unit: str = "") -> np.ndarray:
        """The times as an array, if follow-up covers them. `unit` is for the message if it does not."""
        given = np.atleast_1d(np.asarray(times, dtype=np.float64))
        if not ((given >= 0) & (given <= self.grid[-1])).all():
            end = f"{self.grid[-1]:g} {unit}".rstrip()
            raise InputError(f"This model's follow-up runs from 0 to {end}; ask for times in that range.")
        return given

    def risk(self, log_ratios: np.ndarray) -> np.ndarray:
        """(rows,): the event's log ratio, averaged over periods by their events."""
        return np.asarray((_shaped(log_ratios, 1)[:, 0] * self.period_share).sum(axis=1))

    def cumulative_hazard(self, log_ratios: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(rows, points): the event's, at those positions of the grid."""
        return _accrue(self._ratios(log_ratios)[:, :1], self.hazard[:1].take(points, axis=2))

    def survival(self, log_ratios: np.ndarray, times: Any, entry: Any = None) -> np.ndarray:
        """(rows, times): the probability of no event of any cause, given none up to `entry`."""
        ratios = self._ratios(log_ratios)
        hazard = _accrue(ratios, self.hazard.take(self._points(times), axis=2))
        if entry is not None:
            passed = np.einsum("rcp,cpr->r", ratios, self.hazard[:, :, self._entered(entry, len(ratios))])
            hazard = np.maximum(hazard - passed[:, None], 0)
        return np.asarray(np.exp(np.negative(hazard, out=hazard), out=hazard))

    def incidence(self, log_ratios: np.ndarray, times: Any, entry: Any = None) -> np.ndarray:
        """(rows, times): the probability of the event, given no event of any cause up to `entry`."""
        if self.causes == 1:
            return 1 - self.survival(log_ratios, times, entry)
        ratios, points = self._ratios(log_ratios), self._points(times)
        entered = self._entered(0 if entry is None else entry, len(ratios))
        steps = np.diff(self.hazard[:, :, : points.max(initial=0) + 1], prepend=0)
        incidence = np.empty((len(ratios), len(points)))
        for start in range(0, len(ratios), _ROWS_IN_CACHE):
            rows = slice(start, start + _ROWS_IN_CACHE)
            at_risk = np.arange(steps.shape[2]) > entered[rows, None]
            event, either = _accrue(ratios[rows, :1], steps[:1]), _accrue(ratios[rows], steps)
            failing = -np.diff(np.exp(-np.cumsum(either * at_risk, axis=1)), prepend=1)
            incidence[rows] = np.cumsum(failing * event / np.maximum(either, 1e-300), axis=1)[:, points]
        return incidence

    def _ratios(self, log_ratios: np.ndarray) -> np.ndarray:
        ratios = np.exp(_shaped(log_ratios, self.causes))
        return np.broadcast_to(ratios, (len(ratios), self.causes, self.periods))

    def _points(self, times: Any) -> np.ndarray:
        return np.searchsorted(self.grid, just_after(self.checked(times)), side="right") - 1

    def _entered(self, entry: Any, rows: int) -> np.ndarray:
        if np.shape(entry) not in ((), (rows,)):
            raise InputError("`entry` must be one time, or a time for each row of `X`.")
        return np.broadcast_to(self._points(np.minimum(entry, self.grid[-1])), rows)


def subdistribution(average: Baseline, log_ratios: np.ndarray) -> Baseline:
    """Fine and Gray's baseline, with which these patients' mean incidence is that of the `average` one."""
    incidence = average.incidence(np.zeros(1), average.grid)[0]
    ordered = np.sort(log_ratios[:, 0])
    ratios = np.exp(ordered[:: 1 + len(ordered) // _ROWS_FOR_BASELINE])
    hazards = np.append(0, np.geomspace(1e-4 / ratios.max(), 20 / ratios.min(), 400))
    hazard = np.interp(incidence, -np.expm1(-np.outer(hazards, ratios)).mean(axis=1), hazards)
    return Baseline(
        grid=average.grid, hazard=np.maximum.accumulate(hazard)[None, None], period_share=np.ones(1)
    )


def _pooled(table: "LifeTable", causes: int, horizons: Sequence[float]) -> PooledHazards:
    """Worked out once for a table, since a site fits dozens of baselines on it."""
    if (key := (causes, *horizons)) not in table.pooled_hazards:
        table.pooled_hazards[key] = _pool(table, causes, horizons)
    return table.pooled_hazards[key]


def _pool(table: "LifeTable", causes: int, horizons: Sequence[float]) -> PooledHazards:
    times = table.grid(LIFE_TABLE_POINTS, [time for time in [*horizons, *table.knots] if time <= table.end])
    events, at_risk = table.grouped(times)
    knots = np.union1d(times[[0, -1]], table.knots[table.knots < table.end])
    totals = table.totals(knots)
    counts = np.array([totals["events"], totals["competing"]])
    hazards = as_hazards(events / np.maximum(at_risk, 1e-9))
    return PooledHazards(times, hazards[:causes], knots, counts[:causes], totals["time_at_risk"])


def _shaped(log_ratios: np.ndarray, causes: int) -> np.ndarray:
    """With all three axes, and at least so many causes."""
    given: np.ndarray = log_ratios.reshape(log_ratios.shape + (1,) * (3 - log_ratios.ndim))
    lacking = causes - given.shape[1]
    return np.pad(given, ((0, 0), (0, lacking), (0, 0))) if lacking > 0 else given


def _accrue(ratios: np.ndarray, hazard: np.ndarray) -> np.ndarray:
    """(rows, times), summed over causes and periods. BLAS would round a row differently among other rows."""
    return np.asarray(np.einsum("rcp,cpt->rt", ratios, hazard))
