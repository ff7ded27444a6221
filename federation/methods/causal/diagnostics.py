"""How well a site supports the estimate, in figures that pass its policy."""

from collections.abc import Mapping, Sequence

import numpy as np

from federation.methods.causal.local import LocalFit
from federation.methods.causal.patients import term_name
from federation.methods.causal.results import Arm, Balance, Diagnostics
from federation.methods.causal.tilt import effective_size
from federation.models.design import Design


def diagnose(
    fit: LocalFit, design: Design, enrolled: int, event_mixtures: Sequence[Mapping[str, float]] = ()
) -> tuple[Diagnostics, int]:
    """The diagnostics, and the smallest cell among them, the terms and the knots.

    `design` is the target's. Only the target has `event_mixtures`, one for each arm.
    """
    patients, policy = fit.patients, fit.policy
    without_treatment = policy.count(enrolled - len(patients))
    # The profiles holds the number enrolled, so the arms' sizes would give a hidden remainder away.
    exact = without_treatment is not None
    missing = dict(zip(patients.features, np.isnan(patients.X).sum(axis=0).tolist(), strict=True))
    extreme = policy.count(int(fit.propensity.extreme.sum()), out_of=len(patients))

    Z = design.apply(patients.columns)
    values = patients.is_value(design)
    support = np.array([patients.support(design, policy, rows) for rows in (slice(None), *patients.arms)])
    control, treated = (
        np.stack([Z[rows].mean(axis=0), np.average(Z[rows], axis=0, weights=fit.weight[rows])])
        for rows in patients.arms
    )
    overall = np.stack([Z.mean(axis=0), fit.density_ratio @ Z / len(Z)])

    def balance(terms: np.ndarray, differences: np.ndarray) -> list[Balance]:
        return [
            Balance(term=term_name(patients.features, design, term), before=before, after=after)
            for term, (before, after) in zip(
                np.flatnonzero(terms).tolist(), differences.T[terms].round(2), strict=True
            )
        ]

    def size(weight: np.ndarray) -> float:
        return float(round(effective_size(weight), 0 if exact else -1)) or 1.0

    arms = [
        Arm(
            patients=len(rows) if exact else None,
            effective_size=size(fit.weight[rows]),
            interpolated=fit.grid.times[np.setdiff1d(fit.grid.requested, arm.knots.positions)].tolist(),
        )
        for arm, rows in zip(fit.arms, patients.arms, strict=True)
    ]
    ensemble = {
        "event": _mean_mixture(event_mixtures),
        "censoring": _mean_mixture([arm.censoring.mixture for arm in fit.arms]),
        "treatment": fit.propensity.mixture,
    }
    is_source = not event_mixtures
    found = Diagnostics(
        control=arms[0],
        treated=arms[1],
        effective_size=size(fit.density_ratio),
        without_treatment=without_treatment,
        imputed={name: policy.count(count, out_of=len(patients)) for name, count in missing.items() if count},
        extreme_propensity=None if extreme is None else round(fit.extreme_share, 3),
        arm_balance=balance(values & support[1:].all(axis=0), treated - control),
        target_balance=balance(values & (support[0] > 0), overall) if is_source else [],
        ensemble={model: mixture for model, mixture in ensemble.items() if mixture},
        events_moved=patients.moved,
    )
    parts = [count for count in (extreme, *found.imputed.values()) if count]
    cells = [
        fit.smallest_cell,
        without_treatment,
        *support.flat,
        *parts,
        *(len(patients) - part for part in parts),
    ]
    return found, int(min(filter(None, cells)))


def _mean_mixture(mixtures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = mixtures[0] if mixtures else ()
    return {name: round(sum(mixture[name] for mixture in mixtures) / len(mixtures), 2) for name in names}
