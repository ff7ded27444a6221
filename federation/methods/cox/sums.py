"""What a site adds to each step of the fits."""

from collections.abc import Iterator

import numpy as np

from federation.methods.cox.checks import heterogeneity_sums, trend_sums
from federation.methods.cox.design import Design
from federation.methods.cox.messages import Trial, Trials
from federation.methods.cox.newton import Extent
from federation.methods.cox.sample import Sample, sample_for
from federation.protocol.releases import Cells, ExactSum, Products
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.stats.efron import Contributions, EfronLikelihood

Parts = Iterator[tuple[str, Cells | Products]]


@step("cox.sums")
def sums(site: Site, request: Trials) -> ExactSum:
    """What leaves the site: its share of the totals of a regression's likelihood, score and information."""
    sample = sample_for(site, request.specification)
    parts = dict(_counts(sample) if request.counts else ())
    for name, trial in request.trials.items():
        parts |= {f"{name}/{part}": rows for part, rows in _of_trial(sample, trial, request.compared)}
    competing = any(trial.cause == "competing" for trial in request.trials.values())
    design = request.specification.design
    return ExactSum(
        parts, design.size, among=sample.among, features=list(design.variables), competing=competing
    )


def newton_sums(Z: np.ndarray, found: list[Contributions], information: Extent = "matrix") -> Parts:
    """Averaged over the imputations, of which `Z` has one along its first axis."""
    yield "likelihood", Products(_mean([each.log_likelihood[:, None] for each in found]))
    yield "score", Products(_mean([each.score for each in found]))
    if information == "matrix":
        yield "information", _mean_product(Z, [each.curvature for each in found])
    elif information == "diagonal":
        yield "information", Products((Z * [each.curvature for each in found]).mean(axis=0))


def _of_trial(sample: Sample, trial: Trial, compared: tuple[str, ...]) -> Parts:
    Z, likelihood = sample.columns(trial.terms), sample.likelihood(trial.cause)
    found = [likelihood.contributions(version, version @ trial.coefficients) for version in Z]
    yield from newton_sums(Z, found, trial.information)
    yield from _sides(sample, trial).items()
    if trial.last and sample.specification.robust:
        residuals = [likelihood.residuals(each) for each in found]
        yield "residuals", _mean_product(np.array(residuals), residuals)
    if trial.last and len(found) > 1:
        yield "scores", Products(np.hstack([each.score for each in found]))
    if trial.checks and isinstance(likelihood, EfronLikelihood):
        yield from trend_sums(likelihood, sample.site.cohort, Z[0], trial.coefficients)
    if trial.checks and compared:
        events = sample.events(trial.cause) & (sample.site.name in compared)
        yield from heterogeneity_sums(sample.specification.design.spans, Z[0], found[0], events)


def groups_behind(design: Design, terms: tuple[int, ...]) -> list[tuple[int, str]]:
    """The term and the name of each group of patients that must hold enough events.

    They are a category's levels, and for any other column those above its lowest and below its highest value.
    """
    groups = []
    for term in terms:
        name = design.names[term]
        if levels := _levels(design, term):
            groups += [(term, f"{name}={level}") for level in levels]
        else:
            groups += [(term, design.labels[column]) for column in design.spans[term]] * 2
    return groups


def _levels(design: Design, term: int) -> tuple[str, ...]:
    first, *others = design.terms[term]
    return () if others else design.variables[first].levels


def _sides(sample: Sample, trial: Trial) -> dict[str, Products]:
    """Which of `groups_behind` each patient with the event belongs to.

    These products have no column on the right, so the gate counts and locks, and no figure is released.
    """
    design, key = sample.specification.design, (trial.terms, trial.cause)
    if key not in sample.sides:
        groups = []
        for term in trial.terms:
            if levels := _levels(design, term):
                name = design.terms[term][0]
                codes = map(design.variables[name].feature.levels.index, levels)
                groups += [sample.versions[0][name] == code for code in codes]
            else:
                Z = sample.columns((term,))[0].T
                groups += [column > column.min(initial=0) for column in Z]
                groups += [column < column.max(initial=0) for column in Z]
        belongs, events = np.array(groups), sample.events(trial.cause)
        sides = {"events": np.flatnonzero(events)}
        if sample.specification.model == "logistic":
            sides["non-events"] = np.flatnonzero(sample.rows & ~events)
        sample.sides[key] = {
            side: Products(belongs.take(rows, axis=1).T, np.empty((len(rows), 0)), rows)
            for side, rows in sides.items()
        }
    return sample.sides[key]


def count_of(rows: np.ndarray) -> Cells:
    patients = np.flatnonzero(rows)
    return Cells(np.zeros(len(patients), dtype=np.int64), (1,), patients=patients)


def _counts(sample: Sample) -> Parts:
    yield "patients", count_of(sample.rows)
    yield "events", count_of(sample.events("event"))
    for name, variable in sample.specification.design.variables.items():
        if variable.levels:
            level = np.where(sample.rows, np.nan_to_num(sample.versions[0][name], nan=-1), -1)
            yield f"levels of {name}", Cells(level.astype(np.int64), (len(variable.feature.levels),))


def _mean(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.asarray(sum(arrays) / len(arrays))


def _mean_product(left: np.ndarray, right: list[np.ndarray]) -> Products:
    """Over the imputations, with a row for each patient in each."""
    if len(left) == 1:
        return Products(left[0], right[0])
    patients = np.tile(np.arange(left.shape[1]), len(left))
    return Products(left.reshape(len(patients), -1), np.concatenate(right) / len(left), patients)
