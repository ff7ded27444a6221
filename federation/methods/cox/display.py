"""A saved regression as a notebook shows it."""

import numpy as np

from federation.methods.cox.model import SavedCox
from federation.methods.cox.rows import rows_of
from federation.methods.cox.section import MODELS
from federation.models.baseline import Baseline
from federation.report.blocks import Answer
from federation.report.models import wording_of
from federation.report.ratios import Line, ratios_figure
from federation.study.problems import counted


def described(saved: SavedCox) -> Answer:
    """A site's model has no use for the terms whose features the site lacks."""
    model, ratio = "logistic", "odds ratio"
    if isinstance(saved.baseline, Baseline):
        model = "fine_gray" if saved.subdistribution else "cox"
        ratio = "subdistribution " * saved.subdistribution + "hazard ratio"
    design, coefficients = saved.equation.design, np.array(saved.equation.coefficients[0])
    terms = [term for term, names in enumerate(design.terms) if saved.inputs.features.keys() >= set(names)]
    wording, lines = wording_of(saved.inputs), []
    for term in terms:
        for row in rows_of(wording, design, term):
            if row.weights is None or row.is_reference:
                lines.append(Line(row.label, row.written(None)))
            else:
                log_ratio = row.weights @ coefficients[design.spans[term]]
                lines.append(Line.without_interval(row.label, float(np.exp(min(log_ratio, 700)))))
    headline = f"A {MODELS[model]} of {counted(len(terms), 'term')}."
    note = "A model holds no intervals; those are in the study's results."
    return Answer(headline, (), ratios_figure("cox-ratios", ratio, lines, note) if lines else None)
