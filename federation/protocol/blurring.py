"""Moves an exact sum by about as much as a few more patients would."""

import math
from dataclasses import dataclass

import numpy as np

from federation.protocol.differences import HIDING_CELLS
from federation.protocol.envelopes import Question
from federation.protocol.releases import Cells, ExactSum, Products, add_up
from federation.protocol.site import Site

MOVED = 2.0
"""The variance of the number of patients that blurring moves between two neighbouring cells."""
LEAST_SHARE, MOST_SHARE = 0.1, 0.25
"""Of a sum's sampling variance. A large study releases more figures, so it needs more blur."""
LEAST_IN_TABLES = 0.5
"""Tables have many more figures than models, and describe patients without testing anything."""


@dataclass(frozen=True)
class Blur:
    site: Site
    question: Question
    release: ExactSum
    alone: bool
    """Whether this site adds all of the blur. Otherwise every site of the sum adds a share."""

    def cells(self, name: str, part: Cells, *, count_too: bool) -> np.ndarray:
        """Patients move between neighbouring cells that hold some. With `count_too`, some come and go."""
        rng, sharing = (
            self._rng(self.question.step.name, name, str(part.shape)),
            1 if self.alone else self._sites,
        )
        total = add_up(part)
        flat = total.reshape(-1, total.shape[-1])
        means = flat / np.maximum(flat[:, :1], 1)
        if part.values is not None:
            rows = np.flatnonzero(part.cell >= 0)
            cell, variance = part.cell[rows], self._hiding / sharing
            share = np.clip(variance / flat[cell, 0], LEAST_IN_TABLES, 1)
            weight = rng.normal(size=len(rows)) * np.sqrt(share)
            np.add.at(flat[:, 1:], cell, weight[:, None] * (part.values[rows] - means[cell, 1:]))
        for row in np.arange(len(flat)).reshape(-1, part.shape[-1]):
            held = row[means[row, 0] > 0]
            # The difference of two Poisson counts stays whole, however many sites share the variance.
            crossing = np.subtract(*rng.poisson(MOVED / sharing / 2, (2, len(held))))
            crossing[-1:] *= count_too
            flat[held] += np.diff(crossing, prepend=0)[:, None] * means[held]
        return total

    def products(self, part: Products) -> np.ndarray:
        """Patients get random weights, the same in every step of a fit, so that it still converges.

        A matrix has several figures for each term, so it tells more and is blurred more. That moves only
        standard errors.
        """
        figures = 1 if part.right is None else max(min(part.left.shape[1], part.right.shape[1]) / 2, 1)
        reach = math.sqrt(min(3 * figures * self.share, 1))
        rng = self._rng(self.question.step.analysis)
        weight = 1 + reach * rng.uniform(-1, 1, max(len(part.left), len(self.site.cohort)))
        return add_up(part, weight[: len(part.left)] if part.patients is None else weight[part.patients])

    @property
    def share(self) -> float:
        """Of their sampling variance, what blurring adds to a model's estimates."""
        peers = self.question.envelope.peers
        sizes = [peers[self.site.name]] if self.alone else peers.values()
        crowd = sum(size.events if self.release.outcome else size.patients for size in sizes)
        return float(np.clip(self._hiding / max(crowd, 1), LEAST_SHARE, MOST_SHARE))

    @property
    def _sites(self) -> int:
        return len(self.question.envelope.peers)

    @property
    def _hiding(self) -> int:
        return HIDING_CELLS * self.site.members.min_cell

    def _rng(self, *purpose: str) -> np.random.Generator:
        """The same sum gets the same blur, which so cannot be averaged away. No other's can cancel it."""
        tokens = [self.site.members.sites[name].patients for name in self.question.envelope.peers]
        subgroup = self.release.among[0] if self.release.among else ""
        return self.site.rng("blur", str(self.alone), subgroup, self.release.cut_at, *tokens, *purpose)
