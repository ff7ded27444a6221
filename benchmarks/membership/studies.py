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


@dataclass(frozen=True)
class Design:
    patients: int
    event_share: float
    features: int
    analyses: tuple[str, ...] = tuple(ANALYSES)
    noise: float = 1.0

    def __str__(self) -> str:
        return f"{self.patients:,} | {self.event_share:.0%} | {self.features}"

    @cached_property
    def study(self) -> Study:
        numbers = [f"x{number:03}" for number in range(self.features - 2)]
        features = dict.fromkeys(numbers, Feature(type="number", range=(0, 100))) | {
            "drug": Feature(type="category", levels=("no", "yes")),
            "stage": Feature(type="category", levels=("I", "II", "III")),
        }
        # As many terms as the events carry, since that is where exact sums tell most.
        terms = ["drug", *numbers[: max(0, min(9, int(self.patients * self.event_share / 11) - 1))]]
        settings = {
            "curves": {"by": "drug"},
            "cox": {"terms": terms},
            "causal": {"treatment": "drug", "target": "a", "confounders": ["stage", *numbers[:4]]},
        }
        analyses = {name: settings.get(name, {}) for name in self.analyses}
        return Study(name="attack", sites=SITES, horizons=(365, 1095), features=features, analyses=analyses)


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

    def cohort(self, rows: np.ndarray) -> Cohort:
        columns = {name: values[rows] for name, values in self._columns.items()}
        return Cohort.build(self.design.study.features, columns, self.event[rows], self._time[rows])

    def in_cohort_order(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [[], [self._row_of[each] for each in self.cohort(rows).row_hashes.tolist()]]
        ).astype(int)

    @cached_property
    def _row_of(self) -> dict[int, int]:
        columns = [self._time, self.event, *(self._columns[name] for name in sorted(self._columns))]
        return {each: row for row, each in enumerate(hash_rows(columns).tolist())}

    def site(self, name: str, rows: np.ndarray, secret: bytes, records: Records | None = None) -> Site:
        study, policy = self.design.study, Policy(noise=self.design.noise)
        inputs = Inputs(site=name, features=study.features)
        site = Site(name, study, self.cohort(rows), inputs, policy, secret, records=records or Records())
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
