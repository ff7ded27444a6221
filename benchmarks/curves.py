"""The manual's tables on curves: `python -m benchmarks.curves accuracy` and `... speed`."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import weibull_min

import fedsurv
from benchmarks.pooled import aalen_johansen
from benchmarks.speed.timing import figure, ratio, seconds
from benchmarks.tables import print_table
from federation.methods.curves.analysis import ANALYSIS, FINE
from federation.models.curve_estimates import CurveEstimator
from federation.models.life_table import follow_up, refined
from fedsurv._memory import SiteFrames, open_study

SITES = 20
RISKS = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
"""Curves are read at the times by which these shares of patients have had some event. None is a horizon."""
STUDIES = {
    "Constant hazard": {"shape": 1.0},
    "Early events": {"shape": 0.45},
    "Whole years": {"shape": 1.0, "unit": 365},
    "Competing events": {"shape": 1.0, "competing": 0.6},
    "Delayed entry": {"shape": 1.5, "late": True},
}


def dealt(X: pd.DataFrame, y: np.ndarray, sites: int) -> SiteFrames:
    return {f"s{site}": (X[site::sites], y[site::sites]) for site in range(sites)}


def replicate(
    seed: int, patients: int, shape: float, unit: int = 0, competing: float = 0.0, late: bool = False
) -> np.ndarray:
    """(2, 2, times): for every round's curve and the finer one, the distance from pooled and coverage."""
    rng, onset = np.random.default_rng([seed, patients, 12]), weibull_min(shape, scale=1200)
    due, censoring = onset.rvs(3 * patients, random_state=rng), rng.uniform(400, 3000, 3 * patients)
    entry, times = late * rng.uniform(-300, 700, len(due)).clip(0), onset.ppf(RISKS)
    if unit:
        due, censoring, times = (np.ceil(each / unit) * unit for each in (due, censoring, times))
    time = np.minimum(due, censoring)
    code = np.where(due <= censoring, 1 + (rng.random(len(due)) < competing), 0)
    time, code, entry = (each[entry < time][:patients] for each in (time, code, entry))
    frames = dealt(pd.DataFrame(index=range(patients)), fedsurv.outcome(time, code, entry), SITES)
    sites = open_study(frames, ANALYSIS.steps, random_state=seed).sites
    pooled = aalen_johansen(time, code == 1, code == 2, entry=entry).at(times)
    truth, shared, found = (1 - competing) * onset.cdf(times), sites.once(follow_up), []
    for each in (shared, refined(sites, shared, FINE)):
        risk, lower, upper = CurveEstimator(each.table, True).at(times)
        found.append([np.abs(risk - pooled), (lower <= truth) & (truth <= upper)])
    return np.array(found)


def accuracy(studies: int) -> None:
    rows = []
    for name, design in STUDIES.items():
        for size in (25, 100):
            found = np.array([replicate(seed, SITES * size, **design) for seed in range(studies)])
            rows.append([name, str(size)])
            for distance, covered in found.transpose(1, 2, 0, 3):
                rows[-1] += [
                    f"{distance.mean():.4f}",
                    f"{np.mean(distance <= 0.01):.1%}",
                    f"{covered.mean():.1%}",
                ]
    columns = ["Mean distance", "Within 0.01", "Coverage"]
    print_table(
        f"{studies} studies each",
        ["Study", "Patients a site", *columns, *(f"{each}, fine" for each in columns)],
        rows,
    )


def with_lifelines(table: pd.DataFrame, competing: bool) -> None:
    """The same results on pooled rows, except that its log-rank test cannot be stratified."""
    from lifelines import AalenJohansenFitter, KaplanMeierFitter
    from lifelines.statistics import multivariate_logrank_test
    from lifelines.utils import median_survival_times, restricted_mean_survival_time

    for _, rows in table.groupby("arm"):
        if competing:
            AalenJohansenFitter(seed=0).fit(rows["time"], rows["event"], event_of_interest=1)
        else:
            fitted = KaplanMeierFitter().fit(rows["time"], rows["event"])
            median_survival_times(fitted.confidence_interval_)
            restricted_mean_survival_time(fitted, t=1825)
    multivariate_logrank_test(table["time"], table["arm"], table["event"] == 1)


def speed(sizes: tuple[int, ...] = (1_000, 100_000, 1_000_000)) -> None:
    rows = []
    for competing, patients in [*((False, size) for size in sizes), (True, sizes[0]), (True, 10 * sizes[0])]:
        rng = np.random.default_rng(0)
        arm = rng.integers(3, size=patients)
        due, censoring = rng.exponential(1000 + 200 * arm), rng.uniform(400, 3000, patients)
        event = (due <= censoring) * (1 + competing * (rng.random(patients) < 0.5))
        table = pd.DataFrame({"arm": arm, "time": np.minimum(due, censoring), "event": event})
        frames = dealt(table[["arm"]], fedsurv.outcome(table["time"].to_numpy(), event), 3)
        work: list[Callable[[], object]] = [
            partial(fedsurv.fit_curves, frames, "arm", random_state=0),
            partial(with_lifelines, table, competing),
        ]
        with warnings.catch_warnings(action="ignore"):
            ours, theirs = (seconds(each, 2 if patients > 10**5 or competing else 5) for each in work)
        name = "Aalen-Johansen" if competing else "Kaplan-Meier"
        rows.append([name, f"{patients:,}", figure(ours), figure(theirs), ratio(theirs, ours)])
    print_table(
        "Three groups at three sites, CPU s", ["Curves", "Patients", "fedsurv", "lifelines", "Ratio"], rows
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "speed"])
    parser.add_argument("--studies", type=int, default=100)
    options = parser.parse_args()
    accuracy(options.studies) if options.part == "accuracy" else speed()
