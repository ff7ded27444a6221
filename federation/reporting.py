"""A round's report, as a pure function of results.json."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from federation.errors import InputError
from federation.methods.registry import ANALYSES
from federation.report.blocks import Answer, Block, Heading, Section, Text
from federation.report.changes import gist, outline
from federation.report.model_card import model_card
from federation.report.render import render
from federation.report.results import FORMAT, Results, endpoint_folder
from federation.report.wording import listed


def upgraded(results: Mapping[str, Any]) -> Mapping[str, Any]:
    """The contents of any release's results.json in the present format. The argument is not changed."""
    if results["format"] == FORMAT:
        return results
    if results["format"] != 1:
        raise InputError(
            f"This results.json has format {results['format']}, and this fedsurv reads up to {FORMAT}; "
            "upgrade fedsurv."
        )
    document = deepcopy(dict(results))
    for name, analysis in ANALYSES.items():
        if name in document:
            analysis.upgrade(document)
    return document | {"format": FORMAT, "written_in_format": 1}


def render_report(results: Mapping[str, Any]) -> dict[str, bytes]:
    """report.html, tables/*.csv, figures/*.svg and the card of any models, by relative file name."""
    study = Results(upgraded(results))
    sections = list(sections_of(study))
    files = render(study, sections, list(_secondary_endpoints(study))) | model_card(study, sections)
    shared = {
        key: results[key] for key in ("started", "finished", "unchanged_cohort", "hashes") if key in results
    }
    for endpoint, document in results.get("endpoints", {}).items():
        previous = (results.get("previous") or {}).get("endpoints", {}).get(endpoint)
        own = render_report(document | shared | {"endpoint": endpoint, "previous": previous})
        files |= {endpoint_folder(endpoint) + name: data for name, data in own.items()}
    return files


def _secondary_endpoints(results: Results) -> Iterator[Section]:
    blocks: list[Block] = []
    for endpoint, document in results.document.get("endpoints", {}).items():
        found = (Text(f"{title}: {gist(answer)}") for title, answer in answers(document).items())
        blocks += [Heading(endpoint), *found, Text(f"Its report is {endpoint_folder(endpoint)}report.html.")]
    if blocks:
        caution = Text("No p-value is adjusted for the number of endpoints.")
        names = listed(results.document["endpoints"])
        answer = Answer(
            f"Every analysis also ran for {names}.", ["The findings here are of the primary endpoint."]
        )
        yield Section("Secondary endpoints", [caution, *blocks], answer=answer)


def as_previous(results: Mapping[str, Any]) -> dict[str, Any]:
    """What the next round's results.json holds as `previous`, so that its report can say what changed."""
    study = Results(upgraded(results))
    endpoints = {name: as_previous(document) for name, document in results.get("endpoints", {}).items()}
    return outline(study, list(sections_of(study))) | ({"endpoints": endpoints} if endpoints else {})


def answers(results: Mapping[str, Any]) -> dict[str, Answer]:
    """What each analysis found, as the top of the report says it, by the title of its section."""
    sections = sections_of(Results(upgraded(results)))
    return {section.title: section.answer for section in sections if section.answer}


def accuracy_image(results: Mapping[str, Any]) -> bytes | None:
    """The plot of local against federated accuracy as a PNG, or None when the round has none."""
    from federation.report.drawing import draw

    for section in sections_of(Results(upgraded(results))):
        figure = section.answer and section.answer.figure
        if figure and figure.name.endswith("-accuracy"):
            return draw(figure.drawn(), "png")
    return None


def sections_of(results: Results) -> Iterator[Section]:
    for name, analysis in ANALYSES.items():
        if name in results.document and analysis.section:
            yield analysis.section(results)
