"""What a site says of held-out predictions, with the groups of patients that each figure rests on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from federation.evaluation.calibration import calibration_of, cox_slope, logistic_slope, risk_groups
from federation.evaluation.metrics import MIN_CASES, Status, harrell, uno
from federation.evaluation.results import Accuracy, AtHorizon, Candidate, Comparison
from federation.evaluation.scores import Score, compare, ratio_score, side_by_side
from federation.protocol.releases import Statement
from federation.protocol.site import Site

ByCandidate = Mapping[Candidate, np.ndarray]


@dataclass(frozen=True)
class Predictions:
    """For each patient of a cohort, from a model that did not see that patient's fold."""

    risk: np.ndarray
    """(patients,): the log hazard ratio."""
    incidence: np.ndarray
    """(patients, horizons): the probability of the event since entry, or NaN where the model declines."""


def least_cases(site: Site) -> int:
    return max(site.policy.min_cell, MIN_CASES)


def survival_accuracy(
    site: Site, folds: np.ndarray, times: np.ndarray, predictions: Mapping[Candidate, Predictions]
) -> Statement[Accuracy]:
    """`times` are those of `scoring_times`, and the columns of each `incidence`."""
    cohort, judge = site.cohort, _Judge(folds, least_cases(site), [])
    events = int(cohort.event.sum())
    if events < judge.least:
        none = Comparison(note=f"fewer than {judge.least} events")
        empty = tuple(AtHorizon(time=time, auc=none, brier=none) for time in site.study.horizons)
        return Statement(Accuracy(c_index=none, uno_c=none, horizons=empty))

    risks = {name: held_out.risk for name, held_out in predictions.items()}
    none = Comparison(note=f"fewer than {judge.least} events by this time, or patients followed to it")
    horizons, last = [], None if len(times) else Status.at(cohort, np.inf)
    for column, (horizon, time) in enumerate(zip(site.study.horizons, times, strict=True)):
        figures: dict[str, Any] = {"auc": none, "brier": none}
        if np.isfinite(time) and (status := Status.at(cohort, time)).cases >= judge.least:
            incidence = {name: held_out.incidence[:, column] for name, held_out in predictions.items()}
            incidence = {name: values for name, values in incidence.items() if np.isfinite(values).all()}
            # Whoever enters earlier has longer to have the event, which is no merit of a model's.
            figures, last = (
                judge.risks(status, incidence, risks if cohort.delayed_entry else incidence),
                status,
            )
        horizons.append(AtHorizon(time=horizon, **figures))
    uno_c = None if cohort.delayed_entry else none
    if uno_c and last:
        uno_c = judge.compare(lambda risk: uno(cohort, last, risk, folds), risks, int(last.case.sum()))
    accuracy = Accuracy(
        c_index=judge.compare(lambda risk: harrell(cohort, risk, folds), risks, events),
        uno_c=uno_c,
        horizons=tuple(horizons),
        calibration_slope=side_by_side(
            {name: cox_slope(cohort, risk, folds) for name, risk in risks.items()}
        ),
    )
    between_horizons = np.searchsorted(np.sort(times), cohort.time[cohort.event])
    runs = between_horizons[between_horizons < np.isfinite(times).sum()]
    return Statement(accuracy, behind=[cohort.event, runs, *judge.behind])


def binary_accuracy(site: Site, folds: np.ndarray, probabilities: ByCandidate) -> Statement[Accuracy]:
    """Accuracy and F1 call the outcome from a probability of 0.5 up."""
    case, judge = site.cohort.event, _Judge(folds, least_cases(site), [])
    status = Status.binary(case)
    if status.cases < judge.least:
        none = Comparison(note=f"fewer than {judge.least} patients with or without the outcome")
        return Statement(Accuracy(auc=none, accuracy=none, f1=none, brier=none))
    calls = {name: probability >= 0.5 for name, probability in probabilities.items()}
    accuracy = Accuracy(
        **judge.risks(status, probabilities, probabilities),
        accuracy=judge.compare(lambda call: status.mean(call == case), calls, status.cases),
        f1=judge.compare(
            lambda call: ratio_score(2.0 * (call & case), 1.0 * call + case), calls, status.cases
        ),
        calibration_slope=side_by_side({name: logistic_slope(case, p) for name, p in probabilities.items()}),
    )
    return Statement(accuracy, behind=judge.behind)


@dataclass(frozen=True)
class _Judge:
    folds: np.ndarray
    least: int
    behind: list[np.ndarray]
    """The groups of patients that the figures so far rest on."""

    def compare(
        self, score: Callable[[np.ndarray], Score | None], given: ByCandidate, cases: int
    ) -> Comparison:
        return compare({name: score(values) for name, values in given.items()}, cases, self.folds.max() + 1)

    def risks(self, status: Status, probabilities: ByCandidate, ranks: ByCandidate) -> dict[str, Any]:
        """The figures that a horizon and a binary outcome have in common."""
        self.behind.extend([status.case, status.control])
        calibration = {}
        for name, probability in probabilities.items():
            if name in ("local", "federated"):
                group = risk_groups(probability, status, self.least)
                calibration[name] = calibration_of(group, probability, status)
                self.behind.extend([group[status.case], group[status.control]])
        ratios = {name: status.observed_over_expected(values) for name, values in probabilities.items()}
        return {
            "auc": self.compare(lambda rank: status.auc(rank, self.folds), ranks, status.cases),
            "brier": self.compare(status.brier, probabilities, status.cases),
            "observed_over_expected": side_by_side(ratios),
            "calibration": calibration,
        }
