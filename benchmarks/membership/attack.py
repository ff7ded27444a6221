"""Plays many studies, attacks each, and scores the attack."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class Trial:
    """The attack's clues on some people, of whom those `inside` are the ones that it looks for."""

    study: int
    clues: dict[str, np.ndarray]
    inside: np.ndarray
    event: np.ndarray


class Outcome:
    """For each clue and each person inside, the share of outsiders who scored lower."""

    def __init__(self, trials: Sequence[Trial], ran: Counter[str]) -> None:
        self.ran = ran
        self.ranks: dict[tuple[str, bool], list[float]] = defaultdict(list)
        for trial in trials:
            for name, clue in (trial.clues | {EVERYTHING: _combined(trials, trial)}).items():
                for with_event in (False, True):
                    among = (trial.event >= with_event) & ~np.isnan(clue)
                    members, others = clue[among & trial.inside], np.sort(clue[among & ~trial.inside])
                    sides = [np.searchsorted(others, members, side) for side in ("left", "right")]
                    self.ranks[name, with_event].extend(np.mean(sides, axis=0) / len(others))

    def auc(self, clue: str = EVERYTHING, *, with_event: bool = False) -> float:
        return float(np.mean(self.ranks[clue, with_event]))


def _combined(trials: Sequence[Trial], trial: Trial) -> np.ndarray:
    """Weighs the clues as works best in the other studies, more closely for those with an event."""
    others = [each for each in trials if each.study != trial.study]

    def table(each: Trial) -> np.ndarray:
        clues = np.nan_to_num([each.clues.get(name, 0.0 * each.event) for name in trial.clues]).T
        return np.column_stack([clues, clues * each.event[:, None], each.event])

    model = LogisticRegression(C=0.02)
    model.fit(np.vstack([table(each) for each in others]), np.concatenate([each.inside for each in others]))
    return np.asarray(model.decision_function(table(trial)))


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
            site: self.people.in_cohort_order(site, rows)
            for site, rows in zip(SITES, catchments, strict=True)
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
    attacker = Attacker(design, seed, candidates=2 * design.patients // len(SITES))
    rng, asked = np.random.default_rng(seed), attacker.in_question
    trials, ran, shadows = [], Counter[str](), None
    for study in range(studies):
        members = {site: rng.permutation(rows)[: attacker.each] for site, rows in attacker.candidates.items()}
        transcript = run_round(
            [attacker.people.site(site, members[site], rng.bytes(32)) for site in SITES], ran
        )
        view = attacker.view(transcript, members)
        clues = sums.scores(view)
        for name in view.analyses:
            clues |= {f"{name}, terms {n}": clue for n, clue in enumerate(sums.fit_of_terms(view.of(name)))}
        if shadow_seconds:
            shadows = shadows or attacker.shadows(transcript, shadow_seconds)
            said = said_by(SITES[0], transcript)
            score = np.full(len(attacker.rows), np.nan)
            score[attacker.candidates[SITES[0]]] = sum(each.score(said) for each in shadows)
            clues["statements"] = score[attacker.rows]
        inside = np.isin(attacker.rows, list(members.values()))
        trials.append(_trial(study, clues, inside, asked, attacker.event))
    # The same people are in question in every study, so what is peculiar to each can be taken out.
    for name in {name for trial in trials for name in trial.clues if ", terms" in name}:
        found = [trial.clues[name] for trial in trials if name in trial.clues]
        usual = np.mean(found, axis=0)
        for clue in found:
            clue -= usual
    return Outcome(trials, ran)


def later_rounds(design: Design, studies: int, seed: int) -> Outcome:
    """One site gains a few patients before each round, and releases anew when the product's rule lets it."""
    each = design.patients // len(SITES)
    attacker = Attacker(design, seed, candidates=2 * (each + ROUNDS * ADDED))
    rng, growing = np.random.default_rng(seed), SITES[0]
    trials, ran = [], Counter[str]()
    for study in range(studies):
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
                views[size] = attacker.view(run_round(sites, ran), members)
        outside = np.isin(attacker.rows, arrivals[growing][each + ROUNDS * ADDED :])
        for before, after in pairwise(views):
            added = np.isin(attacker.rows, arrivals[growing][before:after])
            clues = sums.scores(views[after], views[before])
            trials.append(_trial(study, clues, added, added | outside, attacker.event))
    return Outcome(trials, ran)


def _trial(
    study: int, clues: Mapping[str, np.ndarray], inside: np.ndarray, asked: np.ndarray, event: np.ndarray
) -> Trial:
    scaled = {name: clue[asked] / (np.nanstd(clue[asked]) or 1) for name, clue in clues.items()}
    centred = {name: clue - np.nanmean(clue) for name, clue in scaled.items()}
    return Trial(study, centred, inside[asked], event[asked])
