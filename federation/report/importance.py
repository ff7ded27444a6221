"""A bar chart of the features that a model leans on most."""

from collections.abc import Callable, Mapping

from federation.report.blocks import Figure, Sheet
from federation.report.canvas import BLUE, MUTED, WIDTH, Canvas, Fill, Panel, text_width, ticks

MAX_BARS = 15


def importance_figure(
    analysis: str,
    model: str,
    importance: Mapping[str, float],
    measure: str,
    note: str,
    write: Callable[[float], str],
) -> Figure:
    ranked = sorted(importance.items(), key=lambda item: -item[1])
    shown = dict(ranked[:MAX_BARS])
    pitch, left = 13, min(max(map(text_width, shown)), 150) + 30
    canvas = Canvas(pitch * len(shown) + 36)
    marks = ticks([0, max(0, *shown.values())], 6)
    panel = Panel(
        canvas, left, 2, WIDTH - left - 40, pitch * len(shown) + 2, (min(0, *shown.values()), marks[-1])
    )
    panel.x_axis(measure, marks, write)
    for row, (feature, value) in enumerate(shown.items()):
        y = panel.top + pitch * (row + 0.5)
        start, end = sorted(panel.x([0, value]))
        canvas.text(left - 6, y, feature, "right", room=150)
        canvas.box(start, y - 4.5, end - start, 9, Fill(BLUE))
        canvas.text(end + 4, y, write(value), colour=MUTED, size=7)
    if len(shown) < len(ranked):
        note += f" Shown are the first {len(shown)} of {len(ranked):,} features."
    name = f"{analysis}-importance"
    return Figure(
        name,
        f"Variable importance in the {model}",
        canvas,
        note,
        Sheet(name, ["feature", "importance"], ranked),
    )
