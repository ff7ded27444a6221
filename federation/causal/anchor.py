"""The outcome model that the target shares, and its predictions at any site."""

import numpy as np

from federation.causal.hazards import Cox, Hazards, relative_risk
from federation.causal.local import LocalFit
from federation.causal.messages import Anchor, ArmModel
from federation.causal.patients import Patients

COEFFICIENT_DECIMALS = 2


def fit_anchor(fit: LocalFit, mixtures: list[dict[str, float]]) -> Anchor:
    """Refit each arm's learners on all its patients, keeping only what the policy lets out."""
    patients = fit.patients
    design = patients.shared_design(fit.policy)
    Z = design.apply(patients.columns)
    models = []
    for arm, rows, mixture in zip(fit.arms, patients.arms, mixtures, strict=True):
        members = arm.events.members
        terms = patients.releasable(design, fit.policy, rows) & (np.ptp(Z[rows], axis=0) > 0)
        coefficients = np.zeros(len(terms))
        if mixture.get("cox"):
            cox = Cox(Z[:, terms])
            cox(arm.events, members)
            coefficients[terms] = cox.coefficients.round(COEFFICIENT_DECIMALS)
        risks = _risks(Z, coefficients)
        fill = arm.knots.fill(len(fit.times))
        baselines = [
            mixture.get(name, 0.0) * fill @ arm.events.baseline(members, risk) for name, risk in risks.items()
        ]
        models.append(ArmModel(coefficients=coefficients, baselines=np.maximum(baselines, 0)))
    lower, upper = np.quantile(Z, [0.25, 0.75], axis=0) if Z.size else np.zeros((2, 0))
    return Anchor(design=design, spread_out=upper > lower, arms=(models[0], models[1]))


def _risks(Z: np.ndarray, coefficients: np.ndarray) -> dict[str, np.ndarray]:
    return {"kaplan_meier": np.ones(len(Z)), "cox": relative_risk(Z @ coefficients)}


def predict(anchor: Anchor, patients: Patients, times: np.ndarray) -> list[Hazards]:
    """Each arm's hazards at `times`: the grid, then any later times, to which the mean rate carries on."""
    Z = anchor.design.apply(patients.columns)
    predictions = []
    for model in anchor.arms:
        known = model.baselines.shape[1]
        later = np.outer(model.baselines[:, -1], times[known:] / times[known - 1])
        risk = np.column_stack(list(_risks(Z, model.coefficients).values()))
        baselines = np.hstack([model.baselines, later])[None]
        predictions.append(Hazards(risk, baselines, np.zeros(len(Z), dtype=np.int64), {}))
    return predictions
