"""An attack on the shapes that a site shares. `benchmarks.disclosure` attacks the sums.

The attacker knows a patient's whole record and a large sample of the population. A split on a feature tells
that the site's patients favoured it, by more than they did the features that were passed over. So a record
scores by how far it would have pushed each node that it reaches toward the feature that was published.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.cohorts import Rows, cohort, simulate, take
from benchmarks.tables import print_table
from federation.methods.forest.analysis import train_locally
from federation.methods.forest.settings import ForestSettings
from federation.methods.forest.shapes import Shapes
from federation.methods.forest.steps import STEPS
from federation.models.cuts import choose_bins
from federation.models.trees.complete import find_leaves, resolve_shapes
from federation.stats.binning import MISSING
from federation.stats.cause_specific import CauseSpecific
from fedsurv._memory import open_study


class Population:
    """Rows in the order of a cohort, with what an attacker knows of them."""

    def __init__(self, rows: Rows) -> None:
        self.rows = take(rows, np.argsort(rows[1]["time"], kind="stable"))
        study = open_study({"all": self.rows}, STEPS, random_state=0)
        self.features, site = study.sites.study.features, study.transport.gates["all"].site
        X = site.inputs.matrix(self.rows[0])
        self.bins = choose_bins(X, self.features, np.arange(len(X)), 0)
        self.X_binned = self.bins.apply(X)
        self.shares = np.array([np.bincount(row, minlength=MISSING + 1) for row in self.X_binned]) / len(X)
        self.event = self.rows[1]["event"]
        order = np.lexsort((self.event, self.rows[1]["time"]))
        counts = CauseSpecific(site.cohort, 1, ()).counts()[0]
        self.residual = np.empty(len(X))
        self.residual[order] = (counts[:, 0] - counts[:, 1])[
            np.lexsort((site.cohort.event, site.cohort.time))
        ]
        ranks = (self.shares.cumsum(axis=1) - self.shares / 2)[
            np.arange(len(self.bins))[:, None], self.X_binned
        ]
        ranks -= ranks.mean(axis=1, keepdims=True)
        self.ranks = ranks / np.maximum(ranks.std(axis=1, keepdims=True), 1e-9)

    def shapes(self, members: np.ndarray, seed: int) -> Shapes:
        study = open_study(
            {"site": take(self.rows, members)}, STEPS, random_state=seed, features=self.features
        )
        shapes = train_locally(study.sites, ForestSettings())["site"].shapes
        assert shapes is not None
        return shapes

    def evidence(self, shapes: Shapes, patients: int) -> np.ndarray:
        """(2, rows): from the direction of a record's pull on the chosen feature, and from its size."""
        feature = np.array([self.bins.features.index(name) for name in shapes.features], np.int32)[
            shapes.feature
        ]
        goes_right, share = np.empty_like(shapes.subset), np.empty(feature.shape)
        arrays = feature, shapes.level.copy(), shapes.subset.copy()
        resolve_shapes(self.shares, self.bins.is_category, arrays, goes_right, share)
        leaf = np.empty((len(feature), len(self.event)), dtype=np.uint8)
        find_leaves(self.X_binned, feature, goes_right, leaf)
        scores = np.zeros((2, len(self.event)))
        for (tree, node), chosen in np.ndenumerate(feature):
            below = shapes.depth + 1 - (node + 1).bit_length()
            rows = np.flatnonzero((leaf[tree] + 1) >> below == node + 1)
            if len(rows) < 20:
                continue
            events = self.event[rows].sum() * patients / len(self.event) + 1
            pull = self.ranks[:, rows] * (self.residual[rows] - self.residual[rows].mean()) / np.sqrt(events)
            expected = np.tanh(pull.sum(axis=1) * patients / len(self.event))
            pull -= pull.mean(axis=1, keepdims=True)
            scores[0, rows] += expected[chosen] * pull[chosen] - expected @ pull / len(pull)
            scores[1, rows] += pull[chosen] ** 2 - (pull**2).mean(axis=0)
        return scores

    def attack(self, patients: int, seeds: range) -> np.ndarray:
        """(all patients, those with an event): the membership AUC of the better score."""
        found = []
        for seed in seeds:
            is_member = np.random.default_rng(seed).permutation(len(self.event)) < patients
            scores = self.evidence(self.shapes(np.flatnonzero(is_member), seed), patients)
            # What a record scores under the shapes of other samples says nothing of this site.
            other = np.random.default_rng([seed, 1]).permutation(len(self.event))[:patients]
            scores = np.vstack([scores, scores - self.evidence(self.shapes(other, seed + 1), patients)])
            found.append(
                [
                    [roc_auc_score(is_member[among], score[among]) for score in scores]
                    for among in (np.ones_like(self.event), self.event)
                ]
            )
        return np.asarray(np.mean(found, axis=0).max(axis=1))


def main(seeds: range = range(1000, 1004)) -> None:
    table = [["GBSG2", 200, "44%", 8, *map("{:.2f}".format, Population(cohort("gbsg2")).attack(200, seeds))]]
    for patients in (200, 2000):
        for share in (0.45, 0.07):
            for features in (10, 200):
                population = Population(simulate(2000 + 2 * patients, features, event_share=share))
                auc = population.attack(patients, seeds)
                table.append(["Simulated", patients, f"{share:.0%}", features, *map("{:.2f}".format, auc)])
    columns = ["Cohort", "Patients", "With an event", "Features", "AUC", "Among those with an event"]
    print_table("Membership AUC from a lone site's shapes", columns, table)


if __name__ == "__main__":
    main()
