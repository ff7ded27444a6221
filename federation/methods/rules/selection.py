"""One step of the fit: search for rules, average over the posterior, and shorten the result to a table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product

import numpy as np

from federation.methods.rules.lasso import eliminate, quadratic_lasso
from federation.methods.rules.posterior import Posterior, Prior
from federation.methods.rules.quadratic import Quadratic
from federation.methods.rules.search import Dictionary, best_rules, importance, parents
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.terms import Coefficients, Term, conjunction

SEARCHES, SWEEPS = 2, 3
SEARCHED, BENT, PAIRED = 25, 8, 4
"""So many of the strongest features are searched for rules, cut at fixed quantiles, and crossed in pairs."""
REFINED = 2
"""So many of the largest terms are tried with their cut-offs moved."""
KEPT = 20
"""So many of the rules that were found go on to the next step."""
HEREDITY = 0.3
"""How much of the prior on rules goes to features by their importance so far, and not evenly."""
LARGE_MAIN, LARGE_RULES = 4.0, 3.0
"""About how many main effects, and how many rules of each length, are large."""
NOISY_CUTS, EXACT_CUTS = 7.0, 20.0
"""How many conditions on a feature noisy gradients can tell apart, and how many a site's own rows can."""
LOST = 0.01
"""The share of the score's variance that is given up for a shorter table."""
LEAST_LOST, MOST_LOST = 0.5, 3.0
"""Bounds on that, as a chi-squared statistic."""


@dataclass(frozen=True)
class Fit:
    coefficients: Coefficients = field(default_factory=dict)
    """The table."""
    means: Coefficients = field(default_factory=dict)
    """Of all the terms that were considered."""
    posterior: Posterior | None = None


@dataclass(frozen=True)
class Selection:
    dictionary: Dictionary
    features: Sequence[int]
    settings: RulesSettings
    patients: float
    interactions: tuple[tuple[int, int], ...] = ()
    """Pairs of features whose product stood out."""
    cuts: float = NOISY_CUTS

    @cached_property
    def _main_effects(self) -> list[Term]:
        return [term for feature in self.features for term in self.dictionary.main_effects(feature)]

    def step(self, loss: Quadratic, start: Fit, searches: int = SEARCHES) -> Fit:
        """The next fit, after so many `searches` for rules. A first fit has main effects alone."""
        if not self._main_effects:
            return Fit()
        dictionary, rules = self.dictionary, bool(self.settings.trees and start.means)
        strength = importance(start.means, len(dictionary.is_category), dictionary.spreads) ** 2 + 1e-12
        relevance = (1 - HEREDITY) / len(strength) + HEREDITY * strength / strength.sum()
        ranked = sorted(self.features, key=lambda feature: -relevance[feature])[:SEARCHED]
        shares = self._small_terms(ranked if rules else [], relevance)
        terms = [*shares, *[term for term in dictionary.by_size(start.means) if term not in shares][:KEPT]]
        ridges = (
            dict(zip(start.means, start.posterior.ridge.tolist(), strict=True)) if start.posterior else {}
        )
        Z = dictionary.design(terms)
        projected, odds = loss.project(Z), self._odds(terms, relevance)
        misfit = 1.0
        for left in reversed(range(1 + searches * rules)):
            prior = Prior(np.array([shares.get(term, 0.0) for term in terms]), odds, len(self._main_effects))
            ridge = np.array([ridges.get(*each) for each in zip(terms, prior.ridge.tolist(), strict=True)])
            gram, pull = (projected @ projected.T).astype(np.float64), projected @ loss.target
            posterior = Posterior(gram / misfit, pull / misfit, prior, ridge).refined(1 if left else SWEEPS)
            means = dict(zip(terms, posterior.mean.tolist(), strict=True))
            if left:
                ridges = dict(zip(terms, posterior.ridge.tolist(), strict=True))
                unexplained = loss.target - posterior.mean.astype(np.float32) @ projected
                residuals, misfit = loss.residuals(unexplained), loss.misfit(unexplained)
                largest = dictionary.by_size(means)[:KEPT]
                starts = parents(dictionary, ranked, largest, self.settings.max_conditions)
                found = best_rules(dictionary, ranked, starts, residuals, loss.curvature)
                # The search misses a rule that differs little from a present one.
                found += [each for rule in largest[:REFINED] for each in dictionary.neighbours(rule)]
                new = [term for term in dict.fromkeys(found) if term not in means]
                terms, odds = terms + new, np.append(odds, self._odds(new, relevance))
                Z = np.vstack([Z, dictionary.design(new)])
                projected = np.vstack([projected, loss.project(Z[len(projected) :])])
        table = self._table(posterior, loss.hessian(Z, gram)).tolist()
        return Fit({term: value for term, value in zip(terms, table, strict=True) if value}, means, posterior)

    def _small_terms(self, ranked: Sequence[int], relevance: np.ndarray) -> dict[Term, float]:
        """The terms that need no search, with their shares of the variance. Together they bend the score."""
        dictionary = self.dictionary
        shares = dict.fromkeys(self._main_effects, 1 / len(relevance))
        for feature in ranked[:BENT]:
            for term in dictionary.steps(feature):
                shares.setdefault(term, relevance[feature] / len(dictionary.steps(feature)))
        strongest = combinations(ranked[: PAIRED * (self.settings.max_conditions > 1)], 2)
        crossed = {(first, second): relevance[first] * relevance[second] / 2 for first, second in strongest}
        for (first, second), share in (
            crossed | dict.fromkeys(self.interactions * bool(ranked), 0.5)
        ).items():
            for one, other in product(dictionary.halves(first), dictionary.halves(second)):
                shares[conjunction(one + other)] = share
        return shares

    def _odds(self, terms: Sequence[Term], relevance: np.ndarray) -> np.ndarray:
        """A longer rule is one of many more, so it needs stronger evidence."""
        main, chances = set(self._main_effects), relevance.tolist()

        def of_rule(rule: Term) -> float:
            of_features = math.factorial(len(rule)) * math.prod(chances[feature] for feature, _ in rule)
            return float(LARGE_RULES * of_features / self.cuts ** self.dictionary.bounds(rule))

        return np.array([LARGE_MAIN / len(chances) if term in main else of_rule(term) for term in terms])

    def _table(self, posterior: Posterior, hessian: np.ndarray) -> np.ndarray:
        """Few coefficients that give nearly the same score as the posterior mean, or as the user's lasso."""
        beta, count = posterior.mean, len(posterior.mean)
        if self.settings.penalty:
            penalties = np.full(count, self.settings.penalty * self.patients)
            beta = quadratic_lasso(posterior.gram + np.eye(count), -posterior.pull, 0 * beta, penalties, 0.01)
        # Of terms that can stand in for each other, those stay that the prior favours.
        metric = hessian + np.diag(0.1 + 0.001 * posterior.ridge)
        lost = float(np.clip(LOST * beta @ hessian @ beta, LEAST_LOST, MOST_LOST))
        return eliminate(metric, beta, self.settings.max_rules, lost)
