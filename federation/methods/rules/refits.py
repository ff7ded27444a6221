"""The fits that a site makes in private, so that patients are scored by models that did not see them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from federation.methods.rules.gradients import CLIP, Gradient
from federation.methods.rules.outcome import Outcome
from federation.methods.rules.quadratic import Evidence, ExactQuadratic, NoisyQuadratic
from federation.methods.rules.search import Dictionary
from federation.methods.rules.selection import Lasso
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import Coefficients, Rows
from federation.methods.rules.training import shortlist
from federation.protocol.noise import clipped_sum
from federation.protocol.site import Site

PASSES = 2
MOST_ALONE = 20_000
"""A site's own ensemble, which only serves for comparison, is fitted on at most so many patients."""


@dataclass(frozen=True)
class Refits:
    """For the outcome `synthetic.cause`. `rows` are the site's patients."""

    site: Site
    rows: Rows
    synthetic: Synthetic
    gradients: tuple[Gradient, ...]
    settings: RulesSettings

    def federated(self, training: np.ndarray) -> Coefficients:
        """The study's fit, begun afresh from totals in which only these of the site's patients remain.

        The shortlist, the rules, their cut-offs and the slope are all chosen again.
        """
        if not self.gradients:
            return {}
        synthetic = self.synthetic.without(self.site.name, 1 - training.mean())
        population, basis = synthetic.population, self.gradients[0].directions.basis
        kept = self._own_part(training) if training.any() else [0.0] * len(self.gradients)
        evidence = [
            replace(each, total=each.total + own) for each, own in zip(self._others, kept, strict=True)
        ]
        features, chosen = shortlist(
            basis, self._spread, evidence[0].total, population.events(synthetic.cause)
        )
        evidence[0] = evidence[0].only(chosen)
        lasso = Lasso(self._dictionary, features, self.settings, population.patients)
        coefficients = lasso.step(NoisyQuadratic(synthetic, evidence[:1], evidence[0].score), {}, searches=0)
        for _ in range(PASSES):
            loss = NoisyQuadratic(synthetic, evidence, synthetic.rows.score(coefficients))
            coefficients = lasso.step(loss, coefficients)
        return coefficients

    def local(self, training: np.ndarray) -> Coefficients:
        """The same lasso on these patients alone, with exact gradients and no noise."""
        site, cause, chosen = self.site, self.synthetic.cause, np.flatnonzero(training)
        if len(chosen) > MOST_ALONE:
            chosen = np.sort(site.rng("rules alone").choice(chosen, MOST_ALONE, replace=False))
        outcome, rows = Outcome(site, cause, chosen), self.rows.take(chosen)
        dictionary = Dictionary(rows, self.synthetic.population.cutoffs)
        held = np.flatnonzero(dictionary.shares.any(axis=1)).tolist()
        terms = [term for feature in held for term in dictionary.main_effects(feature)]
        if not (terms and outcome.event.any()):
            return {}
        Z, score = rows.design(terms), np.zeros(len(rows))
        basis, total = [(term,) for term in terms], Z @ outcome.residuals(score)[0]
        features, _ = shortlist(basis, Z.std(axis=1), total, outcome.event.sum())
        lasso, coefficients = Lasso(dictionary, features, self.settings, len(rows)), Coefficients()
        for taken in range(1 + PASSES):
            loss = ExactQuadratic(*outcome.residuals(score), score)
            coefficients = lasso.step(loss, coefficients, searches=min(taken, 1))
            score = rows.score(coefficients)
        return coefficients

    @cached_property
    def _dictionary(self) -> Dictionary:
        return Dictionary(self.synthetic.rows, self.synthetic.population.cutoffs)

    @cached_property
    def _at_site(self) -> list[Evidence]:
        return [Evidence.of(gradient, self.rows) for gradient in self.gradients]

    @cached_property
    def _others(self) -> list[Evidence]:
        """The totals without this site. Its fold cannot just be subtracted: it shaped the baseline too."""
        own = self._own_part(np.ones(len(self.rows), dtype=bool))
        whole = [Evidence.of(gradient, self.synthetic.rows) for gradient in self.gradients]
        return [replace(each, total=each.total - part) for each, part in zip(whole, own, strict=True)]

    @cached_property
    def _spread(self) -> np.ndarray:
        return np.asarray(self._others[0].values.std(axis=1))

    def _own_part(self, training: np.ndarray) -> list[np.ndarray]:
        outcome, residuals = Outcome(self.site, self.synthetic.cause, training), np.zeros(len(training))
        parts = []
        for gradient, own in zip(self.gradients, self._at_site, strict=True):
            residuals[training] = outcome.residuals(own.score[training], True)[0]
            parts.append(clipped_sum(own.values.T, residuals, gradient.directions.length * CLIP))
        return parts
