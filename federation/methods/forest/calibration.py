"""The recipient's share of a model: how much each forest counts, and the baseline hazard."""

from dataclasses import dataclass

import numpy as np

from federation.models.baseline import Baseline
from federation.models.lending import borrowed_baseline
from federation.stats.baseline import smooth_baseline
from federation.stats.likelihoods import CoxLikelihood, fit_ridge

PRIOR_SLOPE, SLOPE_SD = 1.5, 0.5
"""Shrunken leaves, averaged, understate risk, so the slope is expected to lie above one."""
TILT_SD = 0.5
"""How far a site's own trees may plausibly deserve another weight than their share of the events."""
LEAST_SLOPE = 0.1
"""A few unlucky events must not reverse a forest's ranking."""

SELF_RELIANT_EVENTS = 50
"""With fewer events a site borrows part of its baseline."""

CENSORING_TOLERATED = 0.05
"""The variance of the log hazard of censoring, as far as risk explains it, that starts to bias a curve."""
RISK_CLASSES = 64


@dataclass(frozen=True)
class Calibrator:
    """Fits to patients in ascending time, from predictions that did not see them."""

    time: np.ndarray
    event: np.ndarray
    weight: np.ndarray
    """Zero leaves a patient out."""
    periods: tuple[float, ...]
    grid: np.ndarray
    """The model's times, which include `periods` as far as they reach."""
    min_cell: int
    reference: np.ndarray | None = None
    """The other sites' cumulative hazard on `grid`."""

    def fit(self, scores: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, Baseline]:
        """The slopes, (forests, periods), of up to two forests' `scores`, (forests, patients, periods).

        The slopes start from each forest's share of the `information`.
        """
        bounds = [0, *np.searchsorted(self.grid, self.periods), len(self.grid)]
        period_of = np.searchsorted(self.periods, self.time)
        slopes = np.zeros(scores.shape[::2])
        hazard = np.zeros((len(self.periods) + 1, len(self.grid)))
        for period in range(len(hazard)):
            event = self.event & (period_of == period)
            if len(scores):
                likelihood = CoxLikelihood(self.time, event, self.weight)
                slopes[:, period] = _slopes(likelihood, scores[:, :, period], information / information.sum())
            points = slice(bounds[period], bounds[period + 1] + 1)
            if len(self.grid[points]) > 1:
                log_ratio = slopes[:, period] @ scores[:, :, period]
                hazard[period, points] = self._baseline(points, event, log_ratio)
        # Counted in whole cells, since the model file must not tell one patient's period.
        cells = np.bincount(period_of, self.weight * self.event, len(hazard)) // self.min_cell + 1
        hazard = np.maximum.accumulate(hazard, axis=1)
        return slopes, Baseline(grid=self.grid, hazard=hazard, period_share=cells / cells.sum())

    def _baseline(self, points: slice, event: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
        """The cumulative hazard from the first of some points of the grid, for the events among them."""
        events = np.count_nonzero(self.weight * self.event)
        grid = self.grid[points]
        own = smooth_baseline(
            grid - grid[0], self.time - grid[0], event, log_ratio, self.weight, self.min_cell
        )
        if events >= SELF_RELIANT_EVENTS and not self.periods:
            return self._toward_observed(own, log_ratio)
        if self.reference is None or events >= SELF_RELIANT_EVENTS:
            return own
        pooled, risk = self.reference[points] - self.reference[points][0], self.weight * np.exp(log_ratio)
        borrowed = borrowed_baseline(grid, pooled, self.time, self.weight @ event, risk)
        reliance = events / SELF_RELIANT_EVENTS if events >= self.min_cell else 0.0
        return reliance * own + (1 - reliance) * borrowed

    def _toward_observed(self, breslow: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
        """Move Breslow's baseline toward the one under which mean survival is the observed survival.

        Breslow's overstates late survival where hazard ratios fade, as they usually do. Observed survival is
        biased where censoring depends on risk, so it counts for less the more it does.
        """
        span = log_ratio.min() - 1e-6, log_ratio.max() + 1e-6
        patients, edges = np.histogram(log_ratio, RISK_CLASSES, span, weights=self.weight)
        risk = np.exp((edges[:-1] + edges[1:]) / 2)
        tried = breslow[-1] * np.append(0, np.geomspace(1e-6, 100, 300))
        failed = -np.expm1(-np.outer(tried, risk)) @ patients / patients.sum()
        observed = smooth_baseline(self.grid, self.time, self.event, None, self.weight, self.min_cell)
        matched = np.interp(-np.expm1(-observed), failed, tried)

        censoring = CoxLikelihood(self.time, ~self.event, self.weight)
        (slope,) = fit_ridge(censoring, log_ratio[:, None], penalty=1.0, tolerance=1e-2)
        dependence = slope**2 * np.cov(log_ratio, aweights=self.weight, ddof=0)
        trust = np.exp(-dependence / CENSORING_TOLERATED)
        return np.asarray(trust * matched + (1 - trust) * breslow)


def _slopes(likelihood: CoxLikelihood, scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The posterior mode under a normal prior on the common slope, and on the tilt between two forests."""
    directions = [SLOPE_SD * shares]
    if len(shares) == 2:
        directions.append(TILT_SD * np.sqrt(shares.prod()) * np.array([1.0, -1.0]))
    basis, prior = np.transpose(directions), PRIOR_SLOPE * shares
    shift = fit_ridge(likelihood, scores.T @ basis, penalty=1.0, offset=prior @ scores, tolerance=1e-2)
    return np.maximum(prior + basis @ shift, LEAST_SLOPE * shares)
