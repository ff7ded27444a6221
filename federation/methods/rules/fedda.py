"""The paper's path: rules from boosting at each site, fitted by Federated Dual Averaging on exact sums.

The solver is Yuan, Zaheer and Reddi's (2021). Exact gradients of so many rules tell who took part, so every
step here needs `allow_exact_rules` in the site's policy.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, model_validator

from federation.errors import ProtocolError
from federation.evaluation.held_out import FOLDS
from federation.methods.rules.boosting import Plan, Proposal, propose, training_rows
from federation.methods.rules.copula import with_correlations
from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.lasso import soft_threshold, violations
from federation.methods.rules.outcome import Outcome
from federation.methods.rules.search import Dictionary
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import RECORDED, Coefficients, Rows, Term
from federation.protocol.messages import Float64s, Message
from federation.protocol.releases import ExactSum, Products
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step

MOST_RULES = 1000
MOST_ITERATIONS = 10_000
TOLERANCE = 0.01
"""Of the penalty: how far a term may be from its condition for an optimum."""
THRESHOLD = 1.0
"""The default penalty, in standard errors of the gradient of a standardised term."""
BARRED = 1e6
"""A penalty that keeps a term out. Messages hold no infinity."""


class Candidates(Message):
    cutoffs: Cutoffs
    cause: int = Field(ge=0, le=1)
    fits: tuple[tuple[Term, ...], ...] = Field(min_length=1, max_length=1 + FOLDS)
    """The terms of the full fit, and then of those that each leave out a fold."""


@step("rules.curvature", needs="allow_exact_rules")
def curvature(site: Site, request: Candidates) -> ExactSum:
    """What leaves the site: its share of a bound on the loss's curvature, which sets the size of a step."""
    rows, fits, parts = Rows.at_site(site.cohort, request.cutoffs), [], {}
    for fit, terms in enumerate(request.fits):
        chosen = training_rows(site, fit)
        Z, outcome = rows.take(chosen).design(terms), Outcome(site, request.cause, chosen)
        fits.append((Z, outcome))
        root = 0.5 if site.study.outcome == "binary" else np.sqrt(outcome.residuals(np.zeros(len(chosen)))[1])
        along = np.ones(len(chosen))
        for _ in range(20):
            direction = Z @ (root * along).astype(np.float32)
            along = root * (direction / (np.linalg.norm(direction) or 1.0) @ Z)
        parts[str(fit)] = Products(along[:, None] ** 2)
    site.memory["rules"] = fits
    return ExactSum(parts)


