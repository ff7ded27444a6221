"""Figures laid out by hand, in points from the top left corner.

A canvas only collects marks; matplotlib is imported when one is saved. Its axes, tick locators and layout
engines cost far more than the marks do, so a `Panel` draws its own axes. A canvas has a width, and is as
tall as what is drawn on it. Text wraps to the room that it has.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from federation.report.lettering import LINE, left_to_right, text_width, wrapped
from federation.report.wording import short
from federation.stats.time_grid import round_step

WIDTH = 510.0
"""180 mm: a journal's full page width."""
NARROW = 240.0
"""For a telephone's screen."""
GLANCE = 180.0
"""For the row of findings that opens a report, where a figure shows only its essentials."""
KEY = 18.0
"""What a legend's sample takes."""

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
    bold: bool
    angle: float


AXIS, GRID, GUIDE = Pen(MUTED, 0.6), Pen(FAINT, 0.5), Pen(MUTED, 0.7, dashed=True)


class Canvas:
    """From the bottom up: the grid, areas, lines, text. Marks of one style are drawn together."""

    def __init__(self, width: float) -> None:
        self.width = width
        self.narrow, self.glance = width <= NARROW, width <= GLANCE
        self.top = self.bottom = 0.0
        """The ends of what has been drawn so far."""
        self.areas: dict[Fill, list[np.ndarray]] = defaultdict(list)
        self.lines: dict[Pen, list[np.ndarray]] = defaultdict(list)
        self.labels: list[Label] = []

    @property
    def height(self) -> float:
        return self.bottom - self.top + 2

    def line(self, x: ArrayLike, y: ArrayLike, pen: Pen) -> None:
        self.lines[pen].append(self._points(x, y))

    def area(self, x: ArrayLike, y: ArrayLike, fill: Fill) -> None:
        self.areas[fill].append(self._points(x, y))

    def box(self, left: float, top: float, width: float, height: float, fill: Fill) -> None:
        self.area([left, left + width, left + width, left], [top, top, top + height, top + height], fill)

    def text(
        self,
        x: float,
        y: float,
        text: str,
        align: Align = "left",
        *,
        room: float | None = None,
        colour: str = INK,
        bold: bool = False,
        upward: bool = False,
    ) -> float:
        """Wraps within `room`, or the canvas. `y` is the first line's, or with `upward` the last one's.

        Returns the `y` of the line that would follow.
        """
        edge = {"left": self.width - x, "right": x, "center": 2 * min(x, self.width - x)}[align]
        lines = wrapped(text, room or edge, bold=bold) if text else []
        y -= upward * LINE * (len(lines) - 1)
        for line in lines:
            self.labels.append(Label(x, y, left_to_right(line), align, colour, bold, 0))
            self._reach(y - LINE * 0.6, y + LINE * 0.6)
            y += LINE
        return y

    def upright(self, x: float, y: float, text: str, align: Align) -> None:
        """One line that reads from the bottom up."""
        [line], length = wrapped(text, np.inf), text_width(text)
        self.labels.append(Label(x, y, left_to_right(line), align, INK, False, 90))
        top = y - length * {"left": 1, "center": 0.5, "right": 0}[align]
        self._reach(top, top + length)

    def legend(self, entries: Iterable[tuple[str, Pen | Fill | None]]) -> None:
        """Below all that has been drawn, on as many lines as it takes."""
        x, y = 0.0, self.bottom + LINE
        for name, style in entries:
            indent = KEY if style else 0
            if x and x + indent + text_width(name) > self.width:
                x, y = 0, self.bottom + LINE * 0.6
            if isinstance(style, Fill):
                self.box(x + 4, y - 4, 10, 8, style)
            elif style:
                self.line([x + 9] if style.marker else [x, x + 14], y, style)
            self.text(x + indent, y, name)
            x += indent + text_width(name) + 12

    def _points(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        points = np.column_stack(np.broadcast_arrays(np.atleast_1d(x), y)).astype(float).round(2)
        self._reach(np.fmin.reduce(points[:, 1], initial=0), np.fmax.reduce(points[:, 1], initial=0))
        return points

    def _reach(self, top: float, bottom: float) -> None:
        self.top, self.bottom = min(self.top, float(top)), max(self.bottom, float(bottom))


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
        self.canvas.text(self.left, self.top - 12, text, room=self.width + 10, bold=True, upward=True)

    def x_axis(self, title: str, at: Sequence[float], write: Callable[[float], str] = short) -> None:
        """Where the marks' figures would touch, only every second or third mark has one."""
        canvas, places = self.canvas, self.x(at)
        halves = np.array([text_width(write(value)) / 2 for value in at])
        centres = np.clip(places, halves, canvas.width - halves)
        starts, ends = centres - halves, centres + halves
        every = next(step for step in range(1, len(at) + 1) if (starts[step:] >= ends[:-step] + 4).all())
        zero = list(at).index(0) if 0 in at else 0
        canvas.line([self.left, self.left + self.width], self.bottom, AXIS)
        for mark, (value, x, centre) in enumerate(zip(at, places, centres, strict=True)):
            canvas.line(x, [self.bottom, self.bottom + 3], AXIS)
            if (mark - zero) % every == 0:
                canvas.text(centre, self.bottom + 10, write(value), "center", room=np.inf, colour=MUTED)
        canvas.text(self.left + self.width / 2, self.bottom + 22, title, "center")

    def y_axis(self, title: str, at: Sequence[float], write: Callable[[float], str] = short) -> None:
        for value, y in zip(at, self.y(at), strict=True):
            self.canvas.line([self.left, self.left + self.width], y, GRID)
            self.canvas.text(self.left - 5, y, write(value), "right", colour=MUTED)
        figures = max(text_width(write(value)) for value in at)
        self.canvas.upright(max(self.left - figures - 14, 6), self.top + self.height / 2, title, "center")


def ticks(values: Iterable[float], count: int = 5) -> list[float]:
    """Round numbers, in about `count` steps or fewer, whose first and last enclose the values."""
    numbers = list(values)
    low, high = min(numbers), max(numbers)
    step = round_step((high - low) / count or abs(high) / count or 0.01)
    first, last = int(np.floor(low / step + 1e-9)), int(np.ceil(high / step - 1e-9))
    return [float(f"{index * step:.12g}") for index in range(first, max(last, first + 1) + 1)]
