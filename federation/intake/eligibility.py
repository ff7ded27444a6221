"""The study's own rules on who counts, and for how long. Each patient is excluded by the first they fail."""

from dataclasses import replace

import numpy as np

from federation.intake.columns import Table
from federation.intake.inputs import Inputs
from federation.intake.outcomes import CENSORED, Outcome
from federation.study.dictionary import Study
from federation.study.expressions import Expression
from federation.study.problems import listed

BEFORE_LANDMARK = "follow-up ended by the landmark"
AFTER_CAP = "entry after the cap on follow-up"


def eligible_patients(table: Table, study: Study, inputs: Inputs) -> tuple[Table, dict[str, int]]:
    """The patients who meet every criterion, and how many each excluded, in order."""
    excluded: dict[str, int] = {}
    features = study.features | study.auxiliary
    for name, text in study.eligibility.items():
        criterion = Expression(text, features, f"`eligibility.{name}`")
        # The ranges describe the eligible, so a child may well lie outside that of `age`.
        needed = inputs.only(criterion.names & (inputs.features | inputs.auxiliary).keys()).unbounded()
        columns = dict(zip(needed.features, needed.code(table).T, strict=True))
        holds = criterion.holds(columns, len(table))
        if (lacking := sorted(criterion.names - columns.keys())) and np.isnan(holds).any():
            table.problems.add(
                f"the criterion `{name}` needs {listed([f'`{each}`' for each in lacking])}; map that under "
                f"`columns`, or let the study's criterion allow for it with `missing({lacking[0]}) or ...`."
            )
            continue
        excluded[f"not eligible: {name}"] = int((holds == 0).sum())
        excluded[f"eligibility unknown: {name}"] = int(np.isnan(holds).sum())
        table = table.rows(holds == 1)
    return table, excluded


def within_window(outcome: Outcome, study: Study) -> Outcome:
    """Time starts anew at the landmark, and the cap is counted from there."""
    if not (study.landmark or study.max_follow_up):
        return outcome
    status, time, entry, excluded = outcome.status, outcome.time, outcome.entry, dict(outcome.excluded)
    remaining = outcome.usable & ~np.any(list(excluded.values()), axis=0)
    if study.landmark:
        excluded[BEFORE_LANDMARK] = remaining & (time <= study.landmark)
        remaining &= time > study.landmark
        time, entry = (np.round(times - study.landmark, 9) for times in (time, entry))
        entry = np.maximum(entry, 0)
    if cap := study.max_follow_up:
        excluded[AFTER_CAP] = remaining & (entry >= cap)
        status, time = np.where(remaining & (time > cap), CENSORED, status), np.minimum(time, cap)
    return replace(outcome, status=status, time=time, entry=entry, excluded=excluded)
