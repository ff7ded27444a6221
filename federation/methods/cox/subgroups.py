"""The adjusted model inside and outside each of the study's subgroups."""

import numpy as np

from federation.intake.subgroups import membership
from federation.methods.cox.messages import Imputation, Specification
from federation.methods.cox.results import Subgroup, Subset, wald
from federation.methods.cox.run import Run
from federation.methods.cox.sample import sample_for
from federation.methods.cox.sums import count_of
from federation.protocol.releases import ExactSum
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step


@step("cox.gaps")
def gaps(site: Site, request: Specification) -> ExactSum:
    """What leaves the site: its share of each subgroup's numbers of unplaced and incomplete patients."""
    sample, parts = sample_for(site, request), {}
    for name in site.study.subgroups:
        meets = membership(site.study, site.cohort, name)
        parts[f"unknown/{name}"] = count_of(np.isnan(meets) & sample.rows)
        if isinstance(request.missing, Imputation):
            parts[f"inside/{name}"] = count_of((meets == 1) & ~sample.complete)
            parts[f"outside/{name}"] = count_of((meets == 0) & ~sample.complete)
    return ExactSum(parts, apart=True)


def fit_subgroups(sites: Sites, specification: Specification) -> dict[str, Subgroup]:
    if not sites.study.subgroups:
        return {}
    design, found = specification.design, sites.total(gaps, specification).arrays
    labels, subgroups = design.labels[: len(design.spans[0])], {}
    for name in sites.study.subgroups:
        inside = _fit(sites, specification.but(subgroup=(name, "inside")), found.get(f"inside/{name}"))
        # If just a few patients were on neither side, subtracting both sides would describe them.
        side = "outside" if f"unknown/{name}" in found else "outside or unknown"
        outside = _fit(sites, specification.but(subgroup=(name, side)), found.get(f"outside/{name}"))
        difference = None
        if inside.estimates and outside.estimates:
            (one, of_one), (other, of_other) = inside.estimates.part(labels), outside.estimates.part(labels)
            difference = wald(one - other, of_one + of_other)
        subgroups[name] = Subgroup(inside=inside, outside=outside, difference=difference)
    return subgroups


def _fit(sites: Sites, specification: Specification, incomplete: np.ndarray | None) -> Subset:
    """As among all patients, values are imputed only if enough patients lack one."""
    if isinstance(specification.missing, Imputation):
        count = 0 if incomplete is None else incomplete.item()
        if count < sites.members.events_per_term * specification.design.size:
            specification = specification.but(missing="left out" if count else "filled")
    run = Run(sites, specification)
    run.finish()
    subset, design = run.subset(), specification.design
    # Without one of its levels, the first term's ratios would not mean what they do elsewhere.
    if subset.estimates and not subset.estimates.ratios.keys() >= set(design.labels[: len(design.spans[0])]):
        return Subset(counts=subset.counts, problem=f"Not every value of `{design.names[0]}` occurs there.")
    return subset