class Dual(Message):
    z: Float64s
    penalties: Float64s
    rate: NonNegativeFloat
    elapsed: NonNegativeFloat
    """The sum of the rates of all earlier steps."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if self.z.shape != self.penalties.shape:
            raise ValueError("each term needs a penalty")
        return self

    def primal(self, z: np.ndarray, steps: int = 0) -> np.ndarray:
        return soft_threshold(z, self.penalties * (self.elapsed + steps * self.rate))


class Duals(Message):
    fits: dict[str, Dual]
    """Those that have not converged, by their position among the candidates."""
    steps: int = Field(ge=1, le=100)


@step("rules.average_duals", needs="allow_exact_rules")
def average_duals(site: Site, request: Duals) -> ExactSum:
    """What leaves the site: its share of the exact gradient, averaged over its steps of dual averaging."""
    fits, parts = {str(fit): each for fit, each in enumerate(site.memory.get("rules", ()))}, {}
    for fit, dual in request.fits.items():
        if fit not in fits or dual.z.shape != fits[fit][0].shape[:1]:
            raise ProtocolError(f"Site {site.name} was sent dual vectors that do not fit the rules.")
        (Z, outcome), z = fits[fit], dual.z
        residuals: list[np.ndarray] = []
        for taken in range(request.steps):
            if taken:
                z = z + dual.rate * (Z @ residuals[-1]) / max(Z.shape[1], 1)
            active = np.flatnonzero(beta := dual.primal(z, taken))
            residuals.append(outcome.residuals(beta[active] @ Z[active])[0].astype(np.float32))
        parts[fit] = Products(Z.T, np.mean(residuals, axis=0)[:, None])
    return ExactSum(parts)


STEPS = (propose, curvature, average_duals)


@dataclass(frozen=True)
class Solution:
    fits: list[Coefficients]
    """The full fit, and then any that leave out a fold."""
    proposed: int
    penalty: float
    converged: bool


def train(
    sites: Sites, synthetic: Synthetic, settings: RulesSettings, folds: bool
) -> tuple[Synthetic, Solution]:
    """Fit the ensemble of `synthetic.cause`, and with `folds` the five that evaluation needs."""
    population, cause = synthetic.population, synthetic.cause
    cutoffs, patients, rate = population.cutoffs, population.patients, population.rate(cause)
    plan = Plan(cutoffs=cutoffs, cause=cause, patients=patients, settings=settings, fits=1 + FOLDS * folds)
    proposals = sites.ask(propose, plan)
    for name, proposal in proposals.items():
        _check(name, proposal, plan)
    dictionary = Dictionary(synthetic.rows, cutoffs)
    main = [term for feature in range(len(cutoffs.bins)) for term in dictionary.main_effects(feature)]
    votes = [
        Counter(rule for each in proposals.values() for rule in each.fits[fit]) for fit in range(plan.fits)
    ]
    fits = [tuple(dict.fromkeys([*main, *_most_proposed(each)])) for each in votes]

    penalty = settings.penalty or THRESHOLD * np.sqrt(rate * (1 - population.binary * rate) / patients)
    candidates = Candidates(cutoffs=cutoffs, cause=cause, fits=fits)
    solved, converged = dual_averaging(sites, candidates, patients, penalty, settings)
    if not cause:
        used = sorted({feature for term in solved[0] for feature, _ in term})
        synthetic = with_correlations(sites, synthetic, used)
    return synthetic, Solution(solved, len(votes[0]), penalty, converged)


def dual_averaging(
    sites: Sites, candidates: Candidates, patients: float, penalty: float, settings: RulesSettings
) -> tuple[list[Coefficients], bool]:
    """Start from zero and average the sites' dual vectors, with a server rate of one."""
    bounds, steps = sites.total(curvature, candidates), settings.local_steps
    sizes = [patients, *[patients * (1 - 1 / FOLDS)] * FOLDS]
    pending, solved = {}, {}
    for fit, terms in enumerate(candidates.fits):
        rate = sizes[fit] / (steps * max(float(bounds[str(fit)][0]), 1e-3))
        pending[fit] = Dual(
            z=np.zeros(len(terms)), penalties=np.full(len(terms), penalty), rate=rate, elapsed=0
        )
    for _ in range(settings.max_iterations or MOST_ITERATIONS):
        total = sites.total(average_duals, Duals(fits=_named(pending), steps=steps))
        for fit, dual in list(pending.items()):
            if total[str(fit)].size != len(dual.z):
                raise ProtocolError("The sites sent gradients that do not fit the rules.")
            gradient, beta = -total[str(fit)].ravel() / sizes[fit], dual.primal(dual.z)
            ranked = np.argsort(-np.abs(beta), kind="stable")
            kept, penalties = ranked[: settings.max_rules], dual.penalties.copy()
            solved[fit] = {candidates.fits[fit][term]: float(beta[term]) for term in kept if beta[term]}
            if violations(beta, gradient, penalties).max(initial=0) < TOLERANCE * penalty:
                if np.count_nonzero(beta) <= settings.max_rules:
                    del pending[fit]
                    continue
                penalties[ranked[settings.max_rules :]] = BARRED
            moved = {"z": dual.z - steps * dual.rate * gradient, "elapsed": dual.elapsed + steps * dual.rate}
            pending[fit] = dual.model_copy(update=moved | {"penalties": penalties})
        if not pending:
            break
    return list(solved.values()), not pending


def _named(duals: dict[int, Dual]) -> dict[str, Dual]:
    return {str(fit): dual for fit, dual in duals.items()}


def _most_proposed(votes: Counter[Term]) -> list[Term]:
    """Short rules win a tie. A hash of whole numbers is the same in every process, and favours no site."""
    return sorted(votes, key=lambda rule: (-votes[rule], len(rule), hash(rule)))[:MOST_RULES]


def _check(site: str, proposal: Proposal, plan: Plan) -> None:
    is_category = plan.cutoffs.bins.is_category
    conditions = {condition for rules in proposal.fits for rule in rules for condition in rule}
    if len(proposal.fits) != plan.fits or any(feature >= len(is_category) for feature, _ in conditions):
        raise ProtocolError(f"Site {site} proposed rules that do not fit the cut-offs.")
    for feature, admitted in conditions:
        bins = admitted & RECORDED
        # Adding its lowest bit to one run of bits clears the run.
        if not admitted or (not is_category[feature] and bins & (bins + (bins & -bins))):
            raise ProtocolError(f"Site {site} proposed a condition on a number that is not an interval.")
