"""Plays many studies, attacks each, and scores the attack."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.membership import sums
from benchmarks.membership.statements import Shadows, said_by
from benchmarks.membership.studies import SITES, Design, Population, run_round
from benchmarks.membership.transcript import Exchange
from federation.protocol.changes import ReleasedCohort
from federation.protocol.records import Records
from federation.protocol.site import Site

ROUNDS, ADDED = 10, 10
EVERYTHING = "everything"


@dataclass
class Outcome:
    """For each attack and each person who took part, the share of outsiders who scored lower."""

    ranks: dict[tuple[str, bool], list[float]] = field(default_factory=lambda: defaultdict(list))
    ran: Counter[str] = field(default_factory=Counter)

    def add(
        self, attack: str, score: np.ndarray, inside: np.ndarray, outside: np.ndarray, event: np.ndarray
    ) -> None:
        for with_event in (False, True):
            members, others = (score[rows & (event >= with_event)] for rows in (inside, outside))
            sides = [np.searchsorted(np.sort(others), members, side) for side in ("left", "right")]
            self.ranks[attack, with_event].extend(np.mean(sides, axis=0) / len(others))

    def auc(self, attack: str = EVERYTHING, *, with_event: bool = False) -> float:
        return float(np.mean(self.ranks[attack, with_event]))


class Attacker:
    """Knows whole records, outcomes included, the site that each would attend, and the population."""

    def __init__(self, design: Design, seed: int, candidates: int) -> None:
        """`candidates` are the people in question at each site."""
        self.design, self.each = design, design.patients // len(SITES)
        known = max(1000, 4 * self.each)
        self.people = Population(design, len(SITES) * (candidates + known), seed)
        catchments = np.split(np.arange(len(self.people.event)), len(SITES))
        self.candidates = {site: rows[:candidates] for site, rows in zip(SITES, catchments, strict=True)}
        self._rows = {
            site: self.people.in_cohort_order(rows) for site, rows in zip(SITES, catchments, strict=True)
        }
        self.rows = np.concatenate(list(self._rows.values()))
        """The people, in the order of every score."""
        self.in_question = np.isin(self.rows, list(self.candidates.values()))
        self.event = self.people.event[self.rows]
        self._sites = {site: self.people.site(site, rows, b"stand-in") for site, rows in self._rows.items()}

    def view(self, transcript: list[Exchange], members: Mapping[str, np.ndarray]) -> sums.View:
        stand_ins = {
            name: sums.StandIn(
                replace(site, memory={}, records=Records()),
                ~np.isin(self._rows[name], self.candidates[name]),
                len(members[name]),
            )
            for name, site in self._sites.items()
        }
        return sums.replay(transcript, stand_ins)

    def shadows(self, transcript: list[Exchange], seconds: float) -> list[Shadows]:
        """Of the first site: one set for the round's opening, and one for each analysis with statements."""
        rng, pool = np.random.default_rng(0), self.candidates[SITES[0]]
        members = next(each.request for each in transcript if each.step.name == "round.count")

        def draw() -> tuple[Site, np.ndarray]:
            inside = rng.permutation(len(pool)) < self.each
            site = self.people.site(SITES[0], pool[inside], rng.bytes(32))
            site.memory["members"] = members
            return site, inside

        asked = [each for each in transcript if each.step.name != "round.count"]
        analyses = dict.fromkeys(each.step.analysis for each in asked if not each.step.summed)
        return [
            Shadows([each for each in asked if each.step.analysis == name], draw, seconds / len(analyses))
            for name in analyses
        ]


