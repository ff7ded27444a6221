"""Turns the sections of a report into its files."""

import base64
from collections.abc import Iterator, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from federation.report import changes, provenance
from federation.report.blocks import Block, Figure, Indented, Section, Sheet, Table
from federation.report.canvas import GLANCE, NARROW
from federation.report.columns import column_groups, least_width, on_a_telephone
from federation.report.lettering import left_to_right
from federation.report.results import Results
from federation.report.sheets import write_csv


def render(study: Results, analyses: Sequence[Section], endpoints: Sequence[Section]) -> dict[str, bytes]:
    """A round's report.html, tables/*.csv and figures/*.svg, by relative file name."""
    return render_page(
        "Federated study report",
        ": ".join(filter(None, [study.study.name, study.document.get("endpoint")])),
        provenance.summary(study),
        [*analyses, *endpoints, *changes.section(study, analyses), *provenance.sections(study, analyses)],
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
    drawn = {figure.name: draw(figure.drawn(), "svg") for figure in figures}
    page = _template().render(
        kind=kind,
        title=title,
        summary=summary,
        sections=sections,
        caveats=caveats,
        number={id(block): place for alike in (figures, shown) for place, block in enumerate(alike, 1)},
        images=drawn,
        narrow=lambda figure: draw(figure.drawn(NARROW), "svg"),
        glance=lambda figure: draw(figure.drawn(GLANCE), "svg"),
    )
    return {
        "report.html": page.encode(errors="replace"),
        **{f"tables/{sheet.name}.csv": write_csv(sheet) for sheet in _sheets(blocks)},
        **{f"figures/{name}.svg": svg for name, svg in drawn.items()},
    }


def _blocks(sections: Sequence[Section]) -> list[Block]:
    """In the order of the page."""
    main = [part.answer.figure for part in sections if part.answer and part.answer.figure]
    return [*main, *(block for part in sections for block in (*part.blocks, *part.model))]


def _sheets(blocks: Sequence[Block]) -> Iterator[Sheet]:
    for block in blocks:
        if isinstance(block, Table):
            yield block.sheet or Sheet(block.name, block.header, block.rows)
        elif isinstance(block, Figure) and block.sheet:
            yield block.sheet


def _css_text(text: str) -> str:
    """A CSS string in which nothing but letters and digits stands for itself."""
    return (
        "'"
        + "".join(letter if letter.isalnum() else f"\\{ord(letter):x} " for letter in left_to_right(text))
        + "'"
    )


def inline(svg: bytes) -> str:
    """An image's `src`."""
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _in_order(value: object) -> object:
    """What a macro returns is markup, and has been through here already."""
    return left_to_right(value) if isinstance(value, str) and not hasattr(value, "__html__") else value


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("federation.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_in_order,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        id=id, column_groups=column_groups, least_width=least_width, on_a_telephone=on_a_telephone
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["inline"] = inline
    environment.filters["css_text"] = _css_text
    environment.tests["indented"] = lambda cell: isinstance(cell, Indented)
    return environment.get_template("report.html.j2")
