"""A site's outcome as the rule ensemble sees it: its folds, its likelihood and its own level of risk."""

import numpy as np

from federation.protocol.site import Site
from federation.stats.likelihoods import CoxLikelihood, Likelihood, LogisticLikelihood

FOLDS = 5
FULL = FOLDS
"""Fit k leaves out fold k, and this last one leaves out nobody."""
FITS = range(FOLDS + 1)

OFFSET_RIDGE = 4.0
"""A site's log odds differ from the study's by an offset with a normal prior of SD 0.5. A free intercept
would be infinite at a site without events, and with none the rules would learn to recognise sites."""


class Outcome:
    """The logistic likelihood with the site's offset, or the site's stratum of the Cox likelihood."""

    def __init__(
        self, site: Site, weight: np.ndarray | None = None, rows: np.ndarray | slice = slice(None)
    ) -> None:
        event, time = site.cohort.event[rows], site.cohort.time[rows]
        self.binary = site.study.outcome == "binary"
        self.likelihood: Likelihood = (
            LogisticLikelihood(event, weight) if self.binary else CoxLikelihood(time, event, weight)
        )
        # A stratum's baseline is an offset that costs nothing.
        self.ridge = OFFSET_RIDGE if self.binary else 0.0

    def offset(self, f: np.ndarray) -> float:
        """The offset that minimises the penalised loss, by Newton's method inside a shrinking bracket."""
        offset, low, high = 0.0, -np.inf, np.inf
        for _ in range(100 if self.binary else 0):
            residuals, curvature = self.likelihood.residuals(f + offset)
            step = (residuals.sum() - self.ridge * offset) / (curvature.sum() + self.ridge)
            if abs(step) < 1e-3:
                return float(offset + step)
            low, high = (offset, high) if step > 0 else (low, offset)
            offset += min(max(step, -2.0), 2.0)
            if not low < offset < high:
                offset = (low + high) / 2
        return float(offset)
