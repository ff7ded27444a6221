"""The report's figures of the causal analysis."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

from federation.methods.causal.results import Balance, CausalResults, Series
from federation.methods.causal.tables import where
from federation.report.blocks import Figure, Sheet
from federation.report.canvas import (
    AXIS,
    BLUE,
    GRID,
    GUIDE,
    INK,
    ORANGE,
    PALETTE,
    Canvas,
    Fill,
    Panel,
    Pen,
    ticks,
)
from federation.report.results import Results
from federation.report.rows import TALLEST, Row, Rows, on_one_page
from federation.report.wording import short

MAX_TERMS = 15
BALANCED = 0.1

_BEFORE, _AFTER = Pen(ORANGE, 4.6, marker="o", hollow=True), Pen(BLUE, 4.6, marker="o")


def curves_figure(found: CausalResults, results: Results) -> Figure:
    note = "Shaded are 95% bands for the whole curve, which are wider than the interval at any one time."
    if not found.pooled:
        note += " Dashed lines are from the target site alone, and the thin ones are its band."
    treatment = results.label(found.treatment, unit=False)
    caption = f"{'Risk' if found.competing else 'Survival'} by {treatment} {where(found)}"
    caption += ", adjusted for confounders" * bool(found.confounders)
    return Figure("causal-curves", caption, partial(_curves, found, results), note)


def _curves(found: CausalResults, results: Results, canvas: Canvas) -> None:
    """A panel for the arms and, but at a glance, one for their differences from the control."""
    estimators = ["federated"] if found.pooled or canvas.glance else ["federated", "target_only"]
    compared, start = (found.treated, *found.other_arms), 0.0 if found.competing else 1.0
    arms = {
        level: [found.get(by, f"{found.curve}_treated", level) for by in estimators] for level in compared
    }
    arms[found.control] = [found.get(by, f"{found.curve}_control") for by in estimators]
    colours = dict(zip((found.control, found.treated, *found.other_arms), PALETTE, strict=False))
    gaps = {level: [found.get(by, "difference", level) for by in estimators] for level in compared}
    end = found.times[-1]
    divisor, time_title = results.times.axis(end)
    across = (canvas.width if canvas.narrow else canvas.width / 2) - 54

    def panel(
        corner: tuple[float, float], series: Mapping[str, list[Series]], origin: float, *words: str
    ) -> Panel:
        marks = ticks([origin, *(value for pair in series.values() for value in chain(*map(_both, pair)))], 6)
        drawn = Panel(canvas, *corner, across, min(0.8 * across, 150), (0, end), (marks[0], marks[-1]))
        drawn.title(words[0] * (not canvas.glance))
        steps = [time * divisor for time in ticks([0, end / divisor]) if time * divisor <= end * 1.002]
        drawn.x_axis(time_title, steps, lambda time: short(time / divisor))
        drawn.y_axis(words[1], marks, lambda value: short(100 * value))
        return drawn

    title, axis = ("Risk", "With the event (%)") if found.competing else ("Survival", "Free of the event (%)")
    curves = panel((42, 0), arms, start, title, axis)
    for level, series in arms.items():
        _draw(curves, series, start, colours[level])
    treatment = results.label(found.treatment, unit=False)
    keys = [(f"{treatment} = {level}", Pen(colour, 1.6)) for level, colour in colours.items()]
    if canvas.glance:
        canvas.legend(keys)
        return
    corner = (42, canvas.bottom + 26) if canvas.narrow else (42 + canvas.width / 2, 0)
    difference = panel(corner, gaps, 0, "Difference from the control arm", "Percentage points")
    difference.line([0, end], 0, AXIS)
    for level, series in gaps.items():
        colour = colours[level] if found.other_arms else INK
        _draw(difference, series, 0.0, colour)
        for alone in series[1:]:
            for side in _band(alone):
                difference.line([0, *alone.times], [0, *side], Pen(colour, 0.4, dashed=True))
    if not found.pooled:
        keys += [("Federated", Pen(INK, 1.6)), (f"{found.target} alone", Pen(INK, 0.9, dashed=True))]
    canvas.legend(keys)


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


def balance_figure(found: CausalResults, results: Results) -> Iterator[Figure]:
    """One figure, or none when there is no confounder to balance."""
    checks = found.diagnostics
    panels = {
        "Between the arms" + ", at the target" * (not found.pooled): _worst(checks[found.target].arm_balance),
        "Between the other sites and the target": _worst(
            [term for site in checks.values() for term in site.target_balance]
        ),
    }
    panels = {title: terms for title, terms in panels.items() if terms}
    largest = _worst([term for terms in panels.values() for term in terms.values()])
    terms = sorted(largest, key=lambda term: -largest[term].before)[:MAX_TERMS]
    if not terms:
        return
    terms = terms[: on_one_page(map(results.term, terms), 9, height=TALLEST / len(panels) - 30)]

    def draw(canvas: Canvas) -> None:
        ends = (max(item.before, item.after) for balance in panels.values() for item in balance.values())
        marks = ticks([0, BALANCED, *ends])
        for title, balance in panels.items():
            items = [balance[term] for term in terms if term in balance]
            rows = Rows(canvas, [Row(results.term(item.term)) for item in items])
            rows.place(canvas.text(0, canvas.bottom + 12, title, bold=True) - 3)
            panel = rows.panel((0, marks[-1]))
            panel.x_axis("Difference in means, in standard deviations", marks)
            rows.rule(panel, marks, GRID)
            rows.rule(panel, [BALANCED], GUIDE)
            for y, item in zip(rows.middles, items, strict=True):
                canvas.line(panel.x([item.before, item.after]), y, AXIS)
                canvas.line(panel.x(item.before), y, _BEFORE)
                canvas.line(panel.x(item.after), y, _AFTER)
        canvas.legend([("Before weighting", _BEFORE), ("After weighting", _AFTER)])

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
    note += " For the other sites, each point is the worst of them." * (len(panels) > 1)
    if len(terms) < len(largest):
        note += f" Shown are the {len(terms)} least balanced of {len(largest):,} terms."
    yield Figure("causal-balance", "Balance of the confounders", draw, note, sheet)


def _worst(balances: Sequence[Balance]) -> dict[str, Balance]:
    """For each term, the largest absolute difference before weighting, and the largest after."""
    worst: dict[str, Balance] = {}
    for item in balances:
        seen = worst.get(item.term, item)
        before, after = max(abs(item.before), abs(seen.before)), max(abs(item.after), abs(seen.after))
        worst[item.term] = Balance(term=item.term, before=before, after=after)
    return worst
