"""The default fit: a few noisy gradients, each followed by a step of the fit on synthetic rows."""

from dataclasses import dataclass, field, replace

import numpy as np

from federation.methods.rules.copula import with_correlations
from federation.methods.rules.directions import focused, main_effects, pairs
from federation.methods.rules.gradients import Directions, Gradient, GradientRequest, ask_gradient
from federation.methods.rules.quadratic import Evidence, NoisyQuadratic
from federation.methods.rules.search import Dictionary
from federation.methods.rules.selection import Fit, Selection
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.shortlist import Ranking, interactions, measurable, relevant, shortlist_size
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import Coefficients, Score
from federation.protocol.noise import spectrum
from federation.protocol.sites import Sites

STEPS = 5
COMPETING_SHARE = 0.2
"""Of the budget, for the ensemble of the competing event, which takes half as many steps."""
FIRST_SHARE, FIRST_SHARE_IF_WIDE = 0.25, 0.5
"""Of the budget, for the first gradient. Where features are many, it also has to shortlist them."""
RESCREENED = 5
"""With over so many times the shortlist's features, the strongest one in so many are screened again."""


def train(
    sites: Sites, synthetic: Synthetic, settings: RulesSettings
) -> tuple[Synthetic, Coefficients, list[Gradient]]:
    """Fit the ensemble of `synthetic.cause`.

    Returns:
        The synthetic rows, now with correlated features; the coefficients; and the gradients behind them.
    """
    population, cause = synthetic.population, synthetic.cause
    cutoffs, events = population.cutoffs, population.events(cause)
    count, size = len(cutoffs.bins), shortlist_size(events)
    narrow, dictionary = count <= measurable(events), Dictionary(synthetic.rows, cutoffs)
    along = main_effects(dictionary, range(count), middles=narrow)
    if along is None or not events:
        return synthetic, {}, []

    steps = min(STEPS // (1 + cause), settings.max_iterations or STEPS)
    asked = _Gradients(
        sites, synthetic, steps, max(1 / steps, FIRST_SHARE if narrow else FIRST_SHARE_IF_WIDE)
    )
    asked.measure(along, {})
    features = asked.ranked()
    if count > RESCREENED * size and asked.left > 1:
        asked.measure(main_effects(dictionary, features[: count // RESCREENED]) or along, {})
        features = asked.ranked()
    if not cause:
        synthetic = with_correlations(sites, synthetic, sorted(features[: measurable(events)]))
    asked.go_on_with(synthetic, features[:size])

    dictionary = Dictionary(synthetic.rows, cutoffs)
    selection = Selection(dictionary, sorted(features[:size]), settings, population.patients)
    fit = selection.step(asked.loss(Fit()), Fit())
    paired = asked.left > 1 and settings.trees and settings.max_conditions > 1
    if paired and (along := pairs(dictionary, events)):
        screened = asked.measure(along, fit.coefficients)
        found = interactions(asked.gradients[-1:], [screened], synthetic.information)
        selection = replace(selection, interactions=found)
    while True:
        fit = selection.step(loss := asked.loss(fit), fit)
        if not (asked.left and fit.means):
            return synthetic, fit.coefficients, asked.gradients
        asked.measure(focused(fit, loss, dictionary, asked.signal * loss.stretch**2), fit.coefficients)


@dataclass
class _Gradients:
    """Those asked for so far. After the `first` share of the budget, the steps have equal ones."""

    sites: Sites
    synthetic: Synthetic
    steps: int
    first: float
    gradients: list[Gradient] = field(default_factory=list)
    evidence: list[Evidence] = field(default_factory=list)
    features: list[int] | None = None

    @property
    def left(self) -> int:
        return self.steps - len(self.gradients)

    @property
    def signal(self) -> float:
        """Of the gradients that are left: the square of a patient's length over the noise's variance."""
        last, step = self.gradients[-1], len(self.gradients)
        ratio = (last.directions.length / max(last.sigma, last.directions.length)) ** 2
        return self.left * ratio * self._share(step) / self._share(step - 1)

    def _share(self, step: int) -> float:
        return (1 - self.first) / (self.steps - 1) if step else self.first

    def ranked(self) -> list[int]:
        ranking = Ranking()
        ranking.add_noisy(self.gradients, self.evidence, self.synthetic.information)
        return ranking.features()

    def go_on_with(self, synthetic: Synthetic, features: list[int]) -> None:
        self.synthetic, self.features = synthetic, features
        self.evidence = [
            relevant(gradient, Evidence.of(gradient, synthetic.rows), features) for gradient in self.gradients
        ]

    def loss(self, fit: Fit) -> NoisyQuadratic:
        return NoisyQuadratic(self.synthetic, self.evidence, self.synthetic.rows.score(fit.coefficients))

    def measure(self, along: Directions, at: Coefficients) -> Evidence:
        population, cause = self.synthetic.population, self.synthetic.cause
        budget = COMPETING_SHARE if cause else 1 - COMPETING_SHARE * (population.causes - 1)
        values = along.values(self.synthetic.rows)
        request = GradientRequest(
            cutoffs=population.cutoffs,
            directions=along,
            score=Score.of(at),
            cause=cause,
            fraction=budget * self._share(len(self.gradients)),
            # The gate counts on the other patients with the event to hide one. Competing ones may be fewer.
            spectrum=np.zeros(0) if cause else self._spectrum(values),
        )
        self.gradients.append(gradient := ask_gradient(self.sites, request))
        evidence = Evidence.of(gradient, self.synthetic.rows, values)
        self.evidence.append(
            evidence if self.features is None else relevant(gradient, evidence, self.features)
        )
        return evidence

    def _spectrum(self, values: np.ndarray) -> np.ndarray:
        """Of all the gradients together, since the bound is on them all."""
        variances, step = values.var(axis=1, dtype=np.float64), len(self.gradients)
        if self.features is None:
            # Independent directions are the worst case. Later gradients may add as many again.
            return np.repeat(variances / (2 * variances.sum() + 1e-12), 2)
        sent, dropped = [values * np.sqrt(self.left * self._share(step) / (variances.sum() + 1e-12))], []
        for earlier, (gradient, each) in enumerate(zip(self.gradients, self.evidence, strict=True)):
            sent.append(each.values * np.sqrt(self._share(earlier) / each.variance))
            # Directions that the fit has dropped count at their worst too: independent, and all alike.
            count = len(gradient.total) - len(each.total)
            rest = self._share(earlier) - sent[-1].var(axis=1).sum()
            dropped += [max(rest, 0) / max(count, 1)] * count
        rows = np.vstack(sent).T
        return np.append(spectrum(rows) * rows.var(axis=0).sum(), dropped)
