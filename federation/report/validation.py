"""The report of `fedsurv validate`."""

from collections.abc import Sequence
from itertools import groupby
from operator import add

from federation.evaluation.validation import Judgement, Measure, Risks
from federation.report.blocks import Answer, Block, Figure, Heading, Indented, Section, Sheet, Table, Text
from federation.report.calibration import (
    DECISION_CURVE,
    MAX_HORIZONS,
    REFERENCE,
    Place,
    benefit_panel,
    calibration_panel,
    draw_benefit,
    panel_grid,
)
from federation.report.canvas import BLUE, GUIDE, Canvas, Fill, Pen
from federation.report.times import TimeScale
from federation.report.verdict import ranking
from federation.report.wording import fixed, interval, listed, percent

METHODS = (
    "The model was applied as it is.{survival}The calibration slope is the coefficient of the model's score "
    "in a regression of the outcome on it. Intervals come from each patient's influence on a measure."
)
SURVIVAL = (
    " The C-index is Harrell's. At each time, patients were weighted by the inverse of their chance of being "
    "uncensored, from the reverse Kaplan-Meier curve, and those weights were taken as known. A patient with "
    "a competing event counted as not having had the event. "
)


def validation_sections(judgement: Judgement, caveats: Sequence[str], scale: TimeScale) -> list[Section]:
    fields = ["measure", "time", "estimate", "lower", "upper"]
    measures = Table(
        "validation",
        "Discrimination and calibration",
        ["Measure", "Estimate (95% interval)"],
        _by_time(scale, [(item.time, item.name, _written(item)) for item in judgement.measures]),
        "For the C-index and the AUC, 0.5 is a coin toss and 1 is perfect. A lower Brier score is better. "
        "The calibration slope and observed / expected are ideally 1.",
        sheet=Sheet("validation", fields, [list(vars(item).values()) for item in judgement.measures]),
    )
    if judgement.skipped:
        times = listed(map(scale.written, judgement.skipped))
        caveats = [
            *caveats,
            f"Risks at {times} are not judged: too few events came before, or too few patients after.",
        ]
    blocks: list[Block] = [measures, *([_net_benefit(judgement.risks, scale)] if judgement.risks else [])]
    binary = any(item.time is None for item in judgement.risks)
    blocks += [Heading("Methods"), Text(METHODS.format(survival=" " if binary else SURVIVAL))]
    return [Section("Validation", blocks, answer=_answer(judgement, scale), caveats=caveats)]


def _answer(judgement: Judgement, scale: TimeScale) -> Answer:
    """Of a measure that has several times, it gives the last, and names any earlier time that is off."""
    found = {item.name: item for item in judgement.measures}
    ranked, details = found.get("C-index") or found.get("AUC"), []
    headline = "Too few patients can be compared to tell how well the model ranks them."
    if ranked:
        headline = f"{ranking(ranked.estimate, binary=ranked.name == 'AUC' and ranked.time is None)}."
        doubt = ", which could be chance" if ranked.lower <= 0.5 <= ranked.upper else ""
        ends = f"95% interval {fixed(ranked.lower)} to {fixed(ranked.upper)}"
        details.append(f"The {ranked.name} is {fixed(ranked.estimate)} ({ends}){doubt}.")
    if ratio := found.get("Observed / expected"):
        level = "too low" if ratio.lower > 1 else "too high" if ratio.upper < 1 else "not clearly off"
        predicted, seen = (
            percent(found[name].estimate, 1) for name in ("Mean predicted risk", "Observed risk")
        )
        details.append(
            f"Its risks{_when(scale, ratio.time)} are {level}: {predicted} predicted and {seen} observed."
        )
        ratios = [item for item in judgement.measures if item.name == ratio.name][:-1]
        for level, times in (
            ("low", [item.time for item in ratios if item.lower > 1]),
            ("high", [item.time for item in ratios if item.upper < 1]),
        ):
            if times:
                details.append(
                    f"They are too {level} at {listed(scale.written(time or 0) for time in times)}."
                )
    if (slope := found.get("Calibration slope")) and not slope.lower <= 1 <= slope.upper:
        fault = "overstates" if slope.estimate < 1 else "understates"
        details.append(f"It {fault} the differences between patients (slope {fixed(slope.estimate, 2)}).")
    return Answer(headline, details, _figure(judgement.risks, scale) if judgement.risks else None)


