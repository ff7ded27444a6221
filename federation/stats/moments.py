"""Where in an interval some times lie, when only their number, mean and variance are known."""

import numpy as np

POINTS = 48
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
    low: float, high: float, moments: tuple[float, float], scale: float, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Times in (low, high] that can hold `positions` of this mean and variance, and the width of each.

    With a `unit`, they are its multiples.
    """
    edges, (mean, variance) = np.array([low, high]), moments
    start, stop = place(edges, scale)
    if variance < TIED:
        tie = float(f"{time_at(start + mean * (stop - start), scale):.6g}")
        return np.array([min(tie, high)]), np.ones(1)
    near = mean + np.sqrt(variance) * np.linspace(-4, 4, POINTS)
    borders = np.union1d(np.linspace(0, 1, POINTS // 2), near.clip(0, 1))
    times = time_at(start + (stop - start) * (borders[1:] + borders[:-1]) / 2, scale)
    if unit:
        multiples = np.round(np.union1d(np.floor(times / unit), np.ceil(times / unit)) * unit, 9)
        if len(multiples := multiples[(multiples > low) & (multiples <= high)]):
            middles = positions((multiples[1:] + multiples[:-1]) / 2, edges, 0, scale)
            return multiples, np.diff(middles, prepend=0, append=1)
    times, first = np.unique(times, return_index=True)
    return times, np.diff(borders)[first]


def matching_shares(position: np.ndarray, weight: np.ndarray, moments: tuple[float, float]) -> np.ndarray:
    """The distribution over `position` with this mean and variance that is nearest `weight` in entropy."""
    standard = (position - moments[0]) / np.sqrt(max(moments[1], TIED))
    return _tilted(weight, np.column_stack([standard, standard**2 - 1]))


def _tilted(weight: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The nearest distribution to `weight` under which the terms average zero, by Newton's method.

    A slight ridge gives an answer also where none does so exactly.
    """
    ridge, log_weight = 1e-6, np.log(np.maximum(weight, 1e-300))

    def evaluate(tilt: np.ndarray) -> tuple[float, np.ndarray]:
        exponent = log_weight + terms @ tilt
        shares = np.exp(exponent - (top := exponent.max()))
        return top + np.log(total := shares.sum()) + ridge * (tilt @ tilt) / 2, shares / total

    tilt = np.array([0.0, -0.5])
    value, shares = evaluate(tilt)
    for _ in range(60):
        average = shares @ terms
        centred, gradient = terms - average, average + ridge * tilt
        move = np.linalg.solve(centred.T @ (centred * shares[:, None]) + ridge * np.eye(2), gradient)
        if gradient @ move < 1e-9:
            break
        while (tried := evaluate(tilt - move))[0] > value:
            move /= 2
        tilt, (value, shares) = tilt - move, tried
    return shares
