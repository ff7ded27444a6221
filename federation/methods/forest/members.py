"""The parts of a model: sets of trees, each at its weight."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from federation.models.trees.arrays import Trees
from federation.models.trees.routing import ROWS_PER_BLOCK, Router
from federation.models.trees.threads import in_threads
from federation.protocol.messages import Float64s, Message


class Member(Message):
    """Trees that share their bins."""

    sites: dict[str, PositiveInt]
    """How many of the trees, in their order, each site grew."""
    trees: Trees
    weight: Float64s
    """What multiplies the trees' mean log hazard ratio, for each output or for all."""

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        """In format 1 a member's trees were one site's."""
        if not (isinstance(stored, dict) and stored.keys() == {"site", "trees", "weight"}):
            return stored
        trees = Trees.model_validate(stored["trees"])
        return {"sites": {str(stored["site"]): len(trees)}, "trees": trees, "weight": stored["weight"]}

    @model_validator(mode="after")
    def _counted(self) -> Self:
        if not 0 < len(self.trees) == sum(self.sites.values()):
            raise ValueError("each tree needs its site")
        return self

    def only(self, names: Collection[str]) -> "Member":
        """The trees of these sites, at least one, with their share of the weight."""
        kept = np.repeat([name in names for name in self.sites], list(self.sites.values()))
        sites = {name: count for name, count in self.sites.items() if name in names}
        return Member(
            sites=sites, trees=self.trees.take(np.flatnonzero(kept)), weight=self.weight * kept.mean()
        )

    def with_a_competing_event(self, periods: int) -> "Member":
        """With outputs for a second cause, whose hazard is the same for everybody."""
        leaves = np.pad(self.trees.log_ratio, ((0, 0), (0, self.trees.outputs)))
        trees = Trees(
            **{name: getattr(self.trees, name) for name in Trees.model_fields} | {"log_ratio": leaves}
        )
        return Member(sites=self.sites, trees=trees, weight=np.resize(self.weight, 2 * periods))


def reweighted(members: Iterable[Member], scale: np.ndarray | float) -> list[Member]:
    return [member.model_copy(update={"weight": member.weight * scale}) for member in members]


class Ensemble:
    """The weighted sum of some members, or of none, folded for the `features` of a site."""

    def __init__(self, members: Sequence[Member], features: Sequence[str | None], outputs: int) -> None:
        self._outputs, self._width = outputs, len(features)
        routers = [Router.of(member.trees, features) for member in members]
        weights = np.array([np.broadcast_to(member.weight, outputs) for member in members])
        self._router = Router.total(routers, weights) if members else None

    def log_ratios(self, X: np.ndarray, threads: int = 1) -> np.ndarray:
        """(rows, outputs) from a matrix coded like `Cohort.X`."""
        if self._router is None:
            return np.zeros((len(X), self._outputs))
        blocks = np.split(X, range(ROWS_PER_BLOCK, len(X), ROWS_PER_BLOCK))
        return np.ascontiguousarray(np.concatenate(list(in_threads(self._router.predict, blocks, threads))))

    def influence(self) -> np.ndarray:
        """For each feature, a rough measure of how far its splits move predictions."""
        return self._router.influence(self._width) if self._router else np.zeros(self._width)
