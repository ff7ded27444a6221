"""The outcome model that the target shares, and its predictions at any site."""

from collections.abc import Mapping, Sequence

import numpy as np

from federation.methods.causal.hazards import Hazards, relative_risk
from federation.methods.causal.learners import Cox, Forest, forest_log_risk
from federation.methods.causal.local import ArmFit, LocalFit
from federation.methods.causal.messages import Anchor, ArmModel
from federation.methods.causal.patients import Patients
from federation.models.design import Design

COEFFICIENT_DECIMALS = 2


def fit_anchor(fit: LocalFit, mixtures: Sequence[Mapping[str, float]]) -> Anchor:
    """Refit each arm's learners on all its patients, keeping only what the policy lets out."""
    design = fit.patients.shared_design(fit.policy)
    Z = design.apply(fit.patients.columns)
    control, treated = (_refit(fit, arm, design, Z, mix) for arm, mix in zip(fit.arms, mixtures, strict=True))
    lower, upper = np.quantile(Z, [0.25, 0.75], axis=0) if Z.size else np.zeros((2, 0))
    return Anchor(design=design, spread_out=upper > lower, arms=(control, treated))


def _refit(
    fit: LocalFit, arm: ArmFit, design: Design, Z: np.ndarray, mixture: Mapping[str, float]
) -> ArmModel:
    members = arm.events.members
    weights = {name: weight for name, weight in mixture.items() if weight > 0}
    log_risks = {"kaplan_meier": np.zeros(len(Z))}
    coefficients = np.zeros(Z.shape[1])
    if "cox" in weights:
        terms = (fit.patients.support(design, fit.policy, members) > 0) & (np.ptp(Z[members], axis=0) > 0)
        cox = Cox(Z[:, terms])
        cox(arm.events, members)
        coefficients[terms] = cox.coefficients.round(COEFFICIENT_DECIMALS)
        log_risks["cox"] = Z @ coefficients
    forest = Forest(fit.patients, fit.policy.min_cell)
    if "forest" in weights:
        log_risks["forest"] = forest(arm.events, members)
        if forest.trees is None:
            weights["kaplan_meier"] = weights.get("kaplan_meier", 0.0) + weights.pop("forest")
    fill = arm.knots.fill(len(fit.times))
    baselines = {
        name: weight * fill @ arm.events.baseline(members, relative_risk(log_risks[name]))
        for name, weight in weights.items()
    }
    # Rounding error must not make a flat stretch fall.
    rising = {name: np.maximum.accumulate(np.maximum(baseline, 0)) for name, baseline in baselines.items()}
    return ArmModel(coefficients=coefficients, trees=forest.trees, slope=forest.slope, baselines=rising)


def predict(anchor: Anchor, patients: Patients, times: np.ndarray) -> list[Hazards]:
    """Each arm's hazards at `times`: the grid, then any later times, to which the mean rate carries on."""
    Z = anchor.design.apply(patients.columns)
    predictions = []
    for model in anchor.arms:
        log_risks = {"kaplan_meier": np.zeros(len(Z)), "cox": Z @ model.coefficients}
        if model.trees is not None:
            log_risks["forest"] = forest_log_risk(model.trees, model.slope, patients)
        risk = relative_risk(np.column_stack([log_risks[name] for name in model.baselines]))
        baselines = np.array(list(model.baselines.values()))
        known = baselines.shape[1]
        baselines = np.hstack([baselines, np.outer(baselines[:, -1], times[known:] / times[known - 1])])
        predictions.append(Hazards(risk, baselines[None], np.zeros(len(Z), dtype=np.int64), {}))
    return predictions
