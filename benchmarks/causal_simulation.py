"""The paper's five scenarios and five milder ones: error and coverage of each estimator.

The sites' steps are called directly, so that a replication's target serves all its scenarios.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.integrate import cumulative_trapezoid

from benchmarks.causal_cohorts import MILD, PAPER, TIMES, Frame, Shift, simulate, true_survival
from benchmarks.causal_pooled import as_site, pooled_estimates
from benchmarks.tables import print_table
from federation.methods.causal.agreement import federated, shared_weights
from federation.methods.causal.estimands import BAND_DRAWS, estimands
from federation.methods.causal.grid import Grid
from federation.methods.causal.messages import Moments, Question, SourceQuestion, SourceSummary
from federation.methods.causal.results import Estimand
from federation.methods.causal.steps import summarise_source, summarise_target
from federation.methods.causal.weights import (
    Evidence,
    density_ratio_weights,
    inverse_variance,
    per_time_weights,
)

FIRST_SEED = 100_000
"""The weights were tuned on seeds below 200."""
ESTIMATORS = ("TGT", "FED", "FED per time", "DR-IVW", "IVW", "POOL", "CCOD")
ESTIMANDS: tuple[Estimand, ...] = ("survival_control", "survival_treated", "difference", "rmst_difference")
CURVES = slice(0, 2)
PUBLISHED = {
    "Homogeneous": (0.41, 0.07, 0.06, 89.8),
    "Covariate": (0.51, 0.47, 0.62, 90.6),
    "Outcome": (0.43, 5.34, 6.04, 92.2),
    "Censoring": (0.42, 0.11, 0.06, 91.2),
    "All": (0.54, 12.81, 14.64, 92.0),
}


@dataclass(frozen=True)
class Replication:
    scenario: str
    evidence: Evidence
    comparators: dict[str, Moments]


def replicate(
    seed: int, question: Question, scenarios: list[str], size: int, pooled: bool
) -> Iterator[Replication]:
    frame = simulate(300, Shift(), np.random.default_rng([seed, 0]))
    target = summarise_target.run(as_site(frame, seed), question).message
    request = SourceQuestion(question=question, anchor=target.anchor)
    answered: dict[tuple[int, Shift], tuple[Frame, object]] = {}
    for scenario in scenarios:
        members = list(enumerate((PAPER | MILD)[scenario], 1))
        for k, shift in set(members) - set(answered):
            rows = simulate(size, shift, np.random.default_rng([seed, k]))
            answered[k, shift] = rows, summarise_source.run(as_site(rows, seed), request).message.answer
        frames, answers = zip(*(answered[member] for member in members), strict=True)
        sources = [answer for answer in answers if isinstance(answer, SourceSummary)]
        evidence = Evidence.of(target.moments, [source.residual for source in sources])
        comparators = {"IVW": inverse_variance([evidence.alone, *(source.own for source in sources)])}
        if pooled and scenario in PAPER:
            comparators |= pooled_estimates([frame, *frames], question, seed)
        yield Replication(scenario, evidence, comparators)


def assess(replication: Replication, grid: Grid, seed: int, bands: bool) -> dict[str, np.ndarray]:
    """For each estimator, (3, `ESTIMANDS`, times): error, whether the interval covers, and its width.

    Under "band", whether the federated bands cover each estimand at all times.
    """
    evidence, rng = replication.evidence, np.random.default_rng(seed)
    estimates = {
        "TGT": evidence.alone,
        "FED": federated(evidence, shared_weights(evidence, grid), grid),
        "FED per time": federated(evidence, per_time_weights(evidence, rng), grid),
        "DR-IVW": evidence.combine(density_ratio_weights(evidence)),
        **replication.comparators,
    }
    truth = _truth(tuple(grid.times))
    found = {}
    for name, moments in estimates.items():
        series = {item.estimand: item for item in estimands(name, moments, grid)}
        estimate, lower, upper = (
            np.array([getattr(series[estimand], column) for estimand in ESTIMANDS])
            for column in ("estimate", "lower", "upper")
        )
        wanted = truth[:, grid.requested]
        found[name] = np.stack([estimate - wanted, (lower <= wanted) & (wanted <= upper), upper - lower])
    if bands:
        draws = rng.standard_normal((len(evidence.theta), BAND_DRAWS))
        series = {item.estimand: item for item in estimands("FED", estimates["FED"], grid, draws)}
        low, high = (
            np.array([getattr(series[estimand], column) for estimand in ESTIMANDS[:3]])
            for column in ("band_lower", "band_upper")
        )
        found["band"] = ((low <= truth[:3]) & (truth[:3] <= high)).all(axis=1)
    return found


@cache
def _truth(times: tuple[float, ...]) -> np.ndarray:
    control, treated = true_survival(times)
    difference = treated - control
    area = cumulative_trapezoid(np.append(0, difference), np.append(0, times))
    return np.stack([control, treated, difference, area])


def print_tables(assessed: Mapping[str, list[dict[str, np.ndarray]]]) -> None:
    scores = {
        scenario: {name: np.array([each[name] for each in found if name in each]) for name in found[0]}
        for scenario, found in assessed.items()
    }

    def ratios(by: dict[str, np.ndarray], name: str) -> np.ndarray:
        """Mean squared error against the target alone, on the replications that ran this estimator."""
        squared = by[name][:, 0] ** 2
        ratio: np.ndarray = squared.mean(axis=0) / (by["TGT"][: len(squared), 0] ** 2).mean(axis=0)
        return ratio

    def summary(by: dict[str, np.ndarray], name: str, rows: slice = CURVES) -> str:
        if name not in by:
            return ""
        return f"{ratios(by, name)[rows].mean():.2f} / {100 * by[name][:, 1, rows].mean():.1f}"

    def paper_metric(by: dict[str, np.ndarray], name: str) -> str:
        if name not in by:
            return ""
        error = by[name][:, 0, 1, 0]
        return f"{np.median((error / by['TGT'][: len(error), 0, 1, 0]) ** 2):.2f}"

    _table(
        "MSE relative to the target alone / coverage %, over both curves and the three times",
        ESTIMATORS,
        {scenario: [summary(by, name) for name in ESTIMATORS] for scenario, by in scores.items()},
    )
    _table(
        "The federated estimate in detail",
        (
            "Worst MSE ratio",
            "Worst coverage",
            "Worst bias",
            "Width",
            "Difference",
            "RMST difference",
            "Bands",
        ),
        {
            scenario: [
                f"{ratios(by, 'FED')[CURVES].max():.2f}",
                f"{100 * by['FED'][:, 1, CURVES].mean(axis=0).min():.1f}",
                f"{np.abs(by['FED'][:, 0, CURVES].mean(axis=0)).max():.3f}",
                f"{(by['FED'][:, 2, CURVES] / by['TGT'][:, 2, CURVES]).mean():.2f}",
                summary(by, "FED", slice(2, 3)),
                summary(by, "FED", slice(3, 4)),
                f"{100 * by['band'].mean():.1f}",
            ]
            for scenario, by in scores.items()
        },
    )
    _table(
        "The paper's metric, treated arm at day 30: median squared-error ratio (published)",
        ("FED", "IVW", "POOL", "FED coverage"),
        {
            scenario: [
                f"{ours} ({theirs})"
                for ours, theirs in zip(
                    [
                        *(paper_metric(by, name) for name in ("FED", "IVW", "POOL")),
                        f"{100 * by['FED'][:, 1, 1, 0].mean():.1f}",
                    ],
                    PUBLISHED[scenario],
                    strict=True,
                )
            ]
            for scenario, by in scores.items()
            if scenario in PUBLISHED
        },
    )


def _table(title: str, columns: Sequence[str], rows: Mapping[str, Sequence[str]]) -> None:
    print_table(title, ["Scenario", *columns], ([name, *cells] for name, cells in rows.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument(
        "--pooled", type=int, default=100, help="how many of them also run POOL, CCOD and the bands"
    )
    parser.add_argument("--models", choices=("cox", "ensemble"), default="cox")
    parser.add_argument("--source-size", type=int, default=600)
    parser.add_argument("--scenarios", nargs="+", choices=list(PAPER | MILD), default=list(PAPER | MILD))
    options = parser.parse_args()
    question = Question(
        treatment="drug", treated=1, confounders=("x1", "x2", "x3"), times=TIMES, models=options.models
    )
    assessed = defaultdict(list)
    for count in range(options.replications):
        seed = FIRST_SEED + count
        for found in replicate(
            seed, question, options.scenarios, options.source_size, count < options.pooled
        ):
            assessed[found.scenario].append(assess(found, question.grid, seed, count < options.pooled))
    print_tables(assessed)


if __name__ == "__main__":
    main()
