"""What a site's releases tell about its patients: python -m benchmarks.disclosure [PART ...]

The parts are describe, forest, rules, causal, counts and times. These are tests, not proofs.

A site gains a few patients before each of ten further rounds, and releases anew when the product's own rule
lets it. Membership is an AUC, and 0.5 means that nothing is learned.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, pairwise

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import rules_disclosure
from benchmarks.cohorts import take
from benchmarks.disclosure_attacks import Attacker, Scores
from benchmarks.rules_solvers import validate
from benchmarks.tables import print_table
from federation.intake.cohort import Cohort
from federation.methods.causal.steps import summarise_target
from federation.methods.rules.outcome import FULL
from federation.protocol.changes import ReleasedCohort
from federation.protocol.site import Site
from federation.study.policy import Policy

ROUNDS, ADDED = 10, 10
METHODS = ("describe", "forest", "rules", "causal")
DEFAULT = Policy()

attacker_for = cache(Attacker)


@dataclass(frozen=True)
class Case:
    event_share: float
    patients: int
    repeats: int
    """New sites, enough for about 100 events among the added patients."""
    policy: Policy = DEFAULT

    @property
    def attacker(self) -> Attacker:
        return attacker_for(self.event_share)

    def __str__(self) -> str:
        stricter = "" if self.policy == DEFAULT else f", `min_change` {self.policy.min_change}"
        return f"{self.patients:,}, {self.event_share:.0%} events{stricter}"

    def arrivals(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The site's patients as they arrive, and people who never do."""
        order = np.random.default_rng(seed).permutation(self.attacker.unknown)
        last = self.patients + ROUNDS * ADDED
        return order[:last], order[last:]

    def releases(self, arrivals: np.ndarray) -> dict[int, ReleasedCohort]:
        """By their numbers of patients, the cohorts that the site releases from."""
        y, released = self.attacker.people.rows[1], {}
        for size in range(self.patients, len(arrivals) + 1, ADDED):
            cohort = Cohort.build({}, {}, y["event"][arrivals[:size]], y["time"][arrivals[:size]])
            new = ReleasedCohort.of(cohort, released.values(), self.policy)
            if all(new.may_follow(earlier, self.policy) for earlier in released.values()):
                released[size] = new
        return released


CASES = (
    Case(0.45, 200, 4),
    Case(0.45, 2000, 3),
    Case(0.07, 200, 15),
    Case(0.07, 2000, 15),
    Case(0.07, 200, 15, Policy(min_change=100)),
)


def membership(case: Case, attack: Callable[[Attacker, np.ndarray, int], Scores]) -> Iterator[list[str]]:
    """A row for each release. An AUC is the mean, over members, of the share of outsiders scored lower."""
    event = case.attacker.people.event
    ranks: dict[str, dict[tuple[str, bool], list[float]]] = defaultdict(lambda: defaultdict(list))

    def rank(release: str, test: str, score: np.ndarray, members: np.ndarray, outsiders: np.ndarray) -> None:
        for with_event in (False, True):
            inside, outside = (score[rows[event[rows] >= with_event]] for rows in (members, outsiders))
            sides = [np.searchsorted(np.sort(outside), inside, side) for side in ("left", "right")]
            ranks[release][test, with_event].extend(np.mean(sides, axis=0) / len(outside))

    for seed in range(case.repeats):
        arrivals, outsiders = case.arrivals(seed)
        rounds = {size: attack(case.attacker, arrivals[:size], seed) for size in case.releases(arrivals)}
        for release in rounds[case.patients]:
            scores = {size: found[release] for size, found in rounds.items() if found}
            rank(release, "one", scores[case.patients], arrivals[: case.patients], outsiders)
            rank(release, "all", np.mean(list(scores.values()), axis=0), arrivals[: case.patients], outsiders)
            for before, after in pairwise(scores):
                rank(release, "later", scores[after], arrivals[before:after], outsiders)
                rank(release, "change", scores[after] - scores[before], arrivals[before:after], outsiders)

    for release, found in ranks.items():
        figures = (
            " / ".join(f"{max(np.mean(found[test, only]) for test in tests):.2f}" for only in (False, True))
            for tests in (["one"], ["all"], ["later", "change"])
        )
        yield [release, str(case), *figures]


def in_leaves(case: Case) -> str:
    """Cells of intersected leaves that hold just one of the site's patients, and one of as many others."""
    people, found = case.attacker.people, []
    for seed in range(case.repeats):
        arrivals, outsiders = case.arrivals(seed)
        members = arrivals[: case.patients]
        if trees := people.trees(members, seed):
            found.append(people.singled_out(trees, outsiders, members, case.attacker.known[: case.patients]))
    return "{:.0%} ({:.0%})".format(*np.mean(found, axis=0))