def _figure(risks: Sequence[Risks], scale: TimeScale) -> Figure:
    shown = risks[-MAX_HORIZONS:]

    def draw(canvas: Canvas) -> None:
        for item, (first, second) in zip(shown, panel_grid(len(shown), canvas), strict=True):
            _draw(canvas, item, _when(scale, item.time), first, second)
        canvas.legend([("Model", Pen(BLUE, 1.3)), REFERENCE])

    groups = [
        [item.time, *group]
        for item in risks
        for group in zip(item.groups.share, item.groups.predicted, item.groups.observed, strict=True)
    ]
    return Figure(
        "calibration",
        "Calibration and decision curves, with 95% intervals",
        draw,
        "Calibration compares predicted with observed risk in groups of patients: the nearer the dashed "
        f"line, the better. {DECISION_CURVE}"
        + f" Shown are the last {len(shown)} of {len(risks)} times."
        * (len(shown) < len(risks)),
        Sheet("calibration", ["time", "share_of_patients", "predicted", "observed"], groups),
    )


def _draw(canvas: Canvas, item: Risks, when: str, first: Place, second: Place) -> None:
    groups = item.groups
    panel = calibration_panel(
        canvas,
        first,
        f"Calibration{when}",
        min(1, max(*groups.predicted, *map(add, groups.observed, item.margins))),
    )
    for predicted, observed, margin in zip(groups.predicted, groups.observed, item.margins, strict=True):
        panel.line(predicted, [observed - margin, observed + margin], Pen(BLUE, 0.8))
    panel.line(groups.predicted, groups.observed, Pen(BLUE, 3.6, marker="o"))
    lower, upper = zip(*((point.lower, point.upper) for point in item.net_benefit), strict=True)
    panel = benefit_panel(
        canvas, second, f"Decision curve{when}", item.thresholds[-1], max(item.treat_all[0], *upper)
    )
    panel.band(item.thresholds, lower, upper, Fill(BLUE, 0.15))
    draw_benefit(panel, item.thresholds, item.treat_all, GUIDE)
    draw_benefit(panel, item.thresholds, [point.estimate for point in item.net_benefit], Pen(BLUE, 1.3))


def _net_benefit(risks: Sequence[Risks], scale: TimeScale) -> Table:
    points = [
        point
        for item in risks
        for point in zip(item.thresholds, item.net_benefit, item.treat_all, strict=True)
    ]
    return Table(
        "net-benefit",
        "Net benefit of treating the patients whose predicted risk reaches a threshold",
        ["Threshold", "Model (95% interval)", "Treat everybody"],
        _by_time(
            scale,
            [
                (model.time, percent(threshold), _written(model), fixed(everybody))
                for threshold, model, everybody in points
                if threshold in (0.05, 0.1, 0.2, 0.3, 0.5)
            ],
        ),
        "A net benefit of 0.05 is as good as treating 5 more patients in 100 who will have the event, and "
        "nobody in vain.",
        sheet=Sheet(
            "net-benefit",
            ["time", "threshold", "net_benefit", "lower", "upper", "treat_all"],
            [[model.time, at, model.estimate, model.lower, model.upper, all_] for at, model, all_ in points],
        ),
    )


def _by_time(scale: TimeScale, rows: Sequence[tuple[float | None, *tuple[str, ...]]]) -> list[list[str]]:
    """Each row begins with its time, which becomes a heading over the rows that share it."""
    table = []
    for time, group in groupby(rows, lambda row: row[0]):
        cells = [list(row[1:]) for row in group]
        if time is not None:
            table.append([f"At {scale.written(time)}", *[""] * (len(cells[0]) - 1)])
        table += [[label if time is None else Indented(label), *rest] for label, *rest in cells]
    return table


def _when(scale: TimeScale, time: float | None) -> str:
    return "" if time is None else f" at {scale.written(time)}"


def _written(item: Measure) -> str:
    return interval(item.estimate, item.lower, item.upper)
