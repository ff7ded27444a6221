"""The fits that a site makes in private, so that patients are scored by models that did not see them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from federation.methods.rules.gradients import Gradient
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

MINOR_SHARE = 0.4
"""A site with less of the study's patients moves the fit little, so one step from the others' fit will do."""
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

    @cached_property
    def external(self) -> Coefficients:
        """The study's fit, begun afresh from totals that hold none of this site's patients."""
        if len(self.synthetic.population.sites) == 1:
            return {}
        return self._fit(self._others, 1.0, None)

    def federated(self, training: np.ndarray) -> Coefficients:
        """The study's fit from totals in which only these of the site's patients remain."""
        kept = zip(self._others, self._own_part(training), strict=True)
        evidence = [replace(each, total=each.total + own) for each, own in kept]
        minor = len(training) < MINOR_SHARE * self.synthetic.population.patients
        return self._fit(evidence, 1 - training.mean(), self.external if minor else None)

    def _fit(self, evidence: list[Evidence], left_out: float, start: Coefficients | None) -> Coefficients:
        """The shortlist, the rules, their cut-offs and the slope are all chosen again."""
        if not evidence:
            return {}
        synthetic, basis = (
            self.synthetic.without(self.site.name, left_out),
            self.gradients[0].directions.basis,
        )
        population = synthetic.population
        features, chosen = shortlist(
            basis, self._spread, evidence[0].total, population.events(synthetic.cause)
        )
        evidence = [evidence[0].only(chosen), *evidence[1:]]
        lasso = Lasso(self._dictionary, features, self.settings, population.patients)

        def step(known: list[Evidence], present: Coefficients, searches: int) -> Coefficients:
            return lasso.step(
                NoisyQuadratic(synthetic, known, synthetic.rows.score(present)), present, searches
            )

        if start is None:
            start = step(evidence, step(evidence[:1], {}, 0), 2)
        return step(evidence, start, 2)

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
        for searches in (0, 1, 1):
            loss = ExactQuadratic(*outcome.residuals(score), score)
            coefficients = lasso.step(loss, coefficients, searches)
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
            residuals[training] = outcome.bounded_residuals(own.score[training])
            parts.append(clipped_sum(own.values.T, residuals, gradient.directions.length))
        return parts
