"""A site's assessment of held-out predictions. Only rounded summaries of many patients leave the site."""

import math
from dataclasses import dataclass

import numpy as np

from federation.evaluation.calibration import calibrate
from federation.evaluation.cox_baseline import cross_validate_cox
from federation.evaluation.predictions import Predictions
from federation.evaluation.results import Accuracy, AtHorizon, Candidate, Comparison
from federation.evaluation.scores import compare, concordance_score, mean_score, ratio_score
from federation.protocol.changes import Timeline
from federation.protocol.site import Site
from federation.protocol.steps import Release
from federation.stats.concordance import time_stages
from federation.stats.curves import Curve, censoring_survival, kaplan_meier

MIN_CASES = 5
"""Fewer give no usable estimate, whatever the policy allows."""
CLOSE = 0.2
"""Between horizons that differ by less than this share, predictions move too little to hide an event."""

_SHOWN: tuple[Candidate, ...] = ("local", "federated")


def assess_survival(
    site: Site,
    folds: np.ndarray,
    *,
    local: Predictions | None,
    federated: Predictions | None,
    external: Predictions | None = None,
) -> Release[Accuracy]:
    """Judge predictions in which each patient's fold was held out. None is a model that does not exist."""
    cohort, horizons = site.cohort, site.study.horizons
    floor = max(site.policy.min_cell, MIN_CASES)
    events = int(cohort.event.sum())
    if events < floor:
        none = Comparison(note=f"fewer than {floor} events")
        at_horizons = tuple(AtHorizon(time=time, auc=none, brier=none) for time in horizons)
        return Release(Accuracy(c_index=none, uno_c=none, horizons=at_horizons), None)

    given: dict[Candidate, Predictions | None] = {
        "local": local,
        "federated": federated,
        "external": external,
    }
    given["cox"] = cross_validate_cox(cohort, folds, horizons)
    judge = _SurvivalJudge(
        time=cohort.time,
        event=cohort.event,
        folds=folds,
        candidates={name: held_out for name, held_out in given.items() if held_out is not None},
        uncensored=censoring_survival(cohort.time, cohort.event),
        floor=floor,
        calibrated=Timeline(site, "calibration", cohort.time[cohort.event]),
    )
    too_close = _too_close(site)
    none = Comparison(note=f"fewer than {site.policy.min_cell} events from a close horizon")
    last = max(horizons, default=np.inf)
    accuracy = Accuracy(
        c_index=judge.concordance(cohort.event.astype(float)),
        uno_c=none if last in too_close else judge.concordance(judge.case_weights(last) ** 2),
        horizons=tuple(
            AtHorizon(time=time, auc=none, brier=none)
            if time in too_close
            else judge.at_horizon(time, column)
            for column, time in enumerate(horizons)
        ),
    )
    return Release(accuracy, floor)


def _too_close(site: Site) -> set[float]:
    """The horizons whose scores, beside those of another in this or an earlier round, would date an event."""
    scored, withheld = Timeline(site, "scores", site.cohort.time[site.cohort.event]), set()
    for horizon in site.study.horizons:
        if any(math.isclose(horizon, other, rel_tol=CLOSE) for other in scored.clashes(horizon)):
            withheld.add(horizon)
        else:
            scored.add([horizon])
    return withheld


@dataclass(frozen=True)
class _SurvivalJudge:
    time: np.ndarray
    event: np.ndarray
    folds: np.ndarray
    candidates: dict[Candidate, Predictions]
    uncensored: Curve
    floor: int
    calibrated: Timeline

    def case_weights(self, horizon: float) -> np.ndarray:
        """Inverse probability of being uncensored for the events up to the horizon, else zero."""
        return (self.event & (self.time <= horizon)) / self.uncensored.before(self.time)

    def concordance(self, as_case: np.ndarray) -> Comparison:
        cases = int(np.count_nonzero(as_case))
        if cases < self.floor:
            return Comparison(note=f"fewer than {self.floor} events by the last horizon")
        stage, everyone = time_stages(self.time, self.event), np.ones(len(self.time))
        scores = {
            name: concordance_score(stage, held_out.risk, as_case, everyone, self.folds)
            for name, held_out in self.candidates.items()
        }
        return compare(scores, cases)

    def at_horizon(self, horizon: float, column: int) -> AtHorizon:
        as_case = self.case_weights(horizon)
        # Follow-up often stops at the horizon itself; whoever is censored just then has survived it.
        case, control = as_case > 0, (self.time > horizon) | (~self.event & (self.time == horizon))
        cases = int(min(case.sum(), control.sum()))
        if cases < self.floor:
            lacking = "events by" if case.sum() < self.floor else "patients followed to"
            none = Comparison(note=f"fewer than {self.floor} {lacking} this time")
            return AtHorizon(time=horizon, auc=none, brier=none)

        weight = as_case + control / self.uncensored.before(horizon)
        risks = {name: 1 - held_out.survival[:, column] for name, held_out in self.candidates.items()}
        risks = {name: risk for name, risk in risks.items() if np.isfinite(risk).all()}
        auc = {
            name: concordance_score(control, risk, as_case, control, self.folds)
            for name, risk in risks.items()
        }
        brier = {name: mean_score(weight * (case - risk) ** 2) for name, risk in risks.items()}

        def observed(rows: np.ndarray) -> float:
            return float(1 - kaplan_meier(self.time[rows], self.event[rows]).at(horizon))

        # Observed risks at any two horizons would give away the few events between them.
        shown = [] if self.calibrated.clashes(horizon) else [name for name in _SHOWN if name in risks]
        if shown:
            self.calibrated.add([horizon])
        calibration = {name: calibrate(risks[name], case, control, observed, self.floor) for name in shown}
        return AtHorizon(
            time=horizon, auc=compare(auc, cases), brier=compare(brier, cases), calibration=calibration
        )


def assess_binary(
    site: Site,
    folds: np.ndarray,
    *,
    local: np.ndarray | None,
    federated: np.ndarray | None,
    external: np.ndarray | None = None,
) -> Release[Accuracy]:
    """Judge held-out probabilities of the outcome. Accuracy and F1 call the outcome from 0.5 up."""
    case = site.cohort.event
    floor = max(site.policy.min_cell, MIN_CASES)
    cases = int(min(case.sum(), (~case).sum()))
    if cases < floor:
        none = Comparison(note=f"fewer than {floor} patients with or without the outcome")
        return Release(Accuracy(auc=none, accuracy=none, f1=none, brier=none), None)

    given: dict[Candidate, np.ndarray | None] = {"local": local, "federated": federated, "external": external}
    risks = {name: risk for name, risk in given.items() if risk is not None}
    calls = {name: risk >= 0.5 for name, risk in risks.items()}
    # A cohort lists the patients with the outcome first, which is the order of stages.
    auc = {name: concordance_score(~case, risk, case, ~case, folds) for name, risk in risks.items()}
    f1 = {name: ratio_score(2.0 * (call & case), 1.0 * call + case) for name, call in calls.items()}
    accuracy = Accuracy(
        auc=compare(auc, cases),
        accuracy=compare({name: mean_score(call == case) for name, call in calls.items()}, cases, digits=2),
        f1=compare(f1, cases, digits=2),
        brier=compare({name: mean_score((case - risk) ** 2) for name, risk in risks.items()}, cases),
        calibration={
            name: calibrate(risks[name], case, ~case, lambda rows: float(case[rows].mean()), floor)
            for name in _SHOWN
            if name in risks
        },
    )
    return Release(accuracy, floor)
