"""The loss near the present score as a sum of squares, from noisy gradients or from a site's own rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
from scipy.linalg import lapack

from federation.methods.rules.gradients import Gradient
from federation.methods.rules.synthetic import Synthetic
from federation.methods.rules.terms import Rows

LEAST_DOUBT = 0.1
"""Of a direction's variance. Directions that agree on the synthetic rows may not on the real ones."""
STAND_IN_ERROR = 0.12
"""How far the synthetic rows' correlations are off, apart from the noise in measuring them."""


class Quadratic(Protocol):
    """The loss of a score f is about |target - project(f)|**2 / 2."""

    target: np.ndarray
    curvature: np.ndarray
    """(patients,)."""

    def project(self, Z: np.ndarray) -> np.ndarray:
        """(terms, len(target)), from a design matrix."""

    def residuals(self, unexplained: np.ndarray) -> np.ndarray:
        """(patients,): summed over a rule's patients, they give its gradient."""

    def hessian(self, Z: np.ndarray, gram: np.ndarray) -> np.ndarray:
        """(terms, terms), as if there were no noise. `gram` is that of the projected terms."""

    def misfit(self, unexplained: np.ndarray) -> float:
        """How many times more is unexplained than chance allows. Some rule would fit that by luck."""
        return 1.0


@dataclass(frozen=True)
class Evidence:
    """A gradient, with its directions and its score worked out on the synthetic rows."""

    values: np.ndarray
    score: np.ndarray
    total: np.ndarray
    sigma: float
    variance: float
    """Added up over the gradient's directions, including any that are left out here."""

    @classmethod
    def of(cls, gradient: Gradient, rows: Rows, values: np.ndarray | None = None) -> Self:
        values = gradient.directions.values(rows) if values is None else values
        variance = float(np.vdot(values, values)) / max(len(rows), 1) + 1e-12
        return cls(values, rows.score(gradient.score.coefficients), gradient.total, gradient.sigma, variance)

    @property
    def spread(self) -> np.ndarray:
        return np.asarray(np.sqrt(np.einsum("dp,dp->d", self.values, self.values) / len(self.score)) + 1e-6)

    def only(self, directions: np.ndarray) -> Self:
        return replace(self, values=self.values[directions], total=self.total[directions])


class NoisyQuadratic(Quadratic):
    """Generalised least squares on all the gradients so far.

    A total differs from what the true score would give on average by the patients' own chance variation,
    by the gate's noise, and by the synthetic rows' error, which grows with the distance between the score
    at which it was taken and the present one.
    """

    def __init__(self, synthetic: Synthetic, evidence: Sequence[Evidence], score: np.ndarray) -> None:
        risks = synthetic.risks(score)
        self.curvature = curvature = risks.curvature
        information = curvature.sum()
        shares, self._root = (curvature / information).astype("f4"), np.sqrt(curvature).astype("f4")
        error = STAND_IN_ERROR**2 + min(synthetic.population.correlation_noise, 0.2) ** 2
        stretched, surplus, noise, doubt = [], [], [], []
        for each in evidence:
            residuals, stretch = risks.at(each.score)
            stretched.append(each.values * np.float32(stretch))
            surplus.append(each.total - stretched[-1] @ residuals.astype(np.float32))
            distance = shares @ (score - each.score) ** 2 - (shares @ (score - each.score)) ** 2
            noise += [each.sigma**2] * len(each.total)
            doubt += [error * information * distance + LEAST_DOUBT] * len(each.total)
        self.stretch = float(np.mean(risks.at(score)[1]))
        values = np.concatenate(stretched)
        values -= (values @ shares)[:, None]
        values *= self._root
        covariance = (values @ values.T).astype(np.float64)
        doubted = np.maximum(covariance.diagonal(), covariance.diagonal().mean() / 10)
        covariance += np.diag(doubted * doubt + noise + 1e-9)
        whitening = lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]
        self._values, self._whitening = values, whitening.astype(np.float32)
        self.target = whitening @ np.concatenate(surplus) + self.project(score[None].astype(np.float32))[0]

    def project(self, Z: np.ndarray) -> np.ndarray:
        return np.asarray((Z * self._root) @ self._values.T @ self._whitening.T)

    def residuals(self, unexplained: np.ndarray) -> np.ndarray:
        return np.asarray(unexplained.astype(np.float32) @ self._whitening @ self._values * self._root)

    def hessian(self, Z: np.ndarray, gram: np.ndarray) -> np.ndarray:
        return _hessian(Z, self.curvature)

    def misfit(self, unexplained: np.ndarray) -> float:
        return max(float(unexplained @ unexplained) / max(len(unexplained), 1), 1.0)


class ExactQuadratic(Quadratic):
    """Iteratively reweighted least squares, for a site's fit on its own."""

    def __init__(self, residuals: np.ndarray, curvature: np.ndarray, score: np.ndarray) -> None:
        self.curvature = np.maximum(curvature, 1e-6)
        self._root = np.sqrt(self.curvature).astype(np.float32)
        self._shares = (self.curvature / self.curvature.sum()).astype(np.float32)
        self.target = residuals / self._root + self.project(score[None].astype(np.float32))[0]

    def project(self, Z: np.ndarray) -> np.ndarray:
        return np.asarray((Z - (Z @ self._shares)[:, None]) * self._root)

    def residuals(self, unexplained: np.ndarray) -> np.ndarray:
        return np.asarray(unexplained * self._root, dtype=np.float32)

    def hessian(self, Z: np.ndarray, gram: np.ndarray) -> np.ndarray:
        return gram


class JointQuadratic(Quadratic):
    """The other sites' noisy gradients and a site's own rows. Its patients follow the synthetic ones."""

    def __init__(self, others: NoisyQuadratic, own: ExactQuadratic) -> None:
        self._others, self._own = others, own
        self.target = np.append(others.target, own.target)
        self.curvature = np.append(others.curvature, own.curvature)

    def project(self, Z: np.ndarray) -> np.ndarray:
        synthetic, own = np.hsplit(Z, [len(self._others.curvature)])
        return np.hstack([self._others.project(synthetic), self._own.project(own)])

    def residuals(self, unexplained: np.ndarray) -> np.ndarray:
        others, own = np.split(unexplained, [len(self._others.target)])
        return np.append(self._others.residuals(others), self._own.residuals(own))

    def hessian(self, Z: np.ndarray, gram: np.ndarray) -> np.ndarray:
        return _hessian(Z, self.curvature)


def _hessian(Z: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    weight = curvature.astype(np.float32)
    weighted = (Z - (Z @ weight / weight.sum())[:, None]) * np.sqrt(weight)
    return np.asarray(weighted @ weighted.T, dtype=np.float64)
