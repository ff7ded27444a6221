"""Newton's method, a step at a time, so that several fits can share each round trip."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

MAX_STEPS = 40
EXACT, ROUGH = 5e-7, 1e-2
"""A fit ends once its next step would change the information matrix by less than this share."""
SMALL_STEP = 0.01
"""And once that step is shorter than this many standard errors."""
ROUNDING = 1e-6
"""What the fixed point of a masked sum can add to a total, over any number of sites."""
COLLINEAR = 1e-9
"""The share of a column's information that the columns before it must leave."""
SEPARATED = 1e-5
"""A likelihood has no maximum if it keeps rising while this share of the first information is left."""
NEAR, MOST_SECANT_STEPS = 0.3, 5
"""Secant steps end once the next is shorter than this many standard errors, or after so many."""

Extent = Literal["matrix", "diagonal", "nothing"]
"""How much of the information a step needs."""


@dataclass
class NoEstimate(Exception):
    cause: Literal["constant", "collinear", "separates"]
    columns: list[int]
    """The column at fault, and then any that it is collinear with."""


class Newton:
    """Evaluate the sums at `trial` and pass them to `update`, until it has `converged`.

    Args:
        start: the first trial.
        prior: a ridge penalty, as a share of each column's first information. With one, every fit has an
            estimate.
        skip_constant: a column that does not vary stays at its start, instead of being an error.
        sparing: come near the estimate by secant (BFGS) steps, before asking for any information matrix.
            Matrices at distant coefficients each tell something else of the patients.
    """

    information: np.ndarray
    log_likelihood: float
    """Both are those of the best trial so far."""
    _last: np.ndarray
    _score: np.ndarray

    def __init__(
        self, start: np.ndarray, prior: float = 0, *, skip_constant: bool = False, sparing: bool = False
    ) -> None:
        self.trial = self.best = start
        self.needs: Extent = "diagonal" if sparing else "matrix"
        self.converged = False
        self.nearly = False
        """Whether the next update is expected to be the last."""
        self._prior, self._skip_constant = prior, skip_constant
        self._steps, self._objective, self._length = 0, -math.inf, 0.0
        self._whitening: np.ndarray | None = None

    def update(
        self, log_likelihood: float, score: np.ndarray, information: np.ndarray | None, *, rough: bool = False
    ) -> None:
        """Choose the next trial, which after the last update is the estimate.

        With `rough`, the information is only near the score's derivative, and the fit stops sooner.
        """
        exact = self.needs == "matrix"
        if information is None:
            information = _secant(self.information, self.trial - self.best, self._score - score)
        elif not exact:
            information = np.diag(information)
        if not self._steps:
            self._begin(information)
        if exact and self._whitening is None:
            self._begin_exactly(information)
        self._steps += 1
        objective = log_likelihood - self._penalty @ self.trial**2 / 2
        if self._steps > MAX_STEPS:
            raise NoEstimate(
                "separates", [int(self.free[np.argmax(np.abs(self.best[self.free]) * self._units)])]
            )
        if objective < self._objective - ROUNDING - 1e-12 * abs(objective):
            if not exact:
                self.information = information
            self._shorten(self._objective - objective)
            return

        scaled = self._scaled(information)
        spread = np.sqrt(np.diag(scaled))
        drift = np.max(np.abs(scaled - self._last) / np.outer(spread, spread), initial=0)
        gradient = (score - self._penalty * self.trial)[self.free] / self._units
        step = np.linalg.solve(scaled, gradient)
        length = math.sqrt(max(step @ gradient, 0))
        # The information drifts in proportion to a step's length, and each step squares their ratio.
        ratio = length / self._length if self._length else float(length > 0)
        error = drift * ratio if self._length else ratio
        tolerance = ROUGH if rough else EXACT
        if exact:
            self.converged = error < tolerance and length < SMALL_STEP
            self.nearly = error * ratio**2 < tolerance and length * ratio**2 < SMALL_STEP
            if not (self.converged or self._prior):
                self._refuse_separation(scaled)
        else:
            self.needs = "matrix" if length < NEAR or self._steps >= MOST_SECANT_STEPS else "nothing"

        self.log_likelihood, self.information, self._score = log_likelihood, information, score
        self._objective, self._last, self._length, self._slope = objective, scaled, length, length**2
        self.best, self.trial = self.trial, self.trial.copy()
        self.trial[self.free] += step / self._units

    @property
    def covariance(self) -> np.ndarray:
        """The inverse of the information, with zeros for a column that does not vary."""
        covariance = np.zeros(self.information.shape)
        covariance[np.ix_(self.free, self.free)] = np.linalg.inv(self._last) / np.outer(
            self._units, self._units
        )
        return covariance

    def _begin(self, information: np.ndarray) -> None:
        diagonal = np.abs(np.diag(information))
        varies = diagonal > 10 * ROUNDING
        if not (varies.all() or self._skip_constant):
            raise NoEstimate("constant", [int(np.argmin(varies))])
        self.free = np.flatnonzero(varies)
        self._units, self._penalty = np.sqrt(diagonal[varies]), self._prior * diagonal
        self._last = np.eye(len(self.free))

    def _begin_exactly(self, information: np.ndarray) -> None:
        """At the first true matrix, which the secant steps' has nothing to say about."""
        if not self._prior:
            self._refuse_collinearity(information)
        self._last, self._length, self._objective = self._scaled(information), 0.0, -math.inf
        self._whitening = np.linalg.inv(np.linalg.cholesky(self._last))

    def _scaled(self, information: np.ndarray) -> np.ndarray:
        """Of the free columns, in units of their first information, and made positive definite."""
        scaled = (information + np.diag(self._penalty))[np.ix_(self.free, self.free)]
        scaled = (scaled + scaled.T) / 2 / np.outer(self._units, self._units)
        values, vectors = np.linalg.eigh(scaled)
        if values.min(initial=1) > 1e-13:
            return np.asarray(scaled)
        return np.asarray(vectors * np.maximum(np.abs(values), 1e-13) @ vectors.T)

    def _refuse_collinearity(self, information: np.ndarray) -> None:
        # Blurring weights the rows of only one factor, so it is the columns that stay dependent.
        scaled = information[np.ix_(self.free, self.free)] / np.outer(self._units, self._units)
        left = np.abs(np.diag(np.linalg.qr(scaled, mode="r")))
        for column in np.flatnonzero(left < COLLINEAR + ROUNDING / self._units.min(initial=np.inf) ** 2):
            shares = np.abs(np.linalg.lstsq(scaled[:, :column], scaled[:, column])[0])
            others = np.flatnonzero(shares > 0.01 * shares.max(initial=0))
            raise NoEstimate("collinear", self.free[[column, *others]].tolist())

    def _refuse_separation(self, scaled: np.ndarray) -> None:
        assert self._whitening is not None
        values, vectors = np.linalg.eigh(self._whitening @ scaled @ self._whitening.T)
        if values.min(initial=1) < SEPARATED:
            raise NoEstimate(
                "separates", [int(self.free[np.argmax(np.abs(vectors[:, 0] @ self._whitening))])]
            )

    def _shorten(self, loss: float) -> None:
        """Go back toward the best trial, to where a parabola through what is known has its peak."""
        share = min(0.5, max(0.1, self._slope / (self._slope + loss) / 2))
        self.trial = self.best + share * (self.trial - self.best)
        self._slope, self._length = share * self._slope, share * self._length
        self.converged = self.nearly = False


def _secant(information: np.ndarray, step: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """The BFGS update, from how far the score fell over a step."""
    expected = information @ step
    if min(step @ fall, step @ expected) <= ROUNDING:
        return information
    return np.asarray(
        information + np.outer(fall, fall) / (step @ fall) - np.outer(expected, expected) / (step @ expected)
    )


def reduced(coefficients: np.ndarray, information: np.ndarray, columns: list[int]) -> np.ndarray:
    """To first order, the coefficients of the model that has only these columns."""
    return np.asarray(
        np.linalg.solve(information[np.ix_(columns, columns)], information[columns] @ coefficients)
    )
