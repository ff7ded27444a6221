"""A site's part in fitting pooled leaves, and the models that it makes of the totals."""

from dataclasses import dataclass

import numpy as np

from federation.errors import ProtocolError
from federation.evaluation.results import Candidate
from federation.methods.forest.calibration import by_cause, fit_slopes
from federation.methods.forest.descent import SLOPE_CLIP, SLOPE_FRACTION, STRIDES, PooledShapes, Total
from federation.methods.forest.local_leaves import alone
from federation.methods.forest.members import Member
from federation.methods.forest.selection import Uses, select_trees
from federation.methods.forest.splits import weighted
from federation.methods.forest.terms import Gradient, Paths, SiteTerms
from federation.protocol.noise import clipped_sum, clipping_weights
from federation.protocol.releases import NoisySum
from federation.protocol.site import Site
from federation.stats.cause_specific import CauseSpecific

SITE_SLOPE_SD = 0.2
"""How far the slope at one site may plausibly lie from the study's."""
TRIMMED = 2.0
"""In standard deviations: the most that a patient's prediction counts for in the slope."""


@dataclass(frozen=True)
class _Evaluated:
    """The likelihood at some coefficients. Arrays are (outputs, patients)."""

    log_ratios: np.ndarray
    weights: np.ndarray
    """Each patient's residual, as the gate clips it."""
    curvature: np.ndarray
    """How fast that weight falls as the log ratio rises."""


@dataclass(frozen=True)
class _Fit:
    coefficients: np.ndarray
    log_ratios: np.ndarray
    """(outputs, patients), each without the patient's own part in the shapes and the coefficients."""


