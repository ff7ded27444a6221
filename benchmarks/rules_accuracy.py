"""Accuracy of the rule ensemble on test patients: python -m benchmarks.rules_accuracy [--only NAME]

"Own site" is the same fit at each test site alone, without noise.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import cohorts, rules_cohorts
from benchmarks.cohorts import Federation, Rows, scatter
from benchmarks.rules_cohorts import calibration_slope, confirming, fit_in_a_round, print_records, splits
from fedsurv import Policy, fit_rules

Splits = Iterator[tuple[Federation, Federation]]
SEED = 2000


def dealt(name: str, sites: int, count: int) -> Splits:
    for seed, (training, test) in enumerate(splits({"s00": cohorts.cohort(name)}, count, SEED), SEED):
        yield scatter(training["s00"], sites, 0, np.random.default_rng(seed)), test


def simulated(draw: Callable[..., Rows], rows: int, sites: int, count: int) -> Splits:
    for rng in map(np.random.default_rng, range(SEED, SEED + count)):
        yield scatter(draw(rows, rng), sites, 0, rng), {"s00": draw(3000, rng)}


STUDIES: dict[str, Callable[[], Splits]] = {
    "gbsg2": lambda: dealt("gbsg2", 5, 20),
    "whas500": lambda: dealt("whas500", 3, 20),
    "aids": lambda: dealt("aids", 5, 20),
    "flchain": lambda: dealt("flchain", 3, 3),
    "trauma": lambda: splits(rules_cohorts.trauma(), 20, SEED),
    "rotterdam": lambda: splits(cohorts.rotterdam_gbsg(), 5, SEED),
    "metabric": lambda: splits(cohorts.metabric(), 5, SEED),
    "tcga": lambda: splits(cohorts.tcga(), 10, SEED),
    "rare": lambda: simulated(rules_cohorts.rare_factor, 960, 12, 10),
    "correlated": lambda: simulated(rules_cohorts.correlated, 1000, 3, 8),
    "wide": lambda: simulated(rules_cohorts.wide, 300, 3, 8),
    "interactions": lambda: simulated(partial(rules_cohorts.simulate, "non-linear"), 1000, 5, 8),
}


def _events(y: np.ndarray) -> int:
    return int((y["event"] if y.dtype.names else y).sum())


def discrimination(models: dict[str, Any], test: Federation) -> float:
    """Harrell's C or the AUC within each site, averaged by the sites' events."""
    found = [
        models[name].score(X, y) if y.dtype.names else roc_auc_score(y, models[name].decision_function(X))
        for name, (X, y) in test.items()
    ]
    return float(np.average(np.nan_to_num(found, nan=0.5), weights=[_events(y) for _, y in test.values()]))


def _slope(models: dict[str, Any], test: Federation) -> float:
    """At the site with the most events."""
    name = max(test, key=lambda name: _events(test[name][1]))
    return calibration_slope(models[name].decision_function(test[name][0]), test[name][1])


def _risk_ratio(models: dict[str, Any], test: Federation) -> float:
    X = test["s00"][0]
    risk = models["s00"].incidence_at(X, 1)[:, 0]
    return float(risk[X.factor == 1].mean() / risk[X.factor == 0].mean())


def measure(name: str) -> dict[str, object]:
    found, medians = [], []
    for seed, (training, test) in enumerate(STUDIES[name](), SEED):
        fit = partial(fit_rules, random_state=seed)
        alone, in_a_round = fit(training, confirmed=confirming(training)), fit_in_a_round(training, seed)
        own = {site: fit({site: training[site]}, policy=Policy(noise=0))[site] for site in test}
        found.append([discrimination(models, test) for models in (alone, in_a_round, own)])
        medians.append(
            [(_risk_ratio if name == "rare" else _slope)(each, test) for each in (alone, in_a_round)]
        )
    columns = ["Rules alone", "In a round", "Own site", "Slope, alone", "Slope, in a round"]
    figures = [*np.mean(found, axis=0), *np.median(medians, axis=0)]
    return {"Study": name, "Splits": len(found)} | dict(zip(columns, figures, strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=STUDIES, action="append")
    title = "Mean C or AUC, and the median calibration slope (for the rare factor, its risk ratio)"
    print_records(title, [measure(name) for name in parser.parse_args().only or STUDIES])
