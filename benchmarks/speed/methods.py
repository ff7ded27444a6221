"""Rule ensembles and causal curves at their usual sizes, and every method at a million patients."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

import fedsurv
from benchmarks import causal_cohorts, cohorts, rules_cohorts
from benchmarks.speed.timing import figure, in_new_process, ratio, seconds, timed
from benchmarks.tables import print_table


def rules(smoke: bool) -> None:
    table = []
    for rows, features in [(100, 6)] if smoke else [(1_000, 10), (10_000, 20)]:
        X, y = rules_cohorts.simulate("non-linear", rows, np.random.default_rng(0), features)
        fit = partial(fedsurv.fit_rules, rules_cohorts.divide((X, y), [1] * 5), random_state=0)
        ours, (evaluated, models) = seconds(fit, 2), timed(partial(fit, evaluate=True))
        peer = ["not installed", ""]
        if find_spec("imodels"):
            from imodels import RuleFitClassifier

            theirs = RuleFitClassifier(n_estimators=5 if smoke else 100, random_state=0)
            with warnings.catch_warnings(action="ignore"):
                taken = seconds(partial(theirs.fit, X.to_numpy(), y))
            peer = [figure(taken), ratio(taken, ours)]
        trips = models["s00"].results_.round_trips
        table.append([f"{rows:,} x {features}", figure(ours), *peer, figure(evaluated), trips])
    columns = ["`fit_rules`", "imodels, pooled", "Peer / fedsurv", "With `evaluate=True`", "Its round trips"]
    print_table("Rule ensembles over five sites, CPU s", ["Rows x features", *columns], table)


def causal(smoke: bool) -> None:
    sites = causal_cohorts.five_sites(causal_cohorts.PAPER["All"], seed=0)
    estimate = partial(fedsurv.estimate_effect, sites, "drug", "target", causal_cohorts.TIMES, random_state=0)
    times = [
        np.median([seconds(partial(estimate, models=models)) for _ in range(1 if smoke else 7)])
        for models in ("cox", "ensemble")
    ]
    table = [["5 sites, 2,700 patients", *map(figure, times)]]
    print_table("Causal curves, median CPU s", ["Study", "Cox-only", "Ensemble"], table)


def _forest(rows: int) -> Callable[[], object]:
    X, y = cohorts.simulate(rows)
    return lambda: fedsurv.SurvivalForest(random_state=0).fit(X, y).predict(X[:1000])


def _rules(rows: int) -> Callable[[], object]:
    sites = rules_cohorts.divide(cohorts.simulate(rows), [1, 1])
    return partial(fedsurv.fit_rules, sites, random_state=0)


def _causal(rows: int) -> Callable[[], object]:
    sites = {"target": causal_cohorts.Hard().simulate(rows, np.random.default_rng(0))}
    return partial(fedsurv.estimate_effect, sites, "drug", "target", (0.5, 1, 2), random_state=0)


def _seconds_of(prepare: Callable[[int], Callable[[], object]], rows: int) -> float:
    prepare(500)()
    return seconds(prepare(rows))


def million(smoke: bool) -> None:
    sizes, table = (500, 1000) if smoke else (100_000, 1_000_000), []
    for name, prepare in {
        "`SurvivalForest`, 20 features, 100 trees": _forest,
        "`fit_rules`, survival, 20 features, two sites": _rules,
        "`estimate_effect`, ensemble, all times distinct": _causal,
    }.items():
        (short, low), (long, high) = (in_new_process(_seconds_of, prepare, rows) for rows in sizes)
        memory = [f"{peak / 1e9:.2f}" for peak in (low, high)]
        table.append([name, figure(short), figure(long), ratio(long, short), *memory])
    columns = [f"{rows:,} rows, CPU s" for rows in sizes] + ["Ratio"] + [f"{rows:,}, GB" for rows in sizes]
    print_table("A million patients: time, and the process's peak memory", ["", *columns], table)
