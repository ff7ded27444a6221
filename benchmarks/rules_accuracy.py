"""Accuracy of the rule ensemble on test patients: python -m benchmarks.rules_accuracy [--only PART]

"Pooled" and "local" are the same ensemble at one site, with histograms free of noise.
The figures for imodels need `pip install imodels six`.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.cohorts import Federation, Rows, cohort, scatter
from benchmarks.rules_cohorts import dictionary, divide, pool, print_records, simulate, splits, trauma
from fedsurv import Policy, fit_rules

KINDS = ("linear", "non-linear")
LAVISH = Policy(max_epsilon=1000, epsilon_budget=1000)

DIVISIONS: dict[str, tuple[list[int], ...]] = {
    **{f"{count} sites": ([1] * count,) for count in (2, 5, 10, 20)},
    "Size imbalance": ([5, 5, 10, 20, 60],),
    "Prevalence imbalance": ([5, 10, 20, 30, 35], [35, 30, 20, 10, 5]),
}
VARIANTS: dict[str, dict[str, Any]] = {
    "5 sites, epsilon 0.1": {"epsilon": 0.1},
    "5 sites, epsilon 10": {"epsilon": 10, "policy": LAVISH},
    "5 sites, grid": {"cutoffs": "grid"},
    "5 sites, 10 terms": {"max_rules": 10},
}
LACKING = [[], ["x1", "x7"], ["x3", "x8"], ["x5", "x9"], ["x1", "x6"]]

Score = Callable[[pd.DataFrame], np.ndarray]


def alone(rows: Rows, seed: int, **options: Any) -> Any:
    return fit_rules({"one": rows}, random_state=seed, epsilon=1000, policy=LAVISH, **options)["one"]


def pooled_peers(rows: Rows, seed: int) -> dict[str, Score]:
    logistic = make_pipeline(StandardScaler(), LogisticRegression()).fit(*rows)
    peers: dict[str, Score] = {"Pooled logistic regression": logistic.decision_function}
    if find_spec("imodels"):
        from imodels import RuleFitClassifier

        with warnings.catch_warnings(action="ignore"):
            rulefit = RuleFitClassifier(random_state=seed).fit(rows[0].to_numpy(), rows[1])
        peers["Pooled imodels"] = lambda X: rulefit.predict_proba(X.to_numpy())[:, 1]
    return peers


def _simulated(kind: str, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    training, (X, y) = simulate(kind, 1000, rng), simulate(kind, 5000, rng)
    features = dictionary(X)

    def auc(*models: Any) -> float:
        return float(np.mean([roc_auc_score(y, model.decision_function(X)) for model in models]))

    found = {"Pooled": auc(alone(training, seed, features=features))}
    found |= {name: roc_auc_score(y, score(X)) for name, score in pooled_peers(training, seed).items()}
    for name, shares in DIVISIONS.items():
        sites = divide(training, *shares)
        found[name] = auc(fit_rules(sites, random_state=seed, features=features)["s00"])
        found[f"local {name}"] = auc(
            *(alone(sites[end], seed, features=features) for end in (min(sites), max(sites)))
        )
    for name, options in VARIANTS.items():
        found[name] = auc(
            fit_rules(divide(training, [1] * 5), random_state=seed, features=features, **options)["s00"]
        )
    return found


def simulations(seeds: int) -> None:
    means = {kind: pd.DataFrame([_simulated(kind, seed) for seed in range(seeds)]).mean() for kind in KINDS}

    def cell(found: pd.Series, name: str) -> str:
        return f"{found[name]:.3f}" + (f" ({found[f'local {name}']:.3f})" if name in DIVISIONS else "")

    names = [name for name in means["linear"].index if not name.startswith("local")]
    rows = [{"Setting": name} | {kind: cell(means[kind], name) for kind in KINDS} for name in names]
    print_records("Mean AUC, federated (local: the mean of the first and the last site)", rows)


def overlap(seeds: int) -> None:
    found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind, seed in ((kind, seed) for kind in KINDS for seed in range(seeds)):
        rng = np.random.default_rng(seed)
        whole, (X, y) = divide(simulate(kind, 1000, rng), [1] * 5), simulate(kind, 5000, rng)
        lacks = dict(zip(whole, LACKING, strict=True))
        sites = {name: (rows[0].drop(columns=lacks[name]), rows[1]) for name, rows in whole.items()}
        federated = fit_rules(sites, random_state=seed, features=dictionary(X))
        for name, rows in sites.items():
            features = dictionary(rows[0])
            alike = {other: (table[list(features)], outcome) for other, (table, outcome) in whole.items()}
            models = {
                "Federated": federated[name],
                "Local": alone(rows, seed, features=features),
                "Ceiling": fit_rules(alike, random_state=seed, features=features)[name],
            }
            for label, model in models.items():
                found[label][kind].append(roc_auc_score(y, model.decision_function(X)))
    rows = [{"Model": label} | {kind: np.mean(aucs[kind]) for kind in KINDS} for label, aucs in found.items()]
    print_records("Mean AUC when four of five sites each lack two features", rows)


def _auc_over_sites(scores: dict[str, Score], test: Federation) -> float:
    return roc_auc_score(pool(test)[1], np.concatenate([scores[name](X) for name, (X, _) in test.items()]))


def on_trauma(seeds: int) -> None:
    aucs, shares = defaultdict(list), []
    for seed, (training, test) in enumerate(splits(trauma(), 3 * seeds, seed=0)):
        federated = fit_rules(training, random_state=seed)
        shares.append(federated["hospital1"].importance_)
        local = {name: alone(rows, seed) for name, rows in training.items()}
        pooled = {"Pooled": alone(pool(training), seed).decision_function} | pooled_peers(
            pool(training), seed
        )
        for label, models in {"Federated": federated, "Local": local}.items():
            aucs[label].append(_auc_over_sites({name: models[name].decision_function for name in test}, test))
        for label, score in pooled.items():
            aucs[label].append(_auc_over_sites(dict.fromkeys(test, score), test))
    print_records("Trauma: mean AUC", [{label: np.mean(values) for label, values in aucs.items()}])
    print_records("Trauma: mean importance", [pd.DataFrame(shares).fillna(0).mean().to_dict()])


def on_gbsg2(seeds: int) -> None:
    concordances = defaultdict(list)
    for seed, (training, test) in enumerate(splits({"all": cohort("gbsg2")}, 2 * seeds, seed=0)):
        sites = scatter(training["all"], 5, 0, np.random.default_rng(seed))
        models = {
            "Federated": fit_rules(sites, random_state=seed)["s00"],
            "Local": alone(sites["s00"], seed),
            "Pooled": alone(training["all"], seed),
        }
        for label, model in models.items():
            concordances[label].append(model.score(*test["all"]))
    print_records("GBSG2 over five sites: mean C", [{label: np.mean(c) for label, c in concordances.items()}])


PARTS = {"trauma": on_trauma, "gbsg2": on_gbsg2, "simulations": simulations, "overlap": overlap}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    parser.add_argument("--seeds", type=int, default=10, help="trauma gets 3 splits a seed, and GBSG2 gets 2")
    arguments = parser.parse_args()
    for part in arguments.only or PARTS:
        PARTS[part](arguments.seeds)
