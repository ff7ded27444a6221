"""What every printed model needs after its score: the formula of a risk, and the baseline hazards."""

from collections.abc import Iterator

import numpy as np

from federation.models.baseline import Baseline
from federation.report.blocks import Block, Sheet, Table, Text
from federation.report.canvas import ticks
from federation.report.results import Results
from federation.report.wording import significant
from federation.stats.time_grid import just_after

BASELINE_TIMES, BASELINE_AGES = 12, 90
"""The most round times that are printed. A patient's present age must be among them."""
_MINUS, _TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"


def from_score_to_risk(results: Results, analysis: str, baseline: Baseline | None) -> Iterator[Block]:
    """A binary outcome has no baseline, and its score is the log odds."""
    if baseline is None:
        yield Text(f"The patient's risk is 1 / (1 + exp({_MINUS}score)).")
        return
    formula = (
        f"The patient's risk by a time is 1 {_MINUS} exp({_MINUS}H {_TIMES} exp(score)), with H from the "
        "next table."
    )
    if baseline.causes > 1:
        formula = (
            "Work out a score for the event, and one for the competing event, which is zero if it has no "
            "points. In each row of the next table, multiply each H by exp(its score), and call the results "
            f"A and B. The chance of being free of both is S = exp({_MINUS}A {_MINUS} B). From one row to "
            "the "
            f"next, the risk of the event grows by (the fall in S) {_TIMES} (the rise in A) / (the rise in "
            "A + B). "
            "Start from S = 1 and A = B = 0, and add these up to the time that you want. The model takes "
            "finer steps, so its risk can differ slightly."
        )
    if results.times.is_age:
        formula += " First take from each H its value at the patient's present age, and start there."
    yield Text(formula)

    grid, hazards = baseline.grid, baseline.hazard[:, 0]
    name, causes = f"{analysis}-baseline", ["H of the event", "H of the competing event"][: baseline.causes]
    yield Table(
        name,
        "The cumulative hazard H at a score of zero",
        ["Time", *causes],
        [
            [
                results.duration(time),
                *map(significant, hazards[:, np.searchsorted(grid, just_after(time), "right") - 1]),
            ]
            for time in _times(results, baseline)
        ],
        sheet=Sheet(
            name,
            ["time", "hazard", "competing_hazard"][: 1 + baseline.causes],
            np.column_stack([grid, *hazards]).tolist(),
        ),
    )


def _times(results: Results, baseline: Baseline) -> list[float]:
    """The horizons, and round times over the span in which hazard accrues."""
    grid = baseline.grid
    start = grid[max(int(np.argmax(baseline.hazard.sum(axis=(0, 1)) > 0)) - 1, 0)]
    divisor = results.times.handy(grid[-1])[0]
    count = BASELINE_AGES if results.times.is_age else BASELINE_TIMES
    marks = [divisor * mark for mark in ticks([start / divisor, grid[-1] / divisor], count)]
    # A horizon stands for any round time that is written alike, such as 1,825 days for 1,826.25.
    times = {
        results.duration(time): time for time in (*marks, *results.study.horizons) if 0 < time <= grid[-1]
    }
    return sorted(times.values())
