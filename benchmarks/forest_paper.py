"""The experiment of FederatedRSF (arXiv 2605.22954), beside its package on the same splits.

Ten equal sites each lose 35% of the covariates. Harrell's C is taken on each site's held-out fold, over
5 partitions (2 of Rotterdam) x 5 folds. Tests pair the sites of all partitions, each averaged over its folds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import ttest_1samp, wilcoxon

import fedsurv
from benchmarks import forest_peers
from benchmarks.cohorts import Federation, Rows, cohort, cross_validation, rotterdam_gbsg, scatter, take
from benchmarks.forest_small_sites import fit
from benchmarks.tables import print_table
from federation.methods.forest.model import ForestModel
from federation.stats.concordance import harrell_c

SITES, LOST, FOLDS = 10, 0.35, 5
LOCAL, DEFAULT, PACKAGE = "Local", "Pooled leaves, 10 sites", "federated-rsf, 10 sites"
IN_ROUND = "Pooled leaves, in a whole round"
ALLOWED = fedsurv.Policy(allow_local_leaves=True)


def among(model: ForestModel, sites: list[str], X: pd.DataFrame) -> np.ndarray:
    """The risk from those of these sites' trees that the model has."""
    kept = [site for site in sites if site in model.trees_]
    return model.only(kept).predict(X) if kept else np.zeros(len(X))


def risks(
    rows: Rows, training: Federation, held_out: Federation, seed: int
) -> Iterator[tuple[str, str, np.ndarray]]:
    """(model, site, risk of the site's held-out rows)."""
    names = list(training)
    strict = fedsurv.fit_forest(
        training, random_state=seed, policy=ALLOWED, leaves="local", compatibility="strict"
    )
    default, in_round = fit(training, seed), fit(training, seed, whole_round=True)
    X, y = take(rows, np.concatenate([X.index for X, _ in training.values()]))
    pooled = fedsurv.SurvivalForest(random_state=seed).fit(X, y)
    for position, (name, (X_test, _)) in enumerate(held_out.items()):
        neighbours = names[position:] + names[:position]
        yield LOCAL, name, among(strict[name], [name], X_test)
        for count in range(2, SITES):
            yield f"Strict, {count} sites", name, among(strict[name], neighbours[:count], X_test)
        yield f"Strict, {SITES} sites", name, strict[name].predict(X_test)
        yield DEFAULT, name, default[name].predict(X_test)
        yield IN_ROUND, name, in_round[name].predict(X_test)
        own_features = fedsurv.SurvivalForest(random_state=seed).fit(X[X_test.columns], y)
        yield "Pooled, the site's features", name, own_features.predict(X_test)
        yield "Pooled, all features", name, pooled.predict(rows[0].iloc[X_test.index])
    if forest_peers.HAS_FEDERATED_RSF:
        for name, (local, federated) in forest_peers.federated_rsf(training, held_out).items():
            yield "federated-rsf, local", name, local
            yield PACKAGE, name, federated


def experiment(rows: Rows, partitions: int) -> pd.DataFrame:
    """Mean C by partition and site, with a column for each model."""
    rows, scores = (rows[0].reset_index(drop=True), rows[1]), []
    for partition in range(partitions):
        rng = np.random.default_rng(partition)
        for training, held_out in cross_validation(scatter(rows, SITES, LOST, rng), FOLDS, rng):
            for model, site, risk in risks(rows, training, held_out, partition):
                y = held_out[site][1]
                scores.append((partition, site, model, harrell_c(y["time"], y["event"], risk)))
    table = pd.DataFrame(scores, columns=["partition", "site", "model", "c"])
    return table.pivot_table("c", ["partition", "site"], "model", sort=False)


def paired(difference: pd.Series) -> list[str]:
    if not difference.any():
        return ["", "", ""]
    tests = (ttest_1samp(difference, 0).pvalue, wilcoxon(difference).pvalue)
    return [f"{difference.mean():+.3f} ({difference.sem():.3f})", *(f"{p:.2g}" for p in tests)]


def main() -> None:
    cohorts = {
        "GBSG2": (cohort("gbsg2"), 5),
        "AIDS": (cohort("aids"), 5),
        "WHAS500": (cohort("whas500"), 5),
        "Rotterdam, every third patient": (take(rotterdam_gbsg()["rotterdam"], np.arange(0, 2982, 3)), 2),
    }
    for title, ((X, y), partitions) in cohorts.items():
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        c = experiment((X, y), partitions)
        table = [[model, f"{c[model].mean():.3f}", *paired(c[model] - c[LOCAL])] for model in c]
        if PACKAGE in c:
            table += [[f"{m}, less the package", "", *paired(c[m] - c[PACKAGE])] for m in (DEFAULT, IN_ROUND)]
        print_table(title, ["Model", "C", "Against local (SE)", "p, paired t", "p, Wilcoxon"], table)


if __name__ == "__main__":
    main()
