"""The simulation of Liu et al. (2026), harder variants of it, and their split of flchain."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

TIMES = (30.0, 60.0, 90.0)
FOLLOW_UP = 200.0
SHAPE = 1.2

Frame = tuple[pd.DataFrame, np.ndarray]


@dataclass(frozen=True)
class Shift:
    """How a source differs from the target: the paper's drift indices, and a log hazard ratio by arm."""

    covariate: float = 0
    outcome: float = 0
    censoring: float = 0
    control: float = 0
    treated: float = 0


def _everywhere(control: float, treated: float) -> tuple[Shift, ...]:
    return (Shift(control=control, treated=treated),) * 2


_SOURCES = (1, 2, 3, 4)
PAPER = {
    "Homogeneous": (Shift(),) * 4,
    "Covariate": tuple(Shift(covariate=k * (k > 1)) for k in _SOURCES),
    "Outcome": tuple(Shift(outcome=k) for k in _SOURCES),
    "Censoring": tuple(Shift(censoring=k) for k in _SOURCES),
    "All": tuple(Shift(k * (k > 1), k, k) for k in _SOURCES),
}
MILD = {
    "0.5 SE": _everywhere(0.100, 0.100),
    "1 SE": _everywhere(0.196, 0.196),
    "2 SE": _everywhere(0.380, 0.380),
    "3 SE": _everywhere(0.554, 0.554),
    "4 SE": _everywhere(0.720, 0.720),
    "2 SE, treated only": _everywhere(0, 0.380),
}
"""Each of two sources' hazard is raised, by about this many of the target's standard errors."""


