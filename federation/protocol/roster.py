"""The first step of every round: who is there, with which features, and in the same units?"""

from pydantic import NonNegativeInt

from federation.errors import ProtocolError
from federation.protocol.messages import Message, Nothing
from federation.protocol.scales import Scales, measure_scales, mismatches
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import Release, step
from federation.study.problems import Problems


class Profile(Message):
    """Counts are None where the site's policy suppresses them."""

    patients: NonNegativeInt | None
    events: NonNegativeInt | None
    features: tuple[str, ...]
    min_cell: int
    competing: bool = False
    """Whether the site declares competing events."""
    delayed_entry: bool = False


class RollCall(Message):
    profile: Profile
    scales: Scales


Roster = dict[str, Profile]


@step("round.align", stage="align")
def align(site: Site, request: Nothing) -> Release[RollCall]:
    """What leaves the site: its numbers of patients and events, its features' names and rough scales."""
    cohort, policy = site.cohort, site.policy
    patients = policy.count(len(cohort))
    withheld = patients is None or site.withholds_events
    events = None if withheld else policy.count(int(cohort.event.sum()), out_of=patients)
    profile = Profile(
        patients=patients,
        events=events,
        features=tuple(cohort.features),
        min_cell=policy.min_cell,
        competing=cohort.competing,
        delayed_entry=cohort.delayed_entry,
    )
    scales = measure_scales(cohort, policy.min_cell, site.confirmed)
    return Release(RollCall(profile=profile, scales=scales), smallest_cell=events or patients)


def take_roll(sites: Sites) -> Roster:
    """Raises an InputError if a site's units seem to differ from the others'."""
    answers = sites.ask(align, Nothing())
    for name, answer in answers.items():
        if not {*answer.profile.features, *answer.scales.features} <= sites.study.features.keys():
            raise ProtocolError(f"Site {name} reports features that are not in the study dictionary.")
    problems = Problems()
    for message in mismatches(sites.study, {name: answer.scales for name, answer in answers.items()}):
        problems.add(message)
    problems.stop_if_any()
    return {name: answer.profile for name, answer in answers.items()}
