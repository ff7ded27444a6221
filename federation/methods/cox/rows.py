"""The lines of the table of ratios and of its forest plot, as a reader wants them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from federation.methods.cox.design import Design, Variable
from federation.methods.cox.results import Estimates, Ratio
from federation.report.blocks import Indented
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, interval, short
from federation.study.units import DAYS

TIMES = " \N{MULTIPLICATION SIGN} "


@dataclass(frozen=True)
class Row:
    term: str
    label: str
    """`Indented` under its term's heading, if the term has several rows."""
    columns: list[str]
    """The labels of all the term's columns."""
    weights: np.ndarray | None = None
    """The row's log ratio as a sum of their coefficients. None in a heading, and zeros in a reference."""
    level: str = ""
    """As `Counts.levels` names it."""

    @property
    def is_reference(self) -> bool:
        return self.weights is not None and not self.weights.any()

    def ratio(self, estimates: Estimates | None) -> Ratio | None:
        if self.weights is None or self.is_reference or not estimates:
            return None
        if not estimates.ratios.keys() >= set(self.columns):
            return None
        if np.count_nonzero(self.weights) == 1 == self.weights.sum():
            return estimates.ratios[self.columns[self.weights.argmax()]]
        coefficients, covariance = estimates.part(self.columns)
        return Ratio.of(self.weights @ coefficients, np.sqrt(self.weights @ covariance @ self.weights))

    def written(self, estimates: Estimates | None) -> str:
        if self.weights is None or self.is_reference:
            return "1 (reference)" if self.is_reference else ""
        return written(self.ratio(estimates))


def rows_of(results: Results, design: Design, term: int) -> Iterator[Row]:
    """A category has a row for each level, and a spline one for each knot, against the middle one."""
    name, span = design.names[term], design.spans[term]
    columns, units = design.labels[span.start : span.stop], np.eye(len(span))
    if name not in design.variables:
        yield Row(name, term_label(results, design, term), columns, units[0] if len(span) == 1 else None)
        parts = product(*(_parts(results, design, feature) for feature in design.terms[term]))
        for words, weights in zip(parts, units, strict=True) if len(span) > 1 else ():
            yield Row(name, Indented(TIMES.join(words)), columns, weights)
        return
    variable = design.variables[name]
    if not (variable.levels or variable.knots):
        yield Row(name, f"{results.label(name, unit=False)}, per {step(variable)}", columns, units[0])
        return
    yield Row(name, results.label(name), columns)
    for level, weights in zip(variable.levels, [np.zeros(len(span)), *units], strict=False):
        yield Row(name, Indented(level), columns, weights, f"{name}={level}")
    if variable.knots:
        basis = np.column_stack(variable.columns(np.array(variable.knots)))
        for knot, weights in zip(variable.knots, basis - basis[(len(basis) - 1) // 2], strict=True):
            yield Row(name, Indented(short(knot)), columns, weights)


def step(variable: Variable) -> str:
    """The increase in a number to which its ratio refers."""
    unit = variable.feature.unit
    if variable.per == 1 and (not unit or unit in DAYS):
        return unit.removesuffix("s") or "unit"
    return f"{short(variable.per)} {unit or 'units'}"


def _parts(results: Results, design: Design, name: str) -> list[str]:
    """What tells a feature's columns apart, under a heading that names it."""
    variable = design.variables[name]
    return list(variable.levels[1:]) or variable.labels(results.label(name, unit=False))


def term_label(results: Results, design: Design, term: int) -> str:
    return TIMES.join(results.label(name, unit=False) for name in design.terms[term])


def written(ratio: Ratio | None) -> str:
    """With two decimals, or as many as it takes to tell the interval's ends from the estimate."""
    if ratio is None:
        return NO_FIGURE
    if ratio.upper >= 1e4:
        return f"{ratio.hr:.3g} ({ratio.lower:.3g} to {ratio.upper:.3g})"
    digits = int(np.clip(-np.floor(np.log10(max(ratio.hr - ratio.lower, 1e-9))), 2, 6))
    return interval(ratio.hr, ratio.lower, ratio.upper, digits)
