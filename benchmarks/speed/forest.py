"""The forest beside its peers: 100 trees, 20 features, 4 tried at a split, leaves of 5 and one thread."""

import pickle
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.inspection import permutation_importance
from sksurv.ensemble import RandomSurvivalForest
from sksurv.metrics import concordance_index_censored

import fedsurv
from benchmarks import forest_peers
from benchmarks.cohorts import Rows, scatter, simulate, simulate_competing, take
from benchmarks.speed.timing import figure, ratio, seconds, timed
from benchmarks.tables import print_table
from federation.models.trees.routing import Router
from federation.protocol.messages import decode, encode
from federation.stats.concordance import harrell_c

TREES = 100
PEER_TREES = {
    2_000: {"grf": 100, "randomForestSRC": 50, "ranger": 25},
    20_000: {"grf": 50, "randomForestSRC": 5, "ranger": 2},
}
"""By training rows, the trees that a peer in R grows. Its time is scaled to `TREES`."""


def forest(trees: int = TREES, threads: int = 1) -> "fedsurv.SurvivalForest":
    return fedsurv.SurvivalForest(trees, max_features=4, n_jobs=threads, random_state=0)


def beside_r(smoke: bool) -> None:
    test, table = simulate(4000, seed=1), []
    for rows, peers in ({200: dict.fromkeys(PEER_TREES[2_000], 5)} if smoke else PEER_TREES).items():
        training = simulate(rows)
        ours = seconds(partial(forest().fit, *training), 3)
        for peer, trees in peers.items():
            if not forest_peers.has_r_package(peer):
                table.append([f"{rows:,}", f"{peer} (not installed)", figure(ours), *[""] * 5])
                continue
            taken, risk = forest_peers.r_forest(peer, training, test[0], trees)
            taken *= TREES / trees
            times = [figure(ours), figure(taken) + " (scaled)" * (trees != TREES), ratio(taken, ours)]
            concordances = _concordances(test, forest(trees).fit(*training).predict(test[0]), risk)
            table.append([f"{rows:,}", peer, *times, trees, *concordances])
    columns = ["Rows", "Peer", "fedsurv", "Peer's time", "Peer / fedsurv", "Trees grown", "C", "Peer's C"]
    print_table("Fitting 100 trees beside R's forests, CPU s", columns, table)


def federated_beside_grf(smoke: bool) -> None:
    rows, grf_trees = (100, 3) if smoke else (20_000, 15)
    training, test = simulate(3 * rows, 25), simulate(4000, 25, seed=1)
    fit = partial(fedsurv.fit_forest, scatter(training, 3, 0, np.random.default_rng(0)), random_state=0)
    if not forest_peers.has_r_package("grf"):
        return
    ours, (taken, _) = seconds(fit, 3), forest_peers.r_forest("grf", training, test[0], grf_trees)
    taken *= 3 * TREES / grf_trees
    table = [
        [figure(ours), figure(taken), ratio(taken, ours), *_concordances(test, fit()["s00"].predict(test[0]))]
    ]
    columns = ["`fit_forest`", f"grf on the pooled rows, scaled from {grf_trees} trees", "grf / fedsurv", "C"]
    print_table(f"300 trees on 3 sites of {rows:,}, CPU s", columns, table)


def beside_comprisk(smoke: bool) -> None:
    if find_spec("comprisk") is None:
        return
    import comprisk

    (X_test, time_test, cause_test), table = simulate_competing(4000, seed=1), []
    for rows in (200,) if smoke else (2_000, 20_000):
        X, times, cause = simulate_competing(rows)
        ours = forest()
        theirs = comprisk.CompetingRiskForest(2, min_samples_leaf=5, max_features=4, n_jobs=1, random_state=0)
        theirs.fit(X.to_numpy(), times, cause).set_params(n_estimators=5 if smoke else TREES)
        taken = seconds(partial(ours.fit, X, fedsurv.outcome(times, cause)), 3)
        peer = seconds(partial(theirs.fit, X.to_numpy(), times, cause))
        risks = ours.predict(X_test), theirs.predict_risk(X_test.to_numpy())
        c = (f"{comprisk.concordance_index_cr(cause_test, time_test, risk):.3f}" for risk in risks)
        table.append([f"{rows:,}", figure(taken), figure(peer), ratio(peer, taken), *c])
    columns = ["Rows", "fedsurv", "comprisk", "Peer / fedsurv", "C", "Peer's C"]
    print_table("Fitting 100 trees with a competing event, CPU s", columns, table)


