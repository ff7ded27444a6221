"""Bias and coverage under defaults: for all sites, with external controls, and with a wrong model."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import fedsurv
from benchmarks.causal_cohorts import Frame, Hard, outcome
from benchmarks.tables import print_table

FIRST_SEED = 200_000
TIMES = (1.0, 2.0)
ESTIMANDS = ("survival_control", "survival_treated", "difference")

Sites = dict[str, Frame]


def hospital(
    patients: int, rng: np.random.Generator, age: tuple[float, float], treats: float, frailty: float = 0
) -> tuple[Frame, np.ndarray]:
    """A site, and its patients' true survival as (arms, times). The old and the ill fare worse.

    `age` is a mean and a standard deviation, and `treats` the log odds of treatment at 65.
    """
    years, marker = rng.normal(*age, patients), rng.lognormal(0, 0.5, patients)
    advanced = rng.random(patients) < 1 / (1 + np.exp(0.6 - (years - 65) / 30))
    drug = rng.logistic(size=patients) < treats - (years - 65) / 20 + 0.6 * advanced
    rate = 0.2 * np.exp(0.045 * (years - 65) + 0.6 * advanced + 0.4 * np.log(marker) + frailty)
    onset = (rng.exponential(size=patients) / (rate * 0.65**drug)) ** (1 / 1.2)
    end = np.minimum(rng.exponential(6 * np.exp(-(years - 65) / 40)), rng.uniform(1.5, 5, patients))
    table = pd.DataFrame({"age": years, "marker": marker, "advanced": advanced * 1, "drug": drug * 1})
    truth = np.exp(-np.multiply.outer(np.outer([1, 0.65], np.power(TIMES, 1.2)), rate)).mean(axis=-1)
    return (table, outcome(np.minimum(onset, end), onset <= end)), truth


def all_sites(rng: np.random.Generator, count: int, patients: int) -> tuple[Sites, str, np.ndarray]:
    """Sites that treat more often also have worse outcomes. The truth is that of a large sample."""
    kinds = np.linspace(-1, 1, count)

    def draw(size: int, rng: np.random.Generator) -> list[tuple[Frame, np.ndarray]]:
        return [hospital(size, rng, (65 + 4 * kind, 10), 0.6 * kind - 0.2, 0.3 * kind) for kind in kinds]

    truth = _remembered((count, "all"), lambda: np.mean([each[1] for each in draw(50_000, _TRUTH)], axis=0))
    return {f"site{k}": each[0] for k, each in enumerate(draw(patients, rng))}, "*", truth


def external_controls(rng: np.random.Generator) -> tuple[Sites, str, np.ndarray]:
    """A trial of 200, and two registries whose patients are older and more varied."""
    truth = _remembered("trial", lambda: hospital(1_000_000, _TRUTH, (61, 8), np.inf)[1])
    sites = {"trial": hospital(200, rng, (61, 8), np.inf)[0]}
    sites |= {f"registry{age}": hospital(400, rng, (age, 10), -np.inf)[0] for age in (67, 71)}
    return sites, "trial", truth


def wrong_model(rng: np.random.Generator, kind: Hard) -> tuple[Sites, str, np.ndarray]:
    sites = {"target": kind.simulate(500, rng), "source": kind.simulate(1000, rng)}
    return sites, "target", _remembered(kind, lambda: kind.truth(TIMES))


_TRUTH = np.random.default_rng(0)
_TRUTHS: dict[object, np.ndarray] = {}


def _remembered(key: object, find: Callable[[], np.ndarray]) -> np.ndarray:
    if key not in _TRUTHS:
        _TRUTHS[key] = find()
    return _TRUTHS[key]


STUDIES = {
    "All sites, 12 of 40 patients": partial(all_sites, count=12, patients=40),
    "External controls who are older": external_controls,
    "Cox model wrong": partial(wrong_model, kind=Hard(curved_outcome=True)),
    "Logistic and censoring models wrong": partial(wrong_model, kind=Hard(curved_weights=True)),
}


def replicate(name: str, seed: int) -> np.ndarray | None:
    """(3, `ESTIMANDS`, times): the estimate and its limits, less the truth. None if it is refused."""
    sites, target, (control, treated) = STUDIES[name](np.random.default_rng(seed))
    try:
        effect = fedsurv.estimate_effect(sites, "drug", target, TIMES, random_state=seed)
    except fedsurv.InputError:
        return None
    found = [[effect.results.get("federated", estimand).at(time) for time in TIMES] for estimand in ESTIMANDS]
    return np.moveaxis(found, -1, 0) - np.array([control, treated, treated - control])


def summarise(name: str, replications: list[np.ndarray | None]) -> list[str]:
    error, lower, upper = np.stack([each for each in replications if each is not None], axis=1)
    bias, covered = np.abs(error.mean(axis=0)), 100 * ((lower <= 0) & (upper >= 0)).mean(axis=0)
    return [
        name,
        f"{bias.max():.4f}",
        f"{(bias / error.std(axis=0)).max():.2f}",
        f"{covered.mean():.1f} ({covered.min():.1f} to {covered.max():.1f})",
        str(len(replications) - len(error)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=500)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().replications)
    print_table(
        "Both curves and their difference, at two times",
        ["Study", "Largest bias", "In standard errors", "Coverage %", "Refused"],
        (summarise(name, [replicate(name, seed) for seed in seeds]) for name in STUDIES),
    )


if __name__ == "__main__":
    main()
