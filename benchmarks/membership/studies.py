"""Simulated studies of three sites, which run every analysis that their size allows."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from benchmarks.membership.transcript import Exchange, RecordingTransport
from federation.errors import FedsurvError
from federation.intake.cohort import Cohort, hash_rows
from federation.intake.inputs import Inputs
from federation.methods.registry import ANALYSES
from federation.protocol.participants import introduce_sites
from federation.protocol.records import Records
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.round import allowed_steps, plan
from federation.study.dictionary import Feature, Study
from federation.study.policy import Policy

SITES = ("a", "b", "c")
FOLLOW_UP = 1800
VARIANTS = {
    "binary": "a binary outcome",
    "subgroups": "every analysis also in a subgroup and outside it",
    "imputation": "a term of the Cox model that one site lacks",
    "pooled": "a causal estimate for all sites' patients",
}


@dataclass(frozen=True)
class Design:
    patients: int
    event_share: float
    features: int
    analyses: tuple[str, ...] = tuple(ANALYSES)
    noise: float = 1.0
    variant: str | None = None

    def __str__(self) -> str:
        return f"{self.patients:,} | {self.event_share:.0%} | {self.features}" + f" | {self.variant}" * bool(
            self.variant
        )

    @cached_property
    def study(self) -> Study:
        numbers = [f"x{number:03}" for number in range(self.features - 2)]
        features = dict.fromkeys(numbers, Feature(type="number", range=(0, 100))) | {
            "drug": Feature(type="category", levels=("no", "yes")),
            "stage": Feature(type="category", levels=("I", "II", "III")),
        }
        # As many terms as the events carry, since that is where exact sums tell most.
        events = self.patients * self.event_share / (2 if self.variant in ("subgroups", "imputation") else 1)
        terms = ["drug", *numbers[: max(0, min(9, int(events / 11) - 1))]]
        target = "*" if self.variant == "pooled" else "a"
        settings = {
            "curves": {"by": "drug"},
            "cox": {"terms": terms},
            "causal": {"treatment": "drug", "target": target, "confounders": ["stage", *numbers[:4]]},
        }
        analyses = {name: settings.get(name, {}) for name in self.analyses}
        if self.variant == "binary":
            analyses = {name: each for name, each in analyses.items() if name in ("describe", "cox", "rules")}
            return Study(name="attack", sites=SITES, outcome="binary", features=features, analyses=analyses)
        subgroups = {"high": f"{numbers[-1]} > 50"} if self.variant == "subgroups" else {}
        return Study(
            name="attack",
            sites=SITES,
            horizons=(365, 1095),
            features=features,
            subgroups=subgroups,
            analyses=analyses,
        )


class Population:
    """People with correlated measurements, a few of which bear on treatment and survival."""

    def __init__(self, design: Design, people: int, seed: int) -> None:
        self.design = design
        rng = np.random.default_rng([seed, design.patients, design.features])
        latent = rng.normal(size=(design.features, people))
        for row in range(1, len(latent)):
            latent[row] = 0.3 * latent[row - 1] + np.sqrt(1 - 0.3**2) * latent[row]
        drug, stage = latent[-1] + 0.4 * latent[0] > 0, np.digitize(latent[-2], [-0.3, 0.8])
        values = [*np.clip(np.round(50 + 10 * latent[:-2], 1), 0, 100), 1.0 * drug, 1.0 * stage]
        self._columns = dict(zip(design.study.features, values, strict=True))
        risk = np.exp(0.5 * latent[0] - 0.4 * latent[1] + 0.4 * (latent[2] > 1) + 0.3 * stage - 0.3 * drug)
        onset, censoring = rng.exponential(size=people) / risk, rng.uniform(0.2, 1, people) * FOLLOW_UP
        onset /= np.quantile(onset / censoring, design.event_share)
        self.event, self._time = onset <= censoring, np.ceil(np.minimum(onset, censoring))
        self._time *= design.variant != "binary"

    def cohort(self, rows: np.ndarray, without: str = "") -> Cohort:
        columns = {name: values[rows] for name, values in self._columns.items() if name != without}
        return Cohort.build(self.design.study.features, columns, self.event[rows], self._time[rows])

    def in_cohort_order(self, site: str, rows: np.ndarray) -> np.ndarray:
        without = self._lacking(site)
        columns = [
            self._time,
            self.event,
            *(self._columns[name] for name in sorted(self._columns.keys() - {without})),
        ]
        row_of = dict(zip(hash_rows([each[rows] for each in columns]).tolist(), rows, strict=True))
        return np.array([row_of[each] for each in self.cohort(rows, without).row_hashes.tolist()])

    def _lacking(self, site: str) -> str:
        return "x000" if self.design.variant == "imputation" and site == SITES[-1] else ""

    def site(self, name: str, rows: np.ndarray, secret: bytes, records: Records | None = None) -> Site:
        study, policy = self.design.study, Policy(noise=self.design.noise)
        cohort = self.cohort(rows, self._lacking(name))
        inputs = Inputs(site=name, features=cohort.features)
        site = Site(name, study, cohort, inputs, policy, secret, records=records or Records())
        site.memory["budgets"] = 0.0
        return site


def run_round(members: Sequence[Site], ran: Counter[str]) -> list[Exchange]:
    """What the coordinator saw. `ran` counts the analyses that the study's size did not stop."""
    study = members[0].study
    transport = RecordingTransport(members, allowed_steps(tuple(study.analyses)))
    sites = Sites(study, transport, SITES, round=1, nonce="attack")
    profiles = introduce_sites(sites)
    for analysis, settings in plan(study):
        with suppress(FedsurvError):
            analysis.run(sites, profiles, settings)
            ran[analysis.name] += 1
    return transport.transcript
