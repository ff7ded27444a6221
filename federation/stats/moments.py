"""Where in an interval some times lie, when only their number, mean and variance are known."""

import numpy as np

from federation.stats.kernels import kernel
from federation.stats.time_grid import TIE_DIGITS, just_after, rounded_up

RIDGE = 1e-6
TIED = 1e-7
"""A variance under this, in an interval of length one, is rounding error."""


def place(time: np.ndarray | float, scale: float) -> np.ndarray:
    """Times brought between zero and one. Early ones are spread out, and no late one can weigh much."""
    return np.asarray(np.sqrt(1 - (1 + np.maximum(time, 0) / scale) ** -2.0))


def time_at(places: np.ndarray | float, scale: float) -> np.ndarray:
    """The inverse of `place`."""
    return np.asarray(scale * (np.maximum(1 - places**2, 1e-15) ** -0.5 - 1))


def positions(time: np.ndarray, edges: np.ndarray, part: np.ndarray | int, scale: float) -> np.ndarray:
    """How far each time lies through its `part` of `edges`, from zero to one. The last may be infinite."""
    places = place(edges, scale)
    return np.asarray((place(time, scale) - places[part]) / np.maximum(np.diff(places), 1e-300)[part])


def candidates(
    low: float, high: float, moments: tuple[float, float], scale: float, unit: float, points: int
) -> tuple[np.ndarray, np.ndarray]:
    """Times in (low, high] that can hold `positions` of this mean and variance, and the width of each.

    About so many `points` lie near the mean. With a `unit`, they are its multiples.
    """
    edges, (mean, variance) = np.array([low, high]), moments
    start, stop = place(edges, scale)
    if variance < TIED:
        tie = float(f"{time_at(start + mean * (stop - start), scale):.6g}")
        if unit and abs((multiple := round(tie / unit) * unit) - tie) <= 1e-5 * tie:
            (tie,) = rounded_up([multiple], TIE_DIGITS)
        return np.array([min(tie, high)]), np.ones(1)
    near = mean + np.sqrt(variance) * np.linspace(-4, 4, 2 * points)
    borders = np.union1d(np.linspace(0, 1, points // 2), near.clip(0, 1))
    times = time_at(start + (stop - start) * (borders[1:] + borders[:-1]) / 2, scale)
    if unit:
        multiples = rounded_up(np.union1d(np.floor(times / unit), np.ceil(times / unit)) * unit, TIE_DIGITS)
        if len(multiples := multiples[(multiples > just_after(low)) & (multiples <= just_after(high))]):
            middles = positions((multiples[1:] + multiples[:-1]) / 2, edges, 0, scale)
            return multiples, np.diff(middles, prepend=0, append=1)
    times, first = np.unique(times, return_index=True)
    return times, np.diff(borders)[first]


def matching_shares(position: np.ndarray, weight: np.ndarray, moments: tuple[float, float]) -> np.ndarray:
    """The distribution over `position` with this mean and variance that is nearest `weight` in entropy."""
    standard = (position - moments[0]) / np.sqrt(max(moments[1], TIED))
    return _tilted(np.log(np.maximum(weight, 1e-300)), standard)


@kernel
def _tilted(log_weight: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Shares like weight * exp(a z + b z**2) that give z mean zero and variance one, by Newton's method.

    A slight ridge gives an answer also where none does so exactly.
    """
    shares, a, b = np.empty(len(z)), 0.0, -0.5
    value = _objective(log_weight, z, a, b, shares)
    for _ in range(60):
        m1 = m2 = m3 = m4 = 0.0
        for point in range(len(z)):
            share, x = shares[point], z[point]
            m1, m2, m3, m4 = m1 + share * x, m2 + share * x**2, m3 + share * x**3, m4 + share * x**4
        by_a, by_b = m1 + RIDGE * a, m2 - 1 + RIDGE * b
        aa, ab, bb = m2 - m1**2 + RIDGE, m3 - m1 * m2, m4 - m2**2 + RIDGE
        determinant = max(aa * bb - ab**2, RIDGE**2)
        move_a, move_b = (bb * by_a - ab * by_b) / determinant, (aa * by_b - ab * by_a) / determinant
        if not by_a * move_a + by_b * move_b > 1e-9:
            break
        for _halving in range(100):
            tried = _objective(log_weight, z, a - move_a, b - move_b, shares)
            if tried <= value:
                break
            move_a, move_b = move_a / 2, move_b / 2
        a, b, value = a - move_a, b - move_b, tried
    return shares


@kernel
def _objective(log_weight: np.ndarray, z: np.ndarray, a: float, b: float, shares: np.ndarray) -> float:
    """Also fills in `shares`."""
    top, total = -np.inf, 0.0
    for point in range(len(z)):
        shares[point] = log_weight[point] + a * z[point] + b * (z[point] ** 2 - 1)
        top = max(top, shares[point])
    for point in range(len(z)):
        shares[point] = np.exp(shares[point] - top)
        total += shares[point]
    for point in range(len(z)):
        shares[point] /= total
    return top + np.log(total) + RIDGE * (a**2 + b**2) / 2
