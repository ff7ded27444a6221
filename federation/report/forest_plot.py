"""The report's main figure: each site's accuracy with and without federation, and the difference."""

from collections.abc import Iterable, Mapping
from statistics import median

from federation.evaluation.results import Candidate, Comparison
from federation.report.canvas import (
    AXIS,
    BLUE,
    GRID,
    INK,
    MUTED,
    ORANGE,
    Canvas,
    Fill,
    Limits,
    Panel,
    Pen,
    ticks,
)
from federation.report.estimates import Estimate, difference, level, mean_difference, mean_level
from federation.report.results import Results
from federation.report.rows import Row, Rows, on_one_page

MAX_ROWS, MAX_AT_A_GLANCE = 30, 5
WIDEST = 2
"""The axes make room for intervals up to this many times the median width. Longer ones end in an arrow."""

COLOURS: dict[Candidate, str] = {"local": ORANGE, "federated": BLUE}
POINTS = {name: Pen(colour, 4.6, marker="o", hollow=name == "local") for name, colour in COLOURS.items()}
NO_EFFECT = Pen(MUTED, 0.8)
_SHIFT = {"local": -3.0, "federated": 3.0}
_PAIR, _NAMES, _COUNTS = 14, 130, 40
"""In points: the height of a site's two intervals, and the widths of its name and of its counts."""


def sites_shown(results: Results, judged: Mapping[str, Comparison]) -> list[str]:
    """The largest, as many as one page holds."""
    longest = sorted(results.largest(MAX_ROWS, judged), key=len, reverse=True)
    return results.largest(on_one_page(longest, _PAIR, _NAMES), judged)


def forest_plot(results: Results, judged: Mapping[str, Comparison], metric: str, canvas: Canvas) -> None:
    """A narrow one has the differences alone."""
    shown = [] if canvas.glance and len(judged) > MAX_AT_A_GLANCE else sites_shown(results, judged)
    gains = [(name, difference(judged[name])) for name in shown]
    if len(judged) > 1:
        gains.append(("All sites", mean_difference(judged.values())))

    def row(name: str, gain: Estimate | None, overall: bool) -> Row:
        value = "no estimate" if gain is None else "" if canvas.glance else gain.written(signed=True)
        return Row(name, value, 8 if canvas.narrow else _PAIR, overall)

    rows = Rows(canvas, [row(*each, place == len(shown)) for place, each in enumerate(gains)], _NAMES)
    rows.place(0)
    span = rows.left, rows.right
    if not canvas.narrow:
        middle = (rows.left + _COUNTS + rows.right) / 2
        span = middle + 12, rows.right
        _accuracies(results, judged, shown, metric, rows, (rows.left + _COUNTS, middle - 12))
        canvas.text(0, -8, "Site", bold=True)
        canvas.text(canvas.width, -8, "Difference (95% interval)", "right", bold=True)
        canvas.line([0, canvas.width], 0, AXIS)

    marks = _marks([gain for _, gain in gains], 0)
    panel = rows.panel((marks[0], marks[-1]), span)
    panel.x_axis(f"Gain in {metric} from federation" if canvas.narrow else "Gain from federation", marks)
    rows.rule(panel, marks, GRID)
    rows.rule(panel, [0], NO_EFFECT)
    for place, (y, (_, gain)) in enumerate(zip(rows.middles, gains, strict=True)):
        if gain and place == len(shown):
            _diamond(panel, y, gain, INK, 4)
        elif gain:
            whisker(panel, y, gain, Pen(INK, 4.6, marker="s"))
    if not canvas.narrow:
        canvas.legend(
            [("Local: the site's own data alone", POINTS["local"]), ("Federated", POINTS["federated"])]
        )


def _accuracies(
    results: Results,
    judged: Mapping[str, Comparison],
    shown: list[str],
    metric: str,
    rows: Rows,
    span: Limits,
) -> None:
    canvas, counts = rows.canvas, span[0] - 10
    marks = _marks(level(judged[name], candidate) for name in shown for candidate in COLOURS)
    panel = rows.panel((marks[0], marks[-1]), span)
    panel.x_axis(metric, marks)
    rows.rule(panel, marks, GRID)
    canvas.text(counts, -8, "Patients", "right", bold=True)
    for y, name in zip(rows.middles, shown, strict=False):
        canvas.text(counts, y, results.patients(name), "right", colour=MUTED)
        for candidate, point in POINTS.items():
            if estimate := level(judged[name], candidate):
                whisker(panel, y + _SHIFT[candidate], estimate, point)
    for candidate, colour in COLOURS.items() if len(judged) > 1 else ():
        if estimate := mean_level(judged.values(), candidate):
            _diamond(panel, rows.middles[-1] + _SHIFT[candidate], estimate, colour, 3)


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
