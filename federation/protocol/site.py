"""What a step can see while it runs at a site."""

import hmac
import json
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from federation.errors import ProtocolError
from federation.intake.cohort import Cohort
from federation.intake.inputs import Inputs
from federation.protocol.members import Members
from federation.protocol.records import Records
from federation.study.dictionary import Study
from federation.study.policy import Policy


@dataclass(frozen=True, eq=False, repr=False)
class Site:
    name: str
    study: Study
    cohort: Cohort
    inputs: Inputs
    """For models to store: turns the site's own table into the columns of `cohort.X`."""
    policy: Policy
    secret: bytes
    confirmed: frozenset[str] = frozenset()
    """Features, or "time", whose scale the site has confirmed although it differs from the others'."""
    withholds_events: bool = False
    """Whether its number of events, less that of an earlier round, would be a small cell."""
    endpoint: str = ""
    """The secondary endpoint that is this cohort's outcome, if it is not the primary one."""
    records: Records = field(default_factory=Records)
    memory: dict[Any, Any] = field(default_factory=dict)
    """What a step leaves for later steps of the round. Replaying the round's requests rebuilds it."""

    def key(self, *purpose: str) -> bytes:
        """32 bytes that only this site can derive, different for each study and purpose."""
        return hmac.digest(self.secret, json.dumps([self.study.name, self.name, *purpose]).encode(), "sha256")

    def rng(self, *purpose: str) -> np.random.Generator:
        """Resampling that the coordinator cannot predict, and that repeats when a step is run again."""
        return np.random.default_rng(int.from_bytes(self.key("rng", *purpose)))

    @property
    def members(self) -> Members:
        if "members" not in self.memory:
            raise ProtocolError(f"Site {self.name} was asked for a sum before it was told who takes part.")
        return cast(Members, self.memory["members"])

    def folds(self, count: int, strata: np.ndarray | None = None) -> np.ndarray:
        """Each patient's cross-validation fold, balanced within `strata` (by default the outcome)."""
        strata = self.cohort.event if strata is None else strata
        shuffled = self.rng("folds").permutation(len(strata))
        folds = np.empty(len(strata), dtype=np.int64)
        folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % count
        return folds
