"""One estimate from all sites' sums: for all their patients, or for a target with external controls.

No site has to support a model of its own. The coordinator fits weights under which each arm has the
population's means, and a rough Cox model, and the sites add up their doubly robust risks.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from federation.errors import InputError
from federation.methods.causal.balancing import Balanced, fit_weights
from federation.methods.causal.borrowing import Estimate
from federation.methods.causal.confounders import AMPLE, ask_balance, ask_basis, patients_needed
from federation.methods.causal.curves import ask_curves
from federation.methods.causal.local import MIN_ARM
from federation.methods.causal.messages import Basis, Question, Request, RiskModel, RiskRequest
from federation.methods.causal.patients import Unsupported, arm_name
from federation.methods.causal.pooled_steps import (
    count_arms,
    sum_score,
    weight_terms,
)
from federation.methods.causal.results import Arm, Diagnostics
from federation.methods.causal.steps import fit_models, independent_terms
from federation.protocol.sites import Sites

LEAST_EFFECTIVE_SHARE = 0.05


def ask_pooled(
    sites: Sites, request: Request, shape: np.ndarray, competing: np.ndarray, left_out: Mapping[str, str]
) -> Estimate:
    """Curves follow `shape` between their knots. `competing` is the competing event's cumulative hazard."""
    names = tuple(name for name in sites.names if name not in left_out)
    try:
        return replace(_estimate(sites, names, request, shape, competing), left_out=dict(left_out))
    except Unsupported as reason:
        absent = "".join(f" Site {name} is left out: {why}." for name, why in list(left_out.items())[:5])
        question = request.question
        whom = f"site {question.target}, which lacks an arm" if question.external else "all sites"
        raise InputError(f"The study cannot estimate the effect at {whom}: {reason}.{absent}") from None


