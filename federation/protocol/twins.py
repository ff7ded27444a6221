"""Finds when a sum reads nearly the same values as an earlier one, from the same patients.

A corrected mapping does that, and so does grouping by `age > 66` after `age > 65`. Subtracting the two totals
would describe the few patients who moved. A site keeps sketches of each column that a step has read: how many
patients fall in each of some buckets, by a hash of who they are and of their value.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from pydantic import BaseModel

from federation.intake.cohort import hash_rows
from federation.protocol.history import earlier
from federation.protocol.site import Site

BUCKETS = 64
MOST_LEVELS = 8
LARGE_LEVEL = 0.2
"""A level with this share of the patients has its own sketch, so that renaming it hides nothing."""


class Sketches(BaseModel):
    by_feature: dict[str, list[list[int]]]


class _Marker(BaseModel):
    feature: str


def patients_moved(site: Site, step: str, features: Sequence[str]) -> int:
    """How many patients here tell these features from the most alike of those that they have replaced."""
    cohort, policy = site.cohort, site.policy
    if not policy.min_change:
        return 0
    now = {name: _sketches(site, name) for name in sorted(features) if name in cohort.features}
    subject, moved = ("columns", step, site.endpoint, cohort.outcomes_fingerprint), []
    for then in earlier(site, subject, Sketches(by_feature=now)):
        for old, new in product(_replaced(then.by_feature, now), _replaced(now, then.by_feature)):
            moved.append(int(max((new - old).clip(0).sum(), (old - new).clip(0).sum())))
    return min(filter(policy.is_small, moved), default=min(moved, default=0))


def _replaced(these: dict[str, list[list[int]]], others: dict[str, list[list[int]]]) -> list[np.ndarray]:
    return [np.array(each) for name in these if these[name] != others.get(name) for each in these[name]]


def _sketches(site: Site, name: str) -> list[list[int]]:
    if (key := ("sketches", name)) not in site.memory:
        cohort, feature = site.cohort, site.cohort.features[name]
        values, patients = cohort.column(name), _identities(site)
        groups = [patients ^ hash_rows([values])]
        low, high = feature.range or (0, len(feature.levels))
        if (feature.is_category or feature.integer) and high - low <= MOST_LEVELS:
            levels = (values == level for level in np.arange(np.ceil(low), high + 1))
            groups += [patients[rows] for rows in levels if rows.mean() >= LARGE_LEVEL]
        buckets = (each.view(np.int64) & (BUCKETS - 1) for each in groups)
        site.memory[key] = [np.bincount(each, minlength=BUCKETS).tolist() for each in buckets]
    return list(site.memory[key])


def _identities(site: Site) -> np.ndarray:
    """Tells patients apart by their outcome, which may be just yes or no, and by one varied feature."""
    if "identities" not in site.memory:
        cohort = site.cohort
        varied = _Marker(
            feature=max(cohort.features, key=lambda name: len(np.unique(cohort.column(name)[:BUCKETS])))
        )
        subject = ("marker", site.endpoint, cohort.outcomes_fingerprint)
        names = (each.feature for each in [*earlier(site, subject, varied), varied])
        marker = next(name for name in names if name in cohort.features)
        site.memory["identities"] = hash_rows([cohort.time, cohort.event, cohort.column(marker)])
    return np.asarray(site.memory["identities"])
