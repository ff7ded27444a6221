"""How much noise a sum needs.

Noise of `clip / mu` in each coordinate limits what one patient adds to `mu` standard deviations. The other
patients are noise too. With d of them, and terms whose covariance has the eigenvalues lambda (scaled to add
up to one), someone who knows a record and the population separates members from others by about

    delta**2 = sum(lambda / (d * lambda + 1 / mu**2)),

for a membership AUC of Phi(delta / sqrt 2). A round's analyses describe the same patients by the same
features, so together they are like one sum whose mu**2 is the total of theirs. That is what they divide.

This is a calibration to a measured attack, not a guarantee.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from federation.protocol.masks import keystream
from federation.protocol.members import Members, Size
from federation.protocol.releases import Terms
from federation.protocol.site import Site

MAX_SEPARATION = 0.5
"""The bound on delta for a whole round."""
MAX_SIGNAL = 1.0
"""The bound on mu for a whole round. In the difference between two rounds, other patients hide nobody."""
ROWS_PER_EIGENVALUE = 8
"""A sample has too few small eigenvalues, which would understate the noise that is needed."""


@dataclass(frozen=True)
class Budget:
    """A claim on the round's bounds, which the budgets of all its analyses divide by weight."""

    name: str
    weight: float


def spectrum(rows: np.ndarray) -> np.ndarray:
    """The largest eigenvalues of the covariance of a few hundred synthetic rows, as shares of them all."""
    centred = rows - rows.mean(axis=0)
    gram = centred @ centred.T if len(rows) < rows.shape[1] else centred.T @ centred
    leading = np.linalg.eigvalsh(gram)[::-1][: len(rows) // ROWS_PER_EIGENVALUE]
    return np.maximum(leading, 0) / max(np.trace(gram), 1e-30)


def signal(
    members: Members, size: Size, budget: Budget, terms: int, leading: np.ndarray | None, outcome: bool = True
) -> float:
    """The largest mu for a whole budget. A release that takes `fraction` of it gets mu * sqrt(fraction)."""
    if not members.noise:
        return np.inf
    others = size.events if outcome else size.patients
    eigenvalues, repeats = (np.array([1 / max(terms, 1)]), terms) if leading is None else (leading, 1)
    eigenvalues = np.maximum(eigenvalues, 0) / max(1.0, eigenvalues.sum())
    squares = np.geomspace(MAX_SEPARATION**2, MAX_SIGNAL**2, 65) / members.noise**2
    separation = repeats * (eigenvalues / (others * eigenvalues + 1 / squares[:, None])).sum(axis=1)
    separation += squares * max(0.0, 1 - repeats * eigenvalues.sum())
    whole = squares[separation <= (MAX_SEPARATION / members.noise) ** 2].max(initial=squares[0])
    return float(np.sqrt(whole * budget.weight / max(members.budgets, budget.weight)))


def standard_noise(site: Site, question: str, data: Sequence[str], count: int) -> np.ndarray:
    """Standard normal numbers that only this site can know.

    Half of their variance follows from the question alone, so that no number of rounds averages it away. The
    other half changes with the `data`, so that it does not cancel between two rounds either.
    """
    question = f"{question} {site.endpoint}".strip()
    halves = _normal(site.key("noise", question), count), _normal(site.key("noise", question, *data), count)
    return np.asarray((halves[0] + halves[1]) / np.sqrt(2))


def _normal(key: bytes, count: int) -> np.ndarray:
    """Box and Muller's transform of a secure stream."""
    radius, angle = (keystream(key, 2 * count, np.uint32).reshape(count, 2).T + 0.5) / 2**32
    return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * angle))


def clipping_weights(terms: np.ndarray | Terms, residual: np.ndarray | None, clip: float) -> np.ndarray:
    """The residuals, shrunk wherever a contribution would be longer than `clip`."""
    norms = np.sqrt(np.einsum("ij,ij->i", terms, terms)) if isinstance(terms, np.ndarray) else terms.norms()
    residual = np.ones(len(norms)) if residual is None else residual
    return residual * (clip / np.maximum(np.abs(residual) * norms, clip))


def clipped_sum(terms: np.ndarray | Terms, residual: np.ndarray | None, clip: float) -> np.ndarray:
    """What these patients add to a noisy total. A site subtracts a fold's to hold that fold out."""
    weight = clipping_weights(terms, residual, clip)
    if isinstance(terms, np.ndarray):
        return (weight.astype(terms.dtype) @ terms).astype(np.float64)
    return terms.weighted_sum(weight)
