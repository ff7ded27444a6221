"""One step of the fit: search for rules, and solve the lasso on a quadratic model of the loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from federation.methods.rules.lasso import eliminate, quadratic_lasso
from federation.methods.rules.quadratic import Quadratic
from federation.methods.rules.search import Dictionary, best_rules, parents
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.terms import Coefficients, Term, is_linear

SEARCHES = 2
RIDGE, LEVEL_RIDGE = 15.0, 4.0
"""The most precision of the normal prior on a coefficient, and on that of a category's level."""
THRESHOLDS = (0.5, 1.7, 2.3, 3.0)
"""The standard errors that a gradient must reach: a main effect's, then a rule's by its conditions."""
GROWTH = 0.45
"""Added to them for each factor of e by which there are more than ten features."""
RELAX, CLEAR = 0.15, 3.0
"""A term that lies z standard errors from zero keeps 1 / (1 + RELAX z) of its penalty. At `CLEAR` standard
errors it keeps half of its ridge. So what stands out is hardly shrunk."""
REWEIGHTS = 2
OPTIMISM = 1.5
"""Degrees of freedom for each term, counting its selection."""
TOLERANCE = 0.01


@dataclass(frozen=True)
class Lasso:
    dictionary: Dictionary
    features: Sequence[int]
    settings: RulesSettings
    patients: float

    @cached_property
    def _main_effects(self) -> list[Term]:
        return [term for feature in self.features for term in self.dictionary.main_effects(feature)]

    def step(
        self, loss: Quadratic, start: Coefficients, searches: int = SEARCHES, strictness: float = 1.0
    ) -> Coefficients:
        """The next coefficients, after so many `searches` for rules, with penalties times `strictness`."""
        terms = list(dict.fromkeys([*self._main_effects, *start]))
        if not terms:
            return {}
        projected = loss.project(self.dictionary.rows.design(terms))
        beta = np.array([start.get(term, 0.0) for term in terms])
        levels = [place for place, term in enumerate(self._main_effects) if not is_linear(term)]
        # Where few features carry a wide score, large coefficients are to be expected.
        precision = min(RIDGE, len(self.features) / max(self.dictionary.rows.score(start).var(), 1e-9))
        precision = max(precision, 1.0)
        for left in reversed(range(1 + searches * bool(self.settings.trees))):
            gram, pull = (projected @ projected.T).astype(np.float64), projected @ loss.target
            ridge = np.where(np.isin(np.arange(len(terms)), levels), min(LEVEL_RIDGE, precision), precision)
            hessian = gram + np.diag(ridge)
            penalties = strictness * self._penalties(terms, gram, hessian)
            beta = quadratic_lasso(hessian, hessian @ beta - pull, beta, penalties, TOLERANCE)
            if left:
                residuals = loss.residuals(loss.target - beta.astype(np.float32) @ projected)
                new = self._search(_nonzero(terms, beta), residuals, loss.curvature, set(terms))
                terms, beta = terms + new, np.append(beta, np.zeros(len(new)))
                projected = np.vstack([projected, loss.project(self.dictionary.rows.design(new))])
        for _ in range(0 if self.settings.penalty else REWEIGHTS):
            z = np.abs(beta) * np.sqrt(gram.diagonal())
            hessian = gram + np.diag(ridge / (1 + (z / CLEAR) ** 2))
            beta = quadratic_lasso(
                hessian, hessian @ beta - pull, beta, penalties / (1 + RELAX * z), TOLERANCE
            )
        active = np.flatnonzero(beta)
        is_rule = active >= len(self._main_effects)
        # Without the ridge, which would rather keep a coefficient spread over rules that are nearly alike.
        measured = gram[np.ix_(active, active)] + np.eye(len(active))
        beta[active] = eliminate(measured, beta[active], self.settings.max_rules, is_rule)
        return _nonzero(terms, beta if self.settings.penalty else beta * _slope(gram, hessian, pull, beta))

    def _search(
        self, coefficients: Coefficients, residuals: np.ndarray, curvature: np.ndarray, known: set[Term]
    ) -> list[Term]:
        starts = parents(self.dictionary, self.features, coefficients, self.settings.max_conditions)
        found = best_rules(self.dictionary, self.features, starts, residuals, curvature)
        return [term for term in dict.fromkeys(found) if term not in known]

    def _penalties(self, terms: Sequence[Term], gram: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        main, variance = len(self._main_effects), hessian.diagonal().copy()
        if self.settings.penalty:
            penalties = np.full(len(terms), self.settings.penalty * self.patients)
        else:
            # A rule's gradient varies by chance only in what the main effects leave of it.
            shared = hessian[:main, main:]
            variance[main:] -= (np.linalg.solve(hessian[:main, :main], shared) * shared).sum(axis=0)
            kinds = [0] * main + [min(self.dictionary.bounds(term), 3) for term in terms[main:]]
            added = GROWTH * np.log(max(len(self.dictionary.is_category) / 10, 1))
            penalties = (np.take(THRESHOLDS, kinds) + added) * np.sqrt(np.maximum(variance, 0))
        # Of terms that are the same or each other's complement, the first stays.
        twins = np.triu(gram**2 > 0.9999 * np.outer(gram.diagonal(), gram.diagonal()), 1)
        penalties[twins.any(axis=0)] = np.inf
        return np.asarray(penalties)


def _nonzero(terms: Sequence[Term], beta: np.ndarray) -> Coefficients:
    return {term: value for term, value in zip(terms, beta.tolist(), strict=True) if value}


def _slope(gram: np.ndarray, hessian: np.ndarray, pull: np.ndarray, beta: np.ndarray) -> float:
    """The calibration slope expected on new patients: the apparent one, less its optimism."""
    explained = beta @ gram @ beta
    if explained <= 0:
        return 1.0
    active = np.ix_(beta != 0, beta != 0)
    freedom = np.trace(np.linalg.solve(hessian[active], gram[active]))
    return float(np.clip((pull @ beta - OPTIMISM * freedom) / explained, 0.5, 2))
