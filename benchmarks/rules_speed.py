"""CPU time of the rule ensemble, beside imodels on pooled rows: python -m benchmarks.rules_speed [--large]

Set OMP_NUM_THREADS=1. The times cover every site and the coordinator, masking included, and leave out
compilation. Each case runs in a process of its own. The imodels column needs `pip install imodels six`.
"""

import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from time import process_time

import numpy as np

from benchmarks.rules_cohorts import divide, print_records, simulate
from fedsurv import fit_rules

USUAL = [(1000, 10, 5), (10_000, 20, 5)]
LARGE = [(100_000, 20, 5), (1_000_000, 20, 2), (1000, 5000, 3), (20_000, 20, 100)]


def measure(patients: int, features: int, count: int) -> dict[str, object]:
    rng = np.random.default_rng(0)
    fit_rules(divide(simulate("linear", 200, rng), [1, 1]), random_state=0, evaluate=True)
    X, y = simulate("non-linear", patients, rng, features)
    sites = divide((X, y), [1] * count)
    row: dict[str, object] = {"Patients": f"{patients:,}", "Features": f"{features:,}", "Sites": count}
    for label, evaluate in (("fit_rules, s", False), ("With local fits and evaluation, s", True)):
        start = process_time()
        results = fit_rules(sites, random_state=0, evaluate=evaluate)["s00"].results_
        row[label] = f"{process_time() - start:.1f}"
    row["Round trips"] = results.round_trips
    row["Peak MB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    row["imodels, s"] = ""
    if find_spec("imodels") and (patients, features, count) in USUAL:
        from imodels import RuleFitClassifier

        start = process_time()
        with warnings.catch_warnings(action="ignore"):
            RuleFitClassifier(random_state=0).fit(X.to_numpy(), y)
        row["imodels, s"] = f"{process_time() - start:.1f}"
    return row


def main() -> None:
    cases = USUAL + LARGE * ("--large" in sys.argv)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as processes:
        print_records("Rule ensemble, CPU seconds", list(processes.map(measure, *zip(*cases, strict=True))))


if __name__ == "__main__":
    main()
