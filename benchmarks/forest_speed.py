"""Fitting, predicting, threads and memory, on simulated rows. Compilation is excluded.

Times are CPU seconds on one thread for 100 trees, 20 features, 4 tried at a split and leaves of 5.
A slow peer grows fewer trees and its time is scaled; its C is set beside ours with as many trees.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import fedsurv
from benchmarks import forest_peers
from benchmarks.cohorts import scatter, simulate
from benchmarks.tables import print_table
from federation.evaluation.concordance import harrell_c
from federation.forest.model import ForestModel
from federation.forest.routing import Router

PEER_TREES = {
    2_000: {"scikit-survival": 100, "grf": 100, "randomForestSRC": 100, "ranger": 50},
    20_000: {"grf": 50, "randomForestSRC": 10, "ranger": 4},
}


def seconds(
    work: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.process_time
) -> float:
    """The best of some runs."""
    best = np.inf
    for _ in range(repeats):
        start = clock()
        work()
        best = min(best, clock() - start)
    return best


def forest(trees: int = 100, threads: int = 1) -> "fedsurv.SurvivalForest":
    return fedsurv.SurvivalForest(trees, max_features=4, n_jobs=threads, random_state=0)


def against_peers() -> None:
    from sksurv.ensemble import RandomSurvivalForest

    X_test, y_test = simulate(4000, seed=1)
    theirs = RandomSurvivalForest(min_samples_leaf=5, max_features=4, random_state=0)
    table = []
    for rows, peers in PEER_TREES.items():
        training = simulate(rows)
        ours = seconds(partial(forest().fit, *training))
        for peer, trees in peers.items():
            if peer == "scikit-survival":
                taken, risk = seconds(partial(theirs.fit, *training), 1), theirs.predict(X_test)
            elif forest_peers.has_r_package(peer):
                taken, risk = forest_peers.r_forest(peer, training, X_test, trees)
            else:
                continue
            taken *= 100 / trees
            c = (
                forest(trees).fit(*training).score(X_test, y_test),
                harrell_c(y_test["time"], y_test["event"], risk),
            )
            table.append(
                [
                    f"{rows:,}",
                    peer,
                    f"{ours:.3f}",
                    f"{taken:.2f}",
                    f"{taken / ours:.0f}x",
                    trees,
                    *np.round(c, 3),
                ]
            )
    print_table(
        "Fitting", ["Rows", "Peer", "fedsurv", "Peer's time", "Ratio", "Trees", "C", "Peer's C"], table
    )

    fitted, table = forest().fit(*simulate(2000)), []
    for method in ("predict", "predict_survival_function", "predict_cumulative_hazard_function"):
        ours = seconds(partial(getattr(fitted, method), X_test))
        taken = seconds(partial(getattr(theirs, method), X_test), 1)
        table.append([f"`{method}`", f"{ours:.4f}", f"{taken:.2f}", f"{taken / ours:.0f}x"])
    print_table("Predicting 4,000 rows", ["Method", "fedsurv", "scikit-survival", "Ratio"], table)


def marginalised() -> None:
    X, table = np.asfortranarray(simulate(4000, seed=1)[0]), []
    for rows in (300, 3_000, 30_000):
        trees = forest().fit(*simulate(rows)).model_.members[0].trees
        times = [
            seconds(partial(Router.of(trees, [f"x{column}" for column in range(held)]).predict, X), 5)
            for held in (20, 17, 13, 7)
        ]
        table.append([f"{rows:,}", f"{times[0]:.4f}", *(f"{each / times[0]:.2f}x" for each in times[1:])])
    print_table("Marginalised trees", ["Training rows", "Plain", "15% lacking", "35%", "65%"], table)


def federations() -> None:
    table = []
    for sites, rows, features in (
        (2, 300, 20),
        (10, 300, 20),
        (100, 300, 20),
        (3, 300, 5000),
        (3, 30_000, 20),
    ):
        frames = scatter(simulate(sites * rows, features), sites, 0.35, np.random.default_rng(0))
        start = time.process_time()
        model = fedsurv.fit_forest(frames, random_state=0)["s00"]
        taken = time.process_time() - start
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder) / "forest.npz")
            size, patient = path.stat().st_size, frames["s00"][0][:1]
            one = seconds(partial(ForestModel.load(path).predict, patient), 20, time.perf_counter)
        trees = sum(model.trees_.values())
        table.append(
            [sites, f"{rows:,}", features, f"{taken:.2f}", trees, f"{size / 1e6:.2f}", f"{one * 1e3:.2f}"]
        )
    columns = ["Sites", "Rows each", "Features", "`fit_forest`", "Trees in a model", "MB", "One patient, ms"]
    print_table("Federations", columns, table)


def threads() -> None:
    training = simulate(20_000)
    one, two = (seconds(partial(forest(threads=n).fit, *training), 5, time.perf_counter) for n in (1, 2))
    print_table(
        "Threads, 20,000 rows, wall clock", ["One", "Two", "Ratio"], [np.round([one, two, one / two], 2)]
    )


def _fit_in_new_process(rows: int) -> tuple[float, float]:
    forest(1).fit(*simulate(100))
    X, y = simulate(rows)
    fitted = forest()
    taken = seconds(partial(fitted.fit, X, y), 1)
    fitted.predict(X[:1000])
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def scale(largest: int) -> None:
    table = []
    for rows in (10_000, 100_000, 1_000_000):
        if rows <= largest:
            # A forked child would inherit this process's peak memory.
            with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
                taken, peak = pool.submit(_fit_in_new_process, rows).result()
            table.append([f"{rows:,}", f"{taken:.2f}", f"{peak / 1e9:.2f}"])
    print_table("Scale", ["Rows", "Fitting", "Peak GB of the process, with a prediction"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, default=1_000_000, help="the most rows to fit")
    largest = parser.parse_args().largest
    with threadpool_limits(1):
        X, y = simulate(100)
        forest(1).fit(X, y).score(X, y)
        against_peers()
        marginalised()
        federations()
        threads()
        scale(largest)


if __name__ == "__main__":
    main()
