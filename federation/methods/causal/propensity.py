"""The treatment model: cross-fitted logistic regressions, mixed by their held-out likelihood."""

from dataclasses import dataclass

import numpy as np

from federation.methods.causal.patients import FOLDS, Patients
from federation.methods.causal.settings import Models
from federation.methods.causal.stacking import TOLERANCE, stack
from federation.stats.likelihoods import LogisticLikelihood, expit, fit_ridge

EXTREME = 0.05
"""A chance of an arm under this fraction of the arm's share is extreme: 0.025 when the arms are equal."""
MAX_CURVED_TERMS = 50


@dataclass(frozen=True)
class Propensity:
    weight: np.ndarray
    """One over each patient's chance of their own arm. Each arm's weights add up to all patients."""
    extreme: np.ndarray
    """Patients who had almost no chance of one of the arms."""
    mixture: dict[str, float]


def fit_propensity(patients: Patients, models: Models) -> Propensity:
    treated, Z = patients.treated, patients.Z
    count, share = len(patients), treated.mean()
    if not Z.size:
        return Propensity(1 / np.where(treated, share, 1 - share), np.zeros(count, dtype=bool), {})

    # The plain fit's slight penalty only keeps one term, or very many together, from separating the arms.
    chances = {"logistic": _cross_fit(patients, Z, max(0.1, Z.shape[1] ** 2 / count))}
    if models == "ensemble":
        chances["penalised"] = _cross_fit(patients, Z, 10.0 * Z.shape[1])
        if Z.shape[1] <= MAX_CURVED_TERMS and (bends := _bends(Z)).size:
            chances["penalised_curved"] = _cross_fit(patients, np.hstack([Z, bends]), 1.0)
    held_out = np.column_stack(list(chances.values()))
    mixture = stack(np.where(treated[:, None], held_out, 1 - held_out))
    chance = held_out @ mixture

    # Gruber et al. (2022): a bound that falls with the sample size leaves no lasting bias.
    bound = min(0.025, 5 / (np.sqrt(count) * np.log(count)))
    own_share = np.where(treated, share, 1 - share)
    weight = 1 / np.maximum(np.where(treated, chance, 1 - chance), np.minimum(bound, own_share / 10))
    for rows in patients.arms:
        weight[rows] *= count / weight[rows].sum()
    extreme = (chance < EXTREME * share) | (1 - chance < EXTREME * (1 - share))
    return Propensity(weight, extreme, dict(zip(chances, mixture.tolist(), strict=True)))


def _bends(Z: np.ndarray) -> np.ndarray:
    """The rank of each term with over two values, and its square: for skewed values and U shapes."""
    bends = []
    for term in Z.T:
        values, index, counts = np.unique(term, return_inverse=True, return_counts=True)
        if len(values) > 2:
            rank = ((np.cumsum(counts) - counts / 2) / len(term) - 0.5)[index] * np.sqrt(12)
            bends += [rank, rank**2 - 1]
    return np.reshape(bends, (-1, len(Z))).T


def _cross_fit(patients: Patients, Z: np.ndarray, penalty: float) -> np.ndarray:
    Z = np.column_stack([np.ones(len(Z)), Z])
    penalties = np.append(1e-6, np.full(Z.shape[1] - 1, penalty))
    chance, beta = np.empty(len(Z)), None
    for fold in range(FOLDS):
        held = patients.folds == fold
        likelihood = LogisticLikelihood(patients.treated[~held])
        beta = fit_ridge(likelihood, Z[~held], penalties, start=beta, tolerance=TOLERANCE)
        chance[held] = expit(Z[held] @ beta)
    return chance
