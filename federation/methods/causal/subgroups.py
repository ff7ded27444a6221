"""The effect inside and outside each of the study's subgroups, at the last time.

Each side averages the doubly robust risks of the whole fit, so no model is fitted again. Nothing is borrowed,
and the two sides share no patient, so their difference has a plain Wald test.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from federation.methods.causal.borrowing import Estimate
from federation.methods.causal.curves import Moments, ask_curves
from federation.methods.causal.estimands import estimands
from federation.methods.causal.messages import SIDES
from federation.methods.causal.patients import Unsupported
from federation.methods.causal.results import Series, SubgroupEffect
from federation.protocol.sites import Sites


def compare_subgroups(
    sites: Sites, whole: Estimate, levels: Sequence[str], competing: bool
) -> tuple[list[SubgroupEffect], list[str]]:
    """The effects, and a note for each subgroup that has none."""
    question = whole.request.question
    last = replace(question.grid, requested=question.grid.requested[-1:])

    def differences(moments: Moments) -> list[Series]:
        found = estimands("federated" if question.pooled else "target_only", moments, last, levels, competing)
        return [series for series in found if series.estimand == "difference"]

    effects, notes = [], []
    for name in sites.study.subgroups:
        sides = []
        for side in SIDES:
            try:
                curves = ask_curves(
                    sites, whole.names, whole.request, whole.curves.hazard, 0, subgroup=(name, side)
                )
            except Unsupported as reason:
                notes.append(f"There is no estimate {side} the subgroup `{name}`, since {reason}.")
                break
            sides.append(differences(curves.moments()))
        else:
            for arm, inside, outside in zip(levels[1:], *sides, strict=True):
                z = (inside.estimate[0] - outside.estimate[0]) / math.hypot(inside.se[0], outside.se[0])
                p = math.erfc(abs(z) / math.sqrt(2))
                effects.append(SubgroupEffect(subgroup=name, arm=arm, inside=inside, outside=outside, p=p))
    return effects, notes