def _estimate(
    sites: Sites, names: tuple[str, ...], request: Request, shape: np.ndarray, competing: np.ndarray
) -> Estimate:
    question = request.question
    patients, expected, events = _count(sites, names, request)
    population = patients.sum() - patients[list(question.external)].sum()
    needed = patients_needed(sites, question)
    if population < needed:
        raise Unsupported(f"it needs {needed} patients for its confounders; name fewer in `confounders`")

    in_all = _patients_for_weights(sites, needed // sites.members.events_per_term)
    if patients.sum() >= in_all:
        basis = _affordable(sites, ask_basis(sites, names, question, squares=True), question, patients.sum())
        if population < AMPLE * needed:
            basis = Basis(design=basis.design)
        balanced = fit_weights(sites, names, request, basis, patients)
        sizes = balanced.effective_sizes
        _require_overlap(sites, request, sizes, np.minimum(patients, population))
        risk = _fit_risk(sites, names, balanced, events / expected, events.sum(), competing)
        request = balanced.request.given(risk=risk)
    else:
        sizes = population**2 / _own_weights(sites, names, request, needed, in_all)

    # A target's patients are hidden only by each other, not by the external controls.
    crowd = len(events) * events.min() if question.external else events.sum()
    curves = ask_curves(sites, names, request, shape, crowd)
    balance = []
    if request.basis is not None or population >= AMPLE * needed:
        basis = ask_basis(sites, names, question, squares=True) if request.basis is None else request.basis
        balance = ask_balance(sites, names, request, basis)
    control, treated, *others = (
        Arm(patients=round(count), effective_size=round(size, 1))
        for count, size in zip(patients, sizes, strict=True)
    )
    diagnostics = Diagnostics(
        control=control,
        treated=treated,
        other_arms=others,
        effective_size=population,
        without_treatment=None,
        imputed={},
        arm_balance=balance,
        largest_imbalance=max((abs(term.after) for term in balance), default=None),
    )
    return Estimate(request, names, curves, diagnostics)


def _patients_for_weights(sites: Sites, terms: int) -> int:
    return sites.members.events_per_term * weight_terms(terms)


def _affordable(sites: Sites, basis: Basis, question: Question, patients: float) -> Basis:
    """Without its squares, and then its flags for missing values, if the study cannot carry them."""
    terms = independent_terms(basis.design)
    if patients >= _patients_for_weights(sites, terms + len(basis.squared)):
        return basis
    flags = patients >= _patients_for_weights(sites, terms)
    return Basis(design=basis.design.take(flags | (basis.design.column < len(question.confounders))))


def _require_overlap(sites: Sites, request: Request, sizes: np.ndarray, possible: np.ndarray) -> None:
    for arm in np.flatnonzero(sizes < np.maximum(MIN_ARM, LEAST_EFFECTIVE_SHARE * possible)):
        raise Unsupported(
            f"the arms overlap too little: once weighted, the {_name(sites, request, arm)} arm counts as "
            f"{sizes[arm]:.0f} patients; keep to patients who could have had any arm"
        )


def _own_weights(
    sites: Sites, names: tuple[str, ...], request: Request, needed: int, in_all: int
) -> np.ndarray:
    """Has every site fit its own models, which releases nothing of the confounders, however many they are.

    Returns each arm's sum of squared weights.
    """
    problem = f"its confounders need {in_all} patients in all"
    if request.question.external:
        raise Unsupported(f"{problem}; name fewer in `confounders`")
    if min(sites.peers[name].patients for name in names) < needed:
        raise Unsupported(f"{problem}, or {needed} at every site; name fewer in `confounders`")
    squares = np.zeros(len(request.question.arms))
    for name, reply in sites.ask(fit_models, request, only=names).items():
        if (found := reply.diagnostics) is None:
            raise Unsupported(f"{problem}, or a model at every site; and at site {name}, {reply.problem}")
        squares += [found.effective_size**2 / arm.effective_size for arm in found.arms]
    return squares


def _name(sites: Sites, request: Request, arm: np.integer) -> str:
    return arm_name(request.question, sites.study.features[request.question.treatment], int(arm))


def _count(
    sites: Sites, names: tuple[str, ...], request: Request
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each arm's patients, and its expected and observed events."""
    total, last = sites.total(count_arms, request, only=names), max(request.question.times)
    least = sites.members.min_cell
    for part, enough, lack in (
        ("patients", max(MIN_ARM, least), "patients"),
        ("followed", least, f"patients still at risk at time {last:g}; ask for earlier times"),
        ("events", least, f"events by time {last:g}; ask for a later time"),
    ):
        for arm in np.flatnonzero(total[part][:, 0] < enough if part in total else total.small[part]):
            raise Unsupported(f"the {_name(sites, request, arm)} arm has fewer than {enough} {lack}")
    return total["patients"][:, 0], np.maximum(total["patients"][:, 1], 1e-9), total["events"][:, 0]


def _fit_risk(
    sites: Sites,
    names: tuple[str, ...],
    balanced: Balanced,
    multipliers: np.ndarray,
    events: float,
    competing: np.ndarray,
) -> RiskModel:
    """One Newton step from zero, with the covariance that the weights have already given."""
    request = balanced.request
    assert request.basis is not None and request.hazard is not None
    terms = len(request.basis.design.column)
    means, coefficients, spread = balanced.means[:, :terms], np.zeros(terms), 0.0
    variances, axes = np.linalg.eigh(balanced.covariance[:terms, :terms])
    # Levels that add up to one leave a direction without variance.
    if (varying := variances > 0.01).any():
        whitening = axes[:, varying] / np.sqrt(variances[varying])
        asked = RiskRequest(request=request, multipliers=tuple(multipliers), whitening=whitening)
        score = sites.total(sum_score, asked, only=names)
        noise = len(score.values) * (events + score.sigma**2)
        slopes = score.values / events * (1 - noise / max(score.values @ score.values, noise))
        coefficients, spread = whitening @ slopes, float(np.linalg.norm(slopes))

    # Each arm's baseline is such that normally distributed log risks give back its marginal curve.
    points, shares = np.polynomial.hermite_e.hermegauss(15)
    conditional = np.append(0, np.geomspace(1e-5, 1e3, 200))
    marginal = -np.log(
        np.exp(-np.outer(conditional, np.exp(spread * points))) @ shares / shares.sum() + 1e-300
    )
    baselines = np.interp(np.outer(multipliers, request.hazard), marginal, conditional)
    return RiskModel(
        coefficients=coefficients,
        baselines=baselines * np.exp(-means @ coefficients)[:, None],
        competing=competing,
    )
