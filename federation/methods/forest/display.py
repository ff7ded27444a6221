"""A forest as a notebook shows it."""

from collections.abc import Mapping

from federation.intake.inputs import Inputs
from federation.methods.forest.section import MODEL
from federation.report.blocks import Answer
from federation.report.importance import importance_figure
from federation.report.models import wording_of
from federation.report.wording import percent, sites_named
from federation.study.problems import counted


def described(inputs: Inputs, trees: Mapping[str, int], importance: Mapping[str, float]) -> Answer:
    headline = f"A {MODEL} of {counted(sum(trees.values()), 'tree')}"
    headline += f", grown at {sites_named(trees)}." if trees.keys() - {inputs.site} else "."
    if not importance:
        return Answer(headline, ["It gives everybody the same risk."])
    note = (
        "A feature's importance is its splits' share of the variation in the trees' predictions. Even a "
        "useless feature gets some, and numbers more than categories, so it is no measure of accuracy."
    )
    measure, wording = "Share of importance", wording_of(inputs)
    return Answer(
        headline, (), importance_figure("forest", MODEL, importance, measure, note, percent, wording)
    )
