"""One estimate from all sites' sums: for all their patients, or for a target with external controls.

No site has to support a model of its own. The coordinator fits weights under which each arm has the
population's means, and a rough Cox model, and the sites add up their doubly robust risks.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from federation.errors import InputError
from federation.methods.causal.borrowing import Estimate
from federation.methods.causal.confounders import AMPLE, ask_balance, ask_basis, features_of, patients_needed
from federation.methods.causal.curves import ask_curves
from federation.methods.causal.local import MAX_IMBALANCE, MIN_ARM
from federation.methods.causal.messages import Request, RiskModel, RiskRequest
from federation.methods.causal.patients import Unsupported, arm_name, term_name
from federation.methods.causal.pooled_steps import (
    SQUARE_UNIT,
    count_arms,
    sum_imbalance,
    sum_score,
    weight_terms,
)
from federation.methods.causal.results import Arm, Diagnostics
from federation.methods.causal.tilt import PENALTY, WITHIN_SITE
from federation.protocol.releases import ExactTotal
from federation.protocol.sites import Sites

SQUARE_PENALTY = 0.1
"""Spreads are matched only nearly, since matching them exactly can cost most of an arm."""
TOLERANCE = 0.005
"""Of the imbalance that is left, in standard deviations."""
MAX_STEPS = 15
LONGEST_STEP = 2.0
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
    external = np.isin(np.arange(len(patients)), question.external)
    population, needed = patients[~external].sum(), patients_needed(sites, question)
    per_term = sites.members.events_per_term
    if population < needed or patients.sum() < per_term * weight_terms(needed // per_term):
        most = max(needed, per_term * weight_terms(needed // per_term))
        raise Unsupported(f"its confounders need {most} patients; name fewer in `confounders`")

    basis = ask_basis(sites, names, question, squares=True)
    if population < AMPLE * needed or patients.sum() < AMPLE * per_term * weight_terms(len(basis)):
        basis = basis.model_copy(update={"squared": ()})
    request, first, last = _fit_weights(sites, names, request.given(basis=basis), patients, population)
    sizes = population**2 / (SQUARE_UNIT * last["square"])
    for arm in np.flatnonzero(
        sizes < np.maximum(MIN_ARM, LEAST_EFFECTIVE_SHARE * np.minimum(patients, population))
    ):
        raise Unsupported(
            f"the arms overlap too little: once weighted, the {_name(sites, request, arm)} arm counts as "
            f"{sizes[arm]:.0f} patients; keep to patients who could have had any arm"
        )

    risk = _fit_risk(sites, names, request, first, patients, events / expected, events.sum(), competing)
    request = request.given(risk=risk)
    # A target's patients are hidden only by each other, not by the external controls.
    crowd = len(events) * events.min() if question.external else events.sum()
    curves = ask_curves(sites, names, request, shape, crowd)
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


def _fit_weights(
    sites: Sites, names: tuple[str, ...], request: Request, patients: np.ndarray, population: float
) -> tuple[Request, ExactTotal, ExactTotal]:
    """Newton's method for each arm's tilt. Returns the request with them, and the first and last totals."""
    question, basis = request.question, request.basis
    assert basis is not None
    arms, terms = list(question.external or range(len(patients))), len(basis.design.column)
    others = population - (0 if question.external else patients[arms])
    ridge = population * np.repeat([1e-9, PENALTY, SQUARE_PENALTY], [1, terms, len(basis.squared)])
    tilts = np.zeros((len(patients), 1 + len(basis)))
    tilts[:, 0] = -50
    tilts[arms, 0] = np.log(others / patients[arms] * (1 if question.external else 1 - WITHIN_SITE))

    totals, best, step = [], np.full(len(arms), np.inf), np.zeros((len(arms), 1 + len(basis)))
    for _ in range(MAX_STEPS):
        request = request.given(tilts=tilts.copy())
        totals.append(total := sites.total(sum_imbalance, request, only=names))
        imbalance = np.array([total[f"imbalance {arm}"] for arm in arms])
        gradient = imbalance + ridge * tilts[arms]
        left = np.linalg.norm(gradient, axis=1) / population
        if left.max() < TOLERANCE:
            break
        for row, arm in enumerate(arms):
            if left[row] > max(best[row], TOLERANCE):
                step[row] /= 2
                tilts[arm] -= step[row]
                continue
            curvature = total[f"curvature {arm}"] + np.diag(ridge)
            step[row], best[row] = -np.linalg.solve(curvature, gradient[row]), left[row]
            step[row] /= max(1.0, np.linalg.norm(step[row, 1:]) / LONGEST_STEP)
            # The intercept scales a sum of exponentials, so a large step is taken in its logarithm.
            growth = step[row, 0] + curvature[0, 1:] @ step[row, 1:] / curvature[0, 0]
            step[row, 0] += np.log1p(max(growth, -0.9)) - growth
            tilts[arm] += step[row]

    apart = np.abs(imbalance[:, 1 : 1 + terms]).max(axis=0, initial=0) / population
    if apart.max(initial=0) > MAX_IMBALANCE:
        blamed = np.argsort(-apart)[: min(3, np.count_nonzero(apart > MAX_IMBALANCE))]
        listed = ", ".join(
            f"`{term_name(features_of(sites, question), basis.design, term)}`" for term in blamed
        )
        raise Unsupported(f"the arms do not overlap in {listed}; keep to patients who could have had any arm")
    return request, totals[0], total


def _fit_risk(
    sites: Sites,
    names: tuple[str, ...],
    request: Request,
    start: ExactTotal,
    patients: np.ndarray,
    multipliers: np.ndarray,
    events: float,
    competing: np.ndarray,
) -> RiskModel:
    """One Newton step from zero, with the curvature that the weights have already given."""
    assert request.basis is not None and request.hazard is not None
    terms, external = len(request.basis.design.column), request.question.external
    arms, own = list(external or range(len(patients))), slice(1, 1 + terms)
    population = patients.sum() - patients[list(external)].sum()
    means = np.zeros((len(patients), terms))
    means[arms] = [start[f"imbalance {arm}"][own] / population for arm in arms]
    means -= patients @ means / patients.sum()
    coefficients, spread = np.zeros(terms), 0.0
    if terms:
        covariance = sum(start[f"curvature {arm}"][own, own] for arm in arms)
        covariance = covariance / (population * (len(arms) - (not external)))
        variances, axes = np.linalg.eigh(
            covariance - means[arms].T @ means[arms] / len(arms) * bool(external)
        )
        # Levels that add up to one leave a direction without variance.
        varying = variances > 0.01
        whitening = axes[:, varying] / np.sqrt(variances[varying])
        if varying.any():
            asked = RiskRequest(request=request, multipliers=tuple(multipliers), whitening=whitening)
            score = sites.total(sum_score, asked, only=names)
            noise = len(score.values) * (events + score.sigma**2)
            slopes = score.values / events * max(0.0, 1 - noise / max(score.values @ score.values, noise))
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
