"""Curves, contrasts and restricted means with their intervals, from an estimate over cells."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from federation.methods.causal.curves import LEAST_SURVIVAL, TINY, Moments, square_root
from federation.methods.causal.grid import Grid
from federation.methods.causal.intervals import shift_and_reach
from federation.methods.causal.results import Estimand, Series
from federation.stats.curves import Z_95

LEVEL = 0.95
BAND_DRAWS = 2000
EDGE = 1e-9
STEP = 1e-30
"""The imaginary step by which quantities are differentiated."""

Scale = Literal["linear", "log", "survival", "incidence"]
_BACK: dict[Scale, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda value: value,
    "log": np.exp,
    "survival": lambda value: np.exp(-np.exp(-value)),
    "incidence": lambda value: 1 - np.exp(-np.exp(value)),
}


@dataclass(frozen=True)
class Borrowed:
    """What a federated estimate adds to the target's own, over cells."""

    estimate: np.ndarray
    trusting: np.ndarray
    """The best estimate if the sources agree."""
    gap: np.ndarray
    """The covariance of the target's own estimate minus `trusting`."""
    with_error: np.ndarray
    """The covariance of that gap with the target's own estimate."""


def _quantities(
    control: np.ndarray, treated: np.ndarray, times: np.ndarray, competing: bool
) -> Iterator[tuple[Estimand, Scale, np.ndarray]]:
    """From (..., grid) curves: each quantity on the scale on which its interval is symmetric."""

    def midpoints(curve: np.ndarray) -> np.ndarray:
        return curve - np.diff(curve, prepend=1) / 2

    hazards = -np.log(treated), -np.log(control)
    lost = [
        np.cumsum((1 - midpoints(curve)) * np.diff(times, prepend=0), axis=-1) for curve in (treated, control)
    ]
    if competing:
        yield "incidence_treated", "incidence", np.log(hazards[0])
        yield "incidence_control", "incidence", np.log(hazards[1])
        yield "difference", "linear", control - treated
        yield "time_lost_treated", "linear", lost[0]
        yield "time_lost_control", "linear", lost[1]
        yield "time_lost_difference", "linear", lost[0] - lost[1]
    else:
        yield "survival_treated", "survival", -np.log(hazards[0])
        yield "survival_control", "survival", -np.log(hazards[1])
        yield "difference", "linear", treated - control
        yield "ratio", "log", hazards[1] - hazards[0]
        yield "rmst_treated", "linear", times - lost[0]
        yield "rmst_control", "linear", times - lost[1]
        yield "rmst_difference", "linear", lost[1] - lost[0]
    yield "risk_ratio", "log", np.log((1 - treated) / (1 - control))
    # Mantel and Haenszel's ratio for two equal arms, followed without censoring.
    at_risk = 1 / (1 / midpoints(treated) + 1 / midpoints(control))
    events = [np.cumsum(at_risk * np.diff(hazard, prepend=0), axis=-1) for hazard in hazards]
    yield "hazard_ratio", "log", np.log(events[0] / events[1])


def _curves(mean: np.ndarray, grid: Grid) -> np.ndarray:
    """(arms, grid). Sorting never moves a curve further from a truth that does not rise."""
    return -np.sort(-np.clip(mean, LEAST_SURVIVAL, 1 - EDGE).reshape(-1, len(grid)))


def estimands(
    estimator: str,
    moments: Moments,
    grid: Grid,
    arms: Sequence[str],
    competing: bool,
    draws: np.ndarray | None = None,
    borrowed: Borrowed | None = None,
) -> list[Series]:
    """Every estimand at the requested times, for each arm after the control.

    With `draws`, (cells, many) standard normal values, they cover the grid and have simultaneous bands.
    """
    shown = grid.requested if draws is None else slice(None)
    errors = None if draws is None else square_root(moments.covariance) @ draws
    others = () if borrowed is None else (borrowed.estimate, borrowed.trusting)
    steps = 1j * STEP * np.eye(len(moments.mean)).reshape(-1, len(arms), len(grid))
    curves = np.concatenate(
        [_curves(moments.mean, grid) + steps, *(_curves(each, grid)[None] for each in others)]
    )
    found = []
    for arm in range(1, len(arms)):
        for name, scale, values in _quantities(curves[:, 0], curves[:, arm], grid.times, competing):
            gradient = values[: len(steps)].imag.T / STEP
            se = np.sqrt(np.maximum(np.sum(gradient @ moments.covariance * gradient, axis=1), TINY))
            estimate = centre = values[0].real
            reach = Z_95 * se
            if borrowed is not None:
                estimate, trusting = values[len(steps) :].real
                centre, reach = _borrowing(borrowed, gradient, centre, se, estimate, trusting)

            slope = _BACK[scale](estimate + 1j * STEP).imag / STEP
            columns = {"times": grid.times, "estimate": _BACK[scale](estimate), "se": slope * reach / Z_95}
            columns["lower"], columns["upper"] = _limits(name, scale, centre, reach, grid.times)
            if not name.endswith(("treated", "control")):
                columns["p"] = np.array([math.erfc(z) for z in np.abs(centre) / reach * Z_95 / math.sqrt(2)])
            if errors is not None and name.startswith(("survival", "incidence", "difference", "ratio")):
                largest = np.abs((gradient / se[:, None]) @ errors).max(axis=0)
                wider = reach * max(1.0, float(np.quantile(largest, LEVEL)) / Z_95)
                band = _tightened(_limits(name, scale, centre, wider, grid.times), scale)
                columns["band_lower"], columns["band_upper"] = band
                columns["lower"], columns["upper"] = np.clip([columns["lower"], columns["upper"]], *band)
            lists = {column: figures[shown].tolist() for column, figures in columns.items()}
            found.append(
                Series(estimator=estimator, estimand=name, arm=arms[arm] if len(arms) > 2 else None, **lists)
            )
    return found


def _borrowing(
    borrowed: Borrowed,
    gradient: np.ndarray,
    own: np.ndarray,
    se: np.ndarray,
    estimate: np.ndarray,
    trusting: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The interval's centre and half its width. It is stretched, if need be, to hold the estimate."""
    gap, with_error = (np.sum(gradient @ M * gradient, axis=1) for M in (borrowed.gap, borrowed.with_error))
    spread = np.sqrt(np.maximum(gap, TINY))
    shift, reach = shift_and_reach((own - trusting) / spread, with_error / spread / se)
    lower = np.minimum(own - se * (shift + Z_95 * reach), estimate)
    upper = np.maximum(own - se * (shift - Z_95 * reach), estimate)
    return (lower + upper) / 2, (upper - lower) / 2


def _limits(
    name: Estimand, scale: Scale, centre: np.ndarray, reach: np.ndarray, times: np.ndarray
) -> np.ndarray:
    limits = np.stack([centre - reach, centre + reach])
    if scale == "linear":
        most = 1 if name == "difference" else times
        return np.asarray(np.clip(limits, -most if name.endswith("difference") else 0, most))
    return _BACK[scale](np.clip(limits, -50, 50))


def _tightened(band: np.ndarray, scale: Scale) -> np.ndarray:
    """A band holds at all times, so what it says of a monotone curve at one time bounds it at others."""
    if scale == "incidence":
        return 1 - _tightened(1 - band[::-1], "survival")[::-1]
    if scale == "survival":
        return np.stack([np.maximum.accumulate(band[0, ::-1])[::-1], np.minimum.accumulate(band[1])])
    return band
