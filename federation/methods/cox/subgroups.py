"""The adjusted model inside and outside each of the study's subgroups."""

import numpy as np

from federation.intake.subgroups import membership
from federation.methods.cox.messages import Side, Specification
from federation.methods.cox.results import Subgroup, Subset, wald
from federation.methods.cox.run import Run
from federation.methods.cox.sample import sample_for
from federation.methods.cox.sums import count_of
from federation.protocol.releases import ExactSum
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step


@step("cox.unknown")
def unknown(site: Site, request: Specification) -> ExactSum:
    """What leaves the site: its share of the number of patients who cannot be placed for each subgroup."""
    rows, study = sample_for(site, request).rows, site.study
    unplaced = {name: np.isnan(membership(study, site.cohort, name)) & rows for name in study.subgroups}
    return ExactSum({name: count_of(patients) for name, patients in unplaced.items()}, apart=True)


def fit_subgroups(sites: Sites, specification: Specification) -> dict[str, Subgroup]:
    if not sites.study.subgroups:
        return {}
    design, placed = specification.design, sites.total(unknown, specification)
    labels, subgroups = design.labels[: len(design.spans[0])], {}
    for name in sites.study.subgroups:
        inside = _fit(sites, specification, name, "inside")
        # If just a few patients were on neither side, subtracting both sides would describe them.
        outside = _fit(sites, specification, name, "outside" if name in placed else "outside or unknown")
        difference = None
        if inside.estimates and outside.estimates:
            (one, of_one), (other, of_other) = inside.estimates.part(labels), outside.estimates.part(labels)
            difference = wald(one - other, of_one + of_other)
        subgroups[name] = Subgroup(inside=inside, outside=outside, difference=difference)
    return subgroups


def _fit(sites: Sites, specification: Specification, name: str, side: Side) -> Subset:
    run = Run(sites, specification.but(subgroup=(name, side)))
    run.finish()
    subset, design = run.subset(), specification.design
    # Without one of its levels, the first term's ratios would not mean what they do elsewhere.
    if subset.estimates and not subset.estimates.ratios.keys() >= set(design.labels[: len(design.spans[0])]):
        return Subset(counts=subset.counts, problem=f"Not every value of `{design.names[0]}` occurs there.")
    return subset
