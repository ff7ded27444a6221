"""The coordinator's fit of weights under which each arm, over all sites, has the population's means."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from federation.methods.causal.confounders import features_of
from federation.methods.causal.local import MAX_IMBALANCE
from federation.methods.causal.messages import Basis, Request
from federation.methods.causal.patients import Unsupported, term_name
from federation.methods.causal.pooled_steps import SQUARE_UNIT, sum_imbalance
from federation.methods.causal.tilt import PENALTY, WITHIN_SITE
from federation.protocol.sites import Sites

SQUARE_PENALTY = 0.1
"""Spreads are matched only nearly, since matching them exactly can cost most of an arm."""
TOLERANCE = 0.01
"""Of the imbalance that is left, in standard deviations."""
MAX_STEPS = 25
LONGEST_STEP = 1.5


@dataclass(frozen=True)
class Balanced:
    request: Request
    """With the tilts."""
    effective_sizes: np.ndarray
    means: np.ndarray
    """(arms, basis) before weighting."""
    covariance: np.ndarray
    """Of the basis, within arms and sites."""


def fit_weights(
    sites: Sites, names: Sequence[str], request: Request, basis: Basis, patients: np.ndarray
) -> Balanced:
    """By the BFGS method, since each arm's own curvature would tell too much. Raises `Unsupported`."""
    question, terms = request.question, len(basis.design.column)
    arms = list(question.external or range(len(patients)))
    population = patients.sum() - patients[list(question.external)].sum()
    others = population - patients[arms] * (not question.external)
    ridge = population * np.repeat([PENALTY, SQUARE_PENALTY], [terms, len(basis.squared)])
    tilts = np.zeros((len(patients), 1 + len(basis)))
    tilts[:, 0] = -50
    tilts[arms, 0] = np.log(others / patients[arms] * (1 if question.external else 1 - WITHIN_SITE))

    steps = gradients = np.zeros((len(arms), len(basis)))
    for count in range(MAX_STEPS):
        request = request.given(basis=basis, tilts=tilts.copy())
        total = sites.total(sum_imbalance, request, only=names)
        sums = np.array([total[f"imbalance {arm}"] for arm in arms])
        excess, imbalance, across = sums[:, 0], sums[:, 1:], np.maximum(total["across"][arms], 1e-6)
        if not count:
            covariance = total["covariance"] / patients[arms].sum()
            curvatures = others[:, None, None] * covariance + np.diag(ridge)
            # The basis is centred over all patients, which fixes what differences between arms leave open.
            means = np.zeros((len(patients), len(basis)))
            means[arms] = imbalance / (population + excess[:, None])
            means -= patients @ means / patients.sum()
            aims = -means[arms] * (patients[arms] / others)[:, None]
        before, gradients = gradients, imbalance - excess[:, None] * aims + ridge * tilts[arms, 1:]
        left = np.column_stack([excess, gradients])
        if np.linalg.norm(left, axis=1).max() < TOLERANCE * population:
            break
        for curvature, step, change in zip(curvatures, steps, gradients - before, strict=True):
            if change @ step > 0:
                expected = curvature @ step
                curvature += np.outer(change, change) / (change @ step)
                curvature -= np.outer(expected, expected) / (expected @ step)
        steps = -np.linalg.solve(curvatures, gradients[..., None])[..., 0]
        steps /= np.maximum(1, np.linalg.norm(steps, axis=1, keepdims=True) / LONGEST_STEP)
        tilts[arms, 1:] += steps
        # The intercept brings the weight that crosses sites to what the sites leave over.
        tilts[arms, 0] += np.log(np.maximum(1 - excess / across, 1e-3)) - (steps * aims).sum(axis=1)

    apart = np.abs(gradients - ridge * np.asarray(request.tilts)[arms, 1:]).max(axis=0)[:terms] / population
    if apart.max(initial=0) > MAX_IMBALANCE or np.abs(excess).max() > MAX_IMBALANCE * population:
        blamed = np.argsort(-apart)[: np.clip(np.count_nonzero(apart > MAX_IMBALANCE), 1, 3)]
        features = features_of(sites, question)
        listed = ", ".join(f"`{term_name(features, basis.design, term)}`" for term in blamed)
        raise Unsupported(f"the arms do not overlap in {listed}; keep to patients who could have had any arm")
    return Balanced(request, population**2 / (SQUARE_UNIT * total["square"]), means, covariance)
