"""Calibration and decision curves, from the groups that each site released."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from federation.evaluation.calibration import net_benefit
from federation.evaluation.results import Accuracy, Calibration, Candidate, Comparison
from federation.report.blocks import Figure, Sheet, Table
from federation.report.canvas import AXIS, GUIDE, Canvas, Panel, Pen, ticks
from federation.report.estimates import CANDIDATES, mean_ratio, mean_value
from federation.report.forest_plot import COLOURS, POINTS
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, interval

MAX_HORIZONS = 3
MIN_POINTS, MAX_POINTS = 5, 10
GROUPS_PER_POINT = 4
DECISION_CURVE = (
    "A decision curve is the net benefit of treating the patients whose predicted risk reaches a threshold. "
    "The model is useful where it lies above both zero, which is treating nobody, and the dashed line."
)
REFERENCE = ("Perfect calibration, or treating everybody", GUIDE)

Place = tuple[float, float, float, float]
"""Left, top, width and height."""
BySite = Mapping[str, Mapping[Candidate, Calibration]]


def calibration_table(
    analysis: str, model: str, sites: Mapping[str, Accuracy], results: Results
) -> Iterator[Table]:
    """One table, or none when no site released a slope or a ratio."""
    found: dict[tuple[str, float | None], dict[str, Comparison]] = defaultdict(dict)
    for name, site in sites.items():
        for measure, time, item in [
            ("Calibration slope", None, site.calibration_slope),
            ("Observed / expected", None, site.observed_over_expected),
            *(("Observed / expected", at.time, at.observed_over_expected) for at in site.horizons),
        ]:
            if item and item.se:
                found[measure, time][name] = item
    if not found:
        return
    shown = [
        name for name in CANDIDATES if any(name in item.se for at in found.values() for item in at.values())
    ]
    rows = []
    for (measure, time), items in sorted(found.items(), key=lambda item: (item[0][0], item[0][1] or 0)):
        pooled = mean_value if measure == "Calibration slope" else mean_ratio
        means = [pooled(items.values(), candidate) for candidate in shown]
        cells = [interval(mean.value, mean.lower, mean.upper, 2) if mean else NO_FIGURE for mean in means]
        rows.append([measure if time is None else f"{measure} at {results.duration(time)}", *cells])
    values = (
        [site, measure, time, candidate, getattr(item, candidate), se]
        for (measure, time), items in found.items()
        for site, item in items.items()
        for candidate, se in item.se.items()
    )
    name = f"{analysis}-slope-and-ratio"
    yield Table(
        name,
        f"Calibration of the {model}, over sites (95% interval)",
        ["Measure", *(CANDIDATES[candidate] for candidate in shown)],
        rows,
        "Random-effects means; 1 is ideal. A slope under 1 means that predictions are too extreme, and "
        "over 1 that they are too timid. A ratio over 1 means more events than predicted.",
        sheet=Sheet(name, ["site", "measure", "horizon", "model", "estimate", "se"], values),
    )


def calibration_figure(
    analysis: str, model: str, by_horizon: Mapping[float | None, BySite], results: Results
) -> Iterator[Figure]:
    """One figure, or none when no site released calibration groups."""
    if not by_horizon:
        return
    horizons = list(by_horizon)
    shown = [
        horizons[index] for index in np.unique(np.linspace(0, len(horizons) - 1, MAX_HORIZONS).astype(int))
    ]
    panels = {
        "" if horizon is None else f" at {results.duration(horizon)}": _all_sites(
            by_horizon[horizon], results
        )
        for horizon in shown
    }
    note = (
        "Calibration compares predicted with observed risk in groups of patients, combined over sites: the "
        "nearer the dashed line, the better. "
        + DECISION_CURVE
        + " Both come from grouped risks, and so are coarse."
    )
    if len(shown) < len(horizons):
        note += f" Shown are {len(shown)} of {len(horizons)} horizons."
    sheet = Sheet(
        f"{analysis}-calibration",
        ["site", "horizon", "model", "share_of_patients", "predicted", "observed"],
        (
            [site, horizon, candidate, *group]
            for horizon, sites in by_horizon.items()
            for site, candidates in sites.items()
            for candidate, groups in candidates.items()
            for group in zip(groups.share, groups.predicted, groups.observed, strict=True)
        ),
    )
    caption = f"Calibration and decision curves of the {model}"
    yield Figure(f"{analysis}-calibration", caption, partial(_draw, panels), note, sheet)


def _draw(panels: Mapping[str, Mapping[Candidate, Calibration]], canvas: Canvas) -> None:
    places = panel_grid(len(panels), canvas)
    for (when, groups), (first, second) in zip(panels.items(), places, strict=True):
        points = {candidate: _merged(item) for candidate, item in groups.items()}
        panel = calibration_panel(canvas, first, f"Calibration{when}", max(map(np.max, points.values())))
        for candidate, (predicted, observed) in points.items():
            panel.line(predicted, observed, Pen(COLOURS[candidate], 1.1))
            panel.line(predicted, observed, replace(POINTS[candidate], width=3.6))

        highest = max(max(item.predicted) for item in groups.values())
        thresholds = np.linspace(0, min(ticks([0, highest])[-1], 0.95), 61)
        curves = {candidate: net_benefit(item, thresholds) for candidate, item in groups.items()}
        everybody = next(iter(curves.values()))[1]
        panel = benefit_panel(canvas, second, f"Decision curve{when}", highest, everybody[0])
        draw_benefit(panel, thresholds, everybody, GUIDE)
        for candidate, (curve, _) in curves.items():
            draw_benefit(panel, thresholds, curve, Pen(COLOURS[candidate], 1.3))
    entries = [(name.capitalize(), Pen(colour, 1.3)) for name, colour in COLOURS.items()]
    canvas.legend([*entries, REFERENCE])


def _all_sites(sites: BySite, results: Results) -> dict[Candidate, Calibration]:
    """Every site's groups together, weighted by patients, from the sites that have the most models."""
    most = max(sites.values(), key=len).keys()
    combined = {}
    for candidate in (name for name in COLOURS if name in most):
        parts = []
        for name, candidates in sites.items():
            if candidates.keys() == most:
                groups, patients = candidates[candidate], results.profiles[name].patients or 1
                parts.append(
                    np.array([np.multiply(groups.share, patients), groups.predicted, groups.observed])
                )
        table = np.concatenate(parts, axis=1)
        share, predicted, observed = table[:, np.argsort(table[1], kind="stable")].tolist()
        combined[candidate] = Calibration(share=share, predicted=predicted, observed=observed)
    return combined


