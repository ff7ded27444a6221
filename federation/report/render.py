"""Turns the sections of a report into its files."""

import base64
import math
from collections.abc import Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from federation.report import provenance
from federation.report.blocks import Block, Figure, Indented, Section, Sheet, Table
from federation.report.canvas import WIDTH, text_width
from federation.report.results import Results
from federation.report.sheets import write_csv

PAGE, WORDS, NARROWEST, GAP = 63, 9.7, 5.7, 1
"""The widths in report.css, in ems: the page, a column of words, a column of figures, and between them."""


def render(study: Results, analyses: Sequence[Section]) -> dict[str, bytes]:
    """report.html, tables/*.csv and figures/*.svg, by relative file name."""
    from federation.report.drawing import draw

    opening = _opening(analyses)
    sections = [*analyses, *provenance.sections(study, analyses)]
    contents = [(section.title, _blocks(section, opening)) for section in sections]
    blocks = [*filter(None, [opening]), *(block for _, part in contents for block in part)]
    figures = [block for block in blocks if isinstance(block, Figure)]
    tables = [block for block in blocks if isinstance(block, Table)]

    drawn = {figure.name: draw(figure.canvas, "svg") for figure in figures}
    sheets = [table.sheet or Sheet(table.name, table.header, table.rows) for table in tables]
    sheets += [figure.sheet for figure in figures if figure.sheet]
    page = _template().render(
        study=study.study.name,
        summary=provenance.summary(study),
        answers=[section.answer for section in analyses if section.answer],
        caveats=[*provenance.caveats(study), *(caveat for section in analyses for caveat in section.caveats)],
        opening=opening,
        contents=contents,
        number={id(block): place for kind in (figures, tables) for place, block in enumerate(kind, 1)},
        images={name: base64.b64encode(svg).decode() for name, svg in drawn.items()},
    )
    return {
        "report.html": page.encode(errors="replace"),
        **{f"tables/{sheet.name}.csv": write_csv(sheet) for sheet in sheets},
        **{f"figures/{name}.svg": svg for name, svg in drawn.items()},
    }


def _opening(sections: Sequence[Section]) -> Figure | None:
    return next((part.answer.figure for part in sections if part.answer and part.answer.figure), None)


def _blocks(section: Section, opening: Figure | None) -> list[Block]:
    figure = section.answer and section.answer.figure
    return [figure, *section.blocks] if figure and figure is not opening else list(section.blocks)


def _column_groups(table: Table) -> list[list[int]]:
    """The table's columns, in groups of about equal size that each fit the page and repeat the first."""
    others = range(1, len(table.header))

    def ems(column: int) -> float:
        widths = (text_width(row[column], 1) for row in table.rows[: table.limit])
        return WORDS if column in table.words else GAP + max([NARROWEST, *widths])

    groups = max(1, math.ceil(sum(map(ems, others)) / (PAGE - WORDS)))
    width = max(1, math.ceil(len(others) / groups))
    return [[0, *others[start : start + width]] for start in range(0, max(len(others), 1), width)]


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("federation.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(id=id, column_groups=_column_groups, figure_width=WIDTH)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.tests["indented"] = lambda cell: isinstance(cell, Indented)
    return environment.get_template("report.html.j2")
