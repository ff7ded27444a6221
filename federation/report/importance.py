"""A bar chart of the features that a model leans on most."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from federation.report.blocks import Figure, Sheet
from federation.report.canvas import BLUE, Canvas, Fill, ticks
from federation.report.results import Results
from federation.report.rows import Row, Rows, on_one_page

MAX_BARS = 15


def importance_figure(
    analysis: str,
    model: str,
    importance: Mapping[str, float],
    measure: str,
    note: str,
    write: Callable[[float], str],
    results: Results,
) -> Figure:
    ranked = sorted(importance.items(), key=lambda item: -item[1])
    bars = [(results.label(feature, unit=False), value) for feature, value in ranked[:MAX_BARS]]
    bars = bars[: on_one_page((label for label, _ in bars), 9)]
    if len(bars) < len(ranked):
        note += f" Shown are the first {len(bars)} of {len(ranked):,} features."

    name, draw = f"{analysis}-importance", partial(bar_chart, bars, measure, write)
    sheet = Sheet(name, ["feature", "importance"], ranked)
    return Figure(name, f"The features that matter most to the {model}", draw, note, sheet)


def bar_chart(
    bars: Sequence[tuple[str, float]], measure: str, write: Callable[[float], str], canvas: Canvas
) -> None:
    rows = Rows(canvas, [Row(label, write(value)) for label, value in bars])
    rows.place(0)
    values = [value for _, value in bars]
    marks = ticks([0, max(0, *values)], int(canvas.width // 80))
    panel = rows.panel((min(0, *values), marks[-1]))
    panel.x_axis(measure, marks, write)
    for y, value in zip(rows.middles, values, strict=True):
        start, end = sorted(panel.x([0, value]))
        canvas.box(start, y - 4, end - start, 8, Fill(BLUE))
