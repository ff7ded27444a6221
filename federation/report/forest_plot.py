"""The report's main figure: each site's accuracy with and without federation, and the difference."""

from collections.abc import Iterable, Mapping
from statistics import median

from federation.evaluation.results import Candidate, Comparison
from federation.report.canvas import (
    AXIS,
    BLUE,
    INK,
    MUTED,
    NARROW,
    ORANGE,
    WIDTH,
    Canvas,
    Fill,
    Panel,
    Pen,
    text_width,
    ticks,
)
from federation.report.estimates import Estimate, Mean, difference, level, mean_difference, mean_level
from federation.report.results import Results

MAX_ROWS = 30
WIDEST = 2
"""The axes make room for intervals up to this many times the median width. Longer ones end in an arrow."""

COLOURS: dict[Candidate, str] = {"local": ORANGE, "federated": BLUE}
POINTS = {name: Pen(colour, 4.6, marker="o", hollow=name == "local") for name, colour in COLOURS.items()}
_SHIFT = {"local": -0.19, "federated": 0.19}


def forest_plot(results: Results, judged: Mapping[str, Comparison], metric: str) -> Canvas:
    shown = {name: judged[name] for name in results.largest(MAX_ROWS, judged)}
    overall = mean_difference(judged.values()) if len(judged) > 1 else None
    pitch, top = (20 if len(shown) <= 10 else 14), 20
    height = pitch * len(shown) + (22 if overall else 2)
    canvas = Canvas(top + height + 30)
    names = min(max(map(text_width, [*shown, "All sites"])), 85)
    left = names + 78
    width = (WIDTH - left - 130) / 2

    levels = _marks(level(item, candidate) for item in shown.values() for candidate in COLOURS)
    gains = _marks([*map(difference, shown.values()), overall], 0)
    accuracy = Panel(canvas, left, top, width, height, (levels[0], levels[-1]))
    gain = Panel(canvas, left + width + 24, top, width, height, (gains[0], gains[-1]))
    accuracy.x_axis(metric, levels, grid=True)
    gain.x_axis("Federated minus local", gains, grid=True)
    gain.line(0, [0, 1], Pen(MUTED, 0.8))

    canvas.text(0, 8, "Site", bold=True)
    canvas.text(left - 12, 8, "Events / patients", "right", bold=True, size=7)
    canvas.legend(left, 8, [(name.capitalize(), pen) for name, pen in POINTS.items()])
    canvas.text(
        gain.left + width, 8, "favours federation \N{RIGHTWARDS ARROW}", "right", colour=MUTED, size=7
    )
    canvas.text(WIDTH, 8, "Difference (95% interval)", "right", bold=True, size=7)
    canvas.line([0, WIDTH], top - 3, AXIS)

    for row, (name, item) in enumerate(shown.items()):
        y, counts = top + pitch * (row + 0.5), f"{results.events(name)} / {results.patients(name)}"
        canvas.text(0, y, name, room=names)
        canvas.text(left - 12, y, counts, "right", colour=MUTED, size=7)
        for candidate, point in POINTS.items():
            if estimate := level(item, candidate):
                whisker(accuracy, y + pitch * _SHIFT[candidate], estimate, point)
        if estimate := difference(item):
            whisker(gain, y, estimate, Pen(INK, 4.6, marker="s"))
            canvas.text(WIDTH, y, estimate.written(signed=True), "right", size=7.5)
        else:
            canvas.text(WIDTH, y, "could not be estimated", "right", colour=MUTED, size=7.5)
    if overall:
        y = accuracy.bottom - 11
        canvas.text(0, y, "All sites", bold=True)
        canvas.text(WIDTH, y, overall.written(signed=True), "right", bold=True, size=7.5)
        _diamond(gain, y, overall, INK, 5)
        for candidate, colour in COLOURS.items():
            if estimate := mean_level(judged.values(), candidate):
                _diamond(accuracy, y + 20 * _SHIFT[candidate], estimate, colour, 3.4)
    return canvas


def narrow_forest_plot(results: Results, judged: Mapping[str, Comparison], metric: str) -> Canvas:
    """The differences alone, each under its site's name."""
    gains = [(name, difference(judged[name])) for name in results.largest(MAX_ROWS, judged)]
    if len(judged) > 1:
        gains.append(("All sites", mean_difference(judged.values())))
    marks, pitch = _marks([gain for _, gain in gains], 0), 24
    canvas = Canvas(pitch * len(gains) + 34, NARROW)
    panel = Panel(canvas, 14, 2, NARROW - 28, pitch * len(gains), (marks[0], marks[-1]))
    panel.x_axis(f"{metric}, federated minus local", marks)
    for row, (name, gain) in enumerate(gains):
        y = pitch * row + 7
        canvas.text(0, y, name, room=125, bold=isinstance(gain, Mean))
        canvas.text(
            NARROW, y, gain.written(signed=True) if gain else "could not be estimated", "right", size=7.5
        )
        canvas.line(panel.x(0), [y + 6, y + 16], Pen(MUTED, 0.8))
        if gain:
            whisker(panel, y + 11, gain, Pen(BLUE, 4.6, marker="s"))
    return canvas


def _marks(estimates: Iterable[Estimate | None], *included: float) -> list[float]:
    known = list(filter(None, estimates))
    reach = WIDEST * median(item.upper - item.lower for item in known) / 2 if known else 0
    ends = [
        end
        for item in known
        for end in (max(item.lower, item.value - reach), min(item.upper, item.value + reach))
    ]
    return ticks([*ends, *included], 4)


def whisker(panel: Panel, y: float, estimate: Estimate, point: Pen) -> None:
    canvas, (low, high) = panel.canvas, panel.x_limits
    canvas.line(panel.x([estimate.lower, estimate.upper]), y, Pen(point.colour, 0.9))
    canvas.line(panel.x(estimate.value), y, point)
    for cut, end, arrow in ((estimate.lower < low, low, "<"), (estimate.upper > high, high, ">")):
        if cut:
            canvas.line(panel.x(end), y, Pen(point.colour, 3.5, marker=arrow))


def _diamond(panel: Panel, y: float, estimate: Estimate, colour: str, half: float) -> None:
    corners = panel.x([estimate.lower, estimate.value, estimate.upper, estimate.value])
    panel.canvas.area(corners, [y, y - half, y, y + half], Fill(colour))
