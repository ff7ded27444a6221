"""How much a forest's log ratios count for at a site."""

import numpy as np

from federation.stats.cause_specific import CauseSpecific
from federation.stats.likelihoods import Likelihood, fit_ridge

PRIOR_SLOPE, SLOPE_SD = 1.5, 0.5
"""A forest's shrunken local leaves, averaged, understate risk, so the slope is expected to lie above one."""
TILT_SD = 0.25
"""How far a site's own fit may plausibly deserve another share than it starts with."""
LEAST_SLOPE = 0.1
"""A few unlucky events must not reverse a forest's ranking."""


def fit_slopes(
    outputs: CauseSpecific,
    scores: np.ndarray,
    shares: np.ndarray,
    prior: float = PRIOR_SLOPE,
    sd: float = SLOPE_SD,
) -> np.ndarray:
    """(forests, outputs), for one or two forests' `scores`, (forests, outputs, patients), from out of sample.

    They are the posterior mode under normal priors on their sum, and on the tilt away from their `shares`.
    """
    fitted = (
        _slopes(likelihood, scores[:, output].T, shares, prior, sd)
        for output, likelihood in enumerate(outputs.likelihoods)
    )
    return np.column_stack(list(fitted))


def _slopes(likelihood: Likelihood, Z: np.ndarray, shares: np.ndarray, prior: float, sd: float) -> np.ndarray:
    basis = np.transpose([sd * shares, *([TILT_SD, -TILT_SD],) * (len(shares) - 1)])
    shift = fit_ridge(likelihood, Z @ basis, penalty=1.0, offset=Z @ (prior * shares), tolerance=1e-2)
    slopes = prior * shares + basis @ shift
    if len(shares) > 1 and slopes.min() < 0:
        # A trace of the other forest stays, for `ForestModel.only`.
        best = np.argmax(slopes)
        return _slopes(likelihood, Z[:, [best]], np.ones(1), prior, sd) * np.where(
            np.arange(2) == best, 1, 1e-3
        )
    return np.asarray(slopes if slopes.sum() > LEAST_SLOPE else LEAST_SLOPE * shares)


def by_cause(log_ratios: np.ndarray, causes: int) -> np.ndarray:
    """(rows, causes, periods) from (rows, outputs)."""
    return log_ratios.reshape(len(log_ratios), causes, log_ratios.shape[1] // causes)
