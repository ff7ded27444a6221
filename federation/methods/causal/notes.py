"""What a reader of the estimates must know, in sentences."""

from collections.abc import Iterator, Mapping, Sequence

from federation.methods.causal.borrowing import Estimate
from federation.methods.causal.pooled_steps import Share
from federation.methods.causal.results import Contribution, Diagnostics

WEAK_POSITIVITY = 0.05
POOR_BALANCE = 0.25
FILLED = "are replaced by the mean, and the models allow for their being missing"


def write_notes(
    estimate: Estimate,
    diagnostics: Diagnostics,
    sites: Mapping[str, Contribution],
    shares: Mapping[str, Share],
) -> Iterator[str]:
    question, grid = estimate.request.question, estimate.request.question.grid
    if question.external:
        yield (
            "The comparison is with other sites' patients. It assumes that, given the confounders, "
            "they would "
            f"have fared alike at {question.target}: the same care, definitions, follow-up and period. "
            "The data cannot test this, and any such difference between the sites counts as an effect."
        )
    elif partial := [name for name, share in shares.items() if not share.complete]:
        yield (
            f"An arm, or follow-up to the last time, is lacking at {quoted(partial)}. Other sites stand in "
            "there, which assumes that like patients fare alike at all of them. The data cannot test this."
        )
    if not question.confounders:
        yield "No confounder is adjusted for, so the effect is causal only if treatment was randomised."
    if not question.pooled and not any(site.weight > 0 for site in sites.values() if site.role == "source"):
        yield "No source has any weight, so the federated estimate is the target's own."
    if between := [f"{grid.times[at]:g}" for at in grid.requested if at not in estimate.curves.knots]:
        times = ", ".join(between[:8]) + " and others" * (len(between) > 8)
        yield f"There are too few events for every time, so the curves are interpolated at time {times}."
    if question.confounders and not diagnostics.arm_balance:
        yield "There are too few patients to show the balance of each confounder."
    if unbalanced := [item.term for item in diagnostics.arm_balance if abs(item.after) > POOR_BALANCE]:
        yield f"The arms still differ in {quoted(unbalanced)} after weighting."
    for name, site in sites.items():
        if site.left_out:
            yield f"Site {name} is left out: {site.left_out}."
        elif site.diagnostics and not question.pooled:
            yield from (f"Site {name}: {note}." for note in _cautions(site.diagnostics))
    if any(share.without_treatment for share in shares.values()):
        yield "Patients whose treatment is missing are excluded."
    if imputed := sorted({name for share in shares.values() for name in share.imputed}):
        yield f"Missing values of {quoted(imputed)} {FILLED}."


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:10]) + " and others" * (len(names) > 10)


def _cautions(found: Diagnostics) -> Iterator[str]:
    if found.without_treatment != 0:
        yield f"{found.without_treatment or 'a few'} patients are excluded because their treatment is missing"
    if found.imputed:
        names = quoted(list(found.imputed))
        yield f"missing values of {names} {FILLED}"
    if (share := found.extreme_propensity or 0) > WEAK_POSITIVITY:
        yield f"positivity is weak: {share:.0%} of patients had almost no chance of one arm"
