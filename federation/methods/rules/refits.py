"""The fits that a site makes in private, so that patients are scored by models that did not see them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from federation.methods.rules.gradients import Gradient
from federation.methods.rules.outcome import Outcome
from federation.methods.rules.quadratic import (
    Evidence,
    ExactQuadratic,
    JointQuadratic,
    NoisyQuadratic,
    Quadratic,
)
from federation.methods.rules.search import Dictionary
from federation.methods.rules.selection import EXACT_CUTS, Fit, Selection
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.shortlist import Ranking, interactions, relevant, shortlist_size
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import Coefficients, Rows, Term
from federation.protocol.noise import clipped_sum
from federation.protocol.site import Site

MINOR_SHARE = 0.4
"""A site with less of the study's patients moves the fit little, so one step from the others' fit will do."""
SLIGHT_SHARE = 0.1
"""With less, that step need not search for further rules."""
NEGLIGIBLE_SHARE = 0.02
"""With less still, the others' fit stands for the study's, which can only understate it."""
MOST_ROWS = 20_000
"""A fit on a site's own rows takes at most so many."""
FROM_SCRATCH = (0, 1, 1)
"""The searches for rules in each step of a fit."""


@dataclass(frozen=True)
class Refits:
    """For the outcome `synthetic.cause`. `rows` are the site's patients."""

    site: Site
    rows: Rows
    synthetic: Synthetic
    gradients: tuple[Gradient, ...]
    settings: RulesSettings

    @property
    def external(self) -> Coefficients:
        """The study's fit, begun afresh from totals that hold none of this site's patients."""
        return self._external.coefficients

    def federated(self, training: np.ndarray) -> Coefficients:
        """The study's fit from totals in which only these of the site's patients remain."""
        if len(training) < NEGLIGIBLE_SHARE * self.synthetic.population.patients:
            return self.external
        kept = zip(self._others, self._own_part(training), strict=True)
        evidence = [replace(each, total=each.total + own) for each, own in kept]
        minor = len(training) < MINOR_SHARE * self.synthetic.population.patients
        return self._from_totals(
            evidence, 1 - training.mean(), self._external if minor else None
        ).coefficients

    def local(self, training: np.ndarray) -> Coefficients:
        """The same fit on these patients alone, with exact gradients and no noise."""
        return self._from_rows(training, with_others=False)

    def joint(self, training: np.ndarray) -> Coefficients:
        """The fit on these patients without noise, together with the other sites' noisy totals."""
        return self._from_rows(training, with_others=len(self.synthetic.population.sites) > 1)

    @cached_property
    def _external(self) -> Fit:
        return (
            self._from_totals(self._others, 1.0, None) if len(self.synthetic.population.sites) > 1 else Fit()
        )

    def _from_totals(self, evidence: list[Evidence], left_out: float, fit: Fit | None) -> Fit:
        """The shortlist, the rules, their cut-offs and the shrinkage are all chosen again."""
        if not evidence:
            return Fit()
        synthetic = self.synthetic.without(self.site.name, left_out)
        pairs = interactions(self.gradients, evidence, synthetic.information)
        features, evidence = self._shortlist(Ranking(), synthetic, evidence)
        selection = Selection(self._dictionary, features, self.settings, synthetic.population.patients, pairs)
        searching = len(self.rows) > SLIGHT_SHARE * synthetic.population.patients
        schedule, fit = (FROM_SCRATCH, Fit()) if fit is None else ((int(searching),), fit)
        for searches in schedule:
            loss = NoisyQuadratic(synthetic, evidence, synthetic.rows.score(fit.coefficients))
            fit = selection.step(loss, fit, searches)
        return fit

    def _from_rows(self, training: np.ndarray, with_others: bool) -> Coefficients:
        site, chosen = self.site, np.flatnonzero(training)
        if len(chosen) > MOST_ROWS:
            chosen = np.sort(site.rng("rules alone").choice(chosen, MOST_ROWS, replace=False))
        outcome, rows = Outcome(site, self.synthetic.cause, chosen), self.rows.take(chosen)
        if not (with_others or outcome.event.any()):
            return {}
        synthetic, ranking = self.synthetic.without(site.name, 1.0), Ranking()
        terms, (residuals, curvature) = self._main_effects, outcome.residuals(np.zeros(len(rows)))
        Z = rows.design(terms)
        spread = Z.std(axis=1)
        ranking.add(terms, Z @ residuals / (spread + 1e-6), (spread > 0) * curvature.sum())
        if with_others:
            features, evidence = self._shortlist(ranking, synthetic, self._others)
            both, patients = synthetic.rows.followed_by(rows), synthetic.population.patients
        else:
            features = sorted(ranking.features()[: shortlist_size(outcome.event.sum())])
            both, patients = rows, len(rows)
        dictionary, fit = Dictionary(both, synthetic.population.cutoffs), Fit()
        selection = Selection(dictionary, features, self.settings, patients, cuts=EXACT_CUTS)
        for searches in FROM_SCRATCH:
            score = rows.score(fit.coefficients)
            loss: Quadratic = (own := ExactQuadratic(*outcome.newton(score), score))
            if with_others:
                others = NoisyQuadratic(synthetic, evidence, synthetic.rows.score(fit.coefficients))
                loss = JointQuadratic(others, own)
            fit = selection.step(loss, fit, searches)
        return fit.coefficients

    def _shortlist(
        self, ranking: Ranking, synthetic: Synthetic, evidence: list[Evidence]
    ) -> tuple[list[int], list[Evidence]]:
        ranking.add_noisy(self.gradients, evidence, synthetic.information)
        features = sorted(ranking.features()[: shortlist_size(synthetic.population.events(synthetic.cause))])
        return features, [relevant(*each, features) for each in zip(self.gradients, evidence, strict=True)]

    @cached_property
    def _main_effects(self) -> list[Term]:
        """Of the features that the site holds."""
        dictionary = Dictionary(self.rows, self.synthetic.population.cutoffs)
        held = np.flatnonzero(dictionary.shares.any(axis=1)).tolist()
        return [term for feature in held for term in dictionary.main_effects(feature)]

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

    def _own_part(self, training: np.ndarray) -> list[np.ndarray]:
        outcome, residuals = Outcome(self.site, self.synthetic.cause, training), np.zeros(len(training))
        parts = []
        for gradient, own in zip(self.gradients, self._at_site, strict=True):
            residuals[training] = outcome.bounded_residuals(own.score[training])
            parts.append(clipped_sum(own.values.T, residuals, gradient.directions.length))
        return parts
