"""Rounding that subtraction cannot undo.

Counts rounded one by one can be recovered from an exact total: two cells shown as 0 and 15 that add up to
19 can only be 2 and 17. Here the running total is rounded instead, after adding a secret offset below the
base. Each count then moves up or down to a multiple of the base, without bias, and whatever is released
could as well have come from the rounded table itself, which has no small cell.
"""

import numpy as np

from federation.survival.baseline import round_step

FENCE = 1.5
"""How far past the span of the inner values an outlier is left, in units of that span."""
FINEST_STEP = 0.01
"""In standard deviations. A large site's mean is given no more finely."""


def round_running(counts: np.ndarray, base: int, offset: int) -> np.ndarray:
    """Round along the last axis, so that every run of neighbouring cells is off by less than `base`."""
    return np.diff((np.cumsum(counts, axis=-1) + offset) // base * base, axis=-1, prepend=0)


def round_tables(counts: np.ndarray, base: int, offset: int) -> np.ndarray:
    """Round (tables, cells) counts, each row of which divides the same patients; cell 0 is "missing".

    A cell under `base` comes out as zero however often it is asked for. Its patients go to the largest
    cell, except that whole multiples of `base` are dropped, so that many rare levels do not inflate it.
    """
    rows = np.arange(len(counts))
    largest = counts.argmax(axis=1)
    hidden = counts < base
    hidden[rows, largest] = False
    rare = (counts * hidden).sum(axis=1)
    # Dropping all that the hidden cells can hold would show that each of them is full.
    dropped = np.minimum(rare, max(base - 2, 0) * hidden.sum(axis=1)) // base * base
    kept = counts * ~hidden
    kept[rows, largest] += rare - dropped

    # In this order a count that two features share is rounded alike, and cannot be averaged out.
    order = np.argsort(np.column_stack([np.full(len(kept), -1), kept[:, 1:]]), axis=1, kind="stable")
    rounded = np.empty_like(kept)
    np.put_along_axis(rounded, order, round_running(np.take_along_axis(kept, order, 1), base, offset), 1)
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
