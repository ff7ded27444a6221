"""Curves of survival or cumulative incidence, as figures and tables."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from federation.models.curve_estimates import SampledCurve
from federation.report.blocks import Figure, Indented, Sheet, Table
from federation.report.canvas import GREY, INK, PALETTE, Canvas, Fill, Limits, Panel, Pen, ticks
from federation.report.results import Results
from federation.report.rows import Row, Rows
from federation.report.wording import NO_FIGURE, percent, short

PENS = [Pen(colour, 1.3, dashed) for dashed in (False, True) for colour in PALETTE]
MOST_BANDS = 4

SMOOTHED = (
    "No patient's time is released, so curves are reconstructed from totals over intervals. They are smooth, "
    "the numbers at risk are estimates, and each curve stops when few patients remain."
)


def estimator_name(incidence: bool) -> str:
    return "Aalen-Johansen cumulative incidence" if incidence else "Kaplan-Meier survival"


def _span(curves: Sequence[SampledCurve]) -> Limits:
    return min(curve.times[0] for curve in curves), max(curve.times[-1] for curve in curves)


def _time_axis(results: Results, span: Limits, count: int) -> tuple[list[float], float, str]:
    """Round times, what to divide them by, and the axis's title."""
    first, last = span
    divisor, title = results.times.axis(last)
    times = [mark * divisor for mark in ticks([first / divisor, last / divisor], count)]
    return [time for time in times if time <= last], divisor, title


def latest_estimates(
    results: Results, curves: Sequence[SampledCurve], otherwise: float | None = None
) -> tuple[float, list[float]] | None:
    """The last horizon that every curve reaches, or else the time given or a round one; and their values."""
    others = _time_axis(results, _span(curves), 5)[0][1:] if otherwise is None else [otherwise]
    for time in reversed([*others, *results.study.horizons]):
        values = [point[0].value for curve in curves if (point := curve.at(time))]
        if len(known := [value for value in values if value is not None]) == len(curves):
            return time, known
    return None


def shares(values: Sequence[float]) -> list[str]:
    """As percentages, with a decimal if all lie near one end."""
    return [percent(value, int(min(values) > 0.9 or max(values) < 0.1)) for value in values]


def curves_sheet(name: str, header: tuple[str, str], curves: Sequence[SampledCurve]) -> Sheet:
    """`header` names the column that tells the curves apart, and that of the estimates."""
    rows = (
        (curve.name, *point)
        for curve in curves
        for point in zip(curve.times, curve.estimate, curve.lower, curve.upper, curve.at_risk, strict=True)
    )
    return Sheet(name, [header[0], "time", header[1], "lower", "upper", "at_risk"], rows)


def curves_table(results: Results, name: str, curves: Sequence[SampledCurve]) -> Table:
    """At the study's horizons, or at round times if it has none."""

    def written(curve: SampledCurve, time: float) -> str:
        if (point := curve.at(time)) is None:
            return NO_FIGURE
        estimate, digits = point[0], int(min(curve.estimate) > 0.9 or max(curve.estimate) < 0.1)
        value, lower, upper = (percent(each, digits) for _, each in estimate)
        return f"{value} ({lower[:-1]} to {upper[:-1]})"

    times = results.study.horizons or _time_axis(results, _span(curves), 5)[0][1:]
    rows = []
    for curve in curves:
        points = map(curve.at, times)
        rows.append([curve.name, *(written(curve, time) for time in times)])
        rows.append([Indented("number at risk"), *(f"{point[1]:,}" if point else "" for point in points)])
    values: list[list[str | float | None]] = [
        [curve.name, time, *(value for _, value in point[0]), point[1]]
        for curve in curves
        for time in times
        if (point := curve.at(time))
    ]
    return Table(
        name,
        f"{'Cumulative incidence' if results.competing else 'Survival'} (95% interval)",
        ["Curve", *map(results.duration, times)],
        rows,
        f"{NO_FIGURE}: too few patients remain." * any(NO_FIGURE in row for row in rows),
        sheet=Sheet(name, ["group", "time", "estimate", "lower", "upper", "at_risk"], values),
    )


def curves_figure(
    results: Results, sheet: Sheet, caption: str, curves: Sequence[SampledCurve], *, overall: bool
) -> Figure:
    """With `overall`, the first curve stands out. Curves that the pens cannot tell apart are grey."""
    notes = [
        (overall or len(curves) <= MOST_BANDS) and "Shaded are 95% intervals at each time.",
        len(curves) - overall > len(PENS) and "There are too many curves to name here; the table gives each.",
        not results.is_format_1 and SMOOTHED,
    ]
    draw = partial(_draw, results, curves, overall)
    return Figure(sheet.name, caption, draw, " ".join(note for note in notes if note), sheet)


def curves_panel(
    canvas: Canvas, left: float, results: Results, span: Limits, drawn: Sequence[float], incidence: bool
) -> tuple[Panel, list[float]]:
    """Axes for the times in `span` and the values to be `drawn`, and the times that they mark."""
    times, divisor, title = _time_axis(results, span, 4 if canvas.narrow else 8)
    # A rare event would otherwise be a flat line along the edge.
    lowest = 0 if min(drawn) < 0.7 else min(*drawn, 0.99)
    levels = ticks([0, max(*drawn, 0.01)] if incidence else [lowest, 1])
    across = canvas.width - left - 16
    panel = Panel(
        canvas, left, 0, across, min(0.8 * across, 180), (times[0], span[1]), (levels[0], levels[-1])
    )
    digits = int(levels[-1] - levels[0] < 0.04)
    shown = "Cumulative incidence" if incidence else "Free of the event"
    panel.y_axis(shown, levels, lambda level: percent(level, digits))
    panel.x_axis(title, times, lambda time: short(time / divisor))
    return panel, times


def _draw(results: Results, curves: Sequence[SampledCurve], overall: bool, canvas: Canvas) -> None:
    pens = [Pen(INK, 1.8)] * overall + (PENS if len(curves) - overall <= len(PENS) else [])
    named = list(zip(curves, pens, strict=False))
    banded = named if len(curves) <= MOST_BANDS else named[:overall]
    rows = Rows(canvas, [Row(curve.name, key=pen) for curve, pen in named], 140)
    left = 44 if canvas.narrow else max(rows.left + 8, 70)
    drawn = [value for curve in curves for value in curve.estimate]
    drawn += [value for curve, _ in banded for value in (*curve.lower, *curve.upper)]
    panel, times = curves_panel(canvas, left, results, _span(curves), drawn, results.competing)
    for curve, pen in banded:
        x, lower, upper = _path(curve, curve.lower, curve.upper)
        panel.band(x, lower, upper, Fill(pen.colour, 0.13))
    for curve, pen in zip(curves, [*pens, *[Pen(GREY, 0.6)] * len(curves)], strict=False):
        x, y = _path(curve, curve.estimate)
        panel.line(x, y, pen)
    if canvas.glance or not named:
        canvas.legend((curve.name, pen) for curve, pen in named)
        return
    rows.place(canvas.text(0, canvas.bottom + 6, "Number at risk", bold=True) - 4)
    for middle, (curve, pen) in zip(rows.middles, named, strict=True):
        for time in times:
            if point := curve.at(time):
                canvas.text(
                    float(panel.x(time)), middle, f"{point[1]:,}", "center", room=np.inf, colour=pen.colour
                )


def _path(curve: SampledCurve, *values: list[float]) -> list[list[float]]:
    if not curve.stepped:
        return [curve.times, *values]
    return [np.repeat(curve.times, 2)[1:].tolist(), *(np.repeat(each, 2)[:-1].tolist() for each in values)]
