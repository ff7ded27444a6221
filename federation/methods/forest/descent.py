"""How noisy totals become leaves: a few steps up the gradient of Cox's likelihood, and then one slope.

The coordinator and every site derive the same leaves from the same totals.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from federation.methods.forest.emphasis import MainEffects
from federation.methods.forest.grid import Grid
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.shapes import Shapes
from federation.methods.forest.splits import Splits
from federation.models.life_table import LifeTable
from federation.protocol.members import Size
from federation.protocol.messages import Float32s, Message
from federation.protocol.noise import spectrum

STRIDES = (1.0, 3.0, 1.5)
"""Each step's length, in units of the step that would fit the terms' strongest direction exactly."""
STEP_VARIANCE = 0.065
"""The most that a step may add to the prior variance of the log hazard ratio, at a signal of one. This is
what limits a fit with few events or much noise."""
MOST_SIGNAL = 2.0
ADDITIVE_SHARE = 0.25
"""About so much of the terms' variance follows the features' ranks, and so shares their correlation."""
CLIP = 0.8
"""Of a typical patient's terms."""
SLOPE_FRACTION, SLOPE_CLIP, SLOPE_SD = 0.1, 3.0, 0.5
LEAST_SLOPE, MOST_SLOPE = 0.1, 3.0
"""A few unlucky events must not reverse a forest's ranking."""
SYNTHETIC_ROWS = 256


class Context(Message):
    """What a site needs to know of the study, whichever kind of leaves it has."""

    settings: ForestSettings
    sizes: dict[str, Size]
    causes: Annotated[int, Field(ge=1, le=2)]
    life_table: LifeTable

    @property
    def periods(self) -> int:
        return len(self.settings.periods) + 1

    @cached_property
    def size(self) -> Size:
        return Size.total(self.sizes)

    @cached_property
    def events(self) -> np.ndarray:
        """(outputs,): roughly the study's events of each cause in each period, and at least one."""
        table = self.life_table
        period = np.searchsorted(self.settings.periods, table.times)
        counts = [np.bincount(period, each, self.periods) for each in (table.events, table.competing)]
        return np.maximum(np.concatenate(counts[: self.causes]), 1.0)


class Total(Message):
    """The latest noisy total, which a site needs for the next."""

    step: Annotated[int, Field(ge=0, le=len(STRIDES))]
    values: Float32s
    sigma: NonNegativeFloat


class PooledShapes(Message):
    context: Context
    shapes: Shapes
    sources: dict[str, PositiveInt]
    """How many of the shapes, in their order, came from each site."""
    grid: Grid

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.shapes.features != self.grid.bins.features or sum(self.sources.values()) != len(self.shapes):
            raise ValueError("each shape needs its site, and each of its features a grid")
        if not self.sources.keys() <= self.context.sizes.keys():
            raise ValueError("each shape must come from one of the round's sites")
        return self

    @cached_property
    def splits(self) -> Splits:
        return Splits.of(self.shapes, self.grid, self.context.size, self.context.settings.min_samples_leaf)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the coefficients: (outputs, trees, splits)."""
        return (len(self.context.events), *self.shapes.feature.shape)

    @property
    def clip(self) -> float:
        return CLIP * float(np.sqrt(self.splits.variance)) or 1.0

    def synthetic_leaves(self, rows: int) -> np.ndarray:
        return self.splits.leaves(self.grid.draw(rows, np.random.default_rng(0)))

    @cached_property
    def sample(self) -> np.ndarray:
        return self.synthetic_leaves(SYNTHETIC_ROWS)

    @cached_property
    def eigenvalues(self) -> np.ndarray:
        """The terms' largest, as shares of them all."""
        return spectrum(self.splits.matrix(self.sample)).astype(np.float64)

    @property
    def spectrum(self) -> np.ndarray:
        """That of a patient's whole contribution, which repeats the terms for each output."""
        return np.outer(self.context.events / self.context.events.sum(), self.eigenvalues).ravel()

    def step_sizes(self, events: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """(steps, outputs), twice: each step's size, and what is left of it after the later steps."""
        signal = min(self.clip * np.sqrt(len(STRIDES)) / max(sigma, 1e-300), MOST_SIGNAL)
        whole = np.maximum(events, 1) * self.splits.variance
        curvature = np.outer(whole, self.eigenvalues)
        strongest = whole * (self.eigenvalues[0] + ADDITIVE_SHARE * (self.shapes.correlation or 0))
        longest = STEP_VARIANCE * signal / self.clip**2
        sizes = np.minimum(np.divide.outer(STRIDES, np.maximum(strongest, 1e-12)), longest)
        kept, left = np.ones(curvature.shape), np.empty(sizes.shape)
        for step in reversed(range(len(STRIDES))):
            left[step] = sizes[step] * (1 - (1 - kept) @ self.eigenvalues)
            kept *= 1 - sizes[step, :, None] * curvature
        return sizes, left

    def coefficients(self, totals: Sequence[Total]) -> np.ndarray:
        """After as many steps as there are totals of the gradient, and before the slope."""
        coefficients = np.zeros(self.shape)
        for total in totals[: len(STRIDES)]:
            size = self.step_sizes(self.context.events, total.sigma)[0][total.step]
            coefficients += size[:, None, None] * total.values.reshape(self.shape)
        return coefficients

    def emphasis(self, coefficients: np.ndarray, events: np.ndarray, sigma: float) -> np.ndarray:
        """What to multiply coefficients by, which so many events have given."""
        return self._main_effects.emphasis(coefficients, self.step_sizes(events, sigma)[1], events, sigma)

    @cached_property
    def _main_effects(self) -> MainEffects:
        return MainEffects.of(self.splits)

    def spread(self, coefficients: np.ndarray) -> np.ndarray:
        """(outputs,): roughly the standard deviation of the log ratios, the unit of the slope's sum."""
        return np.asarray(np.maximum(self.splits.log_ratios(coefficients, self.sample).std(axis=1), 1e-6))

    def information(self, sums: np.ndarray) -> np.ndarray:
        """(outputs,): the slope's, from its total. Noise must not bring it near zero."""
        return np.asarray(np.maximum(2 * sums[len(sums) // 2 :], self.context.events / 4))

    def slopes(self, sums: np.ndarray, sigma: float, spread: np.ndarray) -> np.ndarray:
        """(outputs,): one step of Newton's method from a slope of one, under a normal prior."""
        score, information = sums[: len(spread)], self.information(sums)
        precision = (information * spread) ** 2 / (information + sigma**2)
        shift = score / (information * spread) * precision / (precision + SLOPE_SD**-2)
        return np.asarray(np.clip(1 + shift, LEAST_SLOPE, MOST_SLOPE))
