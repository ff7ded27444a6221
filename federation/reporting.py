"""A round's report, as a pure function of results.json."""

from collections.abc import Iterator, Mapping
from typing import Any

from federation.methods.registry import ANALYSES
from federation.report.blocks import Section
from federation.report.render import render
from federation.report.results import Results


def render_report(results: Mapping[str, Any]) -> dict[str, bytes]:
    """report.html, tables/*.csv and figures/*.svg, by relative file name."""
    study = Results(results)
    return render(study, list(_sections(study)))


def accuracy_image(results: Mapping[str, Any]) -> bytes | None:
    """The plot of local against federated accuracy as a PNG, or None when the round has none."""
    from federation.report.drawing import draw

    for section in _sections(Results(results)):
        figure = section.answer and section.answer.figure
        if figure and figure.name.endswith("-accuracy"):
            return draw(figure.canvas, "png")
    return None


def _sections(results: Results) -> Iterator[Section]:
    for name, analysis in ANALYSES.items():
        if name in results.document and analysis.section:
            yield analysis.section(results)