def beside_sksurv(smoke: bool) -> None:
    rows = 100 if smoke else 2000
    training, (X, y), large = simulate(rows), simulate(2 * rows, seed=1), simulate(10 * rows, seed=2)
    few, risk = take((X, y), np.arange(rows // 8)), large[0]["x0"].to_numpy()
    ours = forest()
    theirs = RandomSurvivalForest(5 if smoke else TREES, min_samples_leaf=5, max_features=4, random_state=0)
    of_either = {
        f"Train, {rows:,} rows": lambda model: model.fit(*training),
        f"Predict risk, {len(X):,} rows": lambda model: model.predict(X),
        f"Predict survival curves, {len(X):,} rows": lambda model: model.predict_survival_function(X),
        f"Predict hazard curves, {len(X):,} rows": lambda model: model.predict_cumulative_hazard_function(X),
        f"Permutation importance, {len(few[1]):,} rows": lambda model: permutation_importance(
            model, *few, n_repeats=1, random_state=0
        ),
    }
    pairs = {name: (partial(work, ours), partial(work, theirs)) for name, work in of_either.items()}
    pairs[f"Evaluate Harrell's C, {len(risk):,} rows"] = (
        partial(harrell_c, large[1]["time"], large[1]["event"], risk),
        partial(concordance_index_censored, large[1]["event"], large[1]["time"], risk),
    )
    pairs["Exchange the trees: encode, decode and validate, against pickle"] = (
        lambda: decode(type(member := ours.model_.members[0]), encode(member), "The site"),
        lambda: pickle.loads(pickle.dumps(theirs)),
    )
    table = []
    for name, (our_work, their_work) in pairs.items():
        taken, peer = seconds(our_work, 5), seconds(their_work)
        table.append([name, figure(taken), figure(peer), ratio(peer, taken)])
    print_table("Beside scikit-survival, CPU s", ["", "fedsurv", "scikit-survival", "Peer / fedsurv"], table)
    c, peer_c = _concordances((X, y), ours.predict(X), theirs.predict(X))
    print(f"Harrell's C of these forests on new rows: fedsurv {c}, scikit-survival {peer_c}.\n")


def _concordances(test: Rows, *risks: np.ndarray) -> list[str]:
    return [f"{harrell_c(test[1]['time'], test[1]['event'], risk):.3f}" for risk in risks]


def marginalised(smoke: bool) -> None:
    X, table = np.asfortranarray(simulate(4000, seed=1)[0]), []
    for rows in (300,) if smoke else (300, 3_000, 30_000):
        trees = forest().fit(*simulate(rows)).model_.members[0].trees
        plain, *lacking = (
            seconds(partial(Router.of(trees, [f"x{column}" for column in range(held)]).predict, X), 5)
            for held in (20, 17, 13, 7)
        )
        table.append([f"{rows:,}", figure(plain), *(ratio(taken, plain) for taken in lacking)])
    columns = ["Training rows", "Plain, CPU s", "15% of features lacking", "35%", "65%"]
    print_table("Marginalised trees, predicting 4,000 rows", columns, table)


def one_patient(smoke: bool) -> None:
    table = []
    for count, features in [(2, 20)] if smoke else [(3, 20), (12, 20), (3, 5_000)]:
        sites = scatter(simulate(300 * count, features), count, 0.35, np.random.default_rng(0))
        patient, times = sites["s00"][0][:1], []
        for fit in (fedsurv.fit_forest, fedsurv.fit_rules):
            with TemporaryDirectory() as folder:
                fit(sites, random_state=0)["s00"].save(path := Path(folder) / "model")
                loaded = fedsurv.load(path)
            for predict in (loaded.predict, loaded.predict_survival_function):
                runs = [timed(partial(predict, patient), time.perf_counter)[0] for _ in range(51)]
                times.append(figure(1e3 * np.median(runs)))
        table.append([count, f"{features:,}", *times])
    columns = ["Sites", "Features", "Forest, risk", "Forest, curve", "Rules, risk", "Rules, curve"]
    print_table("One patient from a loaded model, median wall ms", columns, table)


def threads(smoke: bool) -> None:
    rows = 200 if smoke else 20_000
    training = simulate(rows)
    one, two = (seconds(partial(forest(threads=n).fit, *training), 4, time.perf_counter) for n in (1, 2))
    table = [[f"{rows:,}", figure(one), figure(two), ratio(one, two)]]
    print_table("Fitting on threads, wall s", ["Rows", "One thread", "Two", "Gain"], table)
