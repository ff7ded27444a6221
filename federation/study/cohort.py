"""A site's patients, aligned to the study dictionary. A cohort never leaves its site."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from federation.study.dictionary import Feature

MIN_RECORDED_SHARE = 0.1
MIN_RECORDED = 5
AMPLY_RECORDED = 200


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
    row_hashes: np.ndarray
    """(patients,) uint64, equal for equal records."""
    excluded: dict[str, int] = field(default_factory=dict)
    """How many rows of the file were left out, by reason."""
    sparse: tuple[str, ...] = ()
    """Features that the site records for too few patients to count as available."""
    competing: bool = False
    """Whether the site declares competing events, which count as censoring."""

    @classmethod
    def build(
        cls,
        features: Mapping[str, Feature],
        columns: Mapping[str, np.ndarray],
        event: np.ndarray,
        time: np.ndarray | None,
        excluded: Mapping[str, int] | None = None,
        competing: bool = False,
    ) -> Self:
        """Order validated float64 columns, and drop those recorded for almost nobody."""
        patients = len(event)
        event = np.asarray(event, dtype=bool)
        time = np.zeros(patients) if time is None else np.asarray(time, dtype=np.float64)
        recorded = np.array([patients - np.count_nonzero(np.isnan(values)) for values in columns.values()])
        held = sorted(compress(columns, is_available(recorded, np.array(patients))))
        hashes = hash_rows([time, event, *(columns[name] for name in held)])
        order = np.lexsort((hashes, ~event, time))
        X = np.empty((patients, len(held)), order="F")
        for position, name in enumerate(held):
            X[:, position] = columns[name][order]
        return cls(
            features={name: features[name] for name in held},
            X=X,
            event=event[order],
            time=time[order],
            row_hashes=hashes[order],
            excluded=dict(excluded or {}),
            sparse=tuple(sorted(set(columns) - set(held))),
            competing=competing,
        )

    def __len__(self) -> int:
        return len(self.event)

    def __repr__(self) -> str:
        return f"Cohort({len(self.features)} features)"

    def column(self, name: str) -> np.ndarray:
        return self.X[:, self.positions[name]]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.features)}

    @cached_property
    def fingerprint(self) -> str:
        """Changes when any value does. It stays at the site, since it could confirm a guessed record."""
        meaning = json.dumps({name: feature.model_dump() for name, feature in self.features.items()})
        return hashlib.sha256(meaning.encode() + self.row_hashes.tobytes()).hexdigest()


def is_available(recorded: np.ndarray, patients: np.ndarray) -> np.ndarray:
    """Whether a feature is recorded for enough of a site's patients to count as collected there."""
    ample = np.minimum(MIN_RECORDED_SHARE * patients, AMPLY_RECORDED)
    return recorded >= np.maximum(ample, np.minimum(MIN_RECORDED, patients / 2))


def hash_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of each row of equally long numeric columns, alike for every NaN and either zero."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        canonical = np.where(np.isnan(column), np.nan, column + 0.0).astype(np.float64, copy=False)
        hashes ^= canonical.view(np.uint64)
        hashes += np.uint64(0x9E3779B97F4A7C15)
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            hashes ^= hashes >> np.uint64(31)
            hashes *= np.uint64(multiplier)
    return hashes
