"""Mixes learners by their held-out likelihood."""

from functools import cache
from itertools import product

import numpy as np

TOLERANCE = 1.5
"""A nuisance fit takes its last Newton step this near the best log likelihood, which is within sampling
error. Most folds then need one step from the fold before, and what that leaves is of second order."""
MAX_ROWS = 50_000


def stack(density: np.ndarray, exposure: np.ndarray | None = None) -> np.ndarray:
    """The weights w, in tenths that add up to one, that maximise sum(log(density @ w)) - exposure @ w.

    `density` is (rows, learners): a probability, or the hazard at an event. `exposure` is each
    learner's cumulative hazard, summed over all patients.
    """
    if density.shape[1] == 1:
        return np.ones(1)
    candidates = _simplex(density.shape[1])
    stride = len(density) // MAX_ROWS + 1
    score = stride * np.log(density[::stride] @ candidates.T + 1e-300).sum(axis=0)
    best: np.ndarray = candidates[np.argmax(score if exposure is None else score - candidates @ exposure)]
    return best


@cache
def _simplex(learners: int) -> np.ndarray:
    """The first candidate, which wins a tie, is the first learner alone."""
    return np.array([w for w in product(range(10, -1, -1), repeat=learners) if sum(w) == 10]) / 10
