"""Judging a saved model on new patients."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.evaluation.validation import judge, recalibrate
from federation.files import write_file
from federation.intake.outcome_arrays import unpack_outcome
from federation.models.classifier import Classifier
from federation.models.survival import SurvivalModel
from federation.progress import working
from federation.report.display import Displayed
from federation.report.render import render_page
from federation.report.times import TimeScale
from federation.report.validation import validation_sections
from federation.stats.hazards import Patients
from federation.study.problems import counted
from fedsurv.models import load


class Validation(Displayed):
    """What `validate` found.

    Attributes:
        summary_: a row for each measure and time, with `estimate`, `lower` and `upper`.
    """

    def __init__(
        self,
        model: Any,
        X: Any,
        patients: Patients,
        times: Sequence[float] | None,
        notes: Sequence[str] = (),
        time_unit: str = "",
    ) -> None:
        self._model, self._X, self._patients = model, X, patients
        own = model.inputs.time_unit
        if own and time_unit and own != time_unit:
            raise InputError(f"This model's times are in {own}, not {time_unit}; convert `y` to {own}.")
        scale = TimeScale(own or time_unit, model.inputs.time_scale == "age")
        judgement = judge(model, X, patients, times)
        self._times = [risks.time for risks in judgement.risks if risks.time is not None]
        if isinstance(model, SurvivalModel) and model.competing != patients.competing:
            notes = [*notes, _COMPETING[model.competing]]
        self.sections = validation_sections(judgement, notes, scale)
        measures = [asdict(measure) for measure in judgement.measures]
        table = pd.DataFrame(measures, columns=["name", "time", "estimate", "lower", "upper"])
        self.summary_ = table.rename(columns={"name": "measure"}).astype({"time": float})

    def recalibrated(self) -> Any:
        """The model, recalibrated to these patients.

        Returns:
            A new model that ranks patients as before. Its baseline, or its intercept, is theirs, and its log
            ratios are scaled by their calibration slope, drawn toward 1 if they have few events.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> forest = fedsurv.SurvivalForest(n_estimators=10).fit(X[::2], y[::2])
            >>> fedsurv.validate(forest, X[1::2], y[1::2]).recalibrated().save("ours.npz")
        """
        return recalibrate(self._model, self._X, self._patients, self._times)

    def save(self, folder: str | Path, title: str = "A model on new patients") -> None:
        """Write report.html, tables/ and figures/.

        Args:
            folder: where to write them.
            title: the report's heading.

        Examples:
            >>> import fedsurv
            >>> from sksurv.datasets import load_gbsg2
            >>> X, y = load_gbsg2()
            >>> forest = fedsurv.SurvivalForest(n_estimators=10).fit(X[::2], y[::2])
            >>> fedsurv.validate(forest, X[1::2], y[1::2]).save("validation")
        """
        if (Path(folder) / "results.json").exists():
            raise InputError(
                f"{folder} holds a round's report, which this would replace; give another folder."
            )
        event = self._patients.event
        summary = [counted(len(event), "patient"), counted(int(event.sum()), "event")]
        for name, data in render_page("Validation report", title, summary, self.sections, []).items():
            write_file(Path(folder) / name, data)


_COMPETING = {
    True: "The model allows for competing events, but none were declared here. If they are recorded as "
    "censoring, observed risks are overstated.",
    False: "The model does not allow for competing events, so its risks are expected to be too high here.",
}


@working("judging the model")
def validate(
    model: Any, X: Any, y: Any, times: Sequence[float] | None = None, *, time_unit: str = ""
) -> Validation:
    """Judge a fitted model on patients that it has not seen.

    Args:
        model: any of fedsurv's forests, rule ensembles or regression models, or the file of one.
        X: the patients, in the model's columns.
        y: their outcomes: from `fedsurv.outcome`, as scikit-survival has them, or 0/1.
        times: when to judge risks. By default, near the quartiles of the events' times.
        time_unit: that of `y`, such as "days", with which the report can speak of years and months. A
            round's models know their own.

    Returns:
        Discrimination, calibration and net benefit, with `summary_`, `plot()`, `save(folder)` and
        `recalibrated()`.

    Examples:
        >>> import fedsurv
        >>> from sksurv.datasets import load_gbsg2
        >>> X, y = load_gbsg2()
        >>> forest = fedsurv.SurvivalForest(random_state=0).fit(X[::2], y[::2])
        >>> found = fedsurv.validate(forest, X[1::2], y[1::2], times=[1000])
        >>> found.summary_["measure"].tolist()[:4]
        ['C-index', 'Calibration slope', "Uno's C", 'AUC']
    """
    model = load(model) if isinstance(model, str | Path) else model
    if not isinstance(model, SurvivalModel | Classifier):
        raise InputError(
            'Give one fitted model, such as `fit_forest(...)["north"]` or `fit_cox(...).model_`, or its file.'
        )
    event, time, competing, entry = unpack_outcome(y, X)
    if (time is None) == isinstance(model, SurvivalModel) or (time is None and times is not None):
        needs = "follow-up times in `y`" if isinstance(model, SurvivalModel) else "a 0/1 `y`, and no `times`"
        raise InputError(f"This model needs {needs}.")
    if len(event) != len(X):
        raise InputError("`y` must have an entry for each row of `X`.")
    none = np.zeros(len(event))
    time, rivals, entry = (none if given is None else given for given in (time, competing, entry))
    return Validation(
        model, X, Patients(time, event, rivals > 0, entry, competing is not None), times, time_unit=time_unit
    )
