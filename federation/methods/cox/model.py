"""A fitted regression, as it is saved in cox.json and as users call it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError, model_validator

from federation.errors import InputError
from federation.files import write_file
from federation.intake.inputs import Inputs
from federation.methods.cox.design import Design, Values
from federation.models.baseline import Baseline
from federation.models.classifier import Classifier
from federation.models.survival import SurvivalModel
from federation.protocol.messages import Message
from federation.report.display import DisplayedModel

if TYPE_CHECKING:
    from federation.report.blocks import Answer

FILE_NAME = "cox.json"
FORMAT = 1


class Equation(Message):
    """A patient's log ratio is the sum of `coefficient * (column - centre)`. A missing value adds nothing."""

    design: Design
    centre: tuple[float, ...]
    """Each column's mean over the study's patients."""
    coefficients: tuple[tuple[float, ...], ...]
    """Those of the event, and then of any competing event."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not self.coefficients or {len(row) for row in (self.centre, *self.coefficients)} != {
            self.design.size
        }:
            raise ValueError("each column needs a centre and a coefficient")
        return self

    def centred(self, values: Values, rows: int) -> np.ndarray:
        """(rows, columns). A feature that is not among `values` is missing for everybody."""
        given = {name: values.get(name, np.full(rows, np.nan)) for name in self.design.variables}
        return np.asarray(np.nan_to_num(self.design.matrix(given) - self.centre))

    def log_ratios(self, values: Values, rows: int) -> np.ndarray:
        """(rows, causes). BLAS would round a row differently among other rows."""
        return np.asarray(np.einsum("rp,cp->rc", self.centred(values, rows), self.coefficients))


class SavedCox(Message):
    format: int = FORMAT
    model: Literal["cox"] = "cox"
    subdistribution: bool = False
    inputs: Inputs
    equation: Equation
    baseline: Baseline | float
    """For a binary outcome, the intercept."""

    @model_validator(mode="after")
    def _same_features(self) -> Self:
        variables = self.equation.design.variables
        if any(
            name not in variables or variables[name].feature != each
            for name, each in self.inputs.features.items()
        ):
            raise ValueError("each input must be a feature of the model")
        return self

    def as_bytes(self) -> bytes:
        return (self.model_dump_json(indent=1) + "\n").encode()


class Regression(DisplayedModel):
    """What the models of both outcomes share. `X` is a table with the columns that `inputs` names."""

    def __init__(self, saved: SavedCox) -> None:
        self._saved = saved
        self.inputs = saved.inputs

    def __repr__(self) -> str:
        return f"{type(self).__name__}(site={self.inputs.site!r}, terms={self._saved.equation.design.names})"

    def _described(self) -> "Answer":
        from federation.methods.cox.display import described

        return described(self._saved)

    def _log_ratios(self, X: Any) -> np.ndarray:
        matrix = self.inputs.matrix(X)
        return self._saved.equation.log_ratios(
            dict(zip(self.inputs.features, matrix.T, strict=True)), len(matrix)
        )

    def save(self, path: str | Path) -> None:
        write_file(Path(path), self._saved.as_bytes())

    def _with(self, slope: ArrayLike, baseline: Baseline | float) -> Self:
        equation = self._saved.equation
        coefficients = np.resize(slope, (len(equation.coefficients), 1)) * np.array(equation.coefficients)
        scaled = Equation(**dict(equation) | {"coefficients": coefficients.tolist()})
        return type(self)(SavedCox(**dict(self._saved) | {"equation": scaled, "baseline": baseline}))


class CoxModel(Regression, SurvivalModel):
    """Proportional hazards, for each cause or for Fine and Gray's subdistribution."""

    def __init__(self, saved: SavedCox) -> None:
        super().__init__(saved)
        assert isinstance(saved.baseline, Baseline)
        self.baseline, self.subdistribution = saved.baseline, saved.subdistribution

    def log_ratios(self, X: Any) -> np.ndarray:
        return self._log_ratios(X)

    def recalibrated(self, slope: ArrayLike, baseline: Baseline) -> Self:
        return self._with(slope, baseline)


class LogisticModel(Regression, Classifier):
    """For a binary outcome, in scikit-learn's conventions."""

    def __init__(self, saved: SavedCox) -> None:
        super().__init__(saved)
        assert not isinstance(saved.baseline, Baseline)
        self.intercept = saved.baseline

    def decision_function(self, X: Any) -> np.ndarray:
        return np.asarray(self.intercept + self._log_ratios(X)[:, 0])

    def recalibrated(self, slope: float, intercept: float) -> Self:
        return self._with(slope, intercept + slope * self.intercept)


def as_model(saved: SavedCox) -> CoxModel | LogisticModel:
    return CoxModel(saved) if isinstance(saved.baseline, Baseline) else LogisticModel(saved)


def load_cox(path: str | Path, document: dict[str, Any]) -> CoxModel | LogisticModel:
    """From the JSON in the file at `path`."""
    if (version := document.get("format")) != FORMAT:
        raise InputError(f"{path} has format {version}, and this fedsurv reads {FORMAT}; upgrade fedsurv.")
    try:
        return as_model(SavedCox.model_validate(document))
    except ValidationError:
        raise InputError(f"{path} is damaged; run the study again.") from None