class PooledLeaves:
    def __init__(self, site: Site, pool: PooledShapes) -> None:
        self.pool, self.context = pool, pool.context
        self.terms = SiteTerms(site, pool)
        self.outputs = self._outputs(site)
        self.totals: list[Total] = []
        self.sent: list[_Evaluated] = []
        uses = Uses.of_shapes(pool.shapes)
        selected = select_trees(site, self.context, pool.sources, uses)
        self.receipt, self.kept = selected.receipt, selected.kept
        # The trees that a filter keeps stand in for the others.
        self.tree_weights = (self.kept * self.terms.held.any(axis=1).sum() / max(self.kept.sum(), 1))[:, None]

    def take(self, total: Total) -> None:
        length = np.prod(self.pool.shape) if total.step < len(STRIDES) else 2 * self.pool.shape[0]
        if total.step > len(self.totals) or total.values.shape != (length,):
            raise ProtocolError("The coordinator sent a forest's total out of turn, or of another length.")
        self.totals[total.step :] = [total]

    def gradient(self) -> NoisySum:
        residuals, evaluated = self._evaluate(self.outputs, self.pool.coefficients(self.totals))
        self.sent[len(self.totals) :] = [evaluated]
        fraction = (1 - SLOPE_FRACTION) / len(STRIDES)
        return NoisySum(residuals, self.pool.clip, fraction, spectrum=self.pool.spectrum)

    def slope(self) -> NoisySum:
        coefficients, events, sigma = (
            self.pool.coefficients(self.totals),
            self.context.events,
            self.totals[0].sigma,
        )
        emphasis = self.pool.emphasis(coefficients, events, sigma)
        self.whole = self._fitted(coefficients, self.pool.step_sizes(events, sigma)[1], self.sent, emphasis)
        self.spread = self.pool.spread(self.whole.coefficients)
        self.slope_terms = self._slope_terms(self.outputs, self.whole.log_ratios)
        return NoisySum(self.slope_terms, SLOPE_CLIP, SLOPE_FRACTION)

    def members(self, site: Site) -> tuple[list[Member], np.ndarray]:
        """The site's model, and each patient's log ratios from outside the sample."""
        slopes = self.pool.slopes(self.totals[-1].values, self.totals[-1].sigma, self.spread)
        fit = self._adapted(site, self.outputs, _scaled(self.whole, slopes))
        log_ratios = by_cause(fit.log_ratios.T, self.context.causes)
        if not self.kept.any():
            return [], log_ratios
        used = {name: trees.used for name, trees in self.receipt.received.items()}
        sites = {
            name: count for name in self.pool.sources if (count := used.get(name, self.receipt.own_trees))
        }
        trees, weight = self.pool.splits.trees(fit.coefficients * self.tree_weights, self.kept)
        return [Member(sites=sites, trees=trees, weight=weight)], log_ratios

    def cross_validate(
        self, site: Site, training: np.ndarray
    ) -> tuple[dict[Candidate, np.ndarray], np.ndarray]:
        """Each candidate's log ratios from the `training` outcomes, and the federated model's steps."""
        outputs, causes = self._outputs(site, training), self.context.causes
        federated = self._adapted(site, outputs, self._refit(site, outputs, with_own=True))
        found: dict[Candidate, np.ndarray] = alone(site, self.context, training)
        if self.kept.any():
            found["federated"] = by_cause(federated.log_ratios.T, causes)
            if (
                self._elsewhere(site).any()
                and self.context.size.events > self.context.sizes[site.name].events
            ):
                found["external"] = by_cause(self._refit(site, outputs, with_own=False).log_ratios.T, causes)
        return found, weighted(self.terms.steps, federated.coefficients * self.tree_weights)

    def influence(self, site: Site, steps: np.ndarray) -> np.ndarray:
        """For each of the site's features, a rough measure of how far its splits move predictions."""
        columns = self.terms.columns[self.terms.splits.feature][self.terms.held]
        return np.bincount(
            columns, -steps.prod(axis=-1).sum(axis=0)[self.terms.held], len(site.cohort.features)
        )

    def predict(
        self, site: Site, models: list[np.ndarray], X: np.ndarray, rows: np.ndarray, folds: np.ndarray
    ) -> np.ndarray:
        """(rows, outputs) for those rows of the cohort, with the features `X`, each from its fold's model."""
        terms, held = self.terms, self.terms.columns >= 0
        X_binned = terms.X_binned.take(rows, axis=1)
        X_binned[: len(held)][held] = terms.splits.grid.bins.only(held).apply(X, terms.columns[held])
        paths = Paths(terms.leaves(X_binned), terms.paths.own, terms.paths.out_of_bag.take(rows, axis=1))
        log_ratios = np.empty((len(rows), self.pool.shape[0]))
        for fold, steps in enumerate(models):
            among = np.flatnonzero(folds == fold)
            log_ratios[among] = paths.among(among).unseen(steps).T
        return log_ratios

    def _outputs(self, site: Site, training: np.ndarray | None = None) -> CauseSpecific:
        return CauseSpecific(site.cohort, self.context.causes, self.context.settings.periods, training)

    def _evaluate(self, outputs: CauseSpecific, coefficients: np.ndarray) -> tuple[Gradient, _Evaluated]:
        terms = self.terms
        log_ratios = (
            terms.log_ratios(coefficients) if coefficients.any() else np.zeros(outputs.observed.shape)
        )
        expected = outputs.expected(log_ratios)
        gradient = Gradient(terms, (outputs.observed - expected) * terms.shrinkage)
        clipping = clipping_weights(gradient, None, self.pool.clip)
        curvature = expected * terms.shrinkage * (clipping > 0.99)
        return gradient, _Evaluated(log_ratios, gradient.residuals * clipping, curvature)

    def _fitted(
        self,
        coefficients: np.ndarray,
        left: np.ndarray,
        steps: list[_Evaluated],
        emphasis: np.ndarray | None = None,
    ) -> _Fit:
        squares = self.terms.squared_norms
        if emphasis is not None:
            coefficients, squares = coefficients * emphasis, self.terms.weighted_squares(emphasis)
        unseen = self.terms.paths.unseen(weighted(self.terms.steps, coefficients * self.tree_weights))
        for size, evaluated in zip(left, steps, strict=False):
            unseen -= size[:, None] * evaluated.weights * squares
        return _Fit(coefficients, unseen)

    def _slope_terms(self, outputs: CauseSpecific, log_ratios: np.ndarray) -> np.ndarray:
        """(patients, 2 * outputs): the slope's score, and half of its information."""
        expected = outputs.expected(log_ratios)
        standard = _centred(log_ratios, expected) / self.spread[:, None]
        trimmed = standard.clip(-TRIMMED, TRIMMED)
        return np.vstack(
            [trimmed * (outputs.observed - expected), trimmed * standard * outputs.observed / 2]
        ).T

    def _elsewhere(self, site: Site) -> np.ndarray:
        """(trees, splits): of the other sites' patients, the share at those that collect the feature."""
        patients, own = self.context.size.patients + 1, self.context.sizes[site.name].patients
        share = (self.pool.grid.collected * patients - 1 - own).round() / max(patients - 1 - own, 1)
        return np.asarray(share.clip(0, 1)[self.terms.splits.feature] * self.terms.held)

    def _refit(self, site: Site, outputs: CauseSpecific, with_own: bool) -> _Fit:
        """The study's fit, had this site added only the patients in `outputs`, or nobody.

        The site takes its own part out of each total. The other sites' later gradients answered coefficients
        that it had moved, so it takes that out too, by the curvature of the patients in `outputs`.
        """
        terms, events, elsewhere = self.terms, self.context.events, self._elsewhere(site)
        others = np.maximum(events - self.outputs.observed.sum(axis=1), 0)
        multiple = (others / np.maximum(outputs.observed.sum(axis=1), 1))[:, None]
        events, sigma = events if with_own else others, self.totals[0].sigma
        sizes, left = self.pool.step_sizes(events, sigma)
        coefficients, steps = np.zeros(self.pool.shape), list[_Evaluated]()
        for size, total, sent in zip(sizes, self.totals, self.sent, strict=False):
            _, now = self._evaluate(outputs, coefficients)
            gradient = total.values.reshape(self.pool.shape) + terms.weighted_sums(
                with_own * now.weights - sent.weights
            )
            if steps and elsewhere.any():
                moved = now.curvature * _centred(now.log_ratios - sent.log_ratios, now.curvature)
                gradient -= elsewhere * terms.weighted_sums(multiple * moved)
            coefficients += size[:, None, None] * gradient * (with_own | (elsewhere > 0))
            steps.append(now)
        fit = self._fitted(
            coefficients, left * with_own, steps, self.pool.emphasis(coefficients, events, sigma)
        )
        sums = self.totals[-1].values - clipped_sum(self.slope_terms, None, SLOPE_CLIP)
        if with_own:
            sums += clipped_sum(self._slope_terms(outputs, fit.log_ratios), None, SLOPE_CLIP)
        return _scaled(fit, self.pool.slopes(sums, self.totals[-1].sigma, self.spread))

    def _adapted(self, site: Site, outputs: CauseSpecific, pooled: _Fit) -> _Fit:
        """Mix in a fit of the same shapes to the site's patients alone, which needs no noise.

        It counts for as much as those patients bear out, so a site that differs keeps what it would have had.
        """
        events = outputs.observed.sum(axis=1)
        if events.sum() < site.policy.min_cell:
            return pooled
        sizes, left = self.pool.step_sizes(events, 0.0)
        coefficients, steps = np.zeros(self.pool.shape), []
        for size in sizes:
            steps.append(self._evaluate(outputs, coefficients)[1])
            coefficients += size[:, None, None] * self.terms.weighted_sums(steps[-1].weights)
        own = self._fitted(coefficients, left, steps)
        share = min(self.context.sizes[site.name].patients / max(self.context.size.patients, 1), 1) ** 2
        scores = np.stack([own.log_ratios, pooled.log_ratios])
        slopes = fit_slopes(outputs, scores, np.array([share, 1 - share]), 1.0, SITE_SLOPE_SD * (1 + share))
        own, pooled = _scaled(own, slopes[0]), _scaled(pooled, slopes[1])
        return _Fit(own.coefficients + pooled.coefficients, own.log_ratios + pooled.log_ratios)


def _scaled(fit: _Fit, slopes: np.ndarray) -> _Fit:
    return _Fit(fit.coefficients * slopes[:, None, None], fit.log_ratios * slopes[:, None])


def _centred(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    return np.asarray(values - (values * weights).sum(axis=1, keepdims=True) / total)
