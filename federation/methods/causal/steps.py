"""What a target or a source can be asked. A pooled estimate asks for some of this too."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np

from federation.errors import ProtocolError
from federation.intake.subgroups import membership
from federation.methods.causal.local import Fit, OwnFit, PooledFit
from federation.methods.causal.messages import CurvesRequest, MeansRequest, Question, Request, Side, SiteReply
from federation.methods.causal.patients import Patients, Unsupported
from federation.methods.causal.results import Arm, Diagnostics
from federation.methods.causal.tilt import effective_size
from federation.models.design import NUMBER, Design
from federation.protocol.messages import encode
from federation.protocol.releases import Cells, ExactSum, Products, Statement
from federation.protocol.site import Site
from federation.protocol.steps import step


def fit_for(site: Site, request: Request) -> Fit:
    """The latest fit is kept, since several steps read it."""
    key = encode(request)
    if site.memory.get("causal", (None,))[0] != key:
        site.memory["causal"] = key, (OwnFit if request.tilts is None else PooledFit)(site, request)
    return cast(Fit, site.memory["causal"][1])


@step("causal.arms", reusable=True)
def list_arms(site: Site, request: Question) -> Statement[SiteReply]:
    """What leaves the site: in which arms it has any patient, or why it cannot take part."""
    try:
        patients = Patients.of(site, request)
    except Unsupported as reason:
        return Statement(SiteReply(problem=str(reason)))
    return Statement(SiteReply(arms=tuple(np.flatnonzero(patients.in_arm.any(axis=0)).tolist())))


@step("causal.fit")
def fit_models(site: Site, request: Request) -> Statement[SiteReply]:
    """What leaves the site: the sizes of its arms, its largest imbalance and its learners' weights, or why it
    cannot take part. The models stay."""
    try:
        fit = cast(OwnFit, fit_for(site, request))
    except Unsupported as reason:
        return Statement(SiteReply(problem=str(reason)))
    patients, policy = fit.patients, site.policy
    count = int(patients.used.sum())
    without_treatment = policy.count(len(patients) - count)
    missing = dict(zip(patients.features, np.isnan(patients.X[patients.used]).sum(axis=0), strict=True))
    extreme = policy.count(int(fit.propensity.extreme.sum()), out_of=count)
    means = (patients.in_arm.T * fit.weight) @ patients.Z / count
    mixtures = {
        "event": [model.event.mixture for model in fit.models],
        "censoring": [model.censoring.mixture for model in fit.models],
        "treatment": [fit.propensity.mixture],
    }
    control, treated, *others = (
        Arm(patients=None if without_treatment is None else int(rows.sum()), effective_size=size)
        for rows, size in zip(patients.in_arm.T, fit.effective_sizes, strict=True)
    )
    diagnostics = Diagnostics(
        control=control,
        treated=treated,
        other_arms=others,
        effective_size=effective_size(fit.density_ratio),
        without_treatment=without_treatment,
        imputed={name: policy.count(lacking, out_of=count) for name, lacking in missing.items() if lacking},
        extreme_propensity=None if extreme is None else fit.density_ratio @ fit.propensity.extreme / count,
        largest_imbalance=float(np.abs(means - means[0]).max()) if means.size else None,
        ensemble={model: _mean(each) for model, each in mixtures.items() if any(each)},
    )
    return Statement(SiteReply(diagnostics=diagnostics), behind=list(patients.in_arm.T))


def _mean(mixtures: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = sorted(set().union(*mixtures))
    return {name: sum(each.get(name, 0.0) for each in mixtures) / len(mixtures) for name in names}


@step("causal.means")
def sum_confounders(site: Site, request: MeansRequest) -> ExactSum:
    """What leaves the site: the sum of each confounder, and perhaps of its square."""
    patients, design = Patients.of(site, request.request.question), request.design
    parts = {"all": Products(patients.used[:, None] * 1.0)}
    for column, first, values, rest in _confounders(patients, design, patients.used - 1):
        square = [values[:, 0] * first] if request.squares and _is_number(design, column) else []
        parts[str(column)] = Products(np.column_stack([values, rest, *square]))
    return _of_confounders(parts, request, patients)


@step("causal.balance")
def sum_by_arm(site: Site, request: MeansRequest) -> ExactSum:
    """What leaves the site: each confounder's sum with and without weights, in each arm or, from a source
    that is weighted to the target, over all its patients."""
    fit, design = fit_for(site, request.request), request.design
    patients = fit.patients
    cell, shape, weight = patients.arm, (patients.arms,), fit.weight[:, None]
    if isinstance(fit, OwnFit) and fit.request.basis is not None:
        cell, shape, weight = patients.used - 1, (1,), fit.density_ratio[:, None]
    parts = {}
    for column, _, values, rest in _confounders(patients, design, cell):
        parts[str(column)] = Cells(cell, shape, np.column_stack([values, rest, weight, weight * values]))
    return _of_confounders(parts, request, patients)


def _of_confounders(
    parts: Mapping[str, Cells | Products], request: MeansRequest, patients: Patients
) -> ExactSum:
    terms, features = independent_terms(request.design), request.request.question.features
    return ExactSum(parts, terms=terms, outcome=False, used=patients.used, features=features, apart=True)


def _confounders(
    patients: Patients, design: Design, cell: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """For each column: its first term; all its terms, scaled so that a cell's mean is that of those who have
    a value; and one minus their sum, by which the gate counts those whom subtraction would single out."""
    for column in np.unique(design.column).tolist():
        own = design.take(design.column == column)
        Z, recorded = own.apply(patients.columns), (cell >= 0) & ~np.isnan(patients.columns[:, column])
        scaled = recorded * (np.bincount(cell + 1) / np.maximum(np.bincount(cell + 1, recorded), 1))[cell + 1]
        yield column, Z[:, 0], scaled[:, None] * Z, scaled * np.round(1 - Z @ own.scale, 9) / own.scale[0]


def _is_number(design: Design, column: int) -> bool:
    return bool(design.level[design.column == column][0] == NUMBER)


def independent_terms(design: Design) -> int:
    """A category's shares add up to one, so one of them tells nothing more."""
    return len(design.column) - len(set(design.column[design.level != NUMBER].tolist()))


