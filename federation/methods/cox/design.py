"""The terms of a model, and the columns that they become."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from itertools import accumulate, product
from typing import Self

import numpy as np
from pydantic import PositiveFloat, model_validator

from federation.methods.cox.settings import CoxSettings
from federation.protocol.messages import Message
from federation.study.dictionary import Feature, Study

Values = Mapping[str, np.ndarray]
"""Each feature's column, coded like `Cohort.X`."""


class Variable(Message):
    """How one feature enters a model."""

    feature: Feature
    levels: tuple[str, ...] = ()
    """The reference, and then the levels that get a column. Any other counts as missing."""
    knots: tuple[float, ...] = ()
    per: PositiveFloat = 1

    @model_validator(mode="after")
    def _fits_the_feature(self) -> Self:
        if not set(self.levels) <= set(self.feature.levels) or bool(self.levels) != self.feature.is_category:
            raise ValueError("a variable's levels must be its feature's")
        if len(self.knots) in (1, 2) or (np.diff(self.knots) <= 0).any():
            raise ValueError("a spline needs three or more ascending knots")
        return self

    def labels(self, name: str) -> list[str]:
        if self.levels:
            return [f"{name}={level}" for level in self.levels[1:]]
        return [name + "'" * order for order in range(max(1, len(self.knots) - 1))]

    def columns(self, values: np.ndarray) -> list[np.ndarray]:
        """NaN where the value is missing. Splines have Harrell's basis, as in R's `rms::rcs`."""
        if self.levels:
            codes = [self.feature.levels.index(level) for level in self.levels]
            zero = np.where(np.isin(values, codes), 0.0, np.nan)
            return [zero + (values == code) for code in codes[1:]]
        columns = [values]
        if self.knots:
            *inner, before, last = self.knots
            *cubes, late, latest = (np.maximum(values - knot, 0) ** 3 for knot in self.knots)
            columns += [
                (cube - (late * (last - knot) - latest * (before - knot)) / (last - before))
                / (last - inner[0]) ** 2
                for knot, cube in zip(inner, cubes, strict=True)
            ]
        return columns if self.per == 1 else [column / self.per for column in columns]

    def extent(self, *, from_zero: bool) -> float:
        """About how far a column's values can lie from each other, or from zero."""
        low, high = self.feature.range or (0, 1)
        return max(high - low, from_zero * abs(low), from_zero * abs(high)) / self.per


class Design(Message):
    variables: dict[str, Variable]
    terms: tuple[tuple[str, ...], ...]
    """The features of each. An interaction's columns are the products of theirs."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not all(self.terms) or {name for term in self.terms for name in term} != self.variables.keys():
            raise ValueError("the terms must use each variable, and nothing else")
        return self

    @classmethod
    def of(cls, study: Study, settings: CoxSettings, knots: Mapping[str, Sequence[float]]) -> Self:
        terms, variables = settings.factors(study), {}
        for name in dict.fromkeys(name for term in terms for name in term):
            feature, reference = study.features[name], settings.reference.get(name)
            variables[name] = Variable(
                feature=feature,
                levels=tuple(sorted(feature.levels, key=lambda level: level != reference)),
                knots=tuple(knots.get(name, ())),
                per=settings.per.get(name, 1),
            )
        return cls(variables=variables, terms=tuple(terms))

    @cached_property
    def names(self) -> list[str]:
        return [":".join(term) for term in self.terms]

    @cached_property
    def spans(self) -> list[range]:
        """Each term's columns."""
        widths = [math.prod(len(self.variables[name].labels(name)) for name in term) for term in self.terms]
        return [range(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]

    @cached_property
    def size(self) -> int:
        return sum(span.stop - span.start for span in self.spans)

    @cached_property
    def labels(self) -> list[str]:
        return [
            ":".join(parts)
            for term in self.terms
            for parts in product(*(self.variables[name].labels(name) for name in term))
        ]

    @cached_property
    def extents(self) -> np.ndarray:
        """Of each column, from the features' public ranges."""
        extents = [
            math.prod(self.variables[name].extent(from_zero=len(term) > 1) for name in term)
            for term in self.terms
        ]
        return np.repeat(extents, [len(span) for span in self.spans])

    def columns_of(self, terms: Sequence[int]) -> list[int]:
        return [column for term in terms for column in self.spans[term]]

    def term_of(self, column: int) -> int:
        return next(term for term, span in enumerate(self.spans) if column in span)

    def matrix(self, values: Values) -> np.ndarray:
        """(rows, columns), column-major, with NaN wherever a value is missing."""
        coded = {name: variable.columns(values[name]) for name, variable in self.variables.items()}
        columns = [
            reduce(np.multiply, factors)
            for term in self.terms
            for factors in product(*(coded[name] for name in term))
        ]
        return np.reshape(columns, (self.size, len(next(iter(values.values()))))).T

    def keeping(self, held: Mapping[str, np.ndarray]) -> Self:
        """Without the levels that nobody has. `held` has a count for each level of each category."""
        variables = dict(self.variables)
        for name, counts in held.items():
            variable = variables[name]
            levels = tuple(level for level in variable.levels if counts[variable.feature.levels.index(level)])
            variables[name] = variable.model_copy(update={"levels": levels})
        return type(self)(variables=variables, terms=self.terms)
