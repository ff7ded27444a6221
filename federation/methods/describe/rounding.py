"""Rounding that subtraction cannot undo.

Counts rounded one by one can be recovered from an exact total: two cells shown as 0 and 15 that add up to
19 can only be 2 and 17. So a table's largest cell is worked out from the total and the other rounded cells,
and says nothing new; and counts over time are rounded as running totals.
"""

import numpy as np

from federation.stats.baseline import round_step

FENCE = 1.5
"""How far past the span of the inner values an outlier is left, in units of that span."""
FINEST_STEP = 0.01
"""In standard deviations. A large site's mean is given no more finely."""


def round_nearest(counts: np.ndarray | int, base: int) -> np.ndarray:
    return (np.asarray(counts) + base // 2) // base * base


def round_running(counts: np.ndarray, base: int, offset: int) -> np.ndarray:
    """Round along the last axis, so that every run of neighbouring cells is off by less than `base`.

    An offset drawn evenly below `base` makes this unbiased, however thinly the counts are spread.
    """
    return np.diff((np.cumsum(counts, axis=-1) + offset) // base * base, axis=-1, prepend=0)


def can_divide(patients: int, cells: int, base: int) -> bool:
    """Whether some cell is sure to be large enough to hide the small ones, whatever the patients' values."""
    return patients > cells * (base - 1)


def round_tables(counts: np.ndarray, base: int) -> np.ndarray:
    """Round (tables, cells) counts, each row of which divides the same patients.

    The patients of a cell under `base` go to the largest cell, so the release is exactly that of a table
    in which the small cell is empty.
    """
    rounded = round_nearest(counts, base) * (counts >= base)
    largest = np.arange(len(counts)), counts.argmax(axis=1)
    rounded[largest] = 0
    rounded[largest] = np.maximum(round_nearest((counts - rounded).sum(axis=1), base), base)
    return rounded


def round_moments(
    X: np.ndarray, recorded: np.ndarray, integer: np.ndarray, base: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation, or two zeros where nearly all values are equal.

    Outliers are pulled in first, since one of them could dominate the sum. Both figures are then rounded
    so coarsely that the sum is uncertain by `base` standard deviations, or `base` units of a whole number.
    `recorded` is each column's count as released, and at least `4 * base`.
    """
    ordered = np.sort(X, axis=0)
    columns = np.arange(X.shape[1])
    low, high = ordered[base - 1], ordered[(~np.isnan(X)).sum(axis=0) - base, columns]
    np.clip(ordered, low - FENCE * (high - low), high + FENCE * (high - low), out=ordered)
    mean, sd = np.nanmean(ordered, axis=0), np.nanstd(ordered, axis=0, ddof=1)
    varies = high > low
    step = np.maximum(np.maximum(sd, integer) * base / recorded, FINEST_STEP * sd)
    step = np.array([round_step(at_least) for at_least in np.where(varies, step, 1.0)])
    return np.rint(mean / step) * step * varies, np.maximum(np.rint(sd / step), 1) * step * varies
