"""Round numbers that stand in public for what patients' values would give away."""

import math
from bisect import bisect_left, bisect_right

import numpy as np

from federation.study.dictionary import Feature

ROUND = tuple(float(f"{digit}e{power}") for power in range(-300, 300) for digit in (1, 2, 5))
LARGEST = 1e150
"""Keeps a bound, and its square, finite."""
SKEWED = 0.15
"""A number gets a log scale when half of its values crowd into this share of its span."""

_CALENDAR = {
    "hours": (1, 2, 6, 12, 24, 48, 72, 168, 336, 720),
    "days": (1, 2, 3, 5, 7, 14, 30, 60, 90, 180, 365, 730, 1095, 1825, 3650, 5475, 7300),
    "weeks": (1, 2, 4, 8, 12, 26, 52, 104, 156, 260, 520),
    "months": (1, 2, 3, 6, 12, 24, 36, 60, 120, 180, 240),
    "years": (1, 2, 3, 5, 10, 15, 20),
}


def number_feature(values: np.ndarray, *, strict: bool) -> Feature:
    """A public description of finite values, whose bounds lie beyond them or at a natural zero.

    A strict range refuses what falls outside it, so it leaves room for the next ordinary patient: the
    more, the fewer patients it has seen. Any other range only places bins, and stays tight.
    """
    ordered = np.sort(values).clip(-LARGEST, LARGEST)
    low, high, median = float(ordered[0]), float(ordered[-1]), float(ordered[len(ordered) // 2])
    integer = bool((ordered == np.floor(ordered)).all())
    span = high - low or abs(high) or 1.0
    log_scale = low >= 0 and median - low < SKEWED * (high - low) and not (integer and high <= 32)
    room = strict * span * (0.2 + 5 / len(ordered))
    # The longer tail is the one that the next extreme value comes from.
    above, below = (strict * max(0.0, 2 * reach - span) for reach in (high - median, median - low))
    bottom, top = round_outward(low - room - below * (low < 0), high + room + above, span, integer)
    # Zero is an ordinary next value, and from there a log scale still covers three powers of ten.
    if log_scale and low > 0 and not (strict and low > top / 1000):
        bottom = max(bottom, ROUND[max(0, bisect_left(ROUND, low / (10 if strict else 1)) - 1)])
        bottom = float(math.floor(bottom)) if integer else bottom
    return Feature(
        type="number",
        range=(max(bottom, 0.0) if low >= 0 else bottom, top),
        integer=integer,
        log_scale=log_scale,
        strict=strict,
    )


def round_outward(low: float, high: float, span: float, integer: bool = False) -> tuple[float, float]:
    """The nearest multiples beyond `low` and `high` of a round step of 8% to 20% of `span`."""
    span = max(span, abs(high) * 1e-9, abs(low) * 1e-9)
    step = max(ROUND[max(0, bisect_right(ROUND, span / 5) - 1)], float(integer))
    multiples = math.ceil(low / step - 1e-6) - 1, math.floor(high / step + 1e-6) + 1
    bottom, top = (float(f"{multiple * step:.13g}") for multiple in multiples)
    return bottom, top


def round_times(limit: float, unit: str) -> list[float]:
    """The times up to `limit` that people quote in this unit, such as 365 days, ascending."""
    calendar = _CALENDAR[unit]
    times = (*(t for t in ROUND if 1e-4 <= t < 1), *calendar, *(t for t in ROUND if t > calendar[-1]))
    return [float(time) for time in times if time <= limit]


def horizons_within(limit: float, unit: str) -> tuple[float, ...]:
    """An early, a middle and a late round time."""
    times = round_times(limit, unit)
    aims = [times[-1] * share for share in (0.22, 0.55, 1)] if times else []
    return tuple(sorted({min(times, key=lambda time: abs(math.log(time / aim))) for aim in aims}))


def ages_within(limit: float) -> tuple[float, ...]:
    """Round ages five years apart, the last at or below `limit`."""
    return tuple(age for back in (10, 5, 0) if (age := limit // 5 * 5 - back) > 0)
