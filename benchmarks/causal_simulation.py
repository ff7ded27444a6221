"""The paper's five scenarios and milder shifts: error, coverage, width and power of each estimator.

A replication is one study that holds every scenario's sources, so that its target and gate serve them all.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cache
from itertools import chain

import numpy as np
from scipy.integrate import cumulative_trapezoid

from benchmarks.causal_cohorts import MILD, PAPER, TIMES, Shift, simulate, true_survival
from benchmarks.tables import print_table
from federation.methods.causal import borrowing
from federation.methods.causal.analysis import ANALYSIS, FirstEstimate
from federation.methods.causal.curves import Moments
from federation.methods.causal.estimands import BAND_DRAWS, estimands
from federation.methods.causal.grid import Grid
from federation.methods.causal.results import Series
from federation.methods.causal.settings import CausalSettings, Models
from federation.methods.causal.weights import Evidence, density_ratio_weights, inverse_variance
from fedsurv._memory import open_study

FIRST_SEED = 100_000
"""The weights were chosen on seeds below 1,000."""
SOURCE_PATIENTS = 2400
SCENARIOS = PAPER | MILD
ESTIMANDS = ("survival_control", "survival_treated", "difference", "rmst_difference")
CURVES, DIFFERENCE, RMST = slice(0, 2), slice(2, 3), slice(3, 4)
ESTIMATORS = ("Target only", "Federated", "Per time", "Density-ratio IVW", "IVW")


def replicate(
    seed: int, scenarios: Sequence[str], models: Models
) -> Iterator[tuple[str, Grid, Evidence, Moments]]:
    """For each scenario, the sites' evidence and the mean of their own curves."""
    sources_of = {
        scenario: [(k, shift, SOURCE_PATIENTS // len(shifts)) for k, shift in enumerate(shifts, 1)]
        for scenario in scenarios
        for shifts in [SCENARIOS[scenario]]
    }
    names = {each: f"source{at}" for at, each in enumerate(dict.fromkeys(chain(*sources_of.values())))}
    frames = {
        name: simulate(size, shift, np.random.default_rng([seed, k]))
        for (k, shift, size), name in names.items()
    }
    frames["target"] = simulate(300, Shift(), np.random.default_rng([seed, 0]))
    everything = dict.fromkeys(frames, "*")
    sites = open_study(frames, ANALYSIS.steps, random_state=seed, horizons=TIMES, confirmed=everything).sites
    # The study's life table comes from the first scenario's sites, to save time.
    first = copy(sites)
    first.names = (*(names[each] for each in sources_of[scenarios[0]]), "target")
    target = FirstEstimate(CausalSettings(treatment="drug", target="target", models=models))(first)
    answered = borrowing.ask_sources(sites, target)[1]
    for scenario in scenarios:
        members = [names[each] for each in sources_of[scenario]]
        sources = {name: answered[name] for name in members if name in answered}
        evidence = borrowing.gather(target.curves, sources)
        own = inverse_variance([evidence.alone, *(source.own for source in sources.values())])
        yield scenario, target.request.question.grid, evidence, own


def assess(grid: Grid, evidence: Evidence, own: Moments, seed: int) -> dict[str, np.ndarray]:
    """For each estimator (4, `ESTIMANDS`, times): error, coverage, width, and being above zero."""
    rng = np.random.default_rng(seed)

    def series(moments: Moments, **options) -> list[Series]:
        found = {each.estimand: each for each in estimands("", moments, grid, ("0", "1"), False, **options)}
        return [found[name] for name in ESTIMANDS]

    def federated(weights, **options) -> list[Series]:
        eta = borrowing.choose_weights(evidence, grid, weights, rng)
        return series(evidence.alone, borrowed=borrowing.borrow(evidence, eta, grid), **options)

    default = federated("shared", draws=rng.standard_normal((len(evidence.theta), BAND_DRAWS)))
    fixed = evidence.combine(density_ratio_weights(evidence))
    estimates = series(evidence.alone), default, federated("per_time"), series(fixed), series(own)
    truth, scores = true_values(tuple(grid.times)), {}
    wanted = truth[:, grid.requested]
    for name, found in zip(ESTIMATORS, estimates, strict=True):
        estimate, lower, upper = np.moveaxis([[each.at(time) for time in TIMES] for each in found], -1, 0)
        scores[name] = np.stack(
            [estimate - wanted, (lower <= wanted) & (wanted <= upper), upper - lower, lower > 0]
        )
    bands = zip(default[:3], truth[:3], strict=True)
    return scores | {
        "bands": np.array([((it.band_lower <= true) & (true <= it.band_upper)).all() for it, true in bands])
    }


@cache
def _fine_truth() -> tuple[np.ndarray, np.ndarray]:
    days = np.arange(0, TIMES[-1] + 1)
    control, treated = true_survival(tuple(days))
    area = cumulative_trapezoid(treated - control, days, initial=0)
    return days, np.stack([control, treated, treated - control, area])


def true_values(times: tuple[float, ...]) -> np.ndarray:
    days, values = _fine_truth()
    return np.array([np.interp(times, days, row) for row in values])


def print_tables(assessed: Mapping[str, list[dict[str, np.ndarray]]]) -> None:
    errors, intervals = [], []
    for scenario, found in assessed.items():
        by = {name: np.array([each[name] for each in found]) for name in found[0]}
        alone, (_, covers, width, above) = by["Target only"], by["Federated"].mean(axis=0)
        ratios = {
            name: (by[name][:, 0] ** 2).mean(axis=0) / (alone[:, 0] ** 2).mean(axis=0) for name in ESTIMATORS
        }
        cells = [
            f"{ratios[name][CURVES].mean():.3f} / {100 * by[name][:, 1, CURVES].mean():.1f}"
            for name in ESTIMATORS
        ]
        errors.append([scenario, *cells])
        _, _, own_width, own_above = alone.mean(axis=0)
        intervals.append(
            [
                scenario,
                *(f"{100 * covers[rows].mean():.1f}" for rows in (CURVES, DIFFERENCE, RMST)),
                f"{100 * covers.min():.1f}",
                f"{100 * by['bands'].mean():.1f}",
                *(f"{(width / own_width)[rows].mean():.3f}" for rows in (CURVES, DIFFERENCE)),
                f"{100 * above[DIFFERENCE, -1].mean():.1f} / {100 * own_above[DIFFERENCE, -1].mean():.1f}",
            ]
        )
    print_table("Mean squared error against the target alone / coverage %", ["Scenario", *ESTIMATORS], errors)
    columns = ["Curves", "Difference", "RMST difference", "Worst of 12", "Bands"]
    columns += ["Width, curves", "Width, difference", "Power at day 90 / the target's"]
    print_table("The federated intervals: coverage %, width and power", ["Scenario", *columns], intervals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=500)
    parser.add_argument("--models", choices=("cox", "ensemble"), default="cox")
    parser.add_argument("--scenarios", nargs="+", choices=list(SCENARIOS), default=list(SCENARIOS))
    options = parser.parse_args()
    assessed = defaultdict(list)
    for seed in range(FIRST_SEED, FIRST_SEED + options.replications):
        for scenario, *found in replicate(seed, options.scenarios, options.models):
            assessed[scenario].append(assess(*found, seed))
    print_tables(assessed)


if __name__ == "__main__":
    main()
