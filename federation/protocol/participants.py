"""The opening of every round: who is there, with which features, and in the same units?"""

from collections.abc import Mapping
from functools import partial

from pydantic import Field, NonNegativeInt

from federation.errors import PolicyError, ProtocolError
from federation.protocol.masks import common_secret, public_key, sealed
from federation.protocol.members import Hex, Member, Members, Peer, Size
from federation.protocol.messages import Message, Nothing
from federation.protocol.noise import standard_noise
from federation.protocol.releases import Statement
from federation.protocol.scales import MAX_SUSPECTS, Scales, measure_scales, mismatches, sharpened, suspects
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.protocol.steps import step
from federation.study.problems import Problems


class Schema(Message):
    member: Member
    features: tuple[str, ...]
    competing: bool
    delayed_entry: bool
    scales: Scales


class Suspects(Message):
    features: tuple[str, ...] = Field(max_length=MAX_SUSPECTS)


class Counts(Message):
    patients: NonNegativeInt | None
    events: NonNegativeInt | None
    at_least: Size
    sealed_secrets: dict[str, Hex]


class Profile(Message):
    """A site as the results show it. Counts are None where it withholds them."""

    patients: NonNegativeInt | None
    events: NonNegativeInt | None
    features: tuple[str, ...]
    min_cell: int
    competing: bool = False
    """Whether the site declares competing events."""
    delayed_entry: bool = False


Profiles = dict[str, Profile]


def _as_member(site: Site) -> Member:
    cohort, policy = site.cohort, site.policy
    return Member(
        key=public_key(site),
        cohort=site.key("cohort", cohort.fingerprint).hex(),
        patients=site.key("patients", cohort.outcomes_fingerprint).hex(),
        policy=policy,
        budgets=site.memory["budgets"],
        few_events=policy.is_small(len(cohort))
        or site.withholds_events
        or policy.count(int(cohort.event.sum()), out_of=len(cohort)) is None,
    )


@step("round.align")
def align(site: Site, request: Nothing) -> Statement[Schema]:
    """What leaves the site: its policy, a public key, and its features' names and rough scales."""
    cohort = site.cohort
    noise = partial(standard_noise, site, "scales", [cohort.fingerprint])
    schema = Schema(
        member=_as_member(site),
        features=tuple(cohort.features),
        competing=cohort.competing,
        delayed_entry=cohort.delayed_entry,
        scales=measure_scales(cohort, site.policy.min_cell, site.confirmed, noise),
    )
    return Statement(schema)


@step("round.measure")
def measure(site: Site, request: Suspects) -> Statement[Scales]:
    """What leaves the site: the typical size and spread of a few features, whose units are in doubt."""
    if site.memory.setdefault("suspects", request) != request:
        raise PolicyError(f"Site {site.name} measures the features of only one list in a round.")
    others = site.cohort.features.keys() - set(request.features)
    return Statement(measure_scales(site.cohort, site.policy.min_cell, site.confirmed | others))


@step("round.count")
def count(site: Site, request: Members) -> Statement[Counts]:
    """What leaves the site: its number of patients, and that of events unless it is small."""
    if request.sites.get(site.name) != _as_member(site) or not set(request.sites) <= set(site.study.sites):
        raise ProtocolError(f"Site {site.name} was sent a list of the round's sites that it cannot confirm.")
    site.memory["members"] = request
    event, members = site.cohort.event, request.sites
    patients, events = site.policy.count(len(event)), int(event.sum())
    withholds = site.name in request.withholding
    if withholds:
        events = 0 if events < 2 * site.policy.min_cell else 2 ** (events.bit_length() - 1)
    others = members if site.name == request.dealer else ()
    counts = Counts(
        patients=patients,
        events=None if withholds else events,
        at_least=Size(patients=len(event), events=events),
        sealed_secrets={name: sealed(site, name, common_secret(site)).hex() for name in others},
    )
    return Statement(counts, behind=[] if withholds else [event, ~event])


OPENING = (align, measure, count)


def align_schema(sites: Sites) -> dict[str, Schema]:
    """Each site reads its data, and says what it holds."""
    schemas = sites.ask(align, Nothing())
    for name, schema in schemas.items():
        if not {*schema.features, *schema.scales.features} <= sites.study.features.keys():
            raise ProtocolError(f"Site {name} reports features that are not in the study dictionary.")
    return schemas


def agree_on_sites(sites: Sites, schemas: Mapping[str, Schema]) -> Profiles:
    """Compare the sites' units and tell them of each other. Only then can `sites` add anything up."""
    _compare_units(sites, {name: schema.scales for name, schema in schemas.items()})
    members = Members(sites={name: schemas[name].member for name in sites.names})
    counts = sites.ask(count, members)
    secrets = counts[members.dealer].sealed_secrets
    if secrets.keys() != counts.keys():
        raise ProtocolError(f"Site {members.dealer} sent keys for other sites than the round's.")
    sites.members = members
    sites.peers = {name: Peer(**dict(counts[name].at_least), sealed_secret=secrets[name]) for name in counts}
    sites.features = {name: schemas[name].features for name in sites.names}
    sites.competing = any(schema.competing for schema in schemas.values())
    sites.delayed_entry = any(schema.delayed_entry for schema in schemas.values())
    return {
        name: Profile(
            patients=counts[name].patients,
            events=counts[name].events,
            features=schemas[name].features,
            min_cell=schemas[name].member.policy.min_cell,
            competing=schemas[name].competing,
            delayed_entry=schemas[name].delayed_entry,
        )
        for name in sites.names
    }


def _compare_units(sites: Sites, scales: dict[str, Scales]) -> None:
    if doubted := suspects(sites.study, scales):
        exact = sites.ask(measure, Suspects(features=doubted))
        scales = {name: sharpened(scales[name], exact[name]) for name in scales}
    problems = Problems()
    for message in mismatches(sites.study, scales, among=doubted):
        problems.add(message)
    problems.stop_if_any()


def introduce_sites(sites: Sites) -> Profiles:
    return agree_on_sites(sites, align_schema(sites))
