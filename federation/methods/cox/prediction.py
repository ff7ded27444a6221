"""Turns the fitted coefficients into models that predict: the consortium's, and one for each site."""

from typing import Self

import numpy as np
from pydantic import model_validator

from federation.intake.inputs import Inputs
from federation.methods.cox.likelihoods import intercept_for
from federation.methods.cox.messages import Cause, Specification
from federation.methods.cox.model import Equation, SavedCox
from federation.methods.cox.run import ADJUSTED, COMPETING, Run
from federation.methods.cox.sample import sample_for
from federation.models.baseline import Baseline, subdistribution
from federation.models.life_table import LifeTable, life_table
from federation.models.marginals import marginals
from federation.protocol.messages import Float64s, Message
from federation.protocol.releases import ExactSum, Products
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from federation.study.dictionary import Study

CAUSES: tuple[Cause, ...] = ("event", "competing")
SYNTHETIC_ROWS = 512


class Coefficients(Message):
    specification: Specification
    coefficients: Float64s
    """(causes, columns), of the scaled columns."""

    @model_validator(mode="after")
    def _one_for_each_column(self) -> Self:
        if self.coefficients.shape not in [(causes, self.specification.design.size) for causes in (1, 2)]:
            raise ValueError("each cause needs a coefficient for each column")
        return self


class Moments(Coefficients):
    origin: Float64s
    """Roughly each column's mean, which keeps the totals small."""

    @model_validator(mode="after")
    def _one_origin_for_each_column(self) -> Self:
        if self.origin.shape != self.coefficients.shape[1:]:
            raise ValueError("each column needs an origin")
        return self


class SharedModel(Coefficients):
    """All that a site needs to make its own model, and to take its patients back out of the fit."""

    information: Float64s
    """(causes, columns, columns)."""
    equation: Equation
    typical: Float64s
    """(rows, causes): log ratios that stand for those of the study's patients."""
    patients: int
    events: int
    life_table: LifeTable | None

    @model_validator(mode="after")
    def _of_one_model(self) -> Self:
        causes, columns = self.coefficients.shape
        shapes = self.information.shape, self.typical.shape
        if shapes != ((causes, columns, columns), (SYNTHETIC_ROWS, causes)):
            raise ValueError("the information and the typical log ratios must be the coefficients'")
        if self.equation.design.labels != self.specification.design.labels:
            raise ValueError("the equation must be the fitted model's")
        return self

    def intercept(self, share: float) -> float:
        """With which the study's patients would have this share of events."""
        return intercept_for(self.typical[:, 0], SYNTHETIC_ROWS * float(np.clip(share, 1e-6, 1 - 1e-6)))


@step("cox.moments")
def moments(site: Site, request: Moments) -> ExactSum:
    """What leaves the site: its share of the terms' means over all sites, and of the predictions' spread."""
    specification = request.specification
    sample = sample_for(site, specification)
    columns = np.nan_to_num(specification.design.matrix(sample.versions[0]) - request.origin)
    columns *= np.outer(sample.rows, specification.scale)
    parts = {
        "patients": Products(sample.rows[:, None] * 1.0),
        "columns": Products(columns),
        "squares": Products((columns @ request.coefficients.T) ** 2),
    }
    return ExactSum(
        parts,
        terms=specification.design.size,
        outcome=False,
        among=sample.among,
        features=list(specification.design.variables),
    )


def share_model(sites: Sites, run: Run) -> SharedModel:
    specification, counts = run.specification, run.counts
    design, scale = specification.design, specification.scale
    fits = [run.fits[name].newton for name in (ADJUSTED, COMPETING) if run.estimates(name)]
    coefficients = np.array([fit.trial for fit in fits])
    # Independent synthetic features give the predictions' shape, and exact totals their mean and spread.
    names = list(design.variables)
    levels = np.tile((np.arange(SYNTHETIC_ROWS)[:, None] + 0.5) / SYNTHETIC_ROWS, len(names))
    uniforms = np.random.default_rng(sites.study.seed).permuted(levels, axis=0)
    synthetic = dict(zip(names, marginals(sites).draw(uniforms, names).T, strict=True))
    origin = np.nan_to_num(design.matrix(synthetic)).mean(axis=0)
    total = sites.total(
        moments, Moments(specification=specification, coefficients=coefficients, origin=origin)
    )
    shift = total["columns"] / total["patients"]
    variance = total["squares"] / total["patients"] - (coefficients @ shift) ** 2
    equation = Equation(
        design=design, centre=(origin + shift / scale).tolist(), coefficients=(coefficients * scale).tolist()
    )
    typical = equation.log_ratios(synthetic, SYNTHETIC_ROWS)
    typical = (typical - typical.mean(axis=0)) * np.sqrt(variance.clip(0) / typical.var(axis=0).clip(1e-12))
    return SharedModel(
        specification=specification,
        coefficients=coefficients,
        information=np.array([(fit.information + fit.information.T) / 2 for fit in fits]),
        equation=equation,
        typical=typical,
        patients=counts.patients,
        events=counts.events,
        life_table=None if specification.model == "logistic" else life_table(sites),
    )


def consortium_model(shared: SharedModel, study: Study) -> SavedCox:
    """From releases alone. It takes tables in the study's own names, units and levels."""
    table, fine_gray = shared.life_table, shared.specification.model == "fine_gray"
    horizons = study.horizons
    baseline: Baseline | float
    if table is None:
        baseline = shared.intercept(shared.events / shared.patients)
    elif fine_gray:
        baseline = subdistribution(
            Baseline.from_life_table(table, np.zeros(1), horizons=horizons), shared.typical
        )
    else:
        baseline = Baseline.from_life_table(table, shared.typical, horizons=horizons)
    inputs = Inputs.of_consortium(study, shared.equation.design.variables)
    return SavedCox(subdistribution=fine_gray, inputs=inputs, equation=shared.equation, baseline=baseline)
