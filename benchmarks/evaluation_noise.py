"""Is the evaluation honest? Studies whose outcomes are pure noise, in which no model can beat a coin.

python -m benchmarks.evaluation_noise [STUDIES [FIRST_SEED [ANALYSIS ...]]]
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.tables import print_table
from federation.evaluation.results import Accuracy
from federation.methods.registry import ANALYSES
from federation.report.estimates import mean_difference
from federation.report.verdict import verdict
from federation.stats.curves import Z_95
from fedsurv import outcome
from fedsurv._memory import open_study

SHAPES = ((3, 200), (12, 50))
"""Sites, and patients at each."""
FEATURES = [f"x{index}" for index in range(8)]
SETTINGS = {"forest": {}, "rules": {}, "binary rules": {}, "cox": {"terms": FEATURES}}
CANDIDATES = ("local", "federated", "external")


def noise(name: str, sites: int, patients: int, seed: int) -> dict[str, Accuracy]:
    rng, frames = np.random.default_rng(seed), {}
    for site in range(sites):
        X = pd.DataFrame(rng.normal(size=(patients, len(FEATURES))), columns=FEATURES)
        event, censored = rng.exponential(size=(2, patients))
        binary = name.startswith("binary")
        frames[site] = (
            X,
            event < censored if binary else outcome(np.minimum(event, censored), event < censored),
        )
    analysis = ANALYSES[name.split()[-1]]
    study = open_study(frames, analysis.steps, random_state=seed)
    findings = analysis.run(study.sites, study.profiles, analysis.settings(**SETTINGS[name]))
    return {site: found for site, found in findings.by_site.items() if isinstance(found, Accuracy)}


def row(name: str, sites: int, patients: int, seeds: range) -> list[object]:
    studies = [noise(name, sites, patients, seed) for seed in seeds]
    means = []
    for candidate in CANDIDATES:
        scores = [[getattr(site.discrimination, candidate) for site in study.values()] for study in studies]
        by_study = pd.DataFrame(scores, dtype=float).mean(axis=1)
        means.append(f"{by_study.mean():.3f} ± {by_study.sem():.3f}")
    headlines = [verdict(study, "model", "C")[0] for study in studies]
    helped = sum(line.startswith("Federation helped") or "but helped" in line for line in headlines)
    gains = [mean_difference(site.discrimination for site in study.values()) for study in studies]
    spread = np.std([gain.value / (gain.upper - gain.value) * Z_95 for gain in gains if gain and gain.value])
    return [name, f"{sites} of {patients}", *means, f"{spread:.2f}", f"{helped} of {len(studies)}"]


def main(studies: str = "100", first: str = "0", *names: str) -> None:
    seeds = range(int(first), int(first) + int(studies))
    print_table(
        "Mean C or AUC on noise, with its standard error",
        [
            "Model",
            "Sites",
            "Local",
            "Federated",
            "Other sites only",
            "SD of gain / its SE",
            "Said to have helped",
        ],
        [row(name, *shape, seeds) for name in names or SETTINGS for shape in SHAPES],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
