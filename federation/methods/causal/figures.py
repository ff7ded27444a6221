"""The report's figures of the causal analysis."""

from collections.abc import Iterator, Sequence

from federation.methods.causal.results import Balance, CausalResults, Series
from federation.report.blocks import Figure, Sheet
from federation.report.canvas import (
    AXIS,
    BLUE,
    GUIDE,
    INK,
    ORANGE,
    WIDTH,
    Canvas,
    Fill,
    Panel,
    Pen,
    text_width,
    ticks,
)
from federation.report.wording import short

MAX_TERMS = 15
BALANCED = 0.1

_BEFORE, _AFTER = Pen(ORANGE, 4.6, marker="o", hollow=True), Pen(BLUE, 4.6, marker="o")


def curves_figure(found: CausalResults, time_unit: str) -> Figure:
    arms = {
        (found.treated, BLUE): [found.get(by, "survival_treated") for by in ("federated", "target_only")],
        (found.control, ORANGE): [found.get(by, "survival_control") for by in ("federated", "target_only")],
    }
    gap, gap_alone = found.get("federated", "difference"), found.get("target_only", "difference")
    levels = ticks(
        [1, *(max(value, 0) for pair in arms.values() for value in (*_band(pair[0])[0], *pair[1].estimate))]
    )
    gaps = ticks([0, *(value for series in (gap, gap_alone) for side in _band(series) for value in side)], 6)
    end = gap.times[-1]
    canvas = Canvas(226)
    survival = Panel(canvas, 44, 20, 200, 150, (0, end), (levels[0], 1))
    difference = Panel(canvas, 300, 20, 200, 150, (0, end), (gaps[0], gaps[-1]))
    for panel, title, axis, marks in (
        (survival, f"Survival by {found.treatment}", "Free of the event (%)", levels),
        (difference, f"{found.treated} minus {found.control}", "Percentage points", gaps),
    ):
        panel.title(title if panel is survival else f"Difference, {title}")
        panel.x_axis(f"Time ({time_unit})", [time for time in ticks([0, end]) if time <= end])
        panel.y_axis(axis, marks, lambda value: short(100 * value))

    for (_, colour), (federated, alone) in arms.items():
        _draw(survival, federated, alone, 1.0, colour)
    difference.line([0, end], 0, AXIS)
    _draw(difference, gap, gap_alone, 0.0, INK)
    for side in _band(gap_alone):
        difference.line([0, *gap_alone.times], [0, *side], Pen(INK, 0.4, dashed=True))
    canvas.legend(44, 216, [(level, Pen(colour, 1.6)) for level, colour in arms], room=70)
    styles = [("Federated", Pen(INK, 1.6)), (f"{found.target} alone", Pen(INK, 0.9, dashed=True))]
    canvas.legend(300, 216, styles, room=110)
    note = (
        "Shaded are the federated 95% bands, which hold at all times at once. The thin dashed lines on the "
        "right are the band from the target alone."
    )
    return Figure("causal-curves", f"Survival with and without treatment at {found.target}", canvas, note)


def _band(series: Series) -> tuple[list[float], list[float]]:
    return series.band_lower or series.lower, series.band_upper or series.upper


def _draw(panel: Panel, federated: Series, alone: Series, start: float, colour: str) -> None:
    lower, upper = _band(federated)
    panel.band([0, *federated.times], [start, *lower], [start, *upper], Fill(colour, 0.14))
    panel.line([0, *federated.times], [start, *federated.estimate], Pen(colour, 1.6))
    panel.line([0, *alone.times], [start, *alone.estimate], Pen(colour, 0.9, dashed=True))


def balance_figure(found: CausalResults) -> Iterator[Figure]:
    """One figure, or none when there is no confounder to balance."""
    checks = {name: site.diagnostics for name, site in found.sites.items() if site.diagnostics}
    panels = {
        "Between arms, at the target": _worst(checks[found.target].arm_balance),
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
    note = "Left of the dashed line is good balance. For the sources, each point is the worst of them."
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
