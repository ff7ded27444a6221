"""The difference between two releases is itself a cell, and may not be a small one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from federation.intake.cohort import Cohort
from federation.study.policy import Policy

LEAST_SHARE = 0.05
"""Of a site's patients, this share must differ before it releases anew, as well as `min_change` of them."""
AMPLE_SHARE = 0.1
"""Once this share differs, a site waits no longer for both outcomes among them: events may never come."""


def unmatched(hashes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Marks the rows left over when equal hashes are paired one to one with those of `among`."""
    order = np.argsort(hashes, kind="stable")
    mine, theirs = hashes[order], np.sort(among)
    repeat = np.arange(len(mine)) - np.searchsorted(mine, mine)
    partners = np.searchsorted(theirs, mine, side="right") - np.searchsorted(theirs, mine)
    left_over = np.empty(len(mine), dtype=bool)
    left_over[order] = repeat >= partners
    return left_over


def patients_differing(first: np.ndarray, second: np.ndarray) -> int:
    """A corrected record is one row gone and one row new, so the larger side counts, not their sum."""
    return int(max(unmatched(first, second).sum(), unmatched(second, first).sum()))


@dataclass(frozen=True)
class ReleasedCohort:
    """What a site remembers of a cohort: the row hashes of its patients with and without the event."""

    events: np.ndarray
    others: np.ndarray
    counted: bool = True
    """Whether its number of events is released."""

    @classmethod
    def of(cls, cohort: Cohort, released: Iterable[Self], policy: Policy) -> Self:
        """A cohort's, at a site that has `released` from those before."""
        new = cls(cohort.row_hashes[cohort.event], cohort.row_hashes[~cohort.event])
        exposed = any(new._tells_outcomes(earlier, policy) for earlier in released if earlier.counted)
        return replace(new, counted=not exposed)

    def may_follow(self, earlier: Self, policy: Policy) -> bool:
        """Whether a site that has released from `earlier` may release from this cohort."""
        now, before = (np.concatenate([each.events, each.others]) for each in (self, earlier))
        differing = patients_differing(now, before)
        if policy.min_change and 0 < differing < max(policy.min_change, int(LEAST_SHARE * len(before))):
            return False
        return differing >= int(AMPLE_SHARE * len(before)) or not self._tells_outcomes(earlier, policy)

    def _tells_outcomes(self, earlier: Self, policy: Policy) -> bool:
        """Whether subtracting the two cohorts' counts would show that nearly all who differ fared alike."""
        counts = len(self.events), len(self.others)
        # Where all of a site's patients fared alike, its count says so without any subtraction.
        if not policy.min_change or counts == (len(earlier.events), len(earlier.others)) or 0 in counts:
            return False
        sides = (self.events, earlier.events), (self.others, earlier.others)
        # Here an empty cell tells most of all, and is as small as one patient.
        return any(policy.is_small(patients_differing(*side) or 1) for side in sides)
