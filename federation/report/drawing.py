"""Turns a canvas into SVG or PNG. The same canvas always gives the same bytes."""

import io
import threading
import warnings
from functools import cache
from typing import Any, Literal

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from federation.report.canvas import GRID, WHITE, Canvas
from federation.report.lettering import FONT_SIZE

PNG_DPI = 130

_LATIN = ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"]
_EAST_ASIAN = ["Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS"]

_STYLE: Any = {
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "font.family": "sans-serif",
    "font.sans-serif": _LATIN,
    "svg.fonttype": "none",
    "svg.hashsalt": "fedsurv",
    "text.parse_math": False,
    "text.usetex": False,
}
_STYLE_LOCK = threading.Lock()
"""matplotlib reads these settings from a global, and shares its font cache between threads."""


def draw(canvas: Canvas, kind: Literal["svg", "png"]) -> bytes:
    return _saved(_figure(canvas, ["sans-serif"]) if kind == "svg" else as_figure(canvas), kind)


def as_figure(canvas: Canvas) -> Figure:
    """In this machine's fonts, so that `savefig` can write any format."""
    return _figure(canvas, _installed_fonts())


class _NotebookFigure(Figure):
    def _repr_svg_(self) -> str:
        """A notebook shows a plain figure only once pyplot has been used."""
        return _saved(self, "svg").decode()


def _saved(figure: Figure, kind: Literal["svg", "png"]) -> bytes:
    output = io.BytesIO()
    with _STYLE_LOCK, rc_context(_STYLE), warnings.catch_warnings():
        # An SVG holds text, which the reader's own fonts draw.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        if kind == "svg":
            FigureCanvasSVG(figure).print_svg(
                output, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
            )
        else:
            FigureCanvasAgg(figure).print_png(output, metadata={"Software": None})
    return output.getvalue()


@cache
def _installed_fonts() -> list[str]:
    """A letter that one lacks is taken from the next."""
    installed = get_font_names()
    return [name for name in (*_LATIN, *_EAST_ASIAN) if name in installed]


def _figure(canvas: Canvas, fonts: list[str]) -> Figure:
    with _STYLE_LOCK, rc_context(_STYLE):
        figure = _NotebookFigure((canvas.width / 72, canvas.height / 72), dpi=PNG_DPI, facecolor=WHITE)
        _add_marks(figure, canvas, fonts)
    return figure


def _add_marks(figure: Figure, canvas: Canvas, fonts: list[str]) -> None:
    inside = Affine2D().translate(0, 1 - canvas.top).scale(1 / canvas.width, -1 / canvas.height)
    page = inside.translate(0, 1) + figure.transFigure
    for fill, outlines in canvas.areas.items():
        path = Path.make_compound_path(*map(Path, outlines))
        figure.add_artist(
            PathPatch(path, transform=page, facecolor=fill.colour, alpha=fill.opacity, lw=0, zorder=2)
        )
    gap = np.full((1, 2), np.nan)
    for pen, lines in sorted(canvas.lines.items(), key=lambda item: (bool(item[0].marker), item[0].width)):
        x, y = np.concatenate([part for line in lines for part in (line, gap)]).T
        line = Line2D(
            x,
            y,
            transform=page,
            color=pen.colour,
            linewidth=pen.width,
            linestyle="none" if pen.marker else "--" if pen.dashed else "-",
            zorder=1 if pen == GRID else 3,
            solid_capstyle="butt",
            marker=pen.marker,
            markersize=pen.width,
            markerfacecolor=WHITE if pen.hollow else pen.colour,
            markeredgewidth=0.9 if pen.hollow else 0,
        )
        figure.add_artist(line)
    for label in canvas.labels:
        drop = 0.33 * FONT_SIZE
        text = Text(
            round(label.x + drop * np.sin(np.radians(label.angle)), 2),
            round(label.y + drop * np.cos(np.radians(label.angle)), 2),
            label.text,
            transform=page,
            color=label.colour,
            fontfamily=fonts,
            fontsize=FONT_SIZE,
            fontweight="bold" if label.bold else "normal",
            horizontalalignment=label.align,
            verticalalignment="baseline",
            rotation=label.angle,
            rotation_mode="anchor",
            zorder=4,
        )
        figure.add_artist(text)
