"""Naturally split cohorts, pure noise, crossing hazards, and one table beside scikit-survival."""

import numpy as np
import pandas as pd
from sksurv.ensemble import RandomSurvivalForest
from sksurv.metrics import brier_score

import fedsurv
from benchmarks import cohorts
from benchmarks.forest_peers import one_hot
from benchmarks.forest_small_sites import ROUND_STEPS
from benchmarks.tables import print_table
from federation.methods.forest.analysis import run
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.steps import STEPS
from fedsurv._memory import open_study

HORIZONS = {"Rotterdam, GBSG": (730, 1825), "TCGA": (730, 1825), "METABRIC": (60, 120)}
SEEDS = 3
MODELS = ("local", "federated", "external")


def natural_splits() -> None:
    """The product's own cross-validation at each site in a whole round, averaged over horizons and seeds."""
    table = []
    for title, sites in cohorts.natural_federations():
        figures = []
        for seed in range(SEEDS):
            study = open_study(sites, ROUND_STEPS, random_state=seed, horizons=HORIZONS[title])
            for name, found in run(study.sites, study.profiles, ForestSettings()).by_site.items():
                scores = [("C", found.c_index), *(("Brier", at.brier) for at in found.horizons)]
                figures += [
                    (name, metric, each.local, each.federated, each.difference_se) for metric, each in scores
                ]
        frame = pd.DataFrame(figures, columns=["site", "metric", "local", "federated", "se"]).dropna()
        by_site = frame.groupby(["metric", "site"]).mean()
        means = (
            by_site.groupby("metric").mean().loc[["C", "Brier"], ["local", "federated"]].to_numpy().ravel()
        )
        gain = by_site.loc["C"].federated - by_site.loc["C"].local
        worst = f"{gain.min():+.3f}", f"{(gain / by_site.loc['C'].se).min():+.1f}"
        counted = f"{len(by_site.loc['C'])} of {len(sites)}"
        table.append([title, counted, *(f"{mean:.4f}" for mean in means), *worst])
    columns = ["Cohort", "Sites with both models", "C local", "C federated", "Brier local", "Brier federated"]
    print_table("Naturally split cohorts", [*columns, "Least gain in C", "In standard errors"], table)


def pure_noise(studies: int = 15) -> None:
    """The cross-validated C when outcomes are shuffled."""
    table = []
    for count, patients, features in ((4, 150, 8), (2, 600, 20), (1, 400, 60)):
        found = []
        for seed in range(1000, 1000 + studies):
            (X, y), rng = cohorts.simulate(count * patients, features, seed=seed), np.random.default_rng(seed)
            study = open_study(
                cohorts.scatter((X, rng.permutation(y)), count, 0, rng), STEPS, random_state=seed
            )
            sites = run(study.sites, study.profiles, ForestSettings()).by_site.values()
            found.append(
                pd.DataFrame([dict(site.c_index) for site in sites])[list(MODELS)].astype(float).mean()
            )
        means = (f"{c.mean():.3f} ({c.sem():.3f})" for _, c in pd.DataFrame(found).items())
        table.append([f"{count} x {patients}", features, *means])
    print_table("Pure noise, mean C (SE)", ["Sites", "Features", *MODELS], table)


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
    pure_noise()
    crossing_hazards()
    one_table()
