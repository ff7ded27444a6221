"""Sets up a study in memory, for the Python API."""

import hashlib
import re
import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from federation.errors import InputError
from federation.intake.caller_tables import as_frame, has_column_names, index_of
from federation.intake.frames import align_frame, infer_features
from federation.intake.outcome_arrays import unpack_outcome
from federation.progress import working
from federation.protocol.memory import MemoryTransport
from federation.protocol.participants import OPENING, Profiles, introduce_sites
from federation.protocol.site import Site
from federation.protocol.sites import EncodedRequest, Sites
from federation.protocol.steps import Step
from federation.report.results import Results
from federation.study.confirmations import unknown_confirmations
from federation.study.dictionary import Feature, Study
from federation.study.expressions import Expression
from federation.study.limits import MAX_SITES
from federation.study.policy import Policy
from federation.study.problems import Problems, suggestion

SiteFrames = Mapping[Any, tuple[pd.DataFrame, Any]]


class _ShownTransport(MemoryTransport):
    def deliver(self, encoded: EncodedRequest) -> dict[str, bytes]:
        with working(encoded.step.name.replace(".", ": ").replace("_", " ")):
            return super().deliver(encoded)


@dataclass(frozen=True)
class LocalStudy:
    sites: Sites
    profiles: Profiles
    transport: MemoryTransport
    keys: dict[str, Any]
    """By a site's name, which is always text, the key that the user gave it."""

    def in_unit(self, time_unit: str = "") -> Study:
        """Arrays do not say in which unit their times are, so only the caller can."""
        return self.sites.study.model_copy(update={"time_unit": time_unit})

    def as_results(self, time_unit: str = "", **findings: Any) -> Results:
        """What the report reads."""
        profiles = {name: dict(profile) for name, profile in self.profiles.items()}
        return Results({"study": self.in_unit(time_unit), "sites": profiles, **findings})

    def models(self, file_name: str) -> dict[Any, Any]:
        """The model that each site kept under this name."""
        return {self.keys[name]: gate.models[file_name] for name, gate in self.transport.gates.items()}


def open_study(
    frames: SiteFrames,
    steps: Sequence[Step],
    *,
    random_state: int | None,
    policy: Policy | None = None,
    features: Mapping[str, Feature] | None = None,
    horizons: Sequence[float] = (),
    confirmed: Mapping[Any, Iterable[str]] | None = None,
    columns: Collection[str] | None = None,
    subgroups: Mapping[str, str] | None = None,
) -> LocalStudy:
    """Align the sites and take the roll. `features` overrides what is inferred for those columns.

    With `columns`, every other column of the tables is ignored, unless `subgroups` names it.
    """
    keys = _site_keys(frames)
    seed = _seed(random_state)
    if columns is not None:
        # Any word of a condition may be a column's name.
        words = re.findall(r"`([^`]*)`|(\w+)", " ".join(map(str, (subgroups or {}).values())))
        columns = {*columns, *(quoted or plain for quoted, plain in words)}
    frames = {key: _named(name, *frames[key], columns) for name, key in keys.items()}
    dictionary = infer_features({name: frames[key][0] for name, key in keys.items()}, features)
    problems, aligned = Problems(), {}
    for name, key in keys.items():
        with problems.gather():
            aligned[name] = align_frame(name, dictionary, *frames[key])
    confirmations = _confirmations(confirmed or {}, keys, dictionary, problems)
    problems.stop_if_any()
    binary = {unpack_outcome(y).time is None for _, y in frames.values()}
    if len(binary) > 1:
        raise InputError("Some sites give a survival outcome and others a binary one; give all the same.")
    study = Study.from_keywords(
        name="study",
        sites=tuple(keys),
        outcome="binary" if binary.pop() else "survival",
        horizons=tuple(horizons),
        features=dictionary,
        subgroups=dict(subgroups or {}),
        seed=seed,
    )
    for name, text in study.subgroups.items():
        Expression(text, study.features, f"`subgroups.{name}`").holds({}, 0)
    members = [
        Site(
            name,
            study,
            *aligned[name],
            policy=policy or Policy(),
            secret=hashlib.sha256(str(seed).encode()).digest(),
            confirmed=confirmations.get(name, frozenset()),
        )
        for name in keys
    ]
    transport = _ShownTransport(members, [*OPENING, *steps])
    sites = Sites(study, transport, keys, round=1, nonce=secrets.token_hex(16))
    return LocalStudy(sites, introduce_sites(sites), transport, keys)


def _site_keys(frames: SiteFrames) -> dict[str, Any]:
    if not isinstance(frames, Mapping) or not frames:
        raise InputError("`sites` must be {name: (X, y)}, for at least one site.")
    if len(frames) > MAX_SITES:
        raise InputError(f"There are {len(frames):,} sites, past the limit of {MAX_SITES}.")
    keys = {str(key): key for key in frames}
    if len(keys) < len(frames):
        raise InputError("Two sites' names are the same as text; give each site its own.")
    for name, key in keys.items():
        if not isinstance(frames[key], tuple | list) or len(frames[key]) != 2:
            raise InputError(f"Site {name}: give its data as the pair (X, y).")
    unnamed = [
        as_frame(frames[key][0], name) for name, key in keys.items() if not has_column_names(frames[key][0])
    ]
    if len({X.shape[1:] for X in unnamed}) > 1:
        raise InputError("Arrays of different widths cannot be matched; give DataFrames with named columns.")
    return keys


def _named(site: str, X: Any, y: Any, columns: Collection[str] | None) -> tuple[pd.DataFrame, Any]:
    table = as_frame(X, site)
    if index_of(X) is None and (index := index_of(y)) is not None and len(index) == len(table):
        table = table.set_axis(index)  # Its rows have no labels that could disagree with those of `y`.
    if columns is not None:
        table = table.loc[:, [str(name) in columns for name in table.columns]]
    return table, y


def _seed(random_state: int | None) -> int:
    if random_state is None:
        return secrets.randbits(128)
    if not isinstance(random_state, int | np.integer) or random_state < 0:
        raise InputError("`random_state` must be a whole number, zero or more, or None.")
    return int(random_state)


def _confirmations(
    confirmed: Mapping[Any, Iterable[str]],
    sites: Collection[str],
    features: Collection[str],
    problems: Problems,
) -> dict[str, frozenset[str]]:
    by_site = {
        str(key): frozenset([names] if isinstance(names, str) else names) for key, names in confirmed.items()
    }
    for site, names in by_site.items():
        if site not in sites:
            problems.add(f"`confirmed` names `{site}`, which is no site.{suggestion(site, sites)}")
        for message in unknown_confirmations(names, features):
            problems.add(f"Site {site}: {message}")
    return by_site
