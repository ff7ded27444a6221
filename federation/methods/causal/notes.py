"""What a reader of the estimates must know, in sentences."""

from collections.abc import Iterator, Mapping

from federation.methods.causal.messages import Question
from federation.methods.causal.results import Contribution, Diagnostics

WEAK_POSITIVITY = 0.05
POOR_BALANCE = 0.25


def write_notes(sites: Mapping[str, Contribution], question: Question) -> list[str]:
    notes = []
    if not question.confounders:
        notes.append(
            "No confounder is adjusted for, so the effect is causal only if treatment was randomised."
        )
    if not any(site.weight > 0 for site in sites.values() if site.role == "source"):
        notes.append("No source has any weight, so the federated estimate is the target's own.")
    for name, site in sites.items():
        if site.diagnostics is None:
            notes.append(f"Site {name} is left out: {site.left_out}.")
        else:
            notes += [f"Site {name}: {note}." for note in _cautions(site.diagnostics, site.role == "target")]
    return notes


def _cautions(found: Diagnostics, is_target: bool) -> Iterator[str]:
    if found.without_treatment != 0:
        yield f"{found.without_treatment or 'a few'} patients are excluded because their treatment is missing"
    if found.imputed:
        names = ", ".join(f"`{name}`" for name in found.imputed)
        yield f"patients who lack {names} stay in, with the mean and a flag in place of the value"
    if (share := found.extreme_propensity or 0) > WEAK_POSITIVITY:
        yield f"positivity is weak: {share:.0%} of patients had almost no chance of one arm"
    if found.events_moved:
        yield (
            "an earlier round asked the same patients about other times, so a few events may count on the "
            "other side of a time, lest the two rounds together date them"
        )
    if not is_target:
        return
    if unbalanced := [f"`{item.term}`" for item in found.arm_balance if abs(item.after) > POOR_BALANCE]:
        yield f"the arms still differ in {', '.join(unbalanced)} after weighting"
    for name, arm in (("control", found.control), ("treated", found.treated)):
        if arm.interpolated:
            times = ", ".join(f"{time:g}" for time in arm.interpolated[:8])
            more = " and others" if len(arm.interpolated) > 8 else ""
            yield f"too few events lie around {times}{more}, so the {name} curve is interpolated there"
