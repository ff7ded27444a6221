"""Which features the fit goes on with, where they are many."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from federation.methods.rules.gradients import Gradient
from federation.methods.rules.quadratic import Evidence
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import Term

FEWEST, MOST = 40, 100
KEPT_PAIRS = 10


def measurable(events: float) -> int:
    """About how many features the noisy sums can measure well, their correlations included."""
    return int(np.clip(1.5 * np.sqrt(events), 12, MOST))


def shortlist_size(events: float) -> int:
    return max(measurable(events), FEWEST)


def swamped(synthetic: Synthetic, gradients: Sequence[Gradient]) -> bool:
    """Whether the features are so many that noise hid most of what the first gradient said about them."""
    population = synthetic.population
    if not gradients or len(population.cutoffs.bins) <= measurable(population.events(synthetic.cause)):
        return False
    first = gradients[0]
    return first.sigma**2 * len(first.total) > synthetic.information * first.directions.length**2


@dataclass(frozen=True)
class Ranking:
    """For each main effect, standardised: a gradient whose variance by chance is its `information`."""

    gradient: dict[Term, float] = field(default_factory=lambda: defaultdict(float))
    information: dict[Term, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, terms: Sequence[Term], gradient: np.ndarray, information: np.ndarray) -> None:
        for term, pull, weight in zip(terms, gradient.tolist(), information.tolist(), strict=True):
            self.gradient[term] += pull
            self.information[term] += weight

    def add_noisy(
        self, gradients: Sequence[Gradient], evidence: Sequence[Evidence], curvature: float
    ) -> None:
        """From the screenings among `gradients`, each weighed by its noise."""
        for gradient, each in zip(gradients, evidence, strict=True):
            basis = gradient.directions.basis
            if gradient.directions.is_screening and len(basis[0]) == 1:
                signal = curvature * each.spread**2
                kept = signal / (signal + each.sigma**2 + 1e-9)
                self.add([term for (term,) in basis], kept * each.total / each.spread, kept * curvature)

    def features(self) -> list[int]:
        """The strongest first."""
        terms = sorted(
            self.gradient, key=lambda term: -(self.gradient[term] ** 2) / (self.information[term] + 1e-9)
        )
        return list(dict.fromkeys(term[0][0] for term in terms))


def interactions(
    gradients: Sequence[Gradient], evidence: Sequence[Evidence], curvature: float
) -> tuple[tuple[int, int], ...]:
    """The pairs of features whose product's gradient is beyond what chance would give any pair."""
    found = []
    for gradient, each in zip(gradients, evidence, strict=True):
        basis = gradient.directions.basis
        if gradient.directions.is_screening and len(basis[0]) == 2:
            squares = each.total**2 / (curvature * each.spread**2 + each.sigma**2)
            strongest = np.argsort(-squares)[:KEPT_PAIRS]
            found += [basis[pair] for pair in strongest[squares[strongest] > 2 * np.log(20 * len(basis))]]
    return tuple((first[0][0], second[0][0]) for first, second in found)


def relevant(gradient: Gradient, evidence: Evidence, features: Sequence[int]) -> Evidence:
    """Of a screening, only the main effects of these features, or the pairs that stand out most."""
    basis, chosen = gradient.directions.basis, set(features)
    if not gradient.directions.is_screening:
        return evidence
    if len(basis[0]) == 2:
        # Two features that no site holds together have no spread, and their total is all noise.
        strength = np.abs(evidence.total) * evidence.spread
        return evidence.only(np.sort(np.argsort(-strength)[:KEPT_PAIRS]))
    return evidence.only(np.flatnonzero([term[0][0] in chosen for (term,) in basis]))
