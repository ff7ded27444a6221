"""One answer from the sites' estimates, with how much they disagree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from federation.stats.curves import Z_95

MIN_SE = 1e-4
"""Stands in when every standard error is zero."""


@dataclass(frozen=True)
class Pooled:
    estimate: float
    lower: float
    upper: float
    tau: float
    """The standard deviation of the true value between sites."""
    i_squared: float
    sites: int


def pool(estimates: Sequence[float], standard_errors: Sequence[float]) -> Pooled:
    """DerSimonian and Laird's random-effects mean, with a 95% interval, from at least one site."""
    values = np.array(estimates)
    # A standard error of zero, as when two models rank alike, would take all the weight.
    usual = np.median([se for se in standard_errors if se > 0] or [MIN_SE])
    variances = np.array([se or usual for se in standard_errors]) ** 2
    weights = 1 / variances
    q = float(weights @ (values - np.average(values, weights=weights)) ** 2)
    excess = max(0.0, q - (len(values) - 1)) if len(values) > 1 else 0.0
    between = excess / (weights.sum() - weights @ weights / weights.sum()) if excess else 0.0
    weights = 1 / (variances + between)
    mean, margin = float(np.average(values, weights=weights)), float(Z_95 / np.sqrt(weights.sum()))
    return Pooled(
        mean, mean - margin, mean + margin, float(between**0.5), excess / q if excess else 0.0, len(values)
    )
