"""Grids of round times, on which models store their curves."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

MAX_POINTS = 250
EARLY_POINTS = 50
LAST_STEPS = 5
TIE_DIGITS = 10
"""A tie's time is rounded up to so many digits, which `just_after` makes up for."""


def just_after(times: ArrayLike) -> np.ndarray:
    """Curves are read here, so that a tie at 1/6 has passed by 2/12, however either was rounded."""
    return np.asarray(times, dtype=np.float64) * (1 + 1e-8)


def rounded_up(times: ArrayLike, digits: int) -> np.ndarray:
    """To significant digits. Rounding up keeps a tie on the right side of its time."""
    times = np.asarray(times, dtype=np.float64)
    decimals = digits - 1 - np.floor(np.log10(np.where(times > 0, times, 1)))
    whole = np.ceil(times * 10.0**decimals - 1e-3)
    return np.asarray(whole * 10.0 ** (-decimals).clip(0) / 10.0 ** decimals.clip(0) + 0.0)


def round_step(at_least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least this."""
    power = 10.0 ** np.floor(np.log10(at_least))
    return float(next(power * digit for digit in (1, 2, 5, 10) if power * digit >= at_least))


def follow_up(time: np.ndarray) -> float:
    """The longest time, passing over any that is more than twice the fifth longest, as a mistyped one is."""
    longest = np.sort(time)[-5:]
    return float(longest[longest <= 2 * longest[:1]].max(initial=0))


def time_grid(follow_up: float, include: Iterable[float] = ()) -> np.ndarray:
    """Round times from zero that cover `follow_up`, with `include` added.

    They lie closer at the start, which holds most of the events when follow-up has a long tail.
    """
    step = round_step((follow_up or 1.0) / MAX_POINTS)
    # The grid ends on a coarser step, or in whole days it would end at the longest follow-up itself.
    steps = LAST_STEPS * (1 + int(follow_up / (LAST_STEPS * step)))
    decimals = max(0, 2 - int(np.floor(np.log10(step))))
    early = np.outer([0.2, 0.04], np.arange(EARLY_POINTS))
    grid = np.round(step * np.append(early, np.arange(steps + 1)), decimals)
    return np.union1d(grid, [time for time in include if time <= grid[-1]])