def _among(site: Site, subgroup: str, side: Side) -> tuple[str, np.ndarray]:
    if subgroup not in site.study.subgroups:
        raise ProtocolError(f"Site {site.name} was asked about a subgroup that the study does not declare.")
    meets = membership(site.study, site.cohort, subgroup)
    return f"{side} {site.study.subgroups[subgroup]}", meets == (side == "inside")


@step("causal.curves")
def sum_risks(site: Site, request: CurvesRequest) -> ExactSum:
    """What leaves the site: for each arm and knot, roughly its events, and the sum and the sum of squares
    of its patients' doubly robust risks; and the products of those risks between arms at the last knot."""
    fit, knots = fit_for(site, request.request), list(request.knots)
    patients, question = fit.patients, fit.question
    among = _among(site, *request.subgroup) if request.subgroup else None
    rows = patients.used if among is None else patients.used & among[1]
    modelled, robust = fit.risks(knots)
    population = (rows & patients.population).astype(np.float64)

    def flat(values: np.ndarray) -> np.ndarray:
        return np.asarray(values.reshape(len(rows), -1) * rows[:, None])

    parts: dict[str, Cells | Products] = {}
    if question.external:
        parts["population"] = Products(flat(robust[:, list(question.external)]) * population[:, None])
    elif isinstance(fit, OwnFit) and among is None and not question.pooled:
        if site.name == question.target:
            parts["explained"] = Products(flat(robust[..., -1]), flat(fit.explained(modelled[..., -1:])))
        else:
            parts["own"] = Products(flat(robust))
            # The weighted mean's influence function, so that its plain mean and variance are the source's.
            weight, corrected = fit.density_ratio[:, None, None], robust - fit.explained(modelled)
            mean = (weight * corrected).sum(axis=0) / weight.sum()
            robust = mean + weight * (corrected - mean)
    interval = np.searchsorted(knots, patients.cell)
    counted = rows & patients.events & (interval < len(knots))
    cell = np.where(counted, patients.arm * len(knots) + interval, -1)
    del modelled
    risk, last = flat(robust), flat(robust[..., -1])
    parts |= {
        "events": Cells(cell, robust.shape[1:], rough=True),
        "patients": Products(population[:, None]),
        "risk": Products(risk),
        "square": Products(risk**2),
        "between arms": Products(last, last),
    }
    return ExactSum(
        parts,
        terms=patients.arms * len(knots),
        among=among,
        used=patients.used,
        features=question.features,
        cut_at=repr(question.times),
    )
