"""What a site's shared trees tell about its patients. These are tests, not proofs.

Membership: someone who knows a patient's whole record scores it by its likelihood under the site's trees
against the population's marginal likelihood. AUC 0.5 means that nothing is learned. The calibrated variant
subtracts the score under trees grown on other patients, which takes a sample of the same population.
The crowding variant adds how much fuller the record's leaves are at the site than in such a sample.

"Events" repeats the column before it among the patients with an event.

Singling out: the attacker intersects the leaves that an outsider's record falls in, and succeeds when exactly
one of the site's patients lies there. The control is the same count among as many patients from elsewhere.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cohorts import Rows, cohort, simulate, take
from benchmarks.tables import print_table
from federation.intake.cohort import hash_rows
from federation.intake.frames import infer_features
from federation.intake.inputs import Inputs
from federation.methods.forest.sharing import Offer
from federation.methods.forest.steps import Order, train
from federation.models.trees.arrays import LEAF, SHARE_STEPS, Trees
from federation.models.trees.routing import Router
from federation.models.trees.settings import Growth
from federation.protocol.messages import encode
from federation.stats.curves import nelson_aalen
from federation.study.policy import Policy
from fedsurv._memory import open_study

EVENTS_TESTED = 400
"""Each case is repeated on new sites until about this many events were tested, and at least twice."""


@dataclass
class Population:
    rows: Rows
    periods: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        X, y = self.rows
        self.features = infer_features({"all": X})
        self.X = Inputs(site="all", features=self.features).matrix(X)
        self.event = y["event"]
        hazard = nelson_aalen(y["time"], y["event"])
        bounds = hazard.at(np.array([-np.inf, *self.periods, np.inf]))
        self.expected = np.clip(hazard.at(y["time"])[:, None], bounds[:-1], bounds[1:]) - bounds[:-1]
        self.observed = (
            np.eye(len(bounds) - 1)[np.searchsorted(self.periods, y["time"])] * self.event[:, None]
        )

    def repeats(self, size: int) -> int:
        return max(2, round(EVENTS_TESTED / (size * self.event.mean())))

    def offer(self, members: np.ndarray, seed: int) -> Offer:
        """The reply that a site of these patients sends."""
        frames, policy = {"site": take(self.rows, members)}, Policy(allow_periods=bool(self.periods))
        study = open_study(frames, [train], random_state=seed, features=self.features, policy=policy)
        return study.sites.ask(train, Order(growth=Growth(periods=self.periods)))["site"]

    def trees(self, members: np.ndarray, seed: int) -> Trees | None:
        contribution = self.offer(members, seed).contribution
        return contribution.trees if contribution else None

    def log_ratios(self, trees: Trees) -> np.ndarray:
        return Router.of(trees, tuple(self.features)).predict(self.X)

    def evidence(self, trees: Trees) -> np.ndarray:
        log_ratio = self.log_ratios(trees)
        return (self.observed * log_ratio - self.expected * np.expm1(log_ratio)).sum(axis=1)

    def crowding(self, trees: Trees, reference: np.ndarray) -> np.ndarray:
        """The mean log of a leaf's share of the site, as the splits tell, over its share of `reference`."""
        columns = np.array([list(self.features).index(name) for name in trees.bins.features])
        X_binned, is_reference = trees.bins.apply(self.X, columns), np.isin(np.arange(len(self.X)), reference)
        splits = zip(trees.goes_right, trees.left_share / SHARE_STEPS, strict=True)
        score, pending = np.zeros(len(self.X)), []
        for feature in trees.feature:
            rows, share = pending.pop() if pending else (np.arange(len(self.X)), 1.0)
            if feature == LEAF:
                score[rows] += np.log(share * len(reference) / (is_reference[rows].sum() + 1))
                continue
            word, left_share = next(splits)
            right = (word >> X_binned[feature, rows]) & 1 == 1
            pending += [(rows[right], share * (1 - left_share)), (rows[~right], share * left_share)]
        return score / len(trees)

    def auc(self, score: np.ndarray, members: np.ndarray, outsiders: np.ndarray) -> list[float]:
        """Among all patients, and among those with an event."""
        rows = np.concatenate([members, outsiders])
        is_member = np.arange(len(rows)) < len(members)
        return [
            roc_auc_score(is_member[among], score[rows][among]) if is_member[among].any() else np.nan
            for among in (np.ones(len(rows), dtype=bool), self.event[rows])
        ]

    def singled_out(self, trees: Trees, probes: np.ndarray, *groups: np.ndarray) -> list[float]:
        """For each group, the share of probes whose cell holds exactly one of it, at best over 1-8 trees."""
        values = np.hstack(
            [self.log_ratios(trees.take(np.array([tree]))) for tree in range(min(8, len(trees)))]
        )
        cells = [
            np.unique(hash_rows(list(values.T[: depth + 1])), return_inverse=True)[1] for depth in range(8)
        ]
        return [
            max(np.mean(np.bincount(cell[group], minlength=len(cell))[cell[probes]] == 1) for cell in cells)
            for group in groups
        ]


def one_round(population: Population, size: int) -> list[float]:
    figures = []
    for seed in range(population.repeats(size)):
        order = np.random.default_rng(seed).permutation(len(population.X))
        members, others, outsiders = np.split(order, [size, 2 * size])
        trees, shadow = population.trees(members, seed), population.trees(others, seed)
        if trees and shadow:
            score, (reference, unseen) = population.evidence(trees), np.array_split(outsiders, 2)
            figures.append(
                population.auc(score, members, outsiders)
                + population.auc(score - population.evidence(shadow), members, outsiders)
                + population.auc(score + population.crowding(trees, reference), members, unseen)
                + population.singled_out(trees, outsiders, members, others)
            )
    return list(np.mean(figures, axis=0))


def main() -> None:
    gbsg2, rare = Population(cohort("gbsg2")), Population(simulate(6000, 8, event_share=0.07))
    cases = [
        ("GBSG2, 44% events", gbsg2, 55),
        ("GBSG2, 44% events", gbsg2, 200),
        ("WHAS500, 43% events", Population(cohort("whas500")), 50),
        ("Simulated, 90% events", Population(simulate(1500, 8, event_share=0.9)), 100),
        ("Simulated, 20 features", Population(simulate(1500, 20)), 300),
        ("Simulated, 200 features", Population(simulate(1500, 200)), 300),
        ("Simulated, 1,000 features", Population(simulate(1500, 1000)), 100),
        ("Simulated, 30 features", Population(simulate(1500, 30)), 40),
        ("ACTG 320, 8% events", Population(cohort("aids")), 200),
        ("Simulated, 7% events", rare, 200),
        ("Simulated, 7% events", rare, 2000),
        ("GBSG2, 3 periods (not the default)", Population(gbsg2.rows, (500, 1000)), 55),
    ]
    columns = ["Plain", "Events", "Calibrated", "Events", "Crowding", "Events", "Singled out", "Control"]
    table = [[name, size, *(f"{x:.2f}" for x in one_round(people, size))] for name, people, size in cases]
    print_table("One round", ["Cohort", "Patients", *columns], table)

    sizes = [[size, f"{len(encode(gbsg2.offer(np.arange(size), 0))) / 1e6:.3f}"] for size in (69, 686)]
    print_table("A GBSG2 site's release", ["Patients", "MB"], sizes)


if __name__ == "__main__":
    main()
