"""The report's figures of the causal analysis."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from federation.methods.causal.results import Balance, CausalResults, Series
from federation.methods.causal.tables import whom
from federation.report.blocks import Figure, Sheet
from federation.report.canvas import (
    AXIS,
    BLUE,
    GUIDE,
    INK,
    NARROW,
    ORANGE,
    PALETTE,
    WIDTH,
    Canvas,
    Fill,
    Panel,
    Pen,
    text_width,
    ticks,
)
from federation.report.results import Results
from federation.report.wording import short

MAX_TERMS = 15
BALANCED = 0.1

_BEFORE, _AFTER = Pen(ORANGE, 4.6, marker="o", hollow=True), Pen(BLUE, 4.6, marker="o")


def curves_figure(found: CausalResults, results: Results) -> Figure:
    wide, narrow = Canvas(226), Canvas(452, NARROW)
    _curves(wide, found, results, (44, 20), (300, 20))
    _curves(narrow, found, results, (44, 20), (44, 246))
    note = "Shaded are 95% bands, which hold at all times at once."
    if not found.pooled:
        note += " The thin dashed lines about the difference are the band from the target alone."
    caption = f"{'Risk' if found.competing else 'Survival'} with and without treatment at {whom(found)}"
    return Figure("causal-curves", caption, wide, note, narrow=narrow)


def _curves(
    canvas: Canvas, found: CausalResults, results: Results, first: tuple[int, int], second: tuple[int, int]
) -> None:
    """A panel for the arms and one for their differences from the control, with these top left corners."""
    estimators = ["federated"] if found.pooled else ["federated", "target_only"]
    compared, start = (found.treated, *found.other_arms), 0.0 if found.competing else 1.0
    arms = {
        level: [found.get(by, f"{found.curve}_treated", level) for by in estimators] for level in compared
    }
    arms[found.control] = [found.get(by, f"{found.curve}_control") for by in estimators]
    colours = dict(zip((found.treated, found.control, *found.other_arms), PALETTE, strict=False))
    gaps = {level: [found.get(by, "difference", level) for by in estimators] for level in compared}
    end = found.times[-1]
    divisor, time_title = results.time_axis(end)

    def panel(
        corner: tuple[int, int], series: Mapping[str, list[Series]], origin: float, *words: str
    ) -> Panel:
        marks = ticks([origin, *(value for pair in series.values() for value in chain(*map(_both, pair)))], 6)
        drawn = Panel(canvas, *corner, 200, 150, (0, end), (marks[0], marks[-1]))
        drawn.title(words[0])
        steps = [time * divisor for time in ticks([0, end / divisor]) if time * divisor <= end * 1.002]
        drawn.x_axis(time_title, steps, lambda time: short(time / divisor))
        drawn.y_axis(words[1], marks, lambda value: short(100 * value))
        return drawn

    title, axis = ("Risk", "With the event (%)") if found.competing else ("Survival", "Free of the event (%)")
    curves = panel(first, arms, start, f"{title} by {results.label(found.treatment, unit=False)}", axis)
    for level, series in arms.items():
        _draw(curves, series, start, colours[level])
    difference = panel(second, gaps, 0, f"Difference from {found.control}", "Percentage points")
    difference.line([0, end], 0, AXIS)
    for level, series in gaps.items():
        colour = colours[level] if found.other_arms else INK
        _draw(difference, series, 0.0, colour)
        for alone in series[1:]:
            for side in _band(alone):
                difference.line([0, *alone.times], [0, *side], Pen(colour, 0.4, dashed=True))
    keys = [(level, Pen(colours[level], 1.6)) for level in arms]
    canvas.legend(first[0], first[1] + 196, keys, room=200 / len(keys) - 30)
    if not found.pooled:
        styles = [("Federated", Pen(INK, 1.6)), (f"{found.target} alone", Pen(INK, 0.9, dashed=True))]
        canvas.legend(second[0], second[1] + 196, styles, room=100)


def _both(series: Series) -> list[float]:
    return list(chain(*_band(series)))


def _band(series: Series) -> tuple[list[float], list[float]]:
    return series.band_lower or series.lower, series.band_upper or series.upper


def _draw(panel: Panel, series: Sequence[Series], start: float, colour: str) -> None:
    """The federated estimate with its band, and then any other, dashed."""
    times, (lower, upper) = [0, *series[0].times], _band(series[0])
    panel.band(times, [start, *lower], [start, *upper], Fill(colour, 0.14))
    for each, pen in zip(series, (Pen(colour, 1.6), Pen(colour, 0.9, dashed=True)), strict=False):
        panel.line(times, [start, *each.estimate], pen)


def balance_figure(found: CausalResults) -> Iterator[Figure]:
    """One figure, or none when there is no confounder to balance."""
    checks = found.diagnostics
    panels = {
        "Between arms" + ", at the target" * (not found.pooled): _worst(checks[found.target].arm_balance),
        "Sources against the target": _worst(
            [term for site in checks.values() for term in site.target_balance]
        ),
    }
    panels = {title: terms for title, terms in panels.items() if terms}
    largest = _worst([term for terms in panels.values() for term in terms.values()])
    terms = sorted(largest, key=lambda term: -largest[term].before)[:MAX_TERMS]
    if not terms:
        return
    pitch, left = 13, min(max(map(text_width, terms)), 130) + 14
    canvas = Canvas(pitch * len(terms) + 70)
    width = (WIDTH - left) / len(panels) - 22
    for row, term in enumerate(terms):
        canvas.text(left - 8, 20 + pitch * (row + 0.5), term, "right", room=130)
    for column, (title, balance) in enumerate(panels.items()):
        marks = ticks([0, BALANCED, *(max(item.before, item.after) for item in balance.values())])
        panel = Panel(canvas, left + column * (width + 26), 20, width, pitch * len(terms), (0, marks[-1]))
        panel.title(title)
        panel.x_axis("Absolute standardised difference", marks, grid=True)
        panel.line(BALANCED, [0, 1], GUIDE)
        for row, term in enumerate(terms):
            if item := balance.get(term):
                y = panel.top + pitch * (row + 0.5)
                canvas.line(panel.x([item.before, item.after]), y, AXIS)
                canvas.line(panel.x(item.before), y, _BEFORE)
                canvas.line(panel.x(item.after), y, _AFTER)
    canvas.legend(left - 6, canvas.height - 8, [("Before weighting", _BEFORE), ("After weighting", _AFTER)])
    sheet = Sheet(
        "causal-balance",
        ["site", "comparison", "term", "before", "after"],
        (
            [name, comparison, item.term, item.before, item.after]
            for name, site in checks.items()
            for comparison, items in (
                ("between arms", site.arm_balance),
                ("with the target", site.target_balance),
            )
            for item in items
        ),
    )
    note = "Left of the dashed line is good balance."
    note += " For the sources, each point is the worst of them." * (len(panels) > 1)
    if len(terms) < len(largest):
        note += f" Shown are the {len(terms)} least balanced of {len(largest):,} terms."
    yield Figure("causal-balance", "Balance of the confounders", canvas, note, sheet)


def _worst(balances: Sequence[Balance]) -> dict[str, Balance]:
    """For each term, the largest absolute difference before weighting, and the largest after."""
    worst: dict[str, Balance] = {}
    for item in balances:
        seen = worst.get(item.term, item)
        before, after = max(abs(item.before), abs(seen.before)), max(abs(item.after), abs(seen.after))
        worst[item.term] = Balance(term=item.term, before=before, after=after)
    return worst
