"""From coefficients on the shared cut-offs to an ensemble in the dictionary's names and units."""

from collections.abc import Mapping

import numpy as np

from federation.methods.rules.ensemble import Condition, Ensemble, Linear, Rule
from federation.methods.rules.synthetic import Synthetic, level
from federation.methods.rules.terms import Coefficients, is_linear
from federation.stats.binning import MISSING
from federation.study.dictionary import Feature


def as_ensemble(
    coefficients: Coefficients, synthetic: Synthetic, features: Mapping[str, Feature]
) -> Ensemble:
    """Supports and the intercept are those of the synthetic rows, and so of releases alone."""
    population = synthetic.population
    cutoffs, names = population.cutoffs, population.cutoffs.bins.features
    cuts = np.split(cutoffs.bins.cuts, np.cumsum(cutoffs.bins.counts, dtype=np.int64))
    supports = synthetic.rows.design_and_means(list(coefficients))[1]
    terms: list[Rule | Linear] = []
    for (term, coefficient), support in zip(coefficients.items(), supports, strict=True):
        if is_linear(term):
            at = term[0][0]
            limits = {key: getattr(cutoffs, key)[at] for key in ("low", "high", "centre", "scale")}
            terms.append(Linear(feature=names[at], coefficient=coefficient / limits["scale"], **limits))
        else:
            conditions = [as_condition(names[at], features[names[at]], cuts[at], bins) for at, bins in term]
            terms.append(Rule(conditions=conditions, coefficient=coefficient, support=support))
    score = synthetic.rows.score(coefficients)
    intercept = level(score, np.ones(len(score)), population.rate()) if population.binary else 0.0
    return Ensemble(intercept=intercept, terms=tuple(sorted(terms, key=lambda term: -term.spread)))


def as_condition(name: str, feature: Feature, cuts: np.ndarray, admitted: int) -> Condition:
    """From a set of bins, which for a number is one run of them."""
    missing = bool(admitted >> MISSING)
    if feature.is_category:
        bins = dict(zip(cuts.astype(int).tolist(), range(len(cuts)), strict=True))
        levels = [
            level for code, level in enumerate(feature.levels) if admitted >> bins.get(code, MISSING) & 1
        ]
        return Condition(feature=name, levels=tuple(levels), recorded=bool(levels), missing=missing)
    run = [position for position in range(len(cuts) + 1) if admitted >> position & 1]
    above = cuts[run[0] - 1] if run and run[0] else None
    at_most = cuts[run[-1]] if run and run[-1] < len(cuts) else None
    return Condition(feature=name, above=above, at_most=at_most, recorded=bool(run), missing=missing)
