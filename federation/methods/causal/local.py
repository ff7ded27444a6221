"""A site's fit: its patients' weights and its models, from which it adds to the curves."""

from functools import cached_property

import numpy as np

from federation.methods.causal.hazards import MIN_EVENTS, Hazards, relative_risk
from federation.methods.causal.influence import ArmModel
from federation.methods.causal.learners import learners_for
from federation.methods.causal.messages import Basis, Request
from federation.methods.causal.patients import Patients, Unsupported, arm_name, term_name
from federation.methods.causal.propensity import Propensity, fit_propensity
from federation.methods.causal.tilt import balancing_weights, effective_size, tilt
from federation.protocol.site import Site

MIN_ARM = 10
MIN_FOLLOWED = 5
MIN_ARM_EVENTS = 5
MAX_EXTREME_SHARE = 1 / 3
MAX_IMBALANCE = 0.1
MIN_VARIANCE_RATIO = 0.1


class Fit:
    weight: np.ndarray
    """Makes each arm stand for the population."""

    def __init__(self, site: Site, request: Request) -> None:
        self.request, self.question = request, request.question
        self.patients = Patients.of(site, request.question)

    def given_hazards(self, arm: int) -> tuple[Hazards, Hazards] | None:
        return None

    @cached_property
    def models(self) -> list[ArmModel]:
        """The costly part, which refuses nothing."""
        learners = learners_for(self.patients, self.question.models)
        return [
            ArmModel(self.patients, arm, learners, self.given_hazards(arm))
            for arm in range(self.patients.arms)
        ]

    def risks(self, knots: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """(patients, arms, knots) twice: the modelled risk, and the doubly robust one."""
        modelled, robust = (np.empty((len(self.patients), self.patients.arms, len(knots))) for _ in range(2))
        for arm, model in enumerate(self.models):
            risk, residual = model.risks(knots)
            modelled[:, arm] = risk * self.patients.population[:, None]
            robust[:, arm] = modelled[:, arm] + self.weight[:, None] * residual
        return modelled, robust


class OwnFit(Fit):
    """The fit of a target, or of a source, which needs nobody else's models. Raises `Unsupported`."""

    propensity: Propensity
    density_ratio: np.ndarray
    """Weights a source's patients to the target's. At the target it is one."""

    def __init__(self, site: Site, request: Request) -> None:
        super().__init__(site, request)
        patients, used = self.patients, self.patients.used
        treatment = site.study.features[self.question.treatment]
        names = [arm_name(self.question, treatment, arm) for arm in range(patients.arms)]
        needed = max(MIN_ARM, site.policy.min_cell)
        for rows, name in zip(patients.in_arm.T, names, strict=True):
            if rows.sum() < needed:
                raise Unsupported(f"its {name} arm has fewer than {needed} patients")
        for rows, name in zip(patients.in_arm.T, names, strict=True):
            self._require_follow_up(rows, name, max(MIN_FOLLOWED, site.policy.min_cell))
            if (events := max(MIN_ARM_EVENTS, site.policy.min_cell)) > patients.events[rows].sum():
                raise Unsupported(f"its {name} arm has too few events: it needs {events} by the last time")

        self.density_ratio = used.astype(np.float64)
        if request.basis is not None:
            self.density_ratio[used] = self._tilt_to_target(request.basis)
        self.propensity = fit_propensity(patients, self.question.models)
        self.weight = self.propensity.weight
        if self.density_ratio @ self.propensity.extreme > MAX_EXTREME_SHARE * used.sum():
            raise Unsupported(
                "positivity fails: for over a third of patients the confounders all but decide the "
                "treatment; keep to patients who could have had any arm, and to confounders measured "
                "before it"
            )
        if request.basis is not None and min(self.effective_sizes) < needed:
            raise Unsupported(
                f"it has too little overlap with the target: an arm counts as fewer than {needed} patients "
                "once weighted"
            )

    @property
    def effective_sizes(self) -> list[float]:
        return [effective_size((self.density_ratio * self.weight)[rows]) for rows in self.patients.in_arm.T]

    def explained(self, modelled: np.ndarray) -> np.ndarray:
        """The part of each modelled risk that is linear in the terms. The target's patients average zero.

        Taking it from a source's risks corrects what the density ratio leaves unbalanced. At the target, it
        is the part of the error that comes from who its patients are, which no source can mend.
        """
        basis, weight = self.request.basis, self.density_ratio / self.density_ratio.sum()
        Z = self.patients.Z if basis is None else self.patients.terms(basis)
        centred = Z - weight @ Z
        weighted = centred.T * weight
        gram = weighted @ centred + np.eye(Z.shape[1]) / effective_size(weight)
        slopes = np.linalg.solve(gram, weighted @ modelled.reshape(len(Z), -1))
        return np.reshape(Z @ slopes, modelled.shape) * self.patients.used[:, None, None]

    def _require_follow_up(self, rows: np.ndarray, arm: str, needed: int) -> None:
        times, outlived = self.patients.grid, self.patients.cell[rows][-needed]
        if outlived < len(times):
            remedy = f"ask for times up to {times[outlived - 1]:.6g}" if outlived else "check the time unit"
            raise Unsupported(
                f"time {times[-1]:g} is past its follow-up, with fewer than {needed} {arm} patients "
                f"still at risk; {remedy}"
            )

    def _tilt_to_target(self, basis: Basis) -> np.ndarray:
        Z = basis.design.apply(self.patients.columns[self.patients.used])
        weight = tilt(Z)
        mean = weight @ Z / len(Z)
        apart = np.abs(mean) > MAX_IMBALANCE
        squared = list(basis.squared)
        apart[squared] |= weight @ (Z - mean)[:, squared] ** 2 < MIN_VARIANCE_RATIO * len(Z)
        if apart.any():
            # Weights that chase one unreachable mean unbalance other terms too, so look first for that one.
            unreachable = (Z.min(axis=0) > MAX_IMBALANCE) | (Z.max(axis=0) < -MAX_IMBALANCE)
            blamed = np.flatnonzero(unreachable if unreachable.any() else apart)[:5]
            names = ", ".join(f"`{term_name(self.patients.features, basis.design, term)}`" for term in blamed)
            raise Unsupported(f"its patients do not overlap the target's in {names}")
        return weight


class PooledFit(Fit):
    """A site's part in one estimate over all sites, with weights that the coordinator has fitted."""

    def __init__(self, site: Site, request: Request) -> None:
        super().__init__(site, request)
        assert request.basis is not None and request.tilts is not None
        self.Z = self.patients.terms(request.basis)
        self.within, self.across = balancing_weights(self.patients, self.Z, request.tilts)
        self.weight = self.patients.population + self.within + self.across

    @cached_property
    def self_sufficient(self) -> bool:
        """Whether the site's own event models can do better than the model of all sites."""
        patients = self.patients
        counts = np.array([patients.events, patients.followed], dtype=float) @ patients.in_arm
        return not self.question.external and bool(counts.min() >= 3 * MIN_EVENTS)

    def given_hazards(self, arm: int) -> tuple[Hazards, Hazards] | None:
        model = self.request.risk
        if model is None or self.self_sufficient:
            return None
        risk = relative_risk(self.Z[:, : len(model.coefficients)] @ model.coefficients)
        return (
            Hazards.proportional(risk, model.baselines[arm], "pooled_cox"),
            Hazards.proportional(np.ones(len(risk)), model.competing, "pooled_cox"),
        )
