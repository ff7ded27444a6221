"""The layout of every figure that has a row for each site, feature or group.

On a page, a row is its label, its marks and its value side by side. Where that leaves too little room, the
label and value stand above the marks. Either way a long label wraps, and its row grows.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from federation.report.blocks import Indented
from federation.report.canvas import KEY, Canvas, Limits, Panel, Pen
from federation.report.lettering import LINE, text_width, wrapped

LABELS = 165.0
"""The most that labels take of a page's width."""
TALLEST = 560.0
"""What an A4 page leaves for rows, beside an axis and a caption."""
GAP, INDENT, SPACE = 14.0, 9.0, 3.0


@dataclass(frozen=True)
class Row:
    label: str
    """May be `Indented`."""
    value: str = ""
    marks: float = 9.0
    """The height of the row's marks, which is zero in a heading."""
    bold: bool = False
    key: Pen | None = None
    """A sample of the line that the label names."""

    @property
    def indent(self) -> float:
        return KEY if self.key else INDENT * isinstance(self.label, Indented)


class Rows:
    """Marks belong between `left` and `right`. Once placed, each row's are centred on one of `middles`."""

    def __init__(self, canvas: Canvas, rows: Sequence[Row], labels: float = LABELS) -> None:
        self.canvas, self.rows = canvas, rows
        self.room, self.left, self.right = canvas.width, GAP, canvas.width - GAP
        self.middles: list[float] = []
        self.top = self.bottom = 0.0
        if not canvas.narrow:
            widths = (row.indent + text_width(row.label, bold=row.bold) + 1 for row in rows)
            self.room = min(max(widths, default=0), labels)
            self.left += self.room
            self.right -= max((text_width(row.value, bold=row.bold) for row in rows), default=0)

    def place(self, top: float) -> None:
        """Writes the labels and values."""
        canvas, y = self.canvas, top
        for row in self.rows:
            room = self.room - row.indent
            lines = wrapped(row.label, room, bold=row.bold)
            if canvas.narrow:
                crowded = row.value and text_width(f"{lines[-1]}   {row.value}", bold=row.bold) > room
                words = LINE * (len(lines) + bool(crowded))
                first, value = y + LINE / 2, y + words - LINE / 2
                middle, height = y + words + row.marks / 2, words + row.marks + SPACE + 2 * bool(row.marks)
            else:
                height = max(LINE * len(lines), row.marks) + SPACE
                middle = value = y + height / 2
                first = middle - LINE * (len(lines) - 1) / 2
            if row.key:
                canvas.line([0, KEY - 4], first, row.key)
            canvas.text(row.indent, first, row.label, room=room, bold=row.bold)
            canvas.text(canvas.width, value, row.value, "right", bold=row.bold)
            self.middles.append(middle)
            y += height
        self.top, self.bottom = top, y

    def panel(self, limits: Limits, span: Limits | None = None) -> Panel:
        """Over all the rows, from `left` to `right` or across `span`."""
        left, right = span or (self.left, self.right)
        return Panel(self.canvas, left, self.top, right - left, self.bottom - self.top, limits)

    def rule(self, panel: Panel, at: Iterable[float], pen: Pen) -> None:
        """Upright lines, which pass behind marks and never through text."""
        spans = [[self.top, self.bottom]]
        if self.canvas.narrow:
            pairs = zip(self.rows, self.middles, strict=True)
            spans = [[y - row.marks / 2, y + row.marks / 2] for row, y in pairs if row.marks]
        for x in panel.x(list(at)):
            for span in spans:
                self.canvas.line(x, span, pen)


def on_one_page(labels: Iterable[str], marks: float, room: float = LABELS, height: float = TALLEST) -> int:
    """How many of the first rows a figure can hold and still be printed at its full size."""
    heights = (max(LINE * len(wrapped(label, room - INDENT)), marks) + SPACE for label in labels)
    return sum(bottom <= height for bottom in accumulate(heights))
