"""What the target's outcome model tells about its patients. This is a test, not a proof.

Someone who knows a patient's whole record scores it by its likelihood under the shared model, against a
model of the same kind from a large sample of the population. AUC 0.5 means that nothing is learned.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.causal_cohorts import Hard
from benchmarks.causal_pooled import as_site
from benchmarks.tables import print_table
from federation.causal.anchor import predict
from federation.causal.messages import Anchor, Question
from federation.causal.patients import Patients
from federation.causal.steps import summarise_target
from federation.protocol.site import Site

REPEATS = 20
CASES = {
    "Common events, 100 patients": (100, 2.0),
    "Common events, 300": (300, 2.0),
    "Rare events, 1,000": (1000, 0.1),
}


def log_likelihood(anchor: Anchor, patients: Patients, times: np.ndarray) -> np.ndarray:
    control, treated = (model.at(slice(None)) for model in predict(anchor, patients, times))
    survival = np.exp(-np.where(patients.treated[:, None], treated, control))
    survival = np.pad(survival, ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
    before, after = (survival[np.arange(len(patients)), patients.cells(times) + end] for end in (0, 1))
    return np.log(np.maximum(before - patients.event * after, 1e-12))


def attack(size: int, last_time: float) -> list[str]:
    question = Question(
        treatment="drug", treated=1, confounders=("x1", "x2"), times=(last_time,), models="ensemble"
    )
    times, rng = question.grid.times, np.random.default_rng(0)

    def draw(patients: int) -> Site:
        return as_site(Hard().simulate(patients, rng), seed=int(rng.integers(2**32)))

    reference = summarise_target.run(draw(10_000), question).message.anchor
    found = []
    for _ in range(REPEATS):
        site = draw(size)
        release = summarise_target.run(site, question)
        groups = [Patients.of(each, question) for each in (site, draw(size))]
        score = np.concatenate(
            [
                log_likelihood(release.message.anchor, group, times) - log_likelihood(reference, group, times)
                for group in groups
            ]
        )
        member = np.repeat([True, False], size)
        event = np.concatenate([group.event & (group.time <= last_time) for group in groups])
        found.append(
            [roc_auc_score(member, score), roc_auc_score(member[event], score[event]), event[:size].sum()]
        )
    overall, with_event, events = np.mean(found, axis=0)
    return [f"{events:.0f}", f"{overall:.2f}", f"{with_event:.2f}"]


def main() -> None:
    print_table(
        "Membership AUC",
        ["Target", "Events", "All patients", "Patients with an event"],
        ([name, *attack(*case)] for name, case in CASES.items()),
    )


if __name__ == "__main__":
    main()