def _merged(groups: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """Predicted and observed risk in a few larger groups of about equal size."""
    share = np.array(groups.share)
    middle = (np.cumsum(share) - share / 2) / share.sum()
    points = np.clip(len(share) // GROUPS_PER_POINT, MIN_POINTS, MAX_POINTS)
    point = np.unique((middle * points).astype(int), return_inverse=True)[1]
    predicted, observed = (
        np.bincount(point, share * values) / np.bincount(point, share)
        for values in (groups.predicted, groups.observed)
    )
    return predicted, observed


def panel_grid(horizons: int, canvas: Canvas) -> list[tuple[Place, Place]]:
    """One horizon puts its two panels side by side, and several take a column each, if there is room."""
    columns = 1 if canvas.narrow else max(horizons, 2)
    pitch = canvas.width / columns
    across, down = pitch - 54, min(pitch - 54, 130)
    cells = (divmod(index, columns) for index in range(2 * horizons))
    places = [(42 + pitch * column, row * (down + 62), across, down) for row, column in cells]
    return list(zip(places[:horizons], places[horizons:], strict=True))


def calibration_panel(canvas: Canvas, place: Place, title: str, highest: float) -> Panel:
    risks = ticks([0, highest])
    panel = Panel(canvas, *place, (0, risks[-1]), (0, risks[-1]))
    panel.title(title)
    panel.x_axis("Predicted risk (%)", risks, _risk)
    panel.y_axis("Observed risk (%)", risks, _risk)
    panel.line([0, risks[-1]], [0, risks[-1]], GUIDE)
    return panel


def benefit_panel(canvas: Canvas, place: Place, title: str, threshold: float, benefit: float) -> Panel:
    """Up to the highest `threshold` and `benefit`."""
    risks, benefits = ticks([0, threshold]), ticks([0, max(benefit, 0)], 4)
    panel = Panel(canvas, *place, (0, risks[-1]), (-0.15 * benefits[-1], benefits[-1]))
    panel.title(title)
    panel.x_axis("Risk threshold (%)", risks, _risk)
    panel.y_axis("Net benefit", benefits)
    panel.line([0, risks[-1]], 0, AXIS)
    return panel


def draw_benefit(panel: Panel, thresholds: ArrayLike, benefit: ArrayLike, pen: Pen) -> None:
    """A curve ends where it falls below the panel."""
    panel.line(thresholds, np.where(np.less(benefit, panel.y_limits[0]), np.nan, benefit), pen)


def _risk(risk: float) -> str:
    return f"{100 * risk:.3g}"
