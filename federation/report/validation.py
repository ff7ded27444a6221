"""The report of `fedsurv validate`."""

from collections.abc import Sequence
from operator import add

from federation.evaluation.validation import Judgement, Measure, Risks
from federation.report.blocks import Answer, Block, Figure, Section, Sheet, Table
from federation.report.calibration import (
    MAX_HORIZONS,
    Place,
    benefit_panel,
    calibration_panel,
    draw_benefit,
    panel_grid,
)
from federation.report.canvas import BLUE, GUIDE, NARROW, WIDTH, Canvas, Fill, Pen
from federation.report.wording import fixed, interval, listed, percent, short

METHODS = (
    "The model was applied as it is. The C-index is Harrell's. At each time, patients were weighted by the "
    "inverse of their chance of being uncensored, from the reverse Kaplan-Meier curve, and one with a "
    "competing event counted as not having had the event. The calibration slope is the coefficient of the "
    "model's score in a Cox or logistic model. Intervals come from each patient's influence on a measure, "
    "and take the weights as known."
)


def validation_sections(judgement: Judgement, caveats: Sequence[str]) -> list[Section]:
    fields = ["measure", "time", "estimate", "lower", "upper"]
    measures = Table(
        "validation",
        "Discrimination and calibration",
        ["Measure", "Estimate (95% interval)"],
        [[item.name + _when(item.time), _written(item)] for item in judgement.measures],
        "For the C-index and the AUC, 0.5 is a coin toss and 1 is perfect. A lower Brier score is better. "
        "The calibration slope and observed / expected are ideally 1. " + METHODS,
        sheet=Sheet("validation", fields, [list(vars(item).values()) for item in judgement.measures]),
    )
    if judgement.skipped:
        times = listed(map(short, judgement.skipped))
        caveats = [*caveats, f"Too few events came before time {times}, or too few patients reached it."]
    blocks: list[Block] = [measures, *([_net_benefit(judgement.risks)] if judgement.risks else [])]
    return [Section("Validation", blocks, answer=_answer(judgement), caveats=caveats)]


def _answer(judgement: Judgement) -> Answer:
    found = {item.name: item for item in judgement.measures}
    ranking, details = found.get("C-index") or found.get("AUC"), []
    headline = "Too few patients can be compared to tell how well the model ranks them."
    if ranking:
        headline = (
            f"Of two patients, the model tells which will fare worse {percent(ranking.estimate)} of the time."
        )
        doubt = ", which could be chance" if ranking.lower <= 0.5 <= ranking.upper else ""
        details.append(f"The {ranking.name} is {_written(ranking)}{doubt}.")
    if ratio := found.get("Observed / expected"):
        level = "too low" if ratio.lower > 1 else "too high" if ratio.upper < 1 else "not clearly off"
        predicted, seen = (
            percent(found[name].estimate, 1) for name in ("Mean predicted risk", "Observed risk")
        )
        details.append(
            f"Its risks{_when(ratio.time)} are {level}: {predicted} predicted and {seen} observed."
        )
    if (slope := found.get("Calibration slope")) and not slope.lower <= 1 <= slope.upper:
        fault = "overstates" if slope.estimate < 1 else "understates"
        details.append(f"It {fault} the differences between patients (slope {fixed(slope.estimate, 2)}).")
    return Answer(headline, details, _figure(judgement.risks) if judgement.risks else None)


def _figure(risks: Sequence[Risks]) -> Figure:
    def drawn(width: float) -> Canvas:
        shown = risks[-MAX_HORIZONS:]
        canvas, places = panel_grid(len(shown), width)
        for item, (first, second) in zip(shown, places, strict=True):
            _draw(canvas, item, first, second)
        canvas.legend(8, canvas.height - 8, [("Model", Pen(BLUE, 1.3)), ("Perfect; treat everybody", GUIDE)])
        return canvas

    groups = [
        [item.time, *group]
        for item in risks
        for group in zip(item.groups.share, item.groups.predicted, item.groups.observed, strict=True)
    ]
    return Figure(
        "calibration",
        "Calibration and decision curves, with 95% intervals",
        drawn(WIDTH),
        "A decision curve is the net benefit of treating everybody whose predicted risk reaches a threshold; "
        "treating nobody is zero, and higher is better.",
        Sheet("calibration", ["time", "share_of_patients", "predicted", "observed"], groups),
        drawn(NARROW),
    )


def _draw(canvas: Canvas, item: Risks, first: Place, second: Place) -> None:
    groups, when = item.groups, _when(item.time)
    panel = calibration_panel(
        canvas,
        first,
        f"Calibration{when}",
        min(1, max(*groups.predicted, *map(add, groups.observed, item.margins))),
    )
    for predicted, observed, margin in zip(groups.predicted, groups.observed, item.margins, strict=True):
        panel.line(predicted, [observed - margin, observed + margin], Pen(BLUE, 0.8))
    panel.line(groups.predicted, groups.observed, Pen(BLUE, 3.6, marker="o"))
    panel = benefit_panel(canvas, second, f"Decisions{when}", item.thresholds[-1], item.treat_all[0])
    lower, upper = zip(*((point.lower, point.upper) for point in item.net_benefit), strict=True)
    panel.band(item.thresholds, lower, upper, Fill(BLUE, 0.15))
    draw_benefit(panel, item.thresholds, item.treat_all, GUIDE)
    draw_benefit(panel, item.thresholds, [point.estimate for point in item.net_benefit], Pen(BLUE, 1.3))


def _net_benefit(risks: Sequence[Risks]) -> Table:
    points = [
        point
        for item in risks
        for point in zip(item.thresholds, item.net_benefit, item.treat_all, strict=True)
    ]
    return Table(
        "net-benefit",
        "Net benefit of treating from a predicted risk up",
        ["Threshold", "Model (95% interval)", "Treat everybody"],
        [
            [percent(threshold) + _when(model.time), _written(model), fixed(everybody)]
            for threshold, model, everybody in points
            if threshold in (0.05, 0.1, 0.2, 0.3, 0.5)
        ],
        sheet=Sheet(
            "net-benefit",
            ["time", "threshold", "net_benefit", "lower", "upper", "treat_all"],
            [[model.time, at, model.estimate, model.lower, model.upper, all_] for at, model, all_ in points],
        ),
    )


def _when(time: float | None) -> str:
    return "" if time is None else f" at time {short(time)}"


def _written(item: Measure) -> str:
    return interval(item.estimate, item.lower, item.upper)
