"""The report's main figure: each site's accuracy with and without federation, and the difference."""

from collections.abc import Mapping

from federation.evaluation.results import Candidate, Comparison
from federation.report.canvas import (
    AXIS,
    BLUE,
    INK,
    MUTED,
    ORANGE,
    WIDTH,
    Canvas,
    Fill,
    Panel,
    Pen,
    text_width,
    ticks,
)
from federation.report.results import Results
from federation.report.verdict import pooled_difference
from federation.report.wording import interval

MAX_ROWS = 30
Z = 1.959964

COLOURS: dict[Candidate, str] = {"local": ORANGE, "federated": BLUE}
POINTS = {name: Pen(colour, 4.6, marker="o", hollow=name == "local") for name, colour in COLOURS.items()}


def forest_plot(results: Results, judged: Mapping[str, Comparison], metric: str) -> Canvas:
    shown = {name: judged[name] for name in results.largest(MAX_ROWS, judged)}
    overall = pooled_difference(judged.values()) if len(judged) > 1 else None
    pitch, top = (20 if len(shown) <= 10 else 14), 20
    height = pitch * (len(shown) + bool(overall)) + 4
    canvas = Canvas(top + height + 30)
    names = min(max(map(text_width, [*shown, "All sites"])), 85) + 6
    left = names + 68
    width = (WIDTH - left - 130) / 2

    spans = {
        name: {which: span for which in COLOURS if (span := limits(item, which))}
        for name, item in shown.items()
    }
    levels = ticks([end for site in spans.values() for span in site.values() for end in span] or [0.5, 1], 4)
    ends = [end for item in shown.values() for end in (item.lower, item.upper) if end is not None]
    gains = ticks([0, *ends, *([overall.lower, overall.upper] if overall else [])], 4)
    level = Panel(canvas, left, top, width, height, (levels[0], levels[-1]))
    gain = Panel(canvas, left + width + 24, top, width, height, (gains[0], gains[-1]))
    level.x_axis(metric, levels, grid=True)
    gain.x_axis("Federated minus local", gains, grid=True)
    gain.line(0, [0, 1], Pen(MUTED, 0.8))

    canvas.text(0, 8, "Site", bold=True)
    canvas.text(left - 12, 8, "Events / patients", "right", bold=True, size=7)
    canvas.legend(left, 8, [(name.capitalize(), pen) for name, pen in POINTS.items()])
    canvas.text(gain.left + width, 8, "favours federation \N{RIGHTWARDS ARROW}", "right", colour=MUTED)
    canvas.text(WIDTH, 8, "Difference (95% interval)", "right", bold=True, size=7)
    canvas.line([0, WIDTH], top - 3, AXIS)

    for row, (name, item) in enumerate(shown.items()):
        y = top + pitch * (row + 0.5)
        canvas.text(0, y, name, room=names - 6)
        canvas.text(
            left - 12, y, f"{results.events(name)} / {results.patients(name)}", "right", colour=MUTED, size=7
        )
        for candidate, (low, high) in spans[name].items():
            shifted = y + pitch * (-0.19 if candidate == "local" else 0.19)
            canvas.line(level.x([low, high]), shifted, Pen(COLOURS[candidate], 0.9))
            canvas.line(level.x(getattr(item, candidate)), shifted, POINTS[candidate])
        if item.difference is None or item.lower is None or item.upper is None:
            canvas.text(WIDTH, y, "could not be estimated", "right", colour=MUTED, size=7.5)
            continue
        canvas.line(gain.x([item.lower, item.upper]), y, Pen(INK, 0.9))
        canvas.line(gain.x(item.difference), y, Pen(INK, 4.6, marker="s"))
        canvas.text(
            WIDTH, y, interval(item.difference, item.lower, item.upper, signed=True), "right", size=7.5
        )
    if overall:
        y = top + pitch * (len(shown) + 0.5)
        corners = gain.x([overall.lower, overall.estimate, overall.upper, overall.estimate])
        canvas.area(corners, [y, y - 5, y, y + 5], Fill(BLUE))
        canvas.text(0, y, "All sites", bold=True)
        written = interval(overall.estimate, overall.lower, overall.upper, signed=True)
        canvas.text(WIDTH, y, written, "right", bold=True, size=7.5)
    return canvas


def limits(item: Comparison, candidate: Candidate) -> tuple[float, float] | None:
    """The 95% interval of one candidate's C or AUC."""
    value, margin = getattr(item, candidate), Z * item.se.get(candidate, 0)
    return None if value is None else (max(0, value - margin), min(1, value + margin))
