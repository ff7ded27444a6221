"""Which patients a site answers from.

Two releases that differ by a few patients would expose those patients to anyone who compares them. So a
round keeps the cohort that it began with, and a site moves to a new cohort only once enough has changed.
"""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_type_hints

import numpy as np
from pydantic import BaseModel, TypeAdapter

from federation.errors import InputError
from federation.files import replacing, write_file
from federation.intake.alignment import read_cohort
from federation.intake.cohort import Cohort, hash_rows
from federation.intake.inputs import Inputs
from federation.protocol.changes import ReleasedCohort, patients_differing, unmatched
from federation.protocol.envelopes import content_hash
from federation.site.folder import RoundFolder, SiteFolder, for_endpoint
from federation.study.operation import SiteOperation

FORMAT = 1

_NOT_MAPPING = {*SiteOperation.model_fields, "study", "data", "policy", "confirmed", "keep", "site_rows"}
_NOT_MAPPING |= {"not_used", "secondary_outcomes"}
"""`keep` and `site_rows` only add or remove patients, as an edit of the data file does."""
_TYPES = {field.name: get_type_hints(Cohort)[field.name] for field in dataclasses.fields(Cohort)}
_ARRAYS = [name for name, kind in _TYPES.items() if kind is np.ndarray]


class CohortMoved(OSError):
    """An overlapping round released from another cohort after this one had chosen. Choosing again helps."""


class _Pin(BaseModel):
    """Names a snapshot: the one that a round uses, or the one of the site's last release."""

    format: Literal[1] = 1
    snapshot: str
    unchanged: bool = False
    counted: bool = True


@dataclass(frozen=True)
class Snapshot:
    cohort: Cohort
    inputs: Inputs
    basis: str
    """Identifies the dictionary, mapping and columns. Cohorts on one basis differ only in their patients."""

    @property
    def name(self) -> str:
        return f"{self.basis[:16]}-{self.cohort.fingerprint[:32]}"

    def save(self, path: Path) -> None:
        fields = {
            name: TypeAdapter(kind).dump_python(getattr(self.cohort, name), mode="json")
            for name, kind in _TYPES.items()
            if name not in _ARRAYS
        }
        header = {
            "format": FORMAT,
            "basis": self.basis,
            "inputs": self.inputs.model_dump_json(),
            "cohort": fields,
        }
        arrays: dict[str, Any] = {name: getattr(self.cohort, name) for name in _ARRAYS}
        with replacing(path) as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), dtype=np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Snapshot":
        with np.load(path) as saved:
            header = json.loads(saved["header"].tobytes())
            if header["format"] != FORMAT:
                raise InputError("The site's private folder is from a newer fedsurv; install that release.")
            patients = len(saved["event"])
            # A cohort that was saved without these had neither.
            arrays: dict[str, Any] = {
                "competing_event": np.zeros(patients, bool),
                "entry": np.zeros(patients),
            }
            arrays |= {name: saved[name] for name in _ARRAYS if name in saved}
        fields = {name: TypeAdapter(_TYPES[name]).validate_python(v) for name, v in header["cohort"].items()}
        return cls(Cohort(**arrays, **fields), Inputs.model_validate_json(header["inputs"]), header["basis"])


def without_few_newcomers(new: Cohort, old: Cohort, min_change: int) -> Cohort:
    """`new`, whose columns or their meaning differ from `old`'s, less its new patients if they are few.

    Patients are recognised by the columns that the change has left as they were.
    """
    pairs = [(new.time, old.time), (new.event, old.event)]
    pairs += [(new.column(name), old.column(name)) for name in new.features if name in old.features]
    stable = [pair for pair in pairs if patients_differing(*(hash_rows([c]) for c in pair)) < min_change]
    if not stable:
        return new
    now, before = (hash_rows(columns) for columns in zip(*stable, strict=True))
    newcomers = unmatched(now, before)
    # A corrected record looks like a newcomer, so leaving them out helps only if more came than went.
    if not unmatched(before, now).sum() < newcomers.sum() < min_change:
        return new
    kept: dict[str, Any] = {name: np.asfortranarray(getattr(new, name)[~newcomers]) for name in _ARRAYS}
    return dataclasses.replace(new, **kept)


