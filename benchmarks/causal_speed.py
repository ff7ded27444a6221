"""CPU time and peak memory of `estimate_effect`, from the paper's study up to a million patients."""

import time
import tracemalloc
from collections.abc import Callable

import numpy as np

import fedsurv
from benchmarks.causal_cohorts import PAPER, TIMES, Hard, Shift, five_sites
from benchmarks.tables import print_table
from federation.causal.settings import Models

MODELS: tuple[Models, ...] = ("cox", "ensemble")


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    spent = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        spent.append(time.process_time() - start)
    return float(np.median(spent))


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def measure(sites: dict, times: tuple[float, ...], repeats: int) -> list[str]:
    def run(models: Models) -> Callable[[], object]:
        return lambda: fedsurv.estimate_effect(sites, "drug", "target", times, models=models, random_state=0)

    seconds = [f"{cpu_seconds(run(models), repeats):.2f}" for models in MODELS]
    return [*seconds, f"{peak_megabytes(run('ensemble')):.0f}"]


def main() -> None:
    paper = five_sites(PAPER["All"], seed=0)
    fedsurv.estimate_effect(paper, "drug", "target", TIMES)  # Loads the kernels.
    rows = [
        ["5 sites, 2,700 patients", *measure(paper, TIMES, 9)],
        ["100 sites, 59,700 patients", *measure(five_sites((Shift(),) * 99, seed=0), TIMES, 1)],
    ]
    for patients in (10_000, 100_000, 1_000_000):
        sites = {"target": Hard().simulate(patients, np.random.default_rng(0))}
        rows.append([f"1 site, {patients:,} patients, all times distinct", *measure(sites, (0.5, 1, 2), 1)])
    print_table("Causal curves", ["Study", "Cox-only, CPU s", "Ensemble, CPU s", "Ensemble, peak MB"], rows)


if __name__ == "__main__":
    main()