def one_round(design: Design, studies: int, seed: int, shadow_seconds: float = 0) -> Outcome:
    """The same people are in question in every study, so what is peculiar to each can be taken out."""
    attacker = Attacker(design, seed, candidates=2 * design.patients // len(SITES))
    rng, outcome, asked = np.random.default_rng(seed), Outcome(), attacker.in_question
    clues: list[dict[str, np.ndarray]] = []
    inside, shadows = [], None
    for _ in range(studies):
        members = {site: rng.permutation(rows)[: attacker.each] for site, rows in attacker.candidates.items()}
        transcript, ran = run_round(
            [attacker.people.site(site, members[site], rng.bytes(32)) for site in SITES]
        )
        outcome.ran.update(name for name in ran if ran[name])
        view = attacker.view(transcript, members)
        found = {"all totals": sums.score(view)}
        for analysis in view.analyses:
            found[analysis] = sums.score(view.of(analysis))
            found |= {
                f"{analysis} terms {n}": clue for n, clue in enumerate(sums.fit_of_terms(view.of(analysis)))
            }
        if shadow_seconds:
            shadows = shadows or attacker.shadows(transcript, shadow_seconds)
            score = np.zeros(len(attacker.rows))
            score[attacker.candidates[SITES[0]]] = sum(
                each.score(said_by(SITES[0], transcript)) for each in shadows
            )
            found["statements"] = score[attacker.rows]
        clues.append({name: _standardised(clue[asked]) for name, clue in found.items()})
        inside.append(np.isin(attacker.rows, list(members.values()))[asked])

    names, event = list(dict.fromkeys(name for found in clues for name in found)), attacker.event[asked]
    table = np.array([[found.get(name, 0.0 * event) for name in names] for found in clues]).transpose(0, 2, 1)
    of_terms = [" terms " in name for name in names]
    table[..., of_terms] -= table[..., of_terms].mean(axis=0)
    first_site = np.isin(attacker.rows[asked], attacker.candidates[SITES[0]])
    for study, members_of in enumerate(inside):
        for column, name in enumerate(names):
            among = first_site if name == "statements" else True
            outcome.add(name, table[study, :, column], members_of & among, ~members_of & among, event)
        outcome.add(
            EVERYTHING, _combined(table, np.array(inside), event, study), members_of, ~members_of, event
        )
    return outcome


def later_rounds(design: Design, studies: int, seed: int) -> Outcome:
    """One site gains a few patients before each round, and releases anew when the product's rule lets it."""
    each = design.patients // len(SITES)
    attacker = Attacker(design, seed, candidates=2 * (each + ROUNDS * ADDED))
    rng, outcome, growing = np.random.default_rng(seed), Outcome(), SITES[0]
    for _ in range(studies):
        arrivals = {site: rng.permutation(rows) for site, rows in attacker.candidates.items()}
        private = {site: (rng.bytes(32), Records()) for site in SITES}
        released: list[ReleasedCohort] = []
        views = {}
        for size in range(each, each + ROUNDS * ADDED + 1, ADDED):
            members = {site: rows[: size if site == growing else each] for site, rows in arrivals.items()}
            sites = [attacker.people.site(site, members[site], *private[site]) for site in SITES]
            new = ReleasedCohort.of(sites[0].cohort, released, sites[0].policy)
            if all(new.may_follow(earlier, sites[0].policy) for earlier in released):
                released.append(new)
                sites[0] = replace(sites[0], withholds_events=not new.counted)
                views[size] = attacker.view(run_round(sites)[0], members)
        outside = np.isin(attacker.rows, arrivals[growing][each + ROUNDS * ADDED :])
        for before, after in pairwise(views):
            added = np.isin(attacker.rows, arrivals[growing][before:after])
            outcome.add(EVERYTHING, sums.score(views[after], views[before]), added, outside, attacker.event)
            for name in set(views[after].analyses) & set(views[before].analyses):
                score = sums.score(views[after].of(name), views[before].of(name))
                outcome.add(name, score, added, outside, attacker.event)
    return outcome


def _standardised(clue: np.ndarray) -> np.ndarray:
    return np.asarray((clue - clue.mean()) / (clue.std() or 1))


def _combined(table: np.ndarray, inside: np.ndarray, event: np.ndarray, study: int) -> np.ndarray:
    """Weighs the clues as works best in the other studies, for people with and without an event apart."""
    others, score = np.arange(len(table)) != study, np.zeros(len(event))
    for rows in (event, ~event):
        clues = table[others][:, rows].reshape(-1, table.shape[2])
        model = LogisticRegression(C=0.02).fit(clues, inside[others][:, rows].ravel())
        score[rows] = model.decision_function(table[study, rows]) - model.intercept_
    return score
