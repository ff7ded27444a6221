"""Naturally split cohorts, late survival, crossing hazards, and one table beside scikit-survival."""

import numpy as np
import pandas as pd
from sksurv.ensemble import RandomSurvivalForest
from sksurv.metrics import brier_score

import fedsurv
from benchmarks import cohorts
from benchmarks.forest_peers import one_hot
from benchmarks.tables import print_table
from federation.methods.forest.analysis import run
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.steps import STEPS
from federation.stats.curves import kaplan_meier
from fedsurv._memory import open_study

HORIZONS = {"Rotterdam, GBSG": (730, 1825), "TCGA": (730, 1825), "METABRIC": (60, 120)}
SEEDS = 3


def natural_splits() -> None:
    """The product's own cross-validation at each site, averaged over horizons and the sites' secrets."""
    table = []
    for title, sites in cohorts.natural_federations():
        figures = []
        for seed in range(SEEDS):
            study = open_study(sites, STEPS, random_state=seed, horizons=HORIZONS[title])
            for name, found in run(study.sites, study.profiles, ForestSettings()).by_site.items():
                scores = [("C", found.c_index), *(("Brier", at.brier) for at in found.horizons)]
                figures += [(name, metric, each.local, each.federated) for metric, each in scores]
        frame = pd.DataFrame(figures, columns=["site", "metric", "local", "federated"]).dropna()
        by_site = frame.groupby(["metric", "site"]).mean()
        means = by_site.groupby("metric").mean().loc[["C", "Brier"]].to_numpy().ravel()
        table.append([title, f"{len(by_site.loc['C'])} of {len(sites)}", *(f"{mean:.4f}" for mean in means)])
    columns = ["Cohort", "Sites with both models", "C local", "C federated", "Brier local", "Brier federated"]
    print_table("Naturally split cohorts", columns, table)


def late_survival() -> None:
    sites, day = cohorts.rotterdam_gbsg(), 15 * 365.25
    X, y = sites["rotterdam"]
    predicted = fedsurv.fit_forest(sites, random_state=0)["rotterdam"].survival_at(X, day).mean()
    observed = kaplan_meier(y["time"], y["event"]).at(day)
    print_table(
        "Rotterdam at 15 years", ["Mean predicted", "Kaplan-Meier"], [[f"{predicted:.3f}", f"{observed:.3f}"]]
    )


def crossing_hazards() -> None:
    times, brier = np.arange(0.25, 2.1, 0.25), {}
    for seed in range(3):
        X, y = training = cohorts.simulate_crossing(1500, seed=seed)
        X_test, y_test = cohorts.simulate_crossing(2000, seed=100 + seed)
        sites = cohorts.scatter(training, 3, 0, np.random.default_rng(seed))
        models = {
            "Pooled scikit-survival": RandomSurvivalForest(min_samples_leaf=15, random_state=0).fit(X, y),
            "Federated, one ratio": fedsurv.fit_forest(sites, random_state=0)["s00"],
            "Federated, periods 0.5, 1, 1.5": fedsurv.fit_forest(
                sites, random_state=0, periods=(0.5, 1, 1.5)
            )["s00"],
        }
        for name, model in models.items():
            survival = np.array([curve(times) for curve in model.predict_survival_function(X_test)])
            brier.setdefault(name, []).append(brier_score(y_test, y_test, survival, times)[1].mean())
    pooled = np.mean(brier["Pooled scikit-survival"])
    table = [
        [name, f"{np.mean(each):.4f}", f"{np.mean(each) / pooled - 1:+.1%}"] for name, each in brier.items()
    ]
    print_table("Crossing hazards, 3 sites of 500", ["Model", "Brier score", "Against pooled"], table)


def one_table() -> None:
    """Held-out C over 2 x 5 folds, with leaves of 5 in both."""
    table = []
    for name in ("gbsg2", "whas500", "veterans_lung_cancer", "aids"):
        scores, rng = [], np.random.default_rng(0)
        for seed in range(2):
            for training, held_out in cohorts.cross_validation({name: cohorts.cohort(name)}, 5, rng):
                (X, y), (X_test, y_test) = training[name], held_out[name]
                ours = fedsurv.SurvivalForest(random_state=seed).fit(X, y)
                theirs = RandomSurvivalForest(min_samples_leaf=5, random_state=seed).fit(one_hot(X), y)
                scores.append((ours.score(X_test, y_test), theirs.score(one_hot(X_test), y_test)))
        table.append([name, *(f"{mean:.3f}" for mean in np.mean(scores, axis=0))])
    print_table("One table", ["Cohort", "SurvivalForest", "scikit-survival"], table)


if __name__ == "__main__":
    natural_splits()
    late_survival()
    crossing_hazards()
    one_table()
