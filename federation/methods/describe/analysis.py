"""The coordinator's side: one question, from whose answers it draws the curves."""

from itertools import islice

from federation.errors import ProtocolError
from federation.methods.analysis import Analysis, Findings
from federation.methods.describe.curves import survival_curve
from federation.methods.describe.results import Characteristics, Description, SiteDescription
from federation.methods.describe.section import section
from federation.methods.describe.steps import FeatureTables, Summary, summarise
from federation.protocol.messages import Nothing
from federation.protocol.participants import Profile, Profiles
from federation.protocol.sites import Sites
from federation.study.dictionary import Study
from federation.study.settings import Settings


class DescribeSettings(Settings):
    """There are none: how coarse a description is follows from each site's policy."""


def describe(sites: Sites, profiles: Profiles, settings: DescribeSettings) -> Findings:
    summaries = sites.ask(summarise, Nothing())
    by_site = {
        name: _describe_site(sites.study, name, profiles[name], summary)
        for name, summary in summaries.items()
    }
    tables = {name: (profiles[name], table) for name in summaries if (table := summaries[name].life_table)}
    curve = survival_curve(list(tables.values())) if tables else None
    return Findings(Description(curve=curve, curve_sites=list(tables)), by_site)


def _describe_site(study: Study, name: str, profile: Profile, summary: Summary) -> SiteDescription:
    table, features = summary.life_table, summary.features
    if table and table.events.sum() + table.censored.sum() > (profile.patients or 0) + 2 * profile.min_cell:
        raise ProtocolError(f"Site {name} sent a life table with more patients than it has.")
    if features and not profile.patients:
        raise ProtocolError(f"Site {name} describes patients, but has reported none.")
    return SiteDescription(
        excluded=summary.excluded,
        sparse=[feature for feature in summary.sparse if feature in study.features],
        characteristics=_characteristics(study, name, profile, features) if features else None,
        # Without a count of events the table may be disguised, and serves only the overall curve.
        curve=survival_curve([(profile, table)]) if table and profile.events is not None else None,
    )


def _characteristics(study: Study, name: str, profile: Profile, tables: FeatureTables) -> Characteristics:
    held = {feature: study.features[feature] for feature in profile.features}
    sizes = {feature: len(declared.levels) for feature, declared in held.items() if declared.is_category}
    shapes = {tables.missing.shape, tables.mean.shape, tables.sd.shape}
    if shapes != {(len(held),)} or tables.levels.shape != (sum(sizes.values()),):
        raise ProtocolError(f"Site {name} describes other features than it has reported.")
    counts = iter(tables.levels.tolist())
    # Twelve figures drop the binary residue of rounding to a decimal step.
    mean, sd = (
        [
            float(f"{value:.12g}") if shown else None
            for value, shown in zip(values, tables.sd > 0, strict=True)
        ]
        for values in (tables.mean.tolist(), tables.sd.tolist())
    )
    return Characteristics(
        missing=tables.missing.tolist(),
        mean=mean,
        sd=sd,
        levels={feature: list(islice(counts, size)) for feature, size in sizes.items()},
    )


ANALYSIS = Analysis(
    name="describe", settings=DescribeSettings, steps=(summarise,), run=describe, section=section
)
