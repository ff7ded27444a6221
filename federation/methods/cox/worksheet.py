"""The consortium's regression printed in full, so that a reader can work out a risk by hand."""

from collections.abc import Iterator
from itertools import product

from federation.methods.cox.design import Variable
from federation.methods.cox.model import FILE_NAME, SavedCox
from federation.methods.cox.rows import TIMES
from federation.models.baseline import Baseline
from federation.report.blocks import Block, Heading, Sheet, Table, Text
from federation.report.by_hand import from_score_to_risk
from federation.report.results import Results
from federation.report.wording import short, significant

MINUS = " \N{MINUS SIGN} "


def worksheet(results: Results, saved: SavedCox, model: str) -> Iterator[Block]:
    equation, design, baseline = saved.equation, saved.equation.design, saved.baseline
    start = "" if isinstance(baseline, Baseline) else f", plus {significant(baseline)}"
    yield Heading(f"Working out a risk by hand with the {model}")
    yield Text(
        f"This is the model in {FILE_NAME}. Each row of the table gives the patient (value{MINUS}mean){TIMES}"
        f"coefficient points, or none if the value is missing. The score is the sum of the points{start}."
    )
    columns = {name: _columns(results.label(name), variable) for name, variable in design.variables.items()}
    names = [TIMES.join(parts) for term in design.terms for parts in product(*map(columns.__getitem__, term))]
    figures = list(zip(equation.centre, *equation.coefficients, strict=True))
    notes = ["A statement in square brackets counts as 1 if it is true, and 0 if not."] * any(
        variable.levels for variable in design.variables.values()
    )
    notes += [_spline(results.label(name), each) for name, each in design.variables.items() if each.knots]
    causes = len(equation.coefficients)
    yield Table(
        "cox-model",
        "The terms of the score",
        ["Value", "Mean", *["Coefficient", "Coefficient for the competing event"][:causes]],
        [[name, *map(significant, row)] for name, row in zip(names, figures, strict=True)],
        " ".join(notes),
        limit=len(names),
        sheet=Sheet(
            "cox-model",
            ["column", "mean", *["coef", "competing_coef"][:causes]],
            [(label, *row) for label, row in zip(design.labels, figures, strict=True)],
        ),
    )
    yield from from_score_to_risk(results, "cox", baseline if isinstance(baseline, Baseline) else None)


def _columns(label: str, variable: Variable) -> list[str]:
    if variable.levels:
        return [f"[{label} is {level}]" for level in variable.levels[1:]]
    names = [label, *(f"Curve {number} of {label}" for number in range(1, len(variable.knots) - 1))]
    return [name + f" / {short(variable.per)}" * (variable.per != 1) for name in names]


def _spline(label: str, variable: Variable) -> str:
    """Harrell's basis, as in `Variable.columns`."""
    *inner, before, last = variable.knots
    curves = (
        f"curve {number} is (c({short(knot)}){MINUS}{significant((last - knot) / (last - before))} "
        f"c({short(before)}) + {significant((before - knot) / (last - before))} c({short(last)})) / "
        f"{significant((last - inner[0]) ** 2)}"
        for number, knot in enumerate(inner, 1)
    )
    return (
        f"For {label}, let c(k) be the cube of the amount by which it exceeds k, or 0 if it does not; "
        f"then {', and '.join(curves)}."
    )
