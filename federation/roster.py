"""The first step of every round: who is there, with which features."""

from pydantic import NonNegativeInt

from federation.errors import ProtocolError
from federation.protocol.messages import Message, Nothing
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import Release, step


class Profile(Message):
    """Counts are None where the site's policy suppresses them."""

    patients: NonNegativeInt | None
    events: NonNegativeInt | None
    features: tuple[str, ...]
    min_cell: int


Roster = dict[str, Profile]


@step("round.align", stage="align")
def align(site: Site, request: Nothing) -> Release[Profile]:
    """What leaves the site: its numbers of patients and events, and the names of its features."""
    cohort, policy = site.cohort, site.policy
    patients = policy.count(len(cohort))
    events = None if patients is None else policy.count(int(cohort.event.sum()), out_of=patients)
    profile = Profile(
        patients=patients, events=events, features=tuple(cohort.features), min_cell=policy.min_cell
    )
    return Release(profile, smallest_cell=events or patients)


def take_roll(sites: Sites) -> Roster:
    roster = sites.ask(align, Nothing())
    for name, profile in roster.items():
        if not set(profile.features) <= set(sites.study.features):
            raise ProtocolError(f"Site {name} reports features that are not in the study dictionary.")
    return roster
