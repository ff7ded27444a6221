"""Turns the sections of a report into its files."""

import base64
import math
from collections.abc import Iterator, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from federation.report import changes, provenance
from federation.report.blocks import Block, Figure, Indented, Section, Sheet, Table
from federation.report.canvas import text_width
from federation.report.results import Results
from federation.report.sheets import write_csv

PAGE, WORDS, NARROWEST, GAP = 63, 9.7, 5.7, 1
"""The widths in report.css, in ems: the page, a column of words, a column of figures, and between them."""


def render(study: Results, analyses: Sequence[Section]) -> dict[str, bytes]:
    """A round's report.html, tables/*.csv and figures/*.svg, by relative file name."""
    return render_page(
        "Federated study report",
        ": ".join(filter(None, [study.study.name, study.document.get("endpoint")])),
        provenance.summary(study),
        _sections(study, analyses),
        [
            *provenance.caveats(study),
            *(text for part in analyses if not part.answer for text in part.caveats),
        ],
    )


def render_page(
    kind: str, title: str, summary: Sequence[str], sections: Sequence[Section], caveats: Sequence[str]
) -> dict[str, bytes]:
    """The files of any report. It opens with the sections' answers."""
    from federation.report.drawing import draw

    blocks = _blocks(sections)
    figures = [block for block in blocks if isinstance(block, Figure)]
    shown = [block for block in blocks if isinstance(block, Table)]
    drawn = {figure.name: draw(figure.canvas, "svg") for figure in figures}
    narrow = {figure.name: draw(figure.narrow, "svg") for figure in figures if figure.narrow}
    page = _template().render(
        kind=kind,
        title=title,
        summary=summary,
        sections=sections,
        caveats=caveats,
        number={id(block): place for alike in (figures, shown) for place, block in enumerate(alike, 1)},
        images=drawn,
        narrow=narrow,
    )
    return {
        "report.html": page.encode(errors="replace"),
        **{f"tables/{sheet.name}.csv": write_csv(sheet) for sheet in _sheets(blocks)},
        **{f"figures/{name}.svg": svg for name, svg in drawn.items()},
    }


def _sections(study: Results, analyses: Sequence[Section]) -> list[Section]:
    return [*analyses, *changes.section(study, analyses), *provenance.sections(study, analyses)]


def _blocks(sections: Sequence[Section]) -> list[Block]:
    """In the order of the page."""
    main = [part.answer.figure for part in sections if part.answer and part.answer.figure]
    return [*main, *(block for part in sections for block in part.blocks)]


def _sheets(blocks: Sequence[Block]) -> Iterator[Sheet]:
    for block in blocks:
        if isinstance(block, Table):
            yield block.sheet or Sheet(block.name, block.header, block.rows)
        elif isinstance(block, Figure) and block.sheet:
            yield block.sheet


def _column_groups(table: Table) -> list[list[int]]:
    """The table's columns, in groups of about equal size that each fit the page and repeat the first."""
    others = range(1, len(table.header))

    def ems(column: int) -> float:
        widths = (text_width(row[column], 1) for row in table.rows[: table.limit])
        return WORDS if column in table.words else GAP + max([NARROWEST, *widths])

    groups = max(1, math.ceil(sum(map(ems, others)) / (PAGE - WORDS)))
    width = max(1, math.ceil(len(others) / groups))
    return [[0, *others[start : start + width]] for start in range(0, max(len(others), 1), width)]


def _css_text(text: str) -> str:
    """A CSS string in which nothing but letters and digits stands for itself."""
    return "'" + "".join(letter if letter.isalnum() else f"\\{ord(letter):x} " for letter in text) + "'"


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("federation.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(id=id, column_groups=_column_groups)
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["inline"] = lambda svg: "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
    environment.filters["css_text"] = _css_text
    environment.tests["indented"] = lambda cell: isinstance(cell, Indented)
    return environment.get_template("report.html.j2")
