"""The design matrix of a linear model."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import model_validator

from federation.protocol.messages import Float64s, Int64s, Message
from federation.study.dictionary import Feature

NUMBER = -1


class Design(Message):
    """A standardised term for each number, and for each level of a category but its first.

    A missing value takes the mean, and a term that is constant in the fitted rows is zero there. The
    centres and scales are exact moments of those rows: coarsen them before they leave a site.
    """

    column: Int64s
    level: Int64s
    """The level that a term indicates, or `NUMBER`."""
    centre: Float64s
    scale: Float64s

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if (
            not self.column.shape
            == self.level.shape
            == self.centre.shape
            == self.scale.shape
            == (self.column.size,)
        ):
            raise ValueError("each term needs a column, a level, a centre and a scale")
        if (self.scale <= 0).any() or (self.column < 0).any():
            raise ValueError("scales must be positive, and columns not negative")
        return self

    @classmethod
    def fit(cls, X: np.ndarray, features: Mapping[str, Feature]) -> Self:
        """`X` is coded like `Cohort.X`, with a column for each of `features`."""
        terms = [
            (column, level)
            for column, feature in enumerate(features.values())
            for level in (range(1, len(feature.levels)) if feature.is_category else [NUMBER])
        ]
        centre, scale = np.zeros(len(terms)), np.ones(len(terms))
        for term, (column, level) in enumerate(terms):
            values = X[:, column][~np.isnan(X[:, column])]
            values = values if level == NUMBER else values == level
            if len(values):
                centre[term] = values.mean()
                scale[term] = values.std() if values.max() > values.min() else 1.0
        columns, levels = np.reshape(terms, (-1, 2)).T
        return cls(column=columns, level=levels, centre=centre, scale=scale)

    def take(self, terms: np.ndarray) -> Self:
        return type(self)(**{name: values[terms] for name, values in self})

    def apply(self, X: np.ndarray) -> np.ndarray:
        """(rows, terms) float64."""
        values = X[:, self.column]
        Z = (np.where(self.level == NUMBER, values, values == self.level) - self.centre) / self.scale
        Z[np.isnan(values)] = 0.0
        return Z
