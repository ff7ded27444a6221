"""A rule ensemble as a notebook shows it."""

from federation.intake.inputs import Inputs
from federation.methods.rules.ensemble import Ensemble
from federation.methods.rules.worksheet import in_words
from federation.report.blocks import Answer
from federation.report.models import wording_of
from federation.report.ratios import Line, ratios_figure
from federation.study.problems import counted


def described(inputs: Inputs, ensemble: Ensemble, ratio: str) -> Answer:
    headline, wording = f"A rule ensemble of {counted(len(ensemble.terms), 'term')}.", wording_of(inputs)
    if not ensemble.terms:
        return Answer(headline, ["It gives everybody the same risk."])
    lines = [
        Line.without_interval(in_words(wording, term), term.row(inputs.features, 0).ratio)
        for term in ensemble.terms
    ]
    note = "The ratios of the terms that apply to a patient multiply. The most important term comes first."
    return Answer(headline, (), ratios_figure("rules-ratios", ratio, lines, note))
