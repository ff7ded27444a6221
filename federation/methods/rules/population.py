"""Gathers what is public about the study's patients, before any outcome is related to a feature."""

import numpy as np

from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.synthetic import Population, SiteSize
from federation.models.life_table import LifeTable
from federation.models.marginals import marginals
from federation.protocol.messages import Nothing
from federation.protocol.participants import Profiles
from federation.protocol.releases import Cells, ExactSum
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step


@step("rules.outcomes")
def outcomes(site: Site, request: Nothing) -> ExactSum:
    """What leaves the site: its share of the numbers of patients with and without the outcome."""
    return ExactSum({"outcomes": Cells(site.cohort.event.astype(np.int64), (2,))}, outcome=False)


def describe_population(
    sites: Sites, profiles: Profiles, settings: RulesSettings, table: LifeTable | None
) -> Population:
    study, histograms = sites.study, marginals(sites)
    held = {name for profile in profiles.values() for name in profile.features}
    features = {name: study.features[name] for name in sorted(held)}
    patients = np.array([profile.patients or profile.min_cell / 2 for profile in profiles.values()])
    known = np.array([np.nan if each.events is None else each.events for each in profiles.values()])
    withheld = np.isnan(known)
    if withheld.any():
        unplaced = max(_events(sites, table) - np.nansum(known), 0)
        known[withheld] = unplaced * patients[withheld] / patients[withheld].sum()
    events = [known]
    if table is not None and any(profile.competing for profile in profiles.values()):
        events.append(table.competing.sum() * patients / patients.sum())
    return Population(
        marginals=histograms,
        cutoffs=Cutoffs.of(features, histograms, grid=settings.cutoffs == "grid"),
        sites={
            name: SiteSize(
                lacking=np.flatnonzero(~np.isin(list(features), profile.features)).tolist(),
                patients=patients[position],
                events=[cause[position] for cause in events],
            )
            for position, (name, profile) in enumerate(profiles.items())
        },
        binary=study.outcome == "binary",
        seed=study.seed,
    )


def _events(sites: Sites, table: LifeTable | None) -> float:
    """At all sites together, or zero if they are too few to count."""
    if table is not None:
        return float(table.events.sum()) if table.exact else 0.0
    total = sites.total(outcomes, Nothing())
    if "outcomes" in total:
        return float(total["outcomes"][1, 0])
    return 0.0 if total.small["outcomes"][1] else float(sites.size.patients)
