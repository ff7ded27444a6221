"""Proximal Newton at the coordinator: a cross-validated path with one step per penalty, then refinement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from federation.errors import ProtocolError
from federation.methods.rules.derivatives import Basis, Derivatives, Point, Points, upper_triangle
from federation.methods.rules.lasso import least_needed, quadratic_lasso, violations
from federation.methods.rules.outcome import FITS, FOLDS, FULL
from federation.methods.rules.results import PathPoint

RATIO = 0.75
MAX_PATH = 20
PATIENCE = 3
"""The path ends this many penalties past the least held-out loss."""
MIN_PATH = 6
"""Rules vary less than linear terms and so enter later, after noise among those may have raised the loss."""
ENTERING = 40
SECANTS = 6
TOLERANCE = 1e-3
"""The fit has converged when no term violates its condition by more than this share of the penalty."""
MIN_PENALTY = 1e-5

Derive = Callable[[Points], Derivatives]


@dataclass(frozen=True)
class Observed:
    """The mean loss over all sites at a point, with its derivatives."""

    point: Point
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray

    def objective(self, penalty: float) -> float:
        return self.loss + penalty * float(np.abs(self.point.beta[1:]).sum())


@dataclass(frozen=True)
class Descent:
    """The state of one fit."""

    best: Observed
    max_terms: int
    has_intercept: bool
    secants: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """The latest steps, each with the change of the gradient over it."""
    stride: float = 1.0

    @property
    def beta(self) -> np.ndarray:
        return self.best.point.beta

    def penalties(self, penalty: float, swap: bool = False) -> np.ndarray:
        """Infinite for a term that may not enter."""
        penalties = np.full(len(self.beta), penalty)
        if np.count_nonzero(self.beta[1:]) >= self.max_terms and not swap:
            penalties[self.beta == 0] = np.inf
        penalties[0] = 0.0 if self.has_intercept else np.inf
        return penalties

    def converged(self, penalty: float) -> bool:
        return violations(self.beta, self.best.gradient, self.penalties(penalty)).max() < TOLERANCE * penalty

    def propose(self, penalty: float, on_path: bool) -> Point:
        """A Newton step on the terms whose curvature is known, and the terms that the next one will need.

        Along the path, a new term may take the place of an old one in a full table.
        """
        swap = on_path and self.stride == 1
        tolerance, next_penalty = (3e-3, RATIO * penalty) if on_path else (TOLERANCE / 100, penalty)
        working, beta = self.best.point.working, self.beta.copy()
        start, gradient, hessian = beta[working], self.best.gradient[working], self._curvature()
        penalties = self.penalties(penalty, swap)[working]
        solved = quadratic_lasso(hessian, gradient, start, penalties, tolerance * penalty)
        fixed = (working == 0) | ((start != 0) & (not swap))
        active = fixed | (solved != 0)
        if (excess := int(active.sum()) - 1 - self.max_terms) > 0:
            dropped = least_needed(hessian[active][:, active], solved[active], fixed[active], excess)
            active[np.flatnonzero(active)[dropped]] = False
            penalties[~active] = np.inf
            solved = quadratic_lasso(hessian, gradient, start, penalties, tolerance * penalty)
        beta[working] = solved if self.stride == 1 else start + self.stride * (solved - start)

        wanted = (beta != 0) | (self.beta != 0)
        wanted[0] = True
        pull = np.where(wanted, 0.0, np.abs(self.best.gradient))
        strongest = np.argsort(-pull, kind="stable")[:ENTERING]
        wanted[strongest[pull[strongest] > 0.8 * next_penalty]] = True
        return Point(fit=self.best.point.fit, beta=beta, working=np.flatnonzero(wanted))

    def after(self, tried: Observed, penalty: float) -> Self:
        """Take a step that lowered the objective; halve the next one if it did not."""
        secant = (tried.point.beta - self.beta, tried.gradient - self.best.gradient)
        secants = (*self.secants, secant)[-SECANTS:]
        # The margin covers the rounding of masked totals.
        if tried.objective(penalty) <= self.best.objective(penalty) + 1e-9:
            return replace(self, best=tried, secants=secants, stride=1.0)
        return replace(self, secants=secants, stride=self.stride / 2)

    def _curvature(self) -> np.ndarray:
        """The sketched Hessian, made exact along the latest steps by BFGS updates."""
        working = self.best.point.working
        hessian = self.best.hessian + np.diag(1e-3 * self.best.hessian.diagonal() + 1e-6)
        for whole_step, whole_change in self.secants:
            step, change = whole_step[working], whole_change[working]
            expected = hessian @ step
            if (
                np.count_nonzero(step) == np.count_nonzero(whole_step)
                and step @ change > 1e-4 * step @ expected > 1e-18
            ):
                hessian += np.outer(change, change / (step @ change))
                hessian -= np.outer(expected, expected / (step @ expected))
        return hessian


@dataclass(frozen=True)
class Solution:
    beta: np.ndarray
    objective: float
    converged: bool


@dataclass(frozen=True)
class Newton:
    derive: Derive
    basis: Basis
    patients: int

    def observe(self, points: Sequence[Point], first: bool = False) -> tuple[list[Observed], float]:
        """One round trip: what is found at each point, and the mean held-out loss."""
        total = self.derive(Points(points=tuple(points), basis=self.basis if first else None))
        terms = [len(point.beta) for point in points]
        cells = [len(point.working) * (len(point.working) + 1) // 2 for point in points]
        if [array.shape for _, array in total] != [(len(points),), (sum(terms),), (sum(cells),), (1,)]:
            raise ProtocolError("The sites sent derivatives that do not fit the terms of the rule ensemble.")
        gradients = np.split(total.gradients, np.cumsum(terms))
        triangles = np.split(total.curvatures, np.cumsum(cells))
        observed = []
        for point, loss, gradient, triangle in zip(points, total.losses, gradients, triangles, strict=False):
            weight = self.patients * (1 if point.fit == FULL else 1 - 1 / FOLDS)
            hessian, upper = np.empty((len(point.working),) * 2), upper_triangle(len(point.working))
            hessian[upper] = hessian.T[upper] = triangle / weight
            observed.append(Observed(point, loss / weight, gradient / weight, hessian))
        return observed, float(total.held_out[0]) / self.patients

    def follow_path(
        self, intercept: float | None, max_terms: int, until: float | None
    ) -> tuple[list[PathPoint], float, list[Descent]]:
        """The path, the chosen penalty and every fit's state there. `until` fixes the penalty."""
        starts = [np.append(intercept or 0.0, np.zeros(self.basis.size(fit) - 1)) for fit in FITS]
        points = [Point(fit=fit, beta=starts[fit], working=np.zeros(1)) for fit in FITS]
        observed, _ = self.observe(points, first=True)
        fits = [Descent(each, max_terms, intercept is not None) for each in observed]

        largest = max(np.abs(observed[FULL].gradient[1:]).max(initial=0.0), MIN_PENALTY / RATIO)
        penalties = largest * RATIO ** np.arange(MAX_PATH)
        penalties = penalties[penalties >= MIN_PENALTY]
        if until is not None:
            penalties = np.geomspace(max(largest, until), until, 1 + np.count_nonzero(penalties > until))

        path: list[PathPoint] = []
        best, chosen = 0, fits
        for position, penalty in enumerate(penalties):
            observed, held_out = self.observe([fit.propose(penalty, on_path=True) for fit in fits])
            fits = [fit.after(tried, penalty) for fit, tried in zip(fits, observed, strict=True)]
            terms = np.count_nonzero(fits[FULL].beta[1:])
            path.append(PathPoint(penalty=penalty, terms=terms, held_out_loss=held_out))
            if not position or until is not None or held_out < path[best].held_out_loss - 1e-5:
                best, chosen = position, fits
            elif position - best >= PATIENCE and len(path) >= MIN_PATH:
                break
        return path, path[best].penalty, chosen

    def refine(self, fit: Descent, penalty: float, max_iterations: int) -> Solution:
        for _ in range(max_iterations):
            if fit.converged(penalty) or fit.stride < 1e-6:
                break
            (tried,), _ = self.observe([fit.propose(penalty, on_path=False)])
            fit = fit.after(tried, penalty)
        return Solution(fit.beta, fit.best.objective(penalty), fit.converged(penalty))