def outcome(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """scikit-survival's structured array."""
    return np.rec.fromarrays([np.asarray(event, dtype=bool), time], names=["event", "time"]).view(np.ndarray)


def _covariates(patients: int, g: float, rng: np.random.Generator) -> np.ndarray:
    x1 = 9 + 2 * g + 33 * rng.beta(1.1 - 0.05 * g, 1.1 + 0.2 * g, patients)
    x2 = 7 + 2 * g + 52 * rng.beta(1.5 + (x1 + 0.5 * g) / 20, 4 + 2 * g)
    x3 = (4 + 2 * g) * rng.beta(1.5 + np.abs(x1 - 50 + 3 * g) / 20, 3 + 0.1 * g)
    return np.column_stack([x1, x2, x3])


def _event_rate(X: np.ndarray, treated: np.ndarray | int, shift: Shift) -> np.ndarray:
    Z, d = X - (25, 25, 2), shift.outcome
    control = -5.02 + 0.09 * d + Z @ (0.1 + 0.03 * d, -0.1, 0.05 - 0.03 * d)
    effect = -0.36 + 0.04 * d + Z @ (-0.1 + 0.02 * d, 0.05, 0.05 + 0.02 * d)
    return 0.6 * np.exp(control + np.where(treated, effect + shift.treated, shift.control))


def _censoring_rate(X: np.ndarray, treated: np.ndarray, c: float) -> np.ndarray:
    Z = X - (25, 25, 2)
    control = -4.87 + 0.06 * c + Z @ (0.01 + 0.02 * c, -0.02, 0.01 - 0.02 * c)
    effect = -0.4 - 0.01 * c + Z @ (0.01 - 0.01 * c, -0.02, 0.01 - 0.01 * c)
    return 0.6 * np.exp(control + treated * effect)


def simulate(patients: int, shift: Shift, rng: np.random.Generator) -> Frame:
    """One site, with the treatment in `drug` and times rounded up to whole days."""
    X = _covariates(patients, shift.covariate, rng)
    odds = np.exp(-1.05) * (1.3 + np.exp(X / (10, 12, 3) - (12, 2, 2)).sum(axis=1))
    treated = rng.random(patients) < odds / (1 + odds)
    event_time, censored_at = (
        (rng.exponential(size=patients) / rate) ** (1 / SHAPE)
        for rate in (_event_rate(X, treated, shift), _censoring_rate(X, treated, shift.censoring))
    )
    censored_at = np.minimum(censored_at, FOLLOW_UP)
    table = pd.DataFrame(np.column_stack([X, treated]), columns=["x1", "x2", "x3", "drug"])
    return table, outcome(np.ceil(np.minimum(event_time, censored_at)), event_time <= censored_at)


def five_sites(shifts: tuple[Shift, ...], seed: int, source_size: int = 600) -> dict[str, Frame]:
    """A target of 300 patients, named "target", and a source for each shift."""
    rng = np.random.default_rng(seed)
    sites = {"target": simulate(300, Shift(), rng)}
    return sites | {f"source{k}": simulate(source_size, shift, rng) for k, shift in enumerate(shifts, 1)}


@cache
def true_survival(times: tuple[float, ...] = TIMES) -> np.ndarray:
    """(arms, times) in the target's population, control first."""
    X = _covariates(500_000, 0, np.random.default_rng(0))
    rates = [_event_rate(X, arm, Shift()) for arm in (0, 1)]
    return np.array([[np.exp(-rate * time**SHAPE).mean() for time in times] for rate in rates])


@dataclass(frozen=True)
class Hard:
    """A site with two standard normal confounders, which breaks the working models as it is told to."""

    confounding: float = 0.7
    """The log odds of treatment for each standard deviation of `x1`, which also raises the hazard."""
    curved_outcome: bool = False
    curved_weights: bool = False
    """Whether treatment and censoring follow the square of `x1`, as a curved outcome does."""
    crossing: bool = False
    """Treatment harms early and helps late, and so does `x2`."""
    effect: float = -0.5

    def event_times(self, X: np.ndarray, treated: np.ndarray | int, rng: np.random.Generator) -> np.ndarray:
        log_rate = -1 + 0.6 * X[:, 0] + 0.3 * X[:, 1] + self.effect * treated
        log_rate += 0.8 * self.curved_outcome * _bend(X)
        shape = np.exp(self.crossing * (0.4 - 0.8 * treated - 0.3 * X[:, 1]))
        return (rng.exponential(size=len(X)) / np.exp(log_rate)) ** (1 / shape)

    def simulate(self, patients: int, rng: np.random.Generator) -> Frame:
        """Times are in years, unrounded."""
        X = rng.standard_normal((patients, 2))
        bend = self.curved_weights * _bend(X)
        treated = rng.random(patients) < 1 / (1 + np.exp(-self.confounding * X[:, 0] - 0.8 * bend))
        censored_at = rng.exponential(np.exp(1.8 - 0.4 * X[:, 0] - 0.4 * bend))
        event_time = self.event_times(X, treated, rng)
        table = pd.DataFrame({"x1": X[:, 0], "x2": X[:, 1], "drug": treated.astype(int)})
        return table, outcome(np.minimum(event_time, censored_at), event_time <= censored_at)

    def truth(self, times: tuple[float, ...]) -> np.ndarray:
        """(arms, times), control first."""
        rng = np.random.default_rng(0)
        X = rng.standard_normal((500_000, 2))
        return np.array([(self.event_times(X, arm, rng)[:, None] > times).mean(axis=0) for arm in (0, 1)])


def _bend(X: np.ndarray) -> np.ndarray:
    bend: np.ndarray = np.minimum(X[:, 0] ** 2, 3) - 1
    return bend


def flchain() -> dict[str, Frame]:
    """Free light chain groups as sites, with men as the treated (Dispenzieri et al., 2012)."""
    from sksurv.datasets import load_flchain

    X, y = load_flchain()
    table = pd.DataFrame(
        {
            "male": (X["sex"] == "M").astype(int),
            "age": X["age"],
            "mgus": (X["mgus"] == "yes").astype(int),
            "year": X["sample.yr"].astype(int),
        }
    )
    groups = {"target": (1, 2, 5), "source1": (3, 4, 6, 9), "source2": (7, 8, 10)}
    members = {name: X["flc.grp"].astype(int).isin(group).to_numpy() for name, group in groups.items()}
    return {name: (table[rows], y[rows]) for name, rows in members.items()}
