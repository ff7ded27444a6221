"""The steps that the solvers iterate. Each reply is masked, and only its total over sites is read."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from federation.errors import ProtocolError
from federation.methods.rules.candidates import MEMORY, Prepared, recall
from federation.methods.rules.conditions import Rules
from federation.methods.rules.lasso import soft_threshold
from federation.methods.rules.outcome import FITS, FOLDS, FULL, Outcome
from federation.methods.rules.terms import Sketch, Terms
from federation.protocol.messages import Float64s, Int32s, Message
from federation.protocol.site import Site
from federation.protocol.steps import Release, step

MAX_WORKING = 1000
SKETCH_ROWS = (256, 2048)
"""Over all sites a sketch has two rows a patient, within these limits. Fewer blur more, and slow Newton."""
WEIGHT_SPREAD = 0.5
"""A fold fit weights its patients by secret numbers this far around one. With equal weights, subtracting
its totals from the full fit's would leave the few patients of one rule in one fold."""


class Basis(Message):
    """The terms of every fit. Coefficients are ordered as intercept, linear terms, rules."""

    linear: Int32s
    """Positions in the shared cut-offs. The fits have the same linear terms."""
    centre: Float64s
    scale: Float64s
    """Of each linear term, on the scale of `Prepared.scaled`."""
    rules: tuple[Rules, ...] = Field(min_length=len(FITS), max_length=len(FITS))
    shares: tuple[Float64s, ...]
    """The share of patients that each of a fit's rules covers."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not self.linear.shape == self.centre.shape == self.scale.shape == (self.linear.size,):
            raise ValueError("each linear term needs a centre and a scale")
        if (self.linear < 0).any() or (self.scale <= 0).any():
            raise ValueError("scales must be positive, and positions not negative")
        if [shares.shape for shares in self.shares] != [(len(rules),) for rules in self.rules]:
            raise ValueError("each rule needs a share")
        return self

    def size(self, fit: int) -> int:
        return 1 + len(self.linear) + len(self.rules[fit])


@dataclass(frozen=True)
class Fit:
    """One fit's loss at this site, as a function of the shared coefficients."""

    terms: Terms
    outcome: Outcome

    def predictor(self, beta: np.ndarray) -> tuple[np.ndarray, float]:
        """The linear predictor with the site's best offset in it, and the loss there."""
        if beta.shape != (len(self.terms),):
            raise ProtocolError("The coordinator sent coefficients that do not fit its terms.")
        f = self.terms.times(beta)
        offset = self.outcome.offset(f)
        f += offset
        return f, self.outcome.likelihood.loss(f) + self.outcome.ridge * offset**2 / 2

    def gradient(self, f: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loss's gradient, and each patient's curvature."""
        residuals, curvature = self.outcome.likelihood.residuals(f)
        return -self.terms.sums(residuals), curvature


@dataclass(frozen=True)
class Fits:
    each: tuple[Fit, ...]
    folds: np.ndarray
    sketch: Sketch
    smallest_total: int

    @classmethod
    def of(cls, site: Site, basis: Basis) -> Self:
        prepared, patients = recall(site, Prepared), len(site.cohort)
        if basis.linear.max(initial=-1) >= len(prepared.held):
            raise ProtocolError("The coordinator sent linear terms that do not fit its cut-offs.")
        linear = np.zeros((patients, len(basis.linear)))
        for block, values in prepared.scaled(site, basis.linear):
            linear[:, block] = ((values - basis.centre[block, None]) / basis.scale[block, None]).T
        linear[np.isnan(linear)] = 0.0

        rng, plan, each, smallest = site.rng("rules.fits"), prepared.plan, [], []
        for fit, rules, shares in zip(FITS, basis.rules, basis.shares, strict=True):
            prepared.check(rules)
            covered, training = rules.cover(prepared.X_binned, prepared.held), prepared.folds != fit
            weight = training * (1 + WEIGHT_SPREAD * rng.uniform(-1, 1, patients) * (fit != FULL))
            terms = Terms(linear, covered, shares * rules.usable(prepared.held))
            each.append(Fit(terms, Outcome(site, weight)))
            trained_on = np.bitwise_count(covered & np.packbits(training, bitorder="little")[:, None])
            smallest.append(prepared.smallest_total(trained_on.sum(0, dtype=np.int64), int(training.sum())))
        # The sketch is drawn once: fresh ones could be averaged to sharpen the curvature.
        rows = np.clip(2 * plan.patients, *SKETCH_ROWS) * min(1, patients / plan.patients)
        return cls(
            tuple(each), prepared.folds, Sketch.draw(patients, max(8, round(rows)), rng), min(smallest)
        )


class Point(Message):
    fit: int = Field(ge=0, le=FULL)
    beta: Float64s
    working: Int32s
    """The terms whose curvature is wanted, ascending from the intercept."""

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        working = self.working
        if working.ndim != 1 or not 0 < len(working) <= MAX_WORKING:
            raise ValueError(f"a working set has 1 to {MAX_WORKING} terms")
        if working[0] != 0 or (np.diff(working.astype(np.int64)) <= 0).any() or working[-1] >= self.beta.size:
            raise ValueError("a working set ascends from zero, and stays within the coefficients")
        return self


class Points(Message):
    points: tuple[Point, ...] = Field(min_length=1, max_length=len(FITS))
    basis: Basis | None = None
    """Comes with the first request, which saves a round trip."""


class Derivatives(Message):
    """Each field but the last lists the points one after another."""

    losses: Float64s
    gradients: Float64s
    curvatures: Float64s
    """Upper triangles."""
    held_out: Float64s
    """The loss when each patient is scored by the fit that left them out, if all those were asked for."""


@step("rules.derive", stage="train", summed=True)
def derive(site: Site, request: Points) -> Release[Derivatives]:
    """What leaves the site, masked: losses, gradients and sketched curvature."""
    if request.basis is not None:
        fits = Fits.of(site, request.basis)
        site.memory[MEMORY][Fits] = fits
    fits = recall(site, Fits)
    losses, gradients, curvatures, held_out = [], [], [], np.zeros(len(site.cohort))
    for point in request.points:
        fit = fits.each[point.fit]
        f, loss = fit.predictor(point.beta)
        gradient, curvature = fit.gradient(f)
        gram = fit.terms.sketched_gram(point.working, curvature, fits.sketch, fit.outcome.ridge)
        losses.append(loss)
        gradients.append(gradient)
        curvatures.append(gram[upper_triangle(len(gram))])
        np.copyto(held_out, f, where=fits.folds == point.fit)
    # One loss over everybody, rather than one for each fold, whose patients may be few.
    complete = {point.fit for point in request.points} >= set(range(FOLDS))
    derivatives = Derivatives(
        losses=np.array(losses),
        gradients=np.concatenate(gradients),
        curvatures=np.concatenate(curvatures),
        held_out=np.array([fits.each[FULL].outcome.likelihood.loss(held_out) if complete else 0.0]),
    )
    return Release(derivatives, fits.smallest_total)


def upper_triangle(size: int) -> np.ndarray:
    return np.arange(size)[:, None] <= np.arange(size)


class Dual(Message):
    z: Float64s
    rate: PositiveFloat
    elapsed: NonNegativeFloat
    """The sum of the rates of all earlier steps."""
    penalties: Float64s
    steps: int = Field(ge=1, le=100)

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if self.z.shape != self.penalties.shape:
            raise ValueError("each term needs a penalty")
        return self

    def primal(self, z: np.ndarray, steps: int = 0) -> np.ndarray:
        return soft_threshold(z, self.penalties * (self.elapsed + steps * self.rate))


class Drift(Message):
    loss: Float64s
    """At the start of the local steps."""
    gradient: Float64s
    """The mean over the local steps."""


@step("rules.average_duals", stage="train", summed=True)
def average_duals(site: Site, request: Dual) -> Release[Drift]:
    """What leaves the site, masked: a loss, and how its steps of dual averaging moved the dual vector."""
    fits = recall(site, Fits)
    fit, z, losses, gradients = fits.each[FULL], request.z, [], []
    for taken in range(request.steps):
        f, loss = fit.predictor(request.primal(z, taken))
        losses.append(loss)
        gradients.append(fit.gradient(f)[0])
        z = z - request.rate * gradients[-1] / len(site.cohort)
    return Release(Drift(loss=np.array(losses[:1]), gradient=np.mean(gradients, axis=0)), fits.smallest_total)
