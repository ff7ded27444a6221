"""Figures laid out by hand, in points from the top left corner.

A canvas only collects marks; matplotlib is imported when one is saved. Its axes, tick locators and layout
engines cost far more than the marks do, so a `Panel` draws its own axes.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from federation.report.wording import short
from federation.stats.time_grid import round_step

WIDTH = 510.0
"""180 mm: a journal's full page width."""
NARROW = 250.0
"""The width of a telephone's screen."""
FONT_SIZE = 8.0

INK, MUTED, FAINT, WHITE = "#1b1f24", "#5f6873", "#e2e5e9", "#ffffff"
BLUE, ORANGE, GREY = "#0b63a6", "#c8570a", "#9aa2ab"
PALETTE = (BLUE, ORANGE, "#00875f", "#b8609a", "#4fa8dc", "#c99400")
"""After Okabe and Ito: distinct to colour-blind readers."""

Align = Literal["left", "center", "right"]
Limits = tuple[float, float]


@dataclass(frozen=True)
class Pen:
    """A line, or with `marker` a set of points that are `width` across."""

    colour: str = INK
    width: float = 1.0
    dashed: bool = False
    marker: str = ""
    hollow: bool = False


@dataclass(frozen=True)
class Fill:
    colour: str
    opacity: float = 1.0


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    """The middle of a lower-case letter."""
    text: str
    align: Align
    colour: str
    size: float
    bold: bool
    angle: float


AXIS, GRID, GUIDE = Pen(MUTED, 0.6), Pen(FAINT, 0.5), Pen(MUTED, 0.7, dashed=True)


class Canvas:
    """From the bottom up: the grid, areas, lines, text. Marks of one style are drawn together."""

    def __init__(self, height: float, width: float = WIDTH) -> None:
        self.height, self.width = height, width
        self.areas: dict[Fill, list[np.ndarray]] = defaultdict(list)
        self.lines: dict[Pen, list[np.ndarray]] = defaultdict(list)
        self.labels: list[Label] = []

    def line(self, x: ArrayLike, y: ArrayLike, pen: Pen) -> None:
        self.lines[pen].append(_points(x, y))

    def area(self, x: ArrayLike, y: ArrayLike, fill: Fill) -> None:
        self.areas[fill].append(_points(x, y))

    def box(self, left: float, top: float, width: float, height: float, fill: Fill) -> None:
        self.area([left, left + width, left + width, left], [top, top, top + height, top + height], fill)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        align: Align = "left",
        *,
        room: float = WIDTH,
        colour: str = INK,
        size: float = FONT_SIZE,
        bold: bool = False,
        angle: float = 0,
    ) -> None:
        """Text that is longer than `room` loses its middle."""
        self.labels.append(Label(x, y, _fitted(text, room, size), align, colour, size, bold, angle))

    def legend(
        self, x: float, y: float, entries: Iterable[tuple[str, Pen | Fill]], room: float = 150
    ) -> None:
        for name, style in entries:
            if isinstance(style, Fill):
                self.box(x + 4, y - 4, 10, 8, style)
            else:
                self.line([x + 9] if style.marker else [x, x + 14], y, style)
            self.text(x + 18, y, name, room=room)
            x += 30 + min(text_width(name), room)


@dataclass(frozen=True)
class Panel:
    """A rectangle of a canvas with its own scales. Values past the limits are drawn at the limits."""

    canvas: Canvas
    left: float
    top: float
    width: float
    height: float
    x_limits: Limits
    y_limits: Limits = (0.0, 1.0)

    @property
    def bottom(self) -> float:
        return self.top + self.height

    def x(self, values: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(values, float), self.x_limits, (self.left, self.left + self.width))

    def y(self, values: ArrayLike) -> np.ndarray:
        return np.interp(np.asarray(values, float), self.y_limits, (self.bottom, self.top))

    def line(self, x: ArrayLike, y: ArrayLike, pen: Pen) -> None:
        self.canvas.line(self.x(x), self.y(y), pen)

    def band(self, x: Sequence[float], lower: Sequence[float], upper: Sequence[float], fill: Fill) -> None:
        self.canvas.area(self.x([*x, *x[::-1]]), self.y([*lower, *upper[::-1]]), fill)

    def title(self, text: str) -> None:
        self.canvas.text(self.left, self.top - 10, text, room=self.width, bold=True)

    def x_axis(
        self, title: str, at: Sequence[float], write: Callable[[float], str] = short, *, grid: bool = False
    ) -> None:
        canvas = self.canvas
        canvas.line([self.left, self.left + self.width], self.bottom, AXIS)
        for value, x in zip(at, self.x(at), strict=True):
            if grid:
                canvas.line(x, [self.top, self.bottom], GRID)
            canvas.line(x, [self.bottom, self.bottom + 3], AXIS)
            canvas.text(x, self.bottom + 10, write(value), "center", colour=MUTED)
        canvas.text(self.left + self.width / 2, self.bottom + 23, title, "center", room=self.width + 30)

    def y_axis(self, title: str, at: Sequence[float], write: Callable[[float], str] = short) -> None:
        for value, y in zip(at, self.y(at), strict=True):
            self.canvas.line([self.left, self.left + self.width], y, GRID)
            self.canvas.text(self.left - 5, y, write(value), "right", colour=MUTED)
        self.canvas.text(self.left - 36, self.top + self.height / 2, title, "center", angle=90)


def ticks(values: Iterable[float], count: int = 5) -> list[float]:
    """Round numbers, in about `count` steps or fewer, whose first and last enclose the values."""
    numbers = list(values)
    low, high = min(numbers), max(numbers)
    step = round_step((high - low) / count or abs(high) / count or 0.01)
    first, last = int(np.floor(low / step + 1e-9)), int(np.ceil(high / step - 1e-9))
    return [float(f"{index * step:.12g}") for index in range(first, max(last, first + 1) + 1)]


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """An estimate, since the reader's machine chooses the font."""
    return size * sum(map(_letter_width, text))


def _letter_width(letter: str) -> float:
    if letter in "MWmw@%" or unicodedata.east_asian_width(letter) in "WF":
        return 1.0
    return 0.3 if letter in " ijlft.,:;'()" else 0.72 if letter.isupper() else 0.56


def _fitted(text: str, room: float, size: float) -> str:
    # Control characters are not allowed in XML, and a line break would run into the next label.
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    if text_width(text, size) <= room:
        return text
    half = (room / size - 1) / 2
    head, tail = (
        sum(width <= half for width in accumulate(map(_letter_width, letters)))
        for letters in (text, reversed(text))
    )
    return f"{text[:head]}\N{HORIZONTAL ELLIPSIS}{text[len(text) - tail :]}"


def _points(x: ArrayLike, y: ArrayLike) -> np.ndarray:
    return np.column_stack(np.broadcast_arrays(np.atleast_1d(x), y)).astype(float).round(2)
