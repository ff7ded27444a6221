"""A finished model judged on new patients, and recalibrated to them. Nothing here leaves the hospital."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from federation.errors import InputError
from federation.evaluation.calibration import (
    calibration_of,
    cox_slope,
    fine_gray_slope,
    logistic_slope,
    logit,
    risk_groups,
)
from federation.evaluation.metrics import MIN_CASES, Status, harrell, uno
from federation.evaluation.results import Calibration
from federation.evaluation.scores import Score, ratio_score
from federation.models.baseline import Baseline, subdistribution
from federation.models.survival import SurvivalModel
from federation.stats.curves import Z_95
from federation.stats.hazards import Patients
from federation.stats.likelihoods import LogisticLikelihood, fit_ridge

SLOPE_SD = 0.5
"""Before seeing a hospital's patients, its calibration slope is expected to be 1, give or take this."""
THRESHOLDS = (0.01, 0.02, 0.03, 0.04, 0.05, 0.075, *(step / 20 for step in range(2, 19)))


@dataclass(frozen=True)
class Measure:
    """An estimate with its 95% interval."""

    name: str
    time: float | None
    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Risks:
    """Calibration and net benefit at one horizon, or of a binary outcome."""

    time: float | None
    groups: Calibration
    margins: list[float]
    """From each group's observed risk to the ends of its interval."""
    thresholds: list[float]
    net_benefit: list[Measure]
    treat_all: list[float]


@dataclass(frozen=True)
class Judgement:
    measures: list[Measure]
    risks: list[Risks]
    skipped: list[float]
    """Horizons with too few events before them, or too few patients followed to them."""


def judge(model: Any, X: Any, patients: Patients, times: Sequence[float] | None) -> Judgement:
    """Without `times`, a survival model is judged near the quartiles of the events' times."""
    survival = isinstance(model, SurvivalModel)
    if patients.event.sum() < MIN_CASES or (not survival and (~patients.event).sum() < MIN_CASES):
        lacking = "events" if survival else "patients with the outcome and as many without"
        raise InputError(f"Judging a model takes at least {MIN_CASES} {lacking}; check the event's code.")
    together = np.zeros(len(patients.event), dtype=np.int64)
    if not survival:
        probability = model.predict_proba(X)[:, 1]
        measures, found = _at(None, Status.binary(patients.event), probability, probability)
        slope = logistic_slope(patients.event, probability)
        return Judgement([*measures, *_measures(None, {"Calibration slope": slope})], [found], [])

    log_ratios, baseline = model.log_ratios(X), model.baseline
    risk = _ranks(baseline.risk(log_ratios))
    horizons = _quartiles(patients, baseline.grid[-1]) if times is None else sorted(set(map(float, times)))
    baseline.checked(horizons, model.time_unit)
    incidence, late = baseline.incidence(log_ratios, horizons, patients.entry), patients.entry.any()
    overall = {
        "C-index": harrell(patients, risk, together),
        "Calibration slope": _slope(model, patients, log_ratios),
    }
    judgement = Judgement(_measures(None, overall), [], [])
    for time, probability in zip(horizons, incidence.T, strict=True):
        if (status := Status.at(patients, time)).cases < MIN_CASES:
            judgement.skipped.append(time)
            continue
        measures, found = _at(time, status, probability, risk if late else _ranks(probability))
        weighted = None if late else uno(patients, status, risk, together)
        judgement.measures.extend([*_measures(time, {"Uno's C": weighted}), *measures])
        judgement.risks.append(found)
    return judgement


