"""Rules as arrays: their canonical form, the patients they cover, and the screen for near twins."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from pydantic import model_validator

from federation.methods.rules.settings import MAX_CONDITIONS
from federation.protocol.messages import Int32s, Message, UInt64s
from federation.stats.kernels import kernel
from federation.stats.splitting import ONE

UNUSED = -1
EVERY_BIN = ~np.uint64(0)
MAX_RULES = 200_000
PATIENTS_AT_ONCE = 2**15


class Rules(Message):
    """Conjunctions of conditions, each of which admits a set of one feature's bins.

    In canonical form a rule has one condition for each of its features, in descending order of feature,
    and then unused places that admit every bin.
    """

    features: Int32s
    """(rules, MAX_CONDITIONS): positions in the shared cut-offs, or `UNUSED`."""
    admitted: UInt64s
    """Of the same shape: bit k stands for bin k."""

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if self.features.shape != self.admitted.shape or self.features.shape[1:] != (MAX_CONDITIONS,):
            raise ValueError(f"a rule has {MAX_CONDITIONS} places, each with a feature and its bins")
        if len(self) > MAX_RULES or (self.features < UNUSED).any() or (self.features[:, 0] == UNUSED).any():
            raise ValueError(f"there may be {MAX_RULES} rules, each with at least one feature")
        return self

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(features=self.features[chosen], admitted=self.admitted[chosen])

    @classmethod
    def canonical(cls, features: np.ndarray, admitted: np.ndarray) -> Self:
        """Join conditions on the same feature, and put them in order."""
        features, admitted = features.copy(), admitted.copy()
        for later in range(MAX_CONDITIONS):
            for earlier in range(later):
                same = features[:, earlier] == features[:, later]
                admitted[same, earlier] &= admitted[same, later]
                features[same, later] = UNUSED
        admitted[features == UNUSED] = EVERY_BIN
        order = np.argsort(-features, axis=1)
        return cls(
            features=np.take_along_axis(features, order, 1), admitted=np.take_along_axis(admitted, order, 1)
        )

    @classmethod
    def union(cls, parts: Sequence["Rules"]) -> tuple[Self, list[np.ndarray]]:
        """The distinct rules, and where each part's rules stand among them."""
        features = np.concatenate([part.features for part in parts])
        admitted = np.concatenate([part.admitted for part in parts])
        first, positions = _distinct_rows([*admitted.T, *features.T])
        distinct = cls(features=features[first], admitted=admitted[first])
        return distinct, np.split(positions, np.cumsum([len(part) for part in parts])[:-1])

    @property
    def lengths(self) -> np.ndarray:
        return np.count_nonzero(self.features != UNUSED, axis=1)

    def usable(self, held: np.ndarray) -> np.ndarray:
        """Which rules need only the features where `held` is true."""
        return np.append(held, True)[self.features].all(axis=1)

    @cached_property
    def _conditions(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rules share most of their conditions, so each distinct one is tested once."""
        features, admitted = self.features.ravel(), self.admitted.ravel()
        first, positions = _distinct_rows([admitted, features])
        return features[first], admitted[first], positions.reshape(self.features.shape).astype(np.uint32)

    def cover(self, X_binned: np.ndarray, held: np.ndarray) -> np.ndarray:
        """(patients / 8, rules) uint8: bit i of row b says whether the rule covers patient 8 b + i.

        `X_binned` has a row for each feature where `held` is true. A rule that needs another covers nobody.
        """
        features, admitted, members = self._conditions
        covered = np.zeros((-(-X_binned.shape[1] // 8), len(self)), dtype=np.uint8)
        if held.any():
            rows = np.append(np.where(held, np.cumsum(held) - 1, 0), 0)[features]
            admitted = np.where(np.append(held, True)[features], admitted, np.uint64(0))
            _cover(np.ascontiguousarray(X_binned), rows, admitted, members, covered)
        return covered

    def count(self, X_binned: np.ndarray, held: np.ndarray) -> np.ndarray:
        """How many patients each rule covers."""
        counts = np.zeros(len(self), dtype=np.int64)
        for start in range(0, X_binned.shape[1], PATIENTS_AT_ONCE):
            covered = self.cover(X_binned[:, start : start + PATIENTS_AT_ONCE], held)
            counts += np.bitwise_count(covered).sum(axis=0, dtype=np.int64)
        return counts


def _distinct_rows(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """One position for each distinct row, and each row's place among those. Far quicker than `np.unique`."""
    order = np.lexsort(columns)
    new = np.zeros(len(order), dtype=bool)
    new[:1] = True
    for column in columns:
        ordered = column[order]
        new[1:] |= ordered[1:] != ordered[:-1]
    positions = np.empty(len(order), dtype=np.int64)
    positions[order] = np.cumsum(new) - 1
    return order[new], positions


@kernel
def _cover(
    X_binned: np.ndarray, rows: np.ndarray, admitted: np.ndarray, members: np.ndarray, covered: np.ndarray
) -> None:
    """Works on 64 patients at a time, a bit for each. Conditions on one feature are adjacent."""
    at_least = np.empty(64, dtype=np.uint64)
    met, together = np.empty(len(rows), dtype=np.uint64), np.empty(len(members), dtype=np.uint64)
    for first in range(0, X_binned.shape[1], 64):
        for condition in range(len(rows)):
            if not condition or rows[condition] != rows[condition - 1]:
                for held in range(64):
                    at_least[held] = 0
                for patient in range(first, min(first + 64, X_binned.shape[1])):
                    at_least[X_binned[rows[condition], patient]] |= ONE << np.uint64(patient - first)
                for held in range(62, -1, -1):
                    at_least[held] |= at_least[held + 1]
            # A patient is admitted who lies past an odd number of the edges between admitted and other bins.
            edges, patients = admitted[condition] ^ (admitted[condition] << ONE), np.uint64(0)
            while edges:
                patients ^= at_least[trailing_zeros(edges)]
                edges &= edges - ONE
            met[condition] = patients
        for rule in range(len(members)):
            together[rule] = met[members[rule, 0]] & met[members[rule, 1]] & met[members[rule, 2]]
        for block in range(first // 8, min(first // 8 + 8, len(covered))):
            for rule in range(len(members)):
                covered[block, rule] = together[rule] >> np.uint64(8 * block - first)


def screen_twins(rules: Rules, support: np.ndarray, holders: np.ndarray, margin: int) -> np.ndarray:
    """Which rules to keep, so that no two single out fewer than `margin` patients between them.

    Subtracting the totals of a rule and of one nested in it leaves the patients in between, and adding
    those of two disjoint rules leaves the patients in neither. Of such a pair the earlier rule stays. Rules
    that cover the very same patients, or each other's complement, are merged in the same way.

    `holders` counts the patients at the sites that hold each rule's features.
    """
    kept = (support > 0) & (support < holders)
    features, admitted = np.array(rules.features), np.array(rules.admitted)
    _drop_twins(features, admitted, support.astype(np.int64), holders.astype(np.int64), margin, kept)
    return kept


@kernel
def _drop_twins(
    features: np.ndarray,
    admitted: np.ndarray,
    support: np.ndarray,
    holders: np.ndarray,
    margin: int,
    kept: np.ndarray,
) -> None:
    for rule in range(len(kept)):
        for other in range(rule):
            alike = abs(support[rule] - support[other]) < margin
            filling = max(holders[rule], holders[other]) - support[rule] - support[other] < margin
            if not (kept[other] and (alike or filling)):
                continue
            # Conditions of the one rule that do not follow from the other.
            own = others = 0
            disjoint = False
            for place in range(MAX_CONDITIONS):
                own += features[rule, place] != UNUSED
                others += features[other, place] != UNUSED
                for match in range(MAX_CONDITIONS):
                    if features[rule, place] != UNUSED and features[rule, place] == features[other, match]:
                        shared = admitted[rule, place] & admitted[other, match]
                        own -= shared == admitted[other, match]
                        others -= shared == admitted[rule, place]
                        disjoint |= shared == 0
            if (alike and min(own, others) == 0) or (filling and disjoint):
                kept[rule] = False
                break
