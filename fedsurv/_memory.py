"""Sets up a study in memory, for the Python API."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from federation.errors import InputError
from federation.protocol.memory import MemoryTransport
from federation.protocol.policy import Policy
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import Step
from federation.roster import Roster, align, take_roll
from federation.study.dictionary import Feature, Study
from federation.study.frames import align_frame, infer_features, split_outcome

SiteFrames = Mapping[str, tuple[pd.DataFrame, Any]]


@dataclass(frozen=True)
class LocalStudy:
    sites: Sites
    roster: Roster
    transport: MemoryTransport

    def models(self, file_name: str) -> dict[str, Any]:
        """The model that each site kept under this name."""
        return {name: gate.models[file_name] for name, gate in self.transport.gates.items()}


def open_study(
    frames: SiteFrames,
    steps: Sequence[Step],
    *,
    random_state: int | None,
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    horizons: Sequence[float] = (),
    confirmed: Mapping[str, Iterable[str]] | None = None,
) -> LocalStudy:
    """Align the sites and take the roll. `features` overrides what is inferred for those columns."""
    if not frames:
        raise InputError("`sites` is empty; give {name: (X, y)} for at least one site.")
    seed = secrets.randbits(128) if random_state is None else random_state
    binary = {split_outcome(y)[1] is None for _, y in frames.values()}
    if len(binary) > 1:
        raise InputError(
            "Some sites give a survival outcome and others a binary one; give all the same kind."
        )
    study = Study(
        name="study",
        sites=tuple(frames),
        outcome="binary" if binary.pop() else "survival",
        horizons=tuple(horizons),
        features=infer_features({name: X for name, (X, _) in frames.items()}) | dict(features or {}),
        seed=seed,
    )
    members = [
        Site(
            name,
            study,
            *align_frame(name, study.features, X, y),
            policy=policy or Policy(),
            secret=hashlib.sha256(str(seed).encode()).digest(),
            confirmed=frozenset((confirmed or {}).get(name, ())),
        )
        for name, (X, y) in frames.items()
    ]
    transport = MemoryTransport(members, [align, *steps])
    sites = Sites(study, transport, frames, round=1, nonce=secrets.token_hex(16))
    return LocalStudy(sites, take_roll(sites), transport)
