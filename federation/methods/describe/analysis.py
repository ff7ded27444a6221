"""The description of the participants, which every round gives."""

from federation.methods.analysis import Analysis, Findings
from federation.methods.describe.results import Description
from federation.methods.describe.section import section
from federation.methods.describe.steps import exclusions
from federation.methods.describe.upgrade import upgrade
from federation.models import characteristics, life_table
from federation.models.curve_estimates import CurveEstimator, SampledCurve
from federation.protocol.messages import Nothing
from federation.protocol.participants import Profiles
from federation.protocol.sites import Sites
from federation.study.settings import Settings


class DescribeSettings(Settings):
    """There are none: how fine a description is follows from the study's size and the sites' policies."""


def run(sites: Sites, profiles: Profiles, settings: DescribeSettings) -> Findings:
    by_site = sites.ask(exclusions, Nothing())
    column = characteristics.overall_column(sites)
    blurred = any(counted.blurred for counted in sites.once(characteristics.exact_features).values())
    curves = []
    if sites.study.outcome == "survival":
        table = life_table.life_table(sites)
        curves, blurred = _curves(sites, table), blurred or table.blurred
    description = Description(characteristics=[column], curves=curves, blurred=blurred)
    return Findings(description, by_site)


def _curves(sites: Sites, table: life_table.LifeTable) -> list[SampledCurve]:
    if not (table.exact and table.end):
        return []
    horizons = sites.study.horizons
    if not sites.competing:
        return [CurveEstimator(table, False).sampled("All sites", horizons)]
    curves = [CurveEstimator(table, True).sampled("The event", horizons)]
    if table.competing.sum() > table.min_cell - 0.5:
        curves.append(CurveEstimator(table, True, "competing").sampled("Competing event", horizons))
    return curves


ANALYSIS = Analysis(
    name="describe",
    settings=DescribeSettings,
    steps=(exclusions, *characteristics.STEPS, *life_table.STEPS),
    run=run,
    section=section,
    upgrade=upgrade,
)
