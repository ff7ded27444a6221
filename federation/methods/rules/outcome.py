"""A site's outcome as the rule ensemble sees it: residuals, with the site's own level of risk taken out."""

import numpy as np

from federation.methods.rules.synthetic import level, stretch
from federation.protocol.site import Site
from federation.stats.likelihoods import AveragedEfronLikelihood, LogisticLikelihood, expit, fit_ridge

OFFSET_RIDGE = 4.0
"""In a site's model, its log odds differ from the study's by an offset with a normal prior of SD 0.5."""


class Outcome:
    """Of some patients: a logistic likelihood with a free intercept, or a stratum of the Cox likelihood."""

    def __init__(self, site: Site, cause: int = 0, patients: np.ndarray | slice = slice(None)) -> None:
        cohort = site.cohort
        self.event = (cohort.competing_event if cause else cohort.event)[patients]
        self._time, self._entry, self._cox = cohort.time[patients], cohort.entry[patients], None
        if site.study.outcome == "survival":
            self._cox = AveragedEfronLikelihood(self._time, self.event, None, self._entry)

    def residuals(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each patient: observed less expected, and the curvature."""
        if self._cox:
            return self._cox.residuals(score)
        risk = self._risk(score)
        return self.event - risk, risk * (1 - risk)

    def newton(self, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, and the mean of the expected curvature and the observed one.

        The expected one alone is tiny for a few patients with early events, whom a step would overshoot.
        """
        residuals, curvature = self.residuals(score)
        return residuals, (curvature + (self.event if self._cox else residuals**2)) / 2

    def bounded_residuals(self, score: np.ndarray) -> np.ndarray:
        """Residuals that fill the range from -1 to 1, and still have a mean of zero at the true score.

        Follow-up counts only until one event is expected. Cutting off large residuals instead would
        overstate every hazard ratio.
        """
        if not self._cox:
            risk = self._risk(score)
            return np.asarray((self.event - risk) * stretch(risk))
        ratio, baseline = np.exp(score), self._cox.baseline(score)
        missed = np.where(self._entry > 0, baseline.at(self._entry), 0)
        before = ratio * (baseline.before(self._time) - missed)
        jump = np.maximum(ratio * (baseline.at(self._time) - missed) - before, 1e-8)
        after = np.minimum(before + jump, 1)
        # An event's residual is averaged over the baseline's jump, which is wide where many times are tied.
        averaged = (after * np.exp(-jump) - np.minimum(before, 1)) / -np.expm1(-jump)
        return np.where(self.event, averaged, -after)

    def _risk(self, score: np.ndarray) -> np.ndarray:
        rate, ones = self.event.sum() / max(len(score), 1), np.ones(len(score))
        return expit(score + level(score, ones, rate)) if 0 < rate < 1 else rate * ones

    def offset(self, log_odds: np.ndarray, ridge: float = OFFSET_RIDGE) -> float:
        """What the site adds to the study's log odds."""
        ones = np.ones((len(log_odds), 1))
        return float(fit_ridge(LogisticLikelihood(self.event), ones, ridge, offset=log_odds)[0])
