"""A site's patients, aligned to the study dictionary. A cohort never leaves its site."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import pyarrow as pa

from federation.study.dictionary import Feature

MIN_RECORDED_SHARE = 0.1
MIN_RECORDED = 5
AMPLY_RECORDED = 200

_ROWS_IN_CACHE = 2**14
_INCREMENT, _SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(31)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@dataclass(frozen=True, eq=False)
class Cohort:
    """Rows in a canonical order, so that no result depends on the order of a file's rows or columns.

    Rows ascend in time, with events before censorings at a tie. Columns are sorted by name. A feature
    that is not collected here has no column, and a value missing for one patient is NaN.
    """

    features: dict[str, Feature]
    X: np.ndarray
    """(patients, features) float64, column-major. A category holds the position of its level."""
    event: np.ndarray
    """(patients,) bool: the event, or the binary outcome."""
    time: np.ndarray
    """(patients,) float64 in the study's unit. All zero when the outcome is binary."""
    competing_event: np.ndarray
    """(patients,) bool: follow-up ended with an event that rules out the one under study."""
    entry: np.ndarray
    """(patients,) float64. A patient is at risk after this time, or from the very start if it is zero."""
    row_hashes: np.ndarray
    """(patients,) uint64, equal for equal records."""
    excluded: dict[str, int] = field(default_factory=dict)
    """How many rows of the file were left out, by reason."""
    sparse: tuple[str, ...] = ()
    """Features that the site records for too few patients to count as available."""
    competing: bool = False
    """Whether the site declares competing events, even if none of its patients had one."""

    @classmethod
    def build(
        cls,
        features: Mapping[str, Feature],
        columns: Mapping[str, np.ndarray],
        event: np.ndarray,
        time: np.ndarray | None,
        excluded: Mapping[str, int] | None = None,
        competing_event: np.ndarray | None = None,
        entry: np.ndarray | None = None,
    ) -> Self:
        """Order validated float64 columns, and drop those recorded for almost nobody."""
        patients = len(event)
        event = np.asarray(event, dtype=bool)
        time = np.zeros(patients) if time is None else np.asarray(time, dtype=np.float64)
        recorded = np.array([patients - np.count_nonzero(np.isnan(values)) for values in columns.values()])
        held = sorted(compress(columns, is_available(recorded, np.array(patients))))
        competes = np.zeros(patients, dtype=bool) if competing_event is None else competing_event > 0
        entry = np.zeros(patients) if entry is None else np.asarray(entry, dtype=np.float64)
        # A row's hash depends on that row alone, so a first competing event or late entry changes no other.
        hashes = hash_rows([time, event + 2 * competes, *(columns[name] for name in held)])
        hashes += (entry + 0.0).view(np.uint64) * _INCREMENT
        # The bits of a time that is not negative ascend with it, and leave room for the event.
        rank = ((time + 0.0).view(np.uint64) << np.uint64(1)) | ~event
        order = lexical_order(rank, hashes)
        return cls(
            features={name: features[name] for name in held},
            X=_in_order([columns[name] for name in held], order),
            event=event[order],
            time=time[order],
            competing_event=competes[order],
            entry=entry[order],
            row_hashes=hashes[order],
            excluded=dict(excluded or {}),
            sparse=tuple(sorted(set(columns) - set(held))),
            competing=competing_event is not None,
        )

    def __len__(self) -> int:
        return len(self.event)

    def __repr__(self) -> str:
        return f"Cohort({len(self.features)} features)"

    def column(self, name: str) -> np.ndarray:
        return self.X[:, self.positions[name]]

    @cached_property
    def delayed_entry(self) -> bool:
        return bool(self.entry.any())

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.features)}

    @cached_property
    def fingerprint(self) -> str:
        """Changes when any value does. It stays at the site, since it could confirm a guessed record."""
        meaning = json.dumps({name: feature.model_dump() for name, feature in self.features.items()})
        return hashlib.sha256(meaning.encode() + self.row_hashes.tobytes()).hexdigest()

    @cached_property
    def outcomes_fingerprint(self) -> str:
        """Stays the same when columns are added or corrected."""
        return hashlib.sha256(self.time.tobytes() + self.event.tobytes()).hexdigest()


def lexical_order(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The order by `first` and, at ties, by `second`. Numpy's stable sorts take several times as long."""
    order = np.argsort(first)
    steps = np.diff(first[order], prepend=first[order[:1]]) != 0
    is_tied = ~(np.append(True, steps[1:]) & np.append(steps[1:], True))[: len(order)]
    tied, run = order[is_tied], np.cumsum(steps)[is_tied]
    by_second = np.argsort(second[tied])
    order[is_tied] = tied[by_second[np.sort(run[by_second] << 32 | np.arange(len(tied))) & (2**32 - 1)]]
    return order


def _in_order(columns: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Long columns share out the cores that the file's reader uses."""
    X = np.empty((len(order), len(columns)), order="F")

    def gather(position: int) -> None:
        columns[position].take(order, out=X[:, position], mode="clip")

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list((pool.map if len(order) > 4 * _ROWS_IN_CACHE else map)(gather, range(len(columns))))
    return X


def is_available(recorded: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Whether a feature is recorded for enough of a site's patients to count as collected there."""
    ample = np.minimum(MIN_RECORDED_SHARE * patients, AMPLY_RECORDED)
    return recorded >= np.maximum(ample, np.minimum(MIN_RECORDED, patients / 2))


def hash_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each row of equally long numeric columns, alike for every NaN and either zero."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for start in range(0, len(hashes), _ROWS_IN_CACHE):
        block = hashes[start : start + _ROWS_IN_CACHE]
        for column in columns:
            canonical = np.add(column[start : start + _ROWS_IN_CACHE], 0.0, dtype=np.float64)
            canonical[np.isnan(canonical)] = np.nan
            block ^= canonical.view(np.uint64)
            block += _INCREMENT
            for multiplier in _MULTIPLIERS:
                block ^= block >> _SHIFT
                block *= multiplier
    return hashes
