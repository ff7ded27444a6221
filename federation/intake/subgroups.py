"""Which of a site's patients belong to each of the study's subgroups."""

import numpy as np

from federation.intake.cohort import Cohort
from federation.study.dictionary import Study
from federation.study.expressions import Expression


def membership(study: Study, cohort: Cohort, subgroup: str) -> np.ndarray:
    """For each patient 1 if they meet the subgroup's condition, 0 if not, and NaN if that is unknown."""
    condition = Expression(study.subgroups[subgroup], study.features, f"`subgroups.{subgroup}`")
    columns = {name: cohort.column(name) for name in condition.names if name in cohort.features}
    return condition.holds(columns, len(cohort))


def members(study: Study, cohort: Cohort, subgroup: str) -> tuple[str, np.ndarray]:
    """The subgroup as `ExactSum.among` takes it: its condition, and a mask of those known to meet it."""
    return study.subgroups[subgroup], membership(study, cohort, subgroup) == 1
