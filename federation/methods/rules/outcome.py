"""A site's outcome as the rule ensemble sees it: residuals, with the site's own level of risk taken out."""

import numpy as np

from federation.methods.rules.synthetic import level
from federation.protocol.site import Site
from federation.stats.likelihoods import LogisticLikelihood, expit, fit_ridge
from federation.stats.ties import TiedLikelihood

LIMIT = 1.0
OFFSET_RIDGE = 4.0
"""In a site's model, its log odds differ from the study's by an offset with a normal prior of SD 0.5."""


class Outcome:
    """Of some patients: a logistic likelihood with a free intercept, or a stratum of the Cox likelihood."""

    def __init__(self, site: Site, cause: int = 0, patients: np.ndarray | slice = slice(None)) -> None:
        cohort = site.cohort
        self.event = (cohort.competing_event if cause else cohort.event)[patients]
        self._cox = None
        if site.study.outcome == "survival":
            self._cox = TiedLikelihood(cohort.time[patients], self.event, None, cohort.entry[patients])

    def residuals(self, score: np.ndarray, bounded: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For each patient: observed less expected, and the curvature."""
        if self._cox:
            residuals, expected = self._cox.residuals(score)
            if bounded:
                return np.where(expected > LIMIT, -LIMIT, residuals), np.minimum(expected, LIMIT)
            return residuals, expected
        rate, ones = self.event.sum() / max(len(score), 1), np.ones(len(score))
        risk = expit(score + level(score, ones, rate)) if 0 < rate < 1 else rate * ones
        return self.event - risk, risk * (1 - risk)

    def offset(self, log_odds: np.ndarray, ridge: float = OFFSET_RIDGE) -> float:
        """What the site adds to the study's log odds."""
        ones = np.ones((len(log_odds), 1))
        return float(fit_ridge(LogisticLikelihood(self.event), ones, ridge, offset=log_odds)[0])
