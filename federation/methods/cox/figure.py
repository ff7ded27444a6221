"""The forest plot of ratios."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from federation.methods.cox.results import Ratio
from federation.report.blocks import Indented
from federation.report.canvas import AXIS, BLUE, GREY, MUTED, NARROW, WIDTH, Canvas, Panel, Pen, text_width
from federation.report.estimates import Estimate
from federation.report.forest_plot import whisker
from federation.report.wording import short

ADJUSTED, UNADJUSTED = Pen(BLUE, 4.6, marker="s"), Pen(GREY, 4, marker="o", hollow=True)
_WIDEST = 1000
"""The axis ends at this ratio and its inverse. A longer interval ends in an arrow."""


@dataclass(frozen=True)
class Line:
    label: str
    text: str = ""
    ratio: Ratio | None = None
    unadjusted: Ratio | None = None


def forest_plot(lines: Sequence[Line], title: str, width: float = WIDTH) -> Canvas:
    """On a telephone each interval stands under its label, and unadjusted ratios are left out."""
    narrow = width <= NARROW
    paired = not narrow and any(line.unadjusted for line in lines)
    marks = _marks([each for line in lines for each in (line.ratio, paired and line.unadjusted) if each])
    heights = [22 if narrow and line.ratio else 17 if paired and line.ratio else 13 for line in lines]
    top, room = (
        2 if narrow else 20,
        0.5 * width if narrow else min(max(text_width(x.label) for x in lines) + 12, 190),
    )
    left, right = (14, width - 14) if narrow else (room + 16, width - 125)
    canvas = Canvas(top + sum(heights) + 32, width)
    panel = Panel(canvas, left, top, right - left, sum(heights) + 2, (marks[0], marks[-1]))
    panel.x_axis(title, marks, lambda mark: short(math.exp(mark)), grid=not narrow)
    if not narrow:
        panel.line(0, [0, 1], Pen(MUTED, 0.8))
        canvas.legend(left, 8, [("Adjusted", ADJUSTED), ("Unadjusted", UNADJUSTED)] if paired else [])
        canvas.text(width, 8, "Adjusted (95% interval)", "right", bold=True, size=7)
        canvas.line([0, width], top - 3, AXIS)

    y: float = top
    for line, height in zip(lines, heights, strict=True):
        middle = y + (6.5 if narrow else height / 2)
        indent = 10 * isinstance(line.label, Indented)
        canvas.text(indent, middle, line.label, room=room - indent)
        canvas.text(width, middle, line.text, "right", size=7.5)
        if narrow and line.ratio:
            canvas.line(panel.x(0), [middle + 5, middle + 15], Pen(MUTED, 0.8))
        pair = paired and line.unadjusted
        for ratio, pen, shift in (
            (pair, UNADJUSTED, 3.5),
            (line.ratio, ADJUSTED, 10 * narrow - 2.5 * bool(pair)),
        ):
            if ratio:
                whisker(panel, middle + shift, _logarithms(ratio), pen)
        y += height
    return canvas


def _logarithms(ratio: Ratio) -> Estimate:
    return Estimate(*(math.log(max(value, 1e-300)) for value in (ratio.hr, ratio.lower, ratio.upper)))


def _marks(ratios: Sequence[Ratio]) -> list[float]:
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
