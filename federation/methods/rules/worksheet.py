"""The consortium's ensemble printed in full, so that a reader can work out a risk by hand."""

from collections.abc import Iterator, Sequence

import numpy as np

from federation.methods.rules.ensemble import Ensemble, Linear, Rule
from federation.models.baseline import Baseline
from federation.report.blocks import Block, Heading, Table, Text
from federation.report.results import Results
from federation.report.wording import short

BASELINE_TIMES = 12


def worksheet(results: Results, ensembles: Sequence[Ensemble], baseline: Baseline | None) -> Iterator[Block]:
    yield Heading("Working out a risk by hand")
    if baseline is None:
        formula = "The risk is 1 / (1 + exp(\N{MINUS SIGN}score))."
    elif baseline.causes == 1:
        formula = (
            "The risk by a time is 1 \N{MINUS SIGN} exp(\N{MINUS SIGN}baseline hazard \u00d7 exp(score))."
        )
    else:
        formula = (
            "Do the same for the competing event, and multiply each baseline hazard by exp(its score). The "
            "chance of neither event is exp(\N{MINUS SIGN}the sum of the two). From one time to the next, "
            "the risk grows by the fall in that chance, times the event's share of the hazard added."
        )
    if baseline is not None and results.study.time_scale == "age":
        formula += " Count the hazard from the patient's present age."
    yield Text(f"This is model/rules.json. Add up a patient's points to get the score. {formula}")
    for name, ensemble in zip(("rules-points", "rules-competing-points"), ensembles, strict=False):
        yield _points(results, name, ensemble, "competing event" if "competing" in name else "outcome")
    if baseline is not None:
        yield _hazards(results, baseline)


def _points(results: Results, name: str, ensemble: Ensemble, outcome: str) -> Table:
    rules = [term for term in ensemble.terms if isinstance(term, Rule)]
    rows = [
        ["Everybody", _figure(ensemble.intercept - sum(rule.coefficient * rule.support for rule in rules))]
    ]
    for term in ensemble.terms:
        if isinstance(term, Linear):
            label = (
                f"For each unit of {results.label(term.feature)} above {_figure(term.centre)}, "
                f"with the value held between {short(term.low)} and {short(term.high)}"
            )
        else:
            label = f"If {term.row(results.study.features, 0).rule}"
        rows.append([label, _figure(term.coefficient)])
    note = (
        "Units below count as negative. A missing number gives no points, and meets only a condition that "
        "says so. If a hospital does not collect a feature, a rule on it gives its points times its support."
    )
    return Table(name, f"Points for the {outcome}", ["Term", "Points"], rows, note, limit=len(rows))


def _hazards(results: Results, baseline: Baseline) -> Table:
    """At the study's horizons, and at times between which about equal hazard accrues."""
    grid, hazards = baseline.grid, baseline.hazard[:, 0]
    levels = np.linspace(0, hazards.sum(axis=0)[-1], BASELINE_TIMES + 1)[1:]
    points = {*np.searchsorted(hazards.sum(axis=0)[:-1], levels).tolist()}
    points |= {*np.flatnonzero(np.isin(grid, results.study.horizons)).tolist()}
    rows = [[short(grid[point]), *map(_figure, hazards[:, point])] for point in sorted(points)]
    header = [f"Time ({results.study.time_unit})", "Event", "Competing event"][: 1 + baseline.causes]
    return Table(
        "rules-baseline", "The cumulative baseline hazard, at a score of zero", header, rows, words=()
    )


def _figure(value: float) -> str:
    return short(float(f"{value:.4g}"))
