"""The two things that a site can be asked: to be the target, or to be a source.

Both work with risks, one minus survival, which start at zero as `Knots` needs.
"""

import numpy as np

from federation.errors import InputError
from federation.methods.causal.anchor import fit_anchor, predict
from federation.methods.causal.diagnostics import diagnose
from federation.methods.causal.hazards import cross_fit
from federation.methods.causal.influence import batches, moments_of
from federation.methods.causal.local import LocalFit, fit_locally
from federation.methods.causal.messages import (
    Anchor,
    LeftOut,
    Moments,
    Question,
    SourceQuestion,
    SourceReply,
    SourceSummary,
    TargetSummary,
)
from federation.methods.causal.patients import MIN_ARM, Patients, Unsupported, term_name
from federation.methods.causal.tilt import effective_size, tilt
from federation.protocol.site import Site
from federation.protocol.steps import Release, step

MAX_IMBALANCE = 0.1
MIN_VARIANCE_RATIO = 0.1


def fit_target(site: Site, question: Question) -> LocalFit:
    try:
        return fit_locally(site, question, lambda patients: np.ones(len(patients)))
    except Unsupported as reason:
        raise InputError(f"Site {site.name} cannot be the target: {reason}.") from None


@step("causal.target", stage="train", reusable=True)
def summarise_target(site: Site, request: Question) -> Release[TargetSummary]:
    """What leaves the site: its confounders' rounded means, an outcome model with a coarse baseline, the
    means and covariances of its doubly robust values at its knots, and diagnostics."""
    fit = fit_target(site, request)
    patients = fit.patients
    outcomes = [cross_fit(arm.events, fit.learners(), patients.folds) for arm in fit.arms]
    mixtures = [outcome.mixture for outcome in outcomes]
    anchor = fit_anchor(fit, mixtures)
    shared = predict(anchor, patients, fit.grid.times)

    def risks(batch: slice) -> np.ndarray:
        """The cross-fitted doubly robust risk in each arm, then the anchor's."""
        hazards = [outcome.at(batch) for outcome in outcomes]
        robust = [
            -np.expm1(-H) - arm.residuals.of(batch, H) for arm, H in zip(fit.arms, hazards, strict=True)
        ]
        return np.hstack([*robust, *(-np.expm1(-model.at(batch)) for model in shared)])

    raw = moments_of(map(risks, batches(len(patients))))
    fill, same = fit.fill, np.eye(2 * len(fit.grid))
    to_released = np.block([[-fill, 0 * same], [-fill, same]])
    bridge = fit.bridge(raw.covariance[: fill.shape[1], : fill.shape[1]])
    moments = _mapped(raw, to_released, np.repeat([1.0, 0.0], len(same)), np.tile(bridge, (2, 2)))
    diagnostics, smallest = diagnose(fit, anchor.design, len(site.cohort), mixtures)
    if any(arm.trees is not None for arm in anchor.arms):
        smallest = min(smallest, site.policy.min_cell)  # A tree's cut may rest on no more.
    return Release(TargetSummary(anchor=anchor, moments=moments, diagnostics=diagnostics), smallest)


@step("causal.source", stage="train", reusable=True)
def summarise_source(site: Site, request: SourceQuestion) -> Release[SourceReply]:
    """What leaves the site: the means and covariances, at its knots, of its residuals from the target's
    model, with and without weighting to the target, and diagnostics. Or only why it is left out."""
    question, anchor = request.question, request.anchor
    try:
        fit = fit_locally(site, question, lambda patients: _density_ratio(patients, anchor))
        _require_weight_in_both_arms(fit)
    except Unsupported as reason:
        return Release(SourceReply(answer=LeftOut(reason=str(reason))), smallest_cell=None)
    patients = fit.patients
    shared = predict(anchor, patients, fit.times)

    def risks(batch: slice) -> np.ndarray:
        """The doubly robust risk in each arm; the same weighted to the target; the anchor's, weighted."""
        hazards = [model.at(batch) for model in shared]
        modelled = [-np.expm1(-H) for H in hazards]
        residuals = [arm.residuals.of(batch, H) for arm, H in zip(fit.arms, hazards, strict=True)]
        robust = np.hstack(modelled) - np.hstack(residuals)
        weighted = np.hstack([robust, *(risk[:, : len(fit.grid)] for risk in modelled)])
        return np.hstack([robust, fit.density_ratio[batch, None] * weighted])

    raw = moments_of(map(risks, batches(len(patients))))
    fill, same = fit.fill, np.eye(2 * len(fit.grid))
    own, weighted = slice(fill.shape[1]), slice(fill.shape[1], 2 * fill.shape[1])
    diagnostics, smallest = diagnose(fit, anchor.design, len(site.cohort))
    summary = SourceSummary(
        residual=_mapped(
            raw, np.hstack([0 * fill, -fill, same]), 0.0, fit.bridge(raw.covariance[weighted, weighted])
        ),
        own=_mapped(raw, np.hstack([-fill, 0 * fill, 0 * same]), 1.0, fit.bridge(raw.covariance[own, own])),
        diagnostics=diagnostics,
    )
    return Release(SourceReply(answer=summary), smallest)


def _mapped(raw: Moments, matrix: np.ndarray, offset: np.ndarray | float, bridge: np.ndarray) -> Moments:
    return Moments(mean=offset + matrix @ raw.mean, covariance=matrix @ raw.covariance @ matrix.T + bridge)


def _density_ratio(patients: Patients, anchor: Anchor) -> np.ndarray:
    """Weights that give the source the target's means. Raises if the two do not overlap."""
    terms = np.flatnonzero(patients.is_value(anchor.design))
    Z = anchor.design.apply(patients.columns)[:, terms]
    weight = tilt(Z)
    mean = weight @ Z / len(Z)
    variance = weight @ (Z - mean) ** 2 / len(Z)
    apart = (np.abs(mean) > MAX_IMBALANCE) | (anchor.spread_out[terms] & (variance < MIN_VARIANCE_RATIO))
    if apart.any():
        # Weights that chase one unreachable mean unbalance other terms too, so look first for that one.
        unreachable = (Z.min(axis=0) > MAX_IMBALANCE) | (Z.max(axis=0) < -MAX_IMBALANCE)
        blamed = terms[unreachable if unreachable.any() else apart][:5]
        names = ", ".join(f"`{term_name(patients.features, anchor.design, term)}`" for term in blamed)
        raise Unsupported(f"its patients do not overlap the target's in {names}")
    return weight


def _require_weight_in_both_arms(fit: LocalFit) -> None:
    needed = max(MIN_ARM, fit.policy.min_cell)
    if min(effective_size(fit.weight[rows]) for rows in fit.patients.arms) < needed:
        raise Unsupported(
            f"it has too little overlap with the target: an arm counts as fewer than {needed} patients "
            "once weighted"
        )
