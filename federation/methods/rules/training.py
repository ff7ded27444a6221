"""The default fit: a few noisy gradients, each followed by a step of the lasso on synthetic rows."""

from collections.abc import Sequence

import numpy as np

from federation.methods.rules.copula import with_correlations
from federation.methods.rules.directions import focused, screening
from federation.methods.rules.gradients import Directions, Gradient, GradientRequest, Product, ask_gradient
from federation.methods.rules.quadratic import Evidence, NoisyQuadratic
from federation.methods.rules.search import Dictionary
from federation.methods.rules.selection import Lasso
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import Coefficients, Score
from federation.protocol.noise import spectrum
from federation.protocol.sites import Sites

STEPS = 4
COMPETING_SHARE = 0.2
"""Of the budget, for the ensemble of the competing event, which takes half as many steps."""
FIRST_SHARE, FIRST_SHARE_IF_WIDE = 0.25, 0.5
"""Of the budget, for the first gradient. Where features are many, it also has to shortlist them."""
EVENTS_FOR_PAIRS = 120
"""With k times so many events, the first gradient can afford k squared pairs of features."""
KEPT_PAIRS = 10
PROMISING_PENALTY = 0.5


def shortlist_size(events: float) -> int:
    """How many features the fit goes on with, after the first gradient."""
    return int(np.clip(1.5 * np.sqrt(events), 12, 100))


def shortlist(
    basis: Sequence[Product], spread: np.ndarray, total: np.ndarray, events: float
) -> tuple[list[int], np.ndarray]:
    """The features with the strongest gradients, and the members of `basis` that the fit goes on with."""
    order = np.argsort(-np.abs(total) / np.maximum(spread, 1e-6), kind="stable").tolist()
    ranked = dict.fromkeys(basis[member][0][0][0] for member in order if len(basis[member]) == 1)
    features = set(list(ranked)[: shortlist_size(events)])
    main = [member for member in order if len(basis[member]) == 1 and basis[member][0][0][0] in features]
    pairs = [member for member in order if len(basis[member]) == 2][:KEPT_PAIRS]
    return sorted(features), np.sort(main + pairs)


def train(
    sites: Sites, synthetic: Synthetic, settings: RulesSettings
) -> tuple[Synthetic, Coefficients, list[Gradient]]:
    """Fit the ensemble of `synthetic.cause`.

    Returns:
        The synthetic rows, now with correlated features; the coefficients; and the gradients behind them.
    """
    population, cause = synthetic.population, synthetic.cause
    cutoffs, events = population.cutoffs, population.events(cause)
    budget = COMPETING_SHARE if cause else 1 - COMPETING_SHARE * (population.causes - 1)
    steps = min(STEPS // (1 + cause), settings.max_iterations or STEPS)
    narrow = len(cutoffs.bins) <= shortlist_size(events)
    first = max(1 / steps, FIRST_SHARE if narrow else FIRST_SHARE_IF_WIDE)

    def measure(along: Directions, at: Coefficients, fraction: float, leading: np.ndarray) -> Gradient:
        request = GradientRequest(
            cutoffs=cutoffs,
            directions=along,
            score=Score.of(at),
            cause=cause,
            fraction=budget * fraction,
            # The gate counts on the other patients with the event to hide one. Competing ones may be fewer.
            spectrum=leading[:0] if cause else leading,
        )
        return ask_gradient(sites, request)

    pairs = (events / EVENTS_FOR_PAIRS) ** 2 * (settings.max_conditions > 1)
    along = screening(Dictionary(synthetic.rows, cutoffs), narrow, pairs)
    if along is None or not events:
        return synthetic, {}, []
    values = along.values(synthetic.rows)
    # Later gradients add directions, and the bound is on all of them together.
    gradients = [measure(along, {}, first, np.repeat(spectrum(values[:, ::4].T) / 2, 2))]
    features, kept = shortlist(along.basis, values.std(axis=1), gradients[0].total, events)
    if not cause:
        synthetic = with_correlations(sites, synthetic, features)

    rows, coefficients = synthetic.rows, Coefficients()
    lasso = Lasso(Dictionary(rows, cutoffs), features, settings, population.patients)
    evidence = [Evidence.of(gradients[0], rows).only(kept)]
    signal = (1 - first) / first / max(gradients[0].sigma / along.length, 1.0) ** 2
    sent = [evidence[0].values * np.sqrt(first) / along.length]
    for left in reversed(range(steps)):
        loss = NoisyQuadratic(synthetic, evidence, rows.score(coefficients))
        coefficients = lasso.step(loss, coefficients)
        if left:
            promising = lasso.step(loss, coefficients, searches=1, strictness=PROMISING_PENALTY)
            along = focused(lasso, promising, loss.curvature.sum(), signal)
            fraction = (1 - first) / (steps - 1)
            sent.append(along.values(rows) * np.sqrt(fraction) / along.length)
            leading = spectrum(np.vstack([*sent[:-1], sent[-1] * np.sqrt(left)]).T)
            gradients.append(measure(along, coefficients, fraction, leading))
            evidence.append(Evidence.of(gradients[-1], rows))
    return synthetic, coefficients, gradients
