"""The forest plot of ratios."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from federation.report.blocks import Figure, Indented
from federation.report.canvas import AXIS, BLUE, GREY, GRID, Canvas, Pen
from federation.report.estimates import Estimate
from federation.report.forest_plot import NO_EFFECT, whisker
from federation.report.rows import Row, Rows, on_one_page
from federation.report.wording import fixed, short

ADJUSTED, UNADJUSTED = Pen(BLUE, 4.6, marker="s"), Pen(GREY, 4, marker="o", hollow=True)
PAIR, LABELS = 13, 200
"""In points: the height of an adjusted and an unadjusted interval, and the room for labels."""
MAX_LINES, AT_A_GLANCE = 40, 8
_WIDEST = 1000
"""The axis ends at this ratio and its inverse. A longer interval ends in an arrow."""


@dataclass(frozen=True)
class Line:
    label: str
    text: str = ""
    ratio: Estimate | None = None
    unadjusted: Estimate | None = None

    @classmethod
    def without_interval(cls, label: str, ratio: float) -> Self:
        """With two decimals, or enough for two digits of its distance from one."""
        digits = min(max(1 - math.floor(math.log10(abs(ratio - 1) or 1)), 2), 6)
        text = fixed(ratio, digits) if 0.01 <= ratio < 1e4 else f"{ratio:.3g}"
        return cls(label, text, Estimate(ratio, ratio, ratio))


def ratios_figure(name: str, ratio: str, lines: Sequence[Line], note: str, caption: str = "") -> Figure:
    """Of as many lines as fit on a page. `ratio` is what they are, such as "hazard ratio"."""
    paired = any(line.unadjusted for line in lines)
    shown = on_one_page((line.label for line in lines[:MAX_LINES]), PAIR if paired else 8, LABELS)
    note += f" Shown are the first {shown} of {len(lines):,} rows." * (shown < len(lines))
    title = ratio.capitalize()
    return Figure(name, caption or f"{title}s", partial(_draw, lines[:shown], title), note)


def _draw(lines: Sequence[Line], title: str, canvas: Canvas) -> None:
    """At a glance, it has the adjusted ratios of the first few terms."""
    if canvas.glance:
        ends = [end for end, line in enumerate([*lines, Line("")]) if not isinstance(line.label, Indented)]
        lines = lines[: max([ends[1], *(end for end in ends if end <= AT_A_GLANCE)])]
    paired = not canvas.glance and any(line.unadjusted for line in lines)
    marks = _marks([each for line in lines for each in (line.ratio, paired and line.unadjusted) if each])
    rows = Rows(
        canvas,
        [Row(line.label, line.text, (PAIR if paired else 8) * bool(line.ratio)) for line in lines],
        LABELS,
    )
    rows.place(0)
    panel = rows.panel((marks[0], marks[-1]))
    panel.x_axis(title, marks, lambda mark: short(math.exp(mark)))
    rows.rule(panel, marks, GRID)
    rows.rule(panel, [0], NO_EFFECT)
    if not canvas.narrow:
        intervals = any(line.ratio and line.ratio.lower < line.ratio.upper for line in lines)
        heading = ("Adjusted" if paired else "Ratio") + " (95% interval)" * intervals
        canvas.text(canvas.width, -8, heading, "right", bold=True)
        canvas.line([0, canvas.width], 0, AXIS)
    for y, line in zip(rows.middles, lines, strict=True):
        pair = paired and line.unadjusted
        for ratio, pen, shift in ((pair, UNADJUSTED, 3), (line.ratio, ADJUSTED, -3 * bool(pair))):
            if ratio:
                whisker(panel, y + shift, _logarithms(ratio), pen)
    canvas.legend([("Adjusted", ADJUSTED), ("Unadjusted", UNADJUSTED)] * paired)


def _logarithms(ratio: Estimate) -> Estimate:
    return Estimate(*(math.log(max(value, 1e-300)) for value in (ratio.value, ratio.lower, ratio.upper)))


def _marks(ratios: Sequence[Estimate]) -> list[float]:
    """The logarithms of up to seven round ratios that enclose the intervals, and one."""
    low = max(min([1, *(ratio.lower for ratio in ratios)]), 1 / _WIDEST)
    high = min(max([1, *(ratio.upper for ratio in ratios)]), _WIDEST)
    ladders = (
        (0.8, 0.9, 0.95, 1, 1.05, 1.1, 1.25),
        (0.2, 0.33, 0.5, 0.7, 1, 1.5, 2, 3, 5),
        (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100),
        (0.001, 0.01, 0.1, 1, 10, 100, 1000),
    )
    for ladder in ladders:
        below, above = [step for step in ladder if step <= low], [step for step in ladder if step >= high]
        marks = [step for step in ladder if below and above and below[-1] <= step <= above[0]]
        if 2 <= len(marks) <= 7:
            return [math.log(mark) for mark in marks]
    return [math.log(mark) for mark in (0.5, 1, 2)]
