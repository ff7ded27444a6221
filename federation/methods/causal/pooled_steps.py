"""What a site can be asked when all sites add to one estimate."""

from typing import cast

import numpy as np
from pydantic import NonNegativeFloat

from federation.errors import ProtocolError
from federation.methods.causal.local import PooledFit
from federation.methods.causal.messages import Request, RiskRequest
from federation.methods.causal.patients import Patients
from federation.methods.causal.steps import fit_for, independent_terms
from federation.protocol.messages import Message
from federation.protocol.noise import Budget
from federation.protocol.releases import Cells, ExactSum, NoisySum, Products, Statement
from federation.protocol.site import Site
from federation.protocol.steps import step

BUDGET = Budget("causal", 0.5)
SQUARE_UNIT = 1e4
"""Keeps the sum of the weights' squares small enough to mask."""


class Share(Message):
    weight: NonNegativeFloat | None
    """None if it rests on too few patients."""
    complete: bool
    """Whether it has a patient in every arm, and follows any to the last time."""
    without_treatment: bool
    imputed: tuple[str, ...]


def weight_terms(terms: int) -> int:
    """The figures in a fit of the weights: one for each pair of terms, and each term's mean in two arms."""
    return terms * (terms + 5) // 2


def _expected(patients: Patients, request: Request) -> np.ndarray:
    """Each patient's events by the last time, at the hazard of all patients together."""
    if request.hazard is None:
        raise ProtocolError("The coordinator asked for expected events without sending a hazard.")
    return np.asarray(np.interp(patients.time, np.append(0, patients.grid), np.append(0, request.hazard)))


@step("causal.count")
def count_arms(site: Site, request: Request) -> ExactSum:
    """What leaves the site, masked: each arm's patients, those still followed at the last time, and its
    events by then, observed and expected."""
    patients = Patients.of(site, request.question)
    parts = {
        "patients": Cells(patients.arm, (patients.arms,), _expected(patients, request)[:, None]),
        "events": Cells(np.where(patients.events, patients.arm, -1), (patients.arms,)),
        "followed": Cells(np.where(patients.followed, patients.arm, -1), (patients.arms,)),
    }
    return ExactSum(parts, used=patients.used, features=request.question.features, apart=True)


@step("causal.weights")
def sum_imbalance(site: Site, request: Request) -> ExactSum:
    """What leaves the site, masked: for each arm, its weighted confounders less the population's; and in the
    first step, their covariance. No outcome enters."""
    if request.basis is None or request.tilts is None:
        raise ProtocolError(f"Site {site.name} was asked about weights that it was not sent.")
    fit = cast(PooledFit, fit_for(site, request))
    patients, design = fit.patients, request.basis.design
    Z = np.column_stack([np.ones(len(patients)), fit.Z])
    parts = {
        "square": Products(patients.in_arm * fit.weight[:, None] ** 2 / SQUARE_UNIT),
        "across": Products(patients.in_arm * fit.across[:, None]),
    }
    centred = np.zeros_like(fit.Z)
    for arm in request.question.external or range(patients.arms):
        rows = patients.in_arm[:, arm]
        parts[f"imbalance {arm}"] = Products(Z * (fit.weight * rows - patients.population)[:, None])
        centred[rows] = fit.Z[rows] - fit.Z[rows].sum(axis=0) / max(rows.sum(), 1)
    if not np.any(request.tilts[:, 1:]):
        parts["covariance"] = Products(centred, centred)
    terms = independent_terms(design) + fit.Z.shape[1] - len(design.column)
    return ExactSum(
        parts,
        terms=weight_terms(terms),
        outcome=False,
        used=patients.used,
        features=request.question.features,
    )


@step("causal.risk", budget=BUDGET)
def sum_score(site: Site, request: RiskRequest) -> NoisySum:
    """What leaves the site, masked and with noise: the score of a Cox model of the confounders, at zero."""
    settled, patients = request.request, Patients.of(site, request.request.question)
    terms = 0 if settled.basis is None else len(settled.basis.design.column)
    if settled.basis is None or (len(request.whitening), len(request.multipliers)) != (terms, patients.arms):
        raise ProtocolError(f"Site {site.name} was sent a risk model that does not fit the question.")
    expected = _expected(patients, settled) * np.array(request.multipliers)[patients.arm]
    residual = patients.used * (patients.events - expected)
    Z = settled.basis.design.apply(patients.columns) @ request.whitening
    return NoisySum(Z, clip=1.5 * np.sqrt(Z.shape[1]), fraction=1.0, residual=residual)


@step("causal.share")
def state_share(site: Site, request: Request) -> Statement[Share]:
    """What leaves the site: its patients' total weight, and whether it lacks an arm, follow-up or values."""
    fit = fit_for(site, request)
    patients, treatment = fit.patients, site.cohort.column(request.question.treatment)
    lacking = np.isnan(patients.X[patients.used]).any(axis=0)
    share = Share(
        weight=fit.weight.sum(),
        complete=patients.in_arm.any(axis=0).all() and (patients.followed & patients.used).any(),
        without_treatment=np.isnan(treatment).any(),
        imputed=tuple(name for name, some in zip(patients.features, lacking, strict=True) if some),
    )
    return Statement(share, behind=[patients.used], otherwise=share.model_copy(update={"weight": None}))
