"""Calibration and decision curves, from the groups that each site released."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from federation.evaluation.calibration import net_benefit
from federation.evaluation.results import Calibration, Candidate
from federation.report.blocks import Figure, Sheet
from federation.report.canvas import AXIS, GUIDE, WIDTH, Canvas, Panel, Pen, ticks
from federation.report.forest_plot import COLOURS, POINTS
from federation.report.results import Results

MAX_HORIZONS = 3
MIN_POINTS, MAX_POINTS = 5, 10
GROUPS_PER_POINT = 4

BySite = Mapping[str, Mapping[Candidate, Calibration]]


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
    # One horizon puts its two panels side by side; several take a column each.
    single = len(shown) == 1
    pitch = WIDTH / max(len(shown), 2)
    width, height = pitch - 58, min(pitch - 58, 140)
    canvas = Canvas((height + 56) * (1 if single else 2) + 14)
    for column, horizon in enumerate(shown):
        groups = _all_sites(by_horizon[horizon], results)
        when = "" if horizon is None else f", {results.duration(horizon)}"
        left, top = 44 + pitch * column, 20.0
        _calibration(canvas, (left, top, width, height), groups, f"Calibration{when}")
        left, top = (left + pitch, top) if single else (left, top + height + 56)
        _decisions(canvas, (left, top, width, height), groups, f"Decisions{when}")
    entries = [(name.capitalize(), Pen(colour, 1.3)) for name, colour in COLOURS.items()]
    canvas.legend(44, canvas.height - 8, [*entries, ("Perfect calibration; treat everybody", GUIDE)])

    note = (
        "Calibration sets observed against predicted risk in groups of patients, combined over sites. A "
        "decision curve is the net benefit of treating everybody whose predicted risk passes a threshold; "
        "treating nobody is zero, and higher is better. Both come from grouped risks, and so are coarse."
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
    yield Figure(
        f"{analysis}-calibration", f"Calibration and decision curves of the {model}", canvas, note, sheet
    )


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


def _calibration(
    canvas: Canvas,
    place: tuple[float, float, float, float],
    groups: Mapping[Candidate, Calibration],
    title: str,
) -> None:
    points = {candidate: _merged(item) for candidate, item in groups.items()}
    risks = ticks([0, *(float(np.max(values)) for values in points.values())])
    panel = Panel(canvas, *place, (0, risks[-1]), (0, risks[-1]))
    panel.title(title)
    panel.x_axis("Predicted risk (%)", risks, _risk)
    panel.y_axis("Observed risk (%)", risks, _risk)
    panel.line([0, risks[-1]], [0, risks[-1]], GUIDE)
    for candidate, (predicted, observed) in points.items():
        panel.line(predicted, observed, Pen(COLOURS[candidate], 1.1))
        panel.line(predicted, observed, replace(POINTS[candidate], width=3.6))


def _decisions(
    canvas: Canvas,
    place: tuple[float, float, float, float],
    groups: Mapping[Candidate, Calibration],
    title: str,
) -> None:
    risks = ticks([0, *(max(item.predicted) for item in groups.values())])
    thresholds = np.linspace(0, min(risks[-1], 0.95), 61)
    curves = {candidate: net_benefit(item, thresholds) for candidate, item in groups.items()}
    everybody = next(iter(curves.values()))[1]
    benefits = ticks([0, everybody[0]], 4)
    panel = Panel(canvas, *place, (0, risks[-1]), (-0.15 * benefits[-1], benefits[-1]))
    panel.title(title)
    panel.x_axis("Risk threshold (%)", risks, _risk)
    panel.y_axis("Net benefit", benefits)
    panel.line([0, risks[-1]], 0, AXIS)
    drawn = [(everybody, GUIDE), *((curve, Pen(COLOURS[name], 1.3)) for name, (curve, _) in curves.items())]
    for curve, pen in drawn:
        panel.line(thresholds, np.where(curve < panel.y_limits[0], np.nan, curve), pen)


def _risk(risk: float) -> str:
    return f"{100 * risk:.3g}"
