"""Finds when two exact totals could give away the few patients by whom they differ.

A round's subgroups are all present at once, so what subtracting them would leave is counted, and goes into
the locks. A site that has left cannot be counted, nor can the patients, subgroups or times of an earlier
round. So a site remembers whom it has summed with, and a sum that follows one for others is blurred.
"""

import math
from itertools import combinations

import numpy as np
from pydantic import BaseModel

from federation.protocol.envelopes import Question
from federation.protocol.history import earlier
from federation.protocol.releases import ExactSum, Products
from federation.protocol.site import Site

HIDING_CELLS = 2
"""A difference is hidden among so many times `min_cell` patients."""


def remainders(site: Site, among: tuple[str, np.ndarray] | None) -> list[np.ndarray]:
    """Who is left when any one or two of the round's earlier subgroups are set against this one."""
    if among is None:
        return []
    everybody = {"": np.ones(len(site.cohort), "i1")}
    subgroups: dict[str, np.ndarray] = site.memory.setdefault("subgroups", everybody)
    new = subgroups.setdefault(among[0], among[1].astype("i1"))
    before = list(subgroups.values())[: list(subgroups).index(among[0])]
    left = [new - other for other in before]
    for first, second in combinations(before, 2):
        left += [new - first - second, new + first - second, new - first + second]
    return [each != 0 for each in left]


def summed_before(site: Site, step: str, release: ExactSum) -> dict[str, np.ndarray]:
    """The other subgroups that this step has summed in this round, each with who is in just one of the two.

    Their sums can differ by one event, or by one patient in a cell, however many patients they differ by.
    """
    label, rows = release.among or ("", np.ones(len(site.cohort), dtype=bool))
    asked: dict[str, np.ndarray] = site.memory.setdefault(("subgroups of", step), {})
    asked.setdefault(label, rows)
    return {other: rows != asked[other] for other in list(asked)[: list(asked).index(label)]}


def sits_out(site: Site, question: Question, release: ExactSum) -> bool:
    """Whether this site is among tiny ones that together hold so few that they must add nothing.

    What the other sites say for themselves could be subtracted from a table or a mean. It cannot from a
    model's sums, unless one site holds all the other patients.
    """
    peers, min_cell = question.envelope.peers, site.members.min_cell
    tiny = [peer.patients for peer in peers.values() if peer.patients < min_cell]
    if peers[site.name].patients >= min_cell or sum(tiny) >= min_cell:
        return False
    is_model = release.outcome and any(isinstance(part, Products) for part in release.parts.values())
    return not is_model or len(peers) - len(tiny) < 2


class SiteSize(BaseModel):
    token: str = ""
    """Changes when the site's patients do."""
    patients: int = 0
    events: int = 0
    withheld: bool = False
    """Whether `events` is only a lower bound."""


class Population(BaseModel):
    """The sites of a sum."""

    sites: dict[str, SiteSize]
    endpoint: str
    step: str
    """Empty for a sum over all of a round's sites, which can be set against any other such sum."""

    def apart(self, other: "Population") -> tuple[int, int]:
        """At least so many patients, and events, are in only one of the two."""
        patients = events = 0
        for name in self.sites | other.sites:
            a, b = (each.sites.get(name, SiteSize()) for each in (self, other))
            patients += abs(a.patients - b.patients)
            if not (a.token and b.token and (a.withheld or b.withheld)):
                events += abs(a.events - b.events)
        return patients, events

    @property
    def tokens(self) -> dict[str, str]:
        return {name: size.token for name, size in self.sites.items()}


class Definition(BaseModel):
    """Which of the sites' patients and times a step has summed."""

    subgroup: str
    cut_at: str


def events_differing(site: Site, question: Question, release: ExactSum) -> float:
    """At least so many events separate this sum's patients from any others that have been summed."""
    now = Definition(subgroup=release.among[0] if release.among else "", cut_at=release.cut_at)
    cuts, subgroups = site.memory.setdefault("cuts", {""}), site.memory.get("subgroups", {})
    cuts.add(now.cut_at)
    differing = _between_populations(site, question)
    # Those of this round are locked against each other.
    redefined = any(
        then.cut_at not in cuts or (now.subgroup and then.subgroup not in subgroups)
        for then in earlier(site, (question.step.name, site.endpoint, site.cohort.outcomes_fingerprint), now)
    )
    if not site.policy.min_change:
        return math.inf
    # However many events differ in all, few of them may be a subgroup's.
    return 0 if redefined or (now.subgroup and differing < math.inf) else differing


def _between_populations(site: Site, question: Question) -> float:
    peers, members = question.envelope.peers, site.members
    step = "" if len(peers) == len(members.sites) else question.step.name
    if (memo := ("events differing", step, *peers)) not in site.memory:
        sizes = {
            name: SiteSize(
                token=members.sites[name].patients,
                patients=peer.patients,
                events=peer.events,
                withheld=name in members.withholding,
            )
            for name, peer in peers.items()
        }
        now, few = Population(sites=sizes, endpoint=site.endpoint, step=step), HIDING_CELLS * members.min_cell
        differing = [math.inf]
        for then in earlier(site, ("sites", step), now):
            patients, events = now.apart(then)
            # Two endpoints differ in most patients' times, unless they are nearly the same one.
            alike = now.endpoint == then.endpoint or 0 < patients < few or events < few
            if alike and now.tokens != then.tokens:
                differing.append(events)
        site.memory[memo] = min(differing)
    return float(site.memory[memo])
