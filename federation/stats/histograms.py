"""Histograms that are measured with noise: what to measure, and how to read the result."""

from functools import cache

import numpy as np
from scipy.special import ndtr, softmax

CONCENTRATION = 12.0
"""A number's histogram differs from the nearest bell by about as much as a sample of this size would."""
SWAMPED = 0.25
"""With more noise than this in a share, a departure from the bell is nearly always the noise's."""
TYPICAL_SHAPES = 10.0
"""What ranges are usually like weighs as much as so many of the study's own features."""
BATCH = 2**22
"""The most matrix entries that are held at once."""


@cache
def encoding(bins: int, ordered: bool) -> np.ndarray:
    """(bins, bins - 1): what a patient in each bin contributes. No row is longer than one.

    Ordered bins are measured by cosines, the slow ones most precisely. For the same noise, quantiles then
    come out two to three times as precise as from plain counts.
    """
    frequency = np.arange(1, bins)
    rows = np.cos(np.pi * np.outer(np.arange(bins) + 0.5, frequency) / bins) / frequency ** (0.5 * ordered)
    return np.asarray(rows / (np.linalg.norm(rows, axis=1).max() or 1.0))


def estimate_shares(measured: np.ndarray, error: np.ndarray, ordered: bool) -> np.ndarray:
    """(features, bins) shares from the patients' mean encodings, each with noise of SD `error[feature]`.

    It is a posterior mean: the histogram itself where noise is slight, and a smooth guess where it is not.
    """
    features, bins = len(measured), measured.shape[1] + 1
    rows = encoding(bins, ordered)
    prior = _likely_bells(measured, error, rows) if ordered else np.full((features, bins), 1 / bins)
    concentration = min(CONCENTRATION, bins / 2) if not ordered else min(CONCENTRATION, bins)
    shares = np.empty((features, bins))
    for batch in np.array_split(np.arange(features), 1 + features * bins**2 // BATCH):
        mean = prior[batch]
        stiffness = concentration * (1 + ordered * (error[batch, None, None] / SWAMPED) ** 4)
        # The covariance of a Dirichlet distribution's shares with their encoding.
        cross = mean[:, :, None] * (rows - (mean @ rows)[:, None, :]) / (1 + stiffness)
        covariance = rows.T @ cross + error[batch, None, None] ** 2 * np.eye(bins - 1)
        surprise = np.linalg.solve(covariance, (measured[batch] - mean @ rows)[:, :, None])
        shares[batch] = mean + (cross @ surprise)[:, :, 0]
    if ordered:
        # A negative share is taken from its neighbours, which leaves the other quantiles where they are.
        below = np.sort(np.cumsum(shares, axis=1).clip(0, 1), axis=1)
        shares = np.diff(below, prepend=0, axis=1)
    shares = np.maximum(shares, 0)
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _likely_bells(measured: np.ndarray, error: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each feature, the average of bell curves by how well they fit. Features inform each other's."""
    bins = len(rows)
    centre, width = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 41), np.geomspace(0.008, 0.4, 9)))
    bells = np.diff(ndtr((np.linspace(0, 1, bins + 1) - centre[:, None]) / width[:, None]), axis=1) + 1e-6
    bells /= bells.sum(axis=1, keepdims=True)
    expected = bells @ rows
    misfit = (expected**2).sum(axis=1) - 2 * measured @ expected.T
    likelihood = softmax(-misfit / (2 * error[:, None] ** 2 + 1e-3), axis=1)
    usual = np.exp(-(((centre - 0.45) / 0.2) ** 2) / 2 - np.log(width / 0.13) ** 2 / 2)
    weight = usual = usual / usual.sum()
    for _ in range(100):
        weight = weight * ((1 / (likelihood @ weight)) @ likelihood) + TYPICAL_SHAPES * usual
        weight /= weight.sum()
    return np.asarray((likelihood * weight) @ bells / (likelihood @ weight)[:, None])
