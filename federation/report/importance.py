"""A bar chart of the features that a model leans on most."""

from collections.abc import Callable, Mapping, Sequence

from federation.report.blocks import Figure, Sheet
from federation.report.canvas import BLUE, MUTED, NARROW, WIDTH, Canvas, Fill, Panel, text_width, ticks
from federation.report.results import Results

MAX_BARS = 15


def importance_figure(
    analysis: str,
    model: str,
    importance: Mapping[str, float],
    measure: str,
    note: str,
    write: Callable[[float], str],
    results: Results | None = None,
) -> Figure:
    ranked = sorted(importance.items(), key=lambda item: -item[1])
    shown = dict(ranked[:MAX_BARS])
    bars = [(results.label(feature) if results else feature, value) for feature, value in shown.items()]
    if len(shown) < len(ranked):
        note += f" Shown are the first {len(shown)} of {len(ranked):,} features."
    name = f"{analysis}-importance"
    return Figure(
        name,
        f"Variable importance in the {model}",
        _bars(bars, measure, write, WIDTH),
        note,
        Sheet(name, ["feature", "importance"], ranked),
        _bars(bars, measure, write, NARROW),
    )


def _bars(
    bars: Sequence[tuple[str, float]], measure: str, write: Callable[[float], str], width: float
) -> Canvas:
    names, values = zip(*bars, strict=True)
    pitch, room = 13, min(max(map(text_width, names)), 0.3 * width)
    canvas = Canvas(pitch * len(bars) + 36, width)
    marks = ticks([0, max(0, *values)], int(width // 80))
    panel = Panel(
        canvas, room + 12, 2, width - room - 52, pitch * len(bars) + 2, (min(0, *values), marks[-1])
    )
    panel.x_axis("", marks, write)
    canvas.text(width / 2, panel.bottom + 23, measure, "center", room=width)
    for row, (name, value) in enumerate(bars):
        y = panel.top + pitch * (row + 0.5)
        start, end = sorted(panel.x([0, value]))
        canvas.text(room + 6, y, name, "right", room=room)
        canvas.box(start, y - 4.5, end - start, 9, Fill(BLUE))
        canvas.text(end + 4, y, write(value), colour=MUTED, size=7)
    return canvas