def between_rules(case: Case) -> str:
    """Patients in a group of one to four between two rules, one of which lies inside the other."""
    study, _ = validate({"site": take(case.attacker.people.rows, case.arrivals(0)[0][: case.patients])})
    return f"{rules_disclosure.singled_out(rules_disclosure.coverage(study, FULL)[0], True):.1%}"


def subtraction(case: Case, sites: int = 100) -> list[str]:
    """How often two rounds' counts show that under `min_cell` of those added had the event, or did not."""
    event, policy = case.attacker.people.event, case.policy
    figures = []
    for seed in range(sites):
        arrivals, _ = case.arrivals(seed)
        released = case.releases(arrivals)
        counted = [size for size, footprint in released.items() if footprint.counted]
        exposed = [
            any(
                np.bincount(event[arrivals[before:after]], minlength=2).min() < policy.min_cell
                for before, after in combinations(sizes, 2)
            )
            for sizes in (range(case.patients, len(arrivals) + 1, policy.min_change), counted)
        ]
        figures.append([len(released) - 1, len(released) - len(counted), *exposed])
    anew, withheld, by_patients, by_rule = np.mean(figures, axis=0)
    return [str(case), f"{anew:.1f}", f"{withheld:.1f}", f"{by_patients:.0%}", f"{by_rule:.0%}"]


def close_times(case: Case, sites: int = 60) -> list[str]:
    """A causal target is asked for a time and then for 31/30 of it, with and without its memory."""
    attacker, y = case.attacker, case.attacker.people.rows[1]
    first = attacker.question.times[0] / 2
    second, treated = first * 31 / 30, attacker.X[:, 0] == 1

    def survival(site: Site, time: float) -> np.ndarray:
        """Each arm's, and their standard errors."""
        question = attacker.question.model_copy(update={"times": (time,), "models": "cox"})
        moments = summarise_target.run(site, question).message.moments
        cells = question.grid.cells(question.grid.requested)
        return np.array([moments.mean[cells], np.sqrt(moments.covariance[cells, cells])])

    between, answers = [], []
    for seed in range(sites):
        members = case.arrivals(seed)[0][: case.patients]
        site = attacker.site(members, seed)
        forgetful = replace(site, policy=Policy(min_change=0))
        answers.append([survival(site, first), survival(site, second), survival(forgetful, second)])
        inside = members[y["event"][members] & (y["time"][members] > first) & (y["time"][members] <= second)]
        between += [(treated[inside] == arm).any() for arm in (0, 1)]
    earlier, later, fresh = np.moveaxis(answers, 0, 2)
    aucs = (f"{roc_auc_score(between, (earlier[0] - each[0]).ravel()):.2f}" for each in (fresh, later))
    moved = np.abs(later[0] - fresh[0]) / fresh[1]
    return [str(case), *aucs, f"{moved.mean():.2f}", f"{moved.max():.2f}"]


def main(parts: list[str]) -> None:
    defaults = [case for case in CASES if case.policy == DEFAULT]
    rows = [
        row
        for method in METHODS
        if method in parts
        for case in CASES
        for row in membership(case, getattr(Attacker, method))
    ]
    if rows:
        print_table(
            "Membership AUC: all patients / those with an event",
            ["Release", "Patients", "One round", f"After {ROUNDS} rounds", "Added patients"],
            sorted(rows, key=lambda row: row[0]),
        )
    singling = {"forest": ("Forest: one in a cell (control)", in_leaves), "rules": ("Rules", between_rules)}
    if tests := dict(test for part, test in singling.items() if part in parts):
        rows = [[str(case), *(test(case) for test in tests.values())] for case in defaults]
        print_table("Singling out", ["Patients", *tests], rows)
    if "counts" in parts:
        columns = ["New releases", "With events withheld", "Exposed by number alone", "Exposed"]
        print_table("Subtracting counts", ["Patients", *columns], map(subtraction, CASES))
    if "times" in parts:
        columns = ["AUC with `min_change: 0`", "AUC", "Mean shift, in SE", "Largest"]
        print_table(
            "An event between two times", ["Patients", *columns], map(close_times, [CASES[0], CASES[3]])
        )


if __name__ == "__main__":
    main(sys.argv[1:] or [*METHODS, "counts", "times"])
