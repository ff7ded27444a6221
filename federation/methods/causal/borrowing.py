"""The estimate for a target that has every arm: its own, improved by the sources that agree with it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from federation.errors import InputError
from federation.methods.causal.agreement import disagreement, shared_weights, trusting_weights
from federation.methods.causal.confounders import AMPLE, ask_balance, ask_basis, patients_needed
from federation.methods.causal.curves import Curves, Moments, ask_curves, nearest_covariance
from federation.methods.causal.estimands import Borrowed
from federation.methods.causal.grid import Grid
from federation.methods.causal.messages import Request
from federation.methods.causal.patients import Unsupported
from federation.methods.causal.results import Contribution, Diagnostics
from federation.methods.causal.steps import fit_models
from federation.methods.causal.weights import (
    Evidence,
    density_ratio_weights,
    inverse_variance,
    per_time_weights,
)
from federation.protocol.sites import Sites


@dataclass(frozen=True)
class Estimate:
    """The curves that the answer starts from: the target's own, or those of all sites together."""

    request: Request
    names: tuple[str, ...]
    curves: Curves
    diagnostics: Diagnostics
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    for_target: Moments
    """With the covariance of its own error alone."""
    own: Moments
    """The curves of its own patients. Their covariance is scaled from the other, to spare a release."""
    diagnostics: Diagnostics
    blurred: bool


def ask_target(sites: Sites, request: Request, hazard: np.ndarray) -> Estimate:
    name = request.question.target
    reply = sites.ask(fit_models, request, only=[name])[name]
    try:
        if reply.diagnostics is None:
            raise Unsupported(reply.problem)
        curves = ask_curves(sites, [name], request, hazard, sites.peers[name].events)
    except Unsupported as reason:
        raise InputError(cannot_be_target(name, reason)) from None
    return Estimate(request, (name,), curves, reply.diagnostics)


def cannot_be_target(name: str, reason: object) -> str:
    return (
        f'Site {name} cannot be the target: {reason}. If it is too small, ask for all sites with target "*".'
    )


def ask_sources(sites: Sites, target: Estimate) -> tuple[Diagnostics, dict[str, Source], dict[str, str]]:
    """The target's diagnostics with its balance, the sources, and why any other site is left out."""
    question, hazard = target.request.question, target.curves.hazard
    others = [name for name in sites.names if name != question.target]
    needed, patients = patients_needed(sites, question), round(target.curves.patients)
    ample = patients >= AMPLE * needed
    if patients < needed or not (others or ample):
        why = (
            f"the target needs {needed} patients to share its confounders' means; name fewer in `confounders`"
        )
        return target.diagnostics, {}, dict.fromkeys(others, why)

    basis = ask_basis(sites, target.names, question, squares=ample)
    balance = ask_balance(sites, target.names, target.request, basis) if ample else []
    request, sources, left_out = target.request.given(basis=basis), {}, {}
    for name, reply in sites.ask(fit_models, request, only=others).items():
        try:
            if (found := reply.diagnostics) is None:
                raise Unsupported(reply.problem)
            # A source gives its own patients' curves too, so each knot takes half as many events again.
            events = sites.peers[name].events / 1.5
            curves = ask_curves(sites, [name], request, hazard, events, within=target.curves.knots)
        except Unsupported as reason:
            left_out[name] = str(reason)
            continue
        if ample and curves.patients >= AMPLE * needed:
            found = found.model_copy(update={"target_balance": ask_balance(sites, [name], request, basis)})
        weighted = curves.moments()
        own = Moments(
            curves.survival("own").ravel(), weighted.covariance * found.effective_size / curves.patients
        )
        sources[name] = Source(weighted, own, found, curves.total.blurred)
    return target.diagnostics.model_copy(update={"arm_balance": balance}), sources, left_out


def gather(target: Curves, sources: Mapping[str, Source]) -> Evidence:
    explained = target.total["explained"] / target.patients
    shared = nearest_covariance(target.through_confounders(explained))
    unshared = target.over_cells(nearest_covariance(target.covariance_by_time() - shared))
    return Evidence.of(target.moments(), unshared, [source.for_target for source in sources.values()])


def choose_weights(
    evidence: Evidence, grid: Grid, weights: Literal["shared", "per_time"], rng: np.random.Generator
) -> np.ndarray:
    if not len(evidence.chi):
        return np.zeros_like(evidence.chi)
    return shared_weights(evidence, grid) if weights == "shared" else per_time_weights(evidence, rng)


def borrow(evidence: Evidence, eta: np.ndarray, grid: Grid) -> Borrowed | None:
    if not len(evidence.chi):
        return None
    trusting = trusting_weights(evidence, grid)
    return Borrowed(
        estimate=evidence.combine(eta).mean,
        trusting=evidence.theta + trusting @ evidence.chi,
        gap=trusting.sum() ** 2 * evidence.U + np.tensordot(trusting**2, evidence.W, axes=1),
        with_error=trusting.sum() * evidence.U,
    )


def comparators(evidence: Evidence, sources: Mapping[str, Source]) -> Iterator[tuple[str, Moments]]:
    yield "ivw", inverse_variance([evidence.alone, *(source.own for source in sources.values())])
    yield "density_ratio_ivw", evidence.combine(density_ratio_weights(evidence))
    for position, name in enumerate(sources):
        yield f"source:{name}", evidence.from_source(position)


def contributions(
    evidence: Evidence, eta: np.ndarray, grid: Grid, sources: Mapping[str, Source]
) -> Iterator[tuple[str, Contribution]]:
    scores = disagreement(evidence, grid).max(axis=1)
    for (name, source), weights, chi, score in zip(sources.items(), eta, evidence.chi, scores, strict=True):
        gaps = chi.reshape(-1, len(grid))[:, grid.even].mean(axis=1)
        yield (
            name,
            Contribution(
                role="source",
                weight=weights.mean(),
                discrepancy_control=gaps[0],
                discrepancy_treated=gaps[1],
                discrepancy_z=score,
                diagnostics=source.diagnostics,
            ),
        )
