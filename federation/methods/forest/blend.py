"""Several sites' trees, each at its weight."""

from collections.abc import Iterable, Sequence

import numpy as np

from federation.models.trees.arrays import Trees
from federation.models.trees.routing import ROWS_PER_BLOCK, Router
from federation.models.trees.threads import in_threads
from federation.protocol.messages import Float64s, Message


class Member(Message):
    """One site's trees in a model."""

    site: str
    trees: Trees
    weight: Float64s
    """What multiplies the trees' mean log hazard ratio, in each period or in all."""


def reweighted(members: Iterable[Member], scale: np.ndarray | float) -> list[Member]:
    return [member.model_copy(update={"weight": member.weight * scale}) for member in members]


class Blend:
    """The weighted sum of some members, or of none, folded for the `features` of a site."""

    def __init__(self, members: Sequence[Member], features: Sequence[str], periods: int) -> None:
        self.periods = periods
        self._width = len(features)
        routers = [Router.of(member.trees, features) for member in members]
        weights = np.array([np.broadcast_to(member.weight, periods) for member in members])
        self._router = Router.total(routers, weights) if members else None

    def log_ratios(self, X: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, periods) from a matrix coded like `Cohort.X`."""
        if self._router is None:
            return np.zeros((len(X), self.periods))
        blocks = np.split(X, range(ROWS_PER_BLOCK, len(X), ROWS_PER_BLOCK))
        return np.ascontiguousarray(np.concatenate(list(in_threads(self._router.predict, blocks, threads))))

    def influence(self) -> np.ndarray:
        """For each feature, a rough measure of how far its splits move predictions."""
        return self._router.influence(self._width) if self._router else np.zeros(self._width)
