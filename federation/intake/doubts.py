"""What may be wrong with a study that can nevertheless run. Only a person can tell."""

import shlex
from itertools import combinations

import numpy as np

from federation.intake.cohort import Cohort
from federation.intake.levels import differ_by_a_slip
from federation.intake.screening import Leaks
from federation.intake.unknown_codes import says_unknown
from federation.study.dictionary import Feature

MAX_COMPARED = 60
"""The most levels that are compared with each other."""


def doubtful_levels(name: str, feature: Feature) -> list[str]:
    notes = [
        f"`{name}` has the level `{level}`. If it means unknown, give `--missing {shlex.quote(level)}`, or "
        f'`missing: ["{level}"]` for that column in each site file.'
        for level in feature.levels
        if says_unknown(level)
    ]
    return notes + [
        f"`{name}` has the levels `{one}` and `{other}`, which may differ only by a slip. To join them, give "
        f'that column `codes: {{"{other}": {one}}}` in each site file, and remove `{other}` from `levels`.'
        for one, other in combinations(feature.levels[:MAX_COMPARED], 2)
        if differ_by_a_slip(one, other)
    ]


def doubtful_features(cohort: Cohort) -> list[str]:
    """A site file may have been written by hand, so `init` may never have screened its columns."""
    leaks = Leaks(cohort.event, cohort.time - cohort.entry, np.ones(len(cohort), dtype=bool))
    return [
        f"`{name}` {reason}. Unless it was known at baseline, list it under `leave_out` in the study file."
        for name, feature in cohort.features.items()
        if (reason := leaks.find(cohort.column(name), not feature.is_category))
    ]