def recalibrate(model: Any, X: Any, patients: Patients, times: Sequence[float] = ()) -> Any:
    """A copy with these patients' level of risk, and their slope as far as their events can tell it."""
    if not isinstance(model, SurvivalModel):
        probability = model.predict_proba(X)[:, 1]
        slope = _forward(_shrunk(logistic_slope(patients.event, probability)))
        offset, ones = slope * logit(probability), np.ones((len(probability), 1))
        (intercept,) = fit_ridge(LogisticLikelihood(patients.event), ones, offset=offset)
        return model.recalibrated(slope, float(intercept))
    if model.competing and not patients.competing:
        raise InputError(
            "The model allows for competing events, and without them its recalibrated risks would be too "
            "high. Name their code with --competing or, in Python, give them as 2 in `fedsurv.outcome`."
        )
    old, log_ratios = model.baseline, model.log_ratios(X)
    log_ratios = log_ratios.reshape(len(log_ratios), -1, old.periods)
    slopes = [_forward(_shrunk(_slope(model, patients, log_ratios)))]
    if model.subdistribution:
        average = Baseline.fit(patients, np.zeros(len(log_ratios)), horizons=times)
        return model.recalibrated(slopes, subdistribution(average, slopes[0] * log_ratios[:, 0]))
    if log_ratios.shape[1] > 1:
        rivals = replace(patients, event=patients.competing_event, competing_event=patients.event)
        slopes.append(max(_shrunk(_slope(model, rivals, log_ratios[:, 1:])), 0))
    scaled = np.array(slopes)[:, None] * log_ratios
    baseline = Baseline.fit(patients, scaled, periods=old.period_starts, horizons=times)
    return model.recalibrated(slopes, baseline.model_copy(update={"period_share": old.period_share}))


def _slope(model: SurvivalModel, patients: Patients, log_ratios: np.ndarray) -> Score | None:
    """Of the first cause in `log_ratios`."""
    of_event = log_ratios.reshape(len(log_ratios), -1, model.baseline.periods)[:, 0]
    if not patients.event.any():
        return None
    if model.subdistribution:
        return fine_gray_slope(patients, of_event[:, 0])
    return cox_slope(
        patients, of_event, np.zeros(len(of_event), dtype=np.int64), model.baseline.period_starts
    )


def _ranks(scores: np.ndarray) -> np.ndarray:
    """Scores that differ only by rounding error are tied, as in scikit-survival."""
    distinct, position = np.unique(scores, return_inverse=True)
    return np.asarray(np.cumsum(np.diff(distinct, prepend=distinct[0]) > 1e-8)[position])


def _shrunk(slope: Score | None) -> float:
    return 1.0 if slope is None else 1 + (slope.value - 1) * SLOPE_SD**2 / (SLOPE_SD**2 + slope.se**2)


def _forward(slope: float) -> float:
    if slope <= 0:
        raise InputError(
            "The model ranks these patients the wrong way round, which recalibration cannot mend; "
            "check the event's code, and the codes and units of the columns."
        )
    return slope


def _quartiles(patients: Patients, end: float) -> list[float]:
    times = patients.time[patients.event & (patients.time <= end)]
    rounded = (
        {float(f"{time:.2g}") for time in np.quantile(times, [0.25, 0.5, 0.75])} if len(times) else set()
    )
    return sorted(time for time in rounded if 0 < time <= end)


def _at(
    time: float | None, status: Status, probability: np.ndarray, rank: np.ndarray
) -> tuple[list[Measure], Risks]:
    scores = {
        "AUC": status.auc(rank, np.zeros(len(rank), dtype=np.int64)),
        "Brier score": status.brier(probability),
        "Observed risk": status.mean(status.case),
        "Mean predicted risk": ratio_score(status.eligible * probability, 1.0 * status.eligible),
        "Observed / expected": status.observed_over_expected(probability),
    }
    group = risk_groups(probability, status, MIN_CASES)
    members = [group == index for index in range(group.max() + 1)]
    seen = [ratio_score(status.weight * status.case * rows, 1.0 * rows) for rows in members]
    highest = max(np.quantile(probability[status.eligible], 0.99), THRESHOLDS[4])
    thresholds = [threshold for threshold in THRESHOLDS if threshold <= highest]
    benefits = [status.net_benefit(probability >= threshold, threshold) for threshold in thresholds]
    everybody = [status.net_benefit(status.eligible, threshold) for threshold in thresholds]
    return _measures(time, scores), Risks(
        time,
        calibration_of(group, probability, status),
        [Z_95 * score.se for score in seen if score],
        thresholds,
        [measure for score in benefits for measure in _measures(time, {"Net benefit": score})],
        [score.value for score in everybody if score],
    )


def _measures(time: float | None, scores: dict[str, Score | None]) -> list[Measure]:
    measures = []
    for name, score in scores.items():
        if score is not None:
            ends = score.value + Z_95 * score.se * np.array([-1, 1])
            if name == "Observed / expected":
                ends = score.value * np.exp(ends / score.value - 1)
            elif name not in ("Calibration slope", "Net benefit"):
                ends = ends.clip(0, 1)
            measures.append(Measure(name, time, score.value, *ends.tolist()))
    return measures