class CohortChoice:
    """The cohort for one round. It binds the site only from `commit`, just before the first release."""

    def __init__(self, site: SiteFolder, round: RoundFolder, endpoint: str = "") -> None:
        self._site, self._round, self._endpoint = site, round, endpoint
        self._folder = site.path / for_endpoint("cohorts", endpoint)
        self._last = self._folder / "last.json"
        self.committed = round.pin(endpoint).exists()
        if pin := _read_pin(round.pin(endpoint)):
            self.snapshot, self.unchanged, self.counted = self._pinned(pin), pin.unchanged, pin.counted
            return
        current = self._read_current()
        with site.records.lock():
            self._seen = _read_pin(self._last)
            released = self._released()
            self.snapshot = self._choose(current, released)
        known = released.get(self.snapshot.name)
        # A count that has been released cannot be taken back.
        compared = () if known and known.counted else released.values()
        self._released_cohort = ReleasedCohort.of(self.snapshot.cohort, compared, site.file.policy)
        self.counted = self._released_cohort.counted
        """Whether the number of events may be released."""
        self.unchanged = self.snapshot.name != current.name
        """Whether some of the data file's changes are being kept back."""

    def commit(self) -> None:
        if self.committed:
            return
        name = self.snapshot.name
        with self._site.records.lock():
            if _read_pin(self._last) not in (self._seen, _Pin(snapshot=name)):
                raise CohortMoved
            if not self._path(name).exists():
                self.snapshot.save(self._path(name))
            with replacing(self._folder / "released" / f"{name}.npz") as file:
                np.savez(file, **vars(self._released_cohort))
            write_file(self._last, _Pin(snapshot=name).model_dump_json().encode())
            pin = _Pin(snapshot=name, unchanged=self.unchanged, counted=self.counted)
            write_file(self._round.pin(self._endpoint), pin.model_dump_json().encode())
            # Copies of patients' rows are kept no longer than some round can need them.
            pins = filter(
                None, (_read_pin(round.pin(self._endpoint)) for round in self._site.unfinished_rounds())
            )
            needed = {self._path(pin.snapshot) for pin in pins} | {self._path(name)}
            for path in set(self._folder.glob("*.npz")) - needed:
                path.unlink()
        self.committed = True

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.npz"

    def _pinned(self, pin: _Pin) -> Snapshot:
        if not self._path(pin.snapshot).exists():
            raise InputError(
                f"Site {self._site.name} no longer keeps the cohort that it began this round with; "
                "start a new round with `fedsurv run`."
            )
        return Snapshot.load(self._path(pin.snapshot))

    def _read_current(self) -> Snapshot:
        file, study = self._site.file.for_endpoint(self._endpoint), self._site.study
        cohort, inputs = read_cohort(file, study)
        basis = [
            file.model_dump(mode="json", exclude=_NOT_MAPPING),
            study.model_dump(mode="json", include={"outcome", "time_unit"}) | study.cohort_rules,
            {name: feature.model_dump(mode="json") for name, feature in cohort.features.items()},
        ]
        return Snapshot(cohort, inputs, content_hash(json.dumps(basis, sort_keys=True).encode()))

    def _released(self) -> dict[str, ReleasedCohort]:
        """By the snapshot's name, every cohort that the site has released from."""
        released = {}
        for path in self._folder.glob("released/*.npz"):
            with np.load(path) as saved:
                released[path.stem] = ReleasedCohort(saved["events"], saved["others"], bool(saved["counted"]))
        return released

    def _choose(self, current: Snapshot, released: dict[str, ReleasedCohort]) -> Snapshot:
        policy = self._site.file.policy
        if self._seen is None or not policy.min_change:
            return current
        last = self._pinned(self._seen)
        if last.basis != current.basis:
            cohort = without_few_newcomers(current.cohort, last.cohort, policy.min_change)
            return dataclasses.replace(current, cohort=cohort)
        # Every earlier release counts: going back to nearly an old cohort would expose the difference too.
        alike = (earlier for name, earlier in released.items() if name.startswith(current.basis[:16]))
        new = ReleasedCohort.of(current.cohort, (), policy)
        if last.name == current.name or not all(new.may_follow(earlier, policy) for earlier in alike):
            # The inputs may still be newer, and the rest of the last cohort (its exclusions) must not be.
            return dataclasses.replace(last, inputs=current.inputs)
        return current


def _read_pin(path: Path) -> _Pin | None:
    return _Pin.model_validate_json(path.read_bytes()) if path.exists() else None
