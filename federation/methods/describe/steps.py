"""What a site says of the rows and columns that it leaves out."""

from pydantic import NonNegativeInt

from federation.protocol.messages import Message, Nothing
from federation.protocol.releases import Statement
from federation.protocol.site import Site
from federation.protocol.steps import step


class Exclusions(Message):
    excluded: dict[str, NonNegativeInt | None]
    """Rows left out, by reason. None is a count under `min_cell`."""
    sparse: tuple[str, ...]
    """Features recorded for too few patients to be used."""


@step("describe.exclusions")
def exclusions(site: Site, request: Nothing) -> Statement[Exclusions]:
    """What leaves the site: how many rows it excludes for each reason, and which features are too sparse."""
    excluded = {reason: site.policy.count(rows) for reason, rows in site.cohort.excluded.items() if rows}
    return Statement(Exclusions(excluded=excluded, sparse=site.cohort.sparse))
