"""A fitted model in words and figures, from its file alone: what it does, and what it predicts."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.intake.inputs import Inputs
from federation.models.classifier import Classifier
from federation.models.fitted import FittedModel
from federation.models.survival import SurvivalModel
from federation.report.blocks import Figure
from federation.report.canvas import GREY, INK, Canvas, Pen
from federation.report.curves import PENS, curves_panel
from federation.report.importance import bar_chart
from federation.report.results import Results
from federation.report.rows import on_one_page
from federation.report.wording import listed, percent
from federation.study.dictionary import Study
from federation.study.problems import counted

MAX_BARS, MAX_CURVES = 30, 100


def wording_of(inputs: Inputs) -> Results:
    """The labels and times of a model, where the report has its study's."""
    known = {name: getattr(inputs, name) for name in ("features", "time_unit", "time_scale")}
    study = Study(name="model", sites=(inputs.site,), features={}).model_copy(update=known)
    return Results({"study": study, "sites": {}})


def use_of(model: FittedModel) -> list[str]:
    """What the model predicts, and from which columns."""
    inputs, predicts = model.inputs, "the probability of the outcome"
    if isinstance(model, SurvivalModel):
        end = wording_of(inputs).duration(model.unique_times_[-1])
        predicts = f"{'cumulative incidence' if model.competing else 'survival'} up to {end}"
    columns = f", from {listed(inputs.columns, 12)}" * bool(inputs.columns)
    said = [f"It predicts {predicts}{columns}."]
    said += [f"It takes times in {inputs.time_unit}."] * bool(inputs.time_unit)
    return said + ["A column that a table lacks counts as missing."] * inputs.optional


def predictions_figure(model: FittedModel, X: Any, entry: Any) -> Figure:
    if np.ndim(X) != 2 or not len(X):
        raise InputError("`plot` takes a table of one or more patients, such as X.iloc[[0]].")
    labels = X.index if isinstance(X, pd.DataFrame) else range(len(X))
    names = [label if isinstance(label, str) else f"Row {label}" for label in labels]
    if isinstance(model, Classifier):
        if len(names) > on_one_page(names[:MAX_BARS], 9):
            raise InputError(f"A figure has room for up to {MAX_BARS} patients' risks; pass fewer rows.")
        bars = list(zip(names, model.predict_proba(X)[:, 1].tolist(), strict=True))
        return Figure("predictions", "Predicted risks", partial(bar_chart, bars, "Predicted risk", percent))
    assert isinstance(model, SurvivalModel)
    predict = model.incidence_at if model.competing else model.survival_at
    curves = predict(X, model.unique_times_, entry)
    return Figure("predictions", "Predicted curves", partial(_draw_curves, model, names, curves))


def _draw_curves(model: SurvivalModel, names: list[str], curves: np.ndarray, canvas: Canvas) -> None:
    """Curves that the pens cannot tell apart are grey, under their mean."""
    drawn = list(zip(curves, PENS, strict=False))
    legend = list(zip(names, PENS, strict=False))
    if len(curves) > len(PENS):
        each, mean = Pen(GREY, 0.4), Pen(INK, 1.8)
        shown = curves[:: -(-len(curves) // MAX_CURVES)]
        drawn = [*((curve, each) for curve in shown), (curves.mean(axis=0), mean)]
        legend = [(f"Mean of {counted(len(curves), 'patient')}", mean), (f"{len(shown)} of them", each)]
    times, values = model.unique_times_, [value for curve, _ in drawn for value in (curve.min(), curve.max())]
    panel, _ = curves_panel(canvas, 44, wording_of(model.inputs), (0, times[-1]), values, model.competing)
    for curve, pen in drawn:
        panel.line(times.repeat(2)[1:], curve.repeat(2)[:-1], pen)
    canvas.legend(legend)
