"""A site's own treatment model: cross-fitted logistic regressions, mixed by their held-out likelihood."""

from dataclasses import dataclass

import numpy as np

from federation.methods.causal.learners import with_bends
from federation.methods.causal.patients import FOLDS, Patients
from federation.methods.causal.settings import Models
from federation.methods.causal.stacking import TOLERANCE, stack
from federation.methods.causal.tilt import softmax
from federation.stats.likelihoods import LogisticLikelihood, fit_ridge

EXTREME = 0.05
"""A chance of an arm under this fraction of the arm's share is extreme: 0.025 when two arms are equal."""


@dataclass(frozen=True)
class Propensity:
    weight: np.ndarray
    """One over each patient's chance of their own arm. Each arm's weights add up to all patients."""
    extreme: np.ndarray
    """Patients who had almost no chance of one of the arms."""
    mixture: dict[str, float]


def fit_propensity(patients: Patients, models: Models) -> Propensity:
    Z, in_arm, used = patients.Z, patients.in_arm, patients.used
    count, terms = used.sum(), Z.shape[1]
    share = in_arm.sum(axis=0) / count
    chance, mixture = np.tile(share, (len(Z), 1)), {}
    if terms:
        # The plain fit's slight penalty only keeps one term, or very many together, from separating the arms.
        chances = {"logistic": _cross_fit(patients, Z, max(0.1, terms**2 / count))}
        if models == "ensemble":
            chances["penalised"] = _cross_fit(patients, Z, 10.0 * terms)
            if (curved := with_bends(Z)) is not None:
                chances["penalised_curved"] = _cross_fit(patients, curved, 1.0)
        held_out = np.stack(list(chances.values()), axis=-1)
        weights = stack(held_out[in_arm])
        chance, mixture = held_out @ weights, dict(zip(chances, weights.tolist(), strict=True))

    # Gruber et al. (2022): a bound that falls with the sample size leaves no lasting bias.
    bound = min(0.025, 5 / (np.sqrt(count) * np.log(count)))
    inverse = in_arm / np.maximum(chance, np.minimum(bound, share / 10))
    return Propensity(
        inverse @ (count / inverse.sum(axis=0)), used & (chance < EXTREME * share).any(axis=1), mixture
    )


def _cross_fit(patients: Patients, Z: np.ndarray, penalty: float) -> np.ndarray:
    """(patients, arms). Fitting each arm against the control gives a multinomial model's log odds."""
    Z = np.column_stack([np.ones(len(Z)), Z])
    penalties = np.append(1e-6, np.full(Z.shape[1] - 1, penalty))
    log_odds = np.zeros((len(Z), patients.arms))
    for arm in range(1, patients.arms):
        pair, beta = np.isin(patients.arm, (0, arm)), None
        for fold in range(FOLDS):
            held = patients.folds == fold
            likelihood = LogisticLikelihood(patients.arm[pair & ~held] == arm)
            beta = fit_ridge(likelihood, Z[pair & ~held], penalties, start=beta, tolerance=TOLERANCE)
            log_odds[held, arm] = Z[held] @ beta
    return softmax(log_odds)
