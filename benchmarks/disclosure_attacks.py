"""For each method, how someone who knows a record scores it against what one site released.

A higher score means likelier a member. The attacker also has a large sample of the site's population.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from benchmarks.causal_pooled import as_site
from benchmarks.cohorts import simulate, take
from benchmarks.forest_disclosure import Population
from benchmarks.rules_solvers import validate
from federation.errors import InputError
from federation.methods.causal.anchor import predict
from federation.methods.causal.messages import Anchor, Question
from federation.methods.causal.patients import Patients
from federation.methods.causal.steps import summarise_target
from federation.methods.describe.steps import summarise
from federation.methods.rules.outcome import FULL
from federation.protocol.messages import Nothing
from federation.protocol.site import Site

PEOPLE, KNOWN = 8000, 3000
RIDGE = 0.01
"""Rules overlap, so their covariance is nearly singular."""

Scores = dict[str, np.ndarray]
"""By the name of what was released, a score for everybody in the population."""


def log_likelihood(anchor: Anchor, patients: Patients, times: np.ndarray) -> np.ndarray:
    control, treated = (model.at(slice(None)) for model in predict(anchor, patients, times))
    survival = np.exp(-np.where(patients.treated[:, None], treated, control))
    survival = np.pad(survival, ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
    before, after = (survival[np.arange(len(patients)), patients.cells(times) + end] for end in (0, 1))
    return np.log(np.maximum(before - patients.event * after, 1e-12))


class Attacker:
    """Seven normal features and a randomised treatment. Nobody in the `known` sample is at a site."""

    def __init__(self, event_share: float) -> None:
        rng = np.random.default_rng(0)
        X, y = simulate(PEOPLE, 7, event_share=event_share)
        # With rows in order of time and columns in order of name, positions agree with a cohort's.
        X.insert(0, "drug", rng.integers(2, size=PEOPLE))
        self.people = Population(take((X, y), np.argsort(y["time"])))
        self.known, self.unknown = np.split(rng.permutation(PEOPLE), [KNOWN])
        self.X = self.people.rows[0].to_numpy(dtype=float)
        self.question = Question(
            treatment="drug",
            treated=1,
            confounders=tuple(X.columns[1:]),
            times=(float(np.quantile(y["time"], 0.8)),),
            models="ensemble",
        )

    def site(self, members: np.ndarray, seed: int) -> Site:
        return as_site(take(self.people.rows, members), seed)

    def describe(self, members: np.ndarray, seed: int) -> Scores:
        tables = summarise.run(self.site(members, seed), Nothing()).message.features
        return {"Descriptive means": self._against_means(self.X, tables.mean)}

    def forest(self, members: np.ndarray, seed: int) -> Scores:
        trees = self.people.trees(members, seed)
        # It stays the same while the site grows a little, or it would blur the difference between rounds.
        shadow = self.people.trees(self.known[: len(members) // 200 * 200], seed)
        return (
            {"Forest": self.people.evidence(trees) - self.people.evidence(shadow)} if trees and shadow else {}
        )

    def rules(self, members: np.ndarray, seed: int) -> Scores:
        """The site is alone, so the totals are its own. Among several, they tell who is in the study."""
        _, fitted = validate({"site": take(self.people.rows, members)}, seed)
        bins, names = fitted.cutoffs.bins, list(self.people.features)
        X_binned = bins.apply(self.people.X, np.array([names.index(name) for name in bins.features]))
        covered = fitted.newton.basis.rules[FULL].cover(X_binned, np.ones(len(X_binned), dtype=bool))
        Z = np.unpackbits(covered, axis=0, count=PEOPLE, bitorder="little").astype(np.float32)
        residual = self.people.event - self.people.expected.sum(axis=1)
        # A rule's size is a sum of ones over its patients, and its first gradient a sum of residuals.
        weights = np.column_stack([np.ones(PEOPLE), residual / residual.std()]).astype(np.float32)
        Z -= Z[self.known].mean(axis=0)
        excess = (
            Z[members].T @ weights[members] / len(members) - Z[self.known].T @ weights[self.known] / KNOWN
        )
        risk = fitted.ensemble(FULL, fitted.fits[FULL].beta).score(self.people.X, self.people.features)
        return {
            "Rules: model": residual * (risk - risk[self.known].mean()),
            "Rules: totals": (self._whitened(Z, excess) * weights).sum(axis=1),
        }

    def causal(self, members: np.ndarray, seed: int) -> Scores:
        """Nothing, from a site with too few events to be the target."""
        with suppress(InputError):
            anchor = self._anchor(members, seed)
            means = anchor.design.centre
            return {
                "Causal: target's model": self._likelihood(anchor) - self._known_likelihood,
                "Causal: target's means": self._against_means(self.X[:, 1 : 1 + len(means)], means),
            }
        return {}

    def _anchor(self, members: np.ndarray, seed: int) -> Anchor:
        return summarise_target.run(self.site(members, seed), self.question).message.anchor

    def _likelihood(self, anchor: Anchor) -> np.ndarray:
        return log_likelihood(anchor, self._everybody, self.question.grid.times)

    @cached_property
    def _everybody(self) -> Patients:
        return Patients.of(self.site(np.arange(PEOPLE), 0), self.question)

    @cached_property
    def _known_likelihood(self) -> np.ndarray:
        return self._likelihood(self._anchor(self.known, 0))

    def _against_means(self, X: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Whether a record lies on the side to which the released means lean."""
        centre = X[self.known].mean(axis=0)
        return self._whitened(X - centre, means - centre)

    def _whitened(self, centred: np.ndarray, excess: np.ndarray) -> np.ndarray:
        sample = centred[self.known]
        covariance = sample.T @ sample / KNOWN + RIDGE * np.eye(len(excess), dtype=centred.dtype)
        return centred @ np.linalg.solve(covariance, excess)
