"""The one loop of held-out prediction."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from federation.evaluation.assess import MIN_CASES, assess_binary, assess_survival
from federation.evaluation.predictions import Predictions
from federation.evaluation.results import Accuracy, Candidate
from federation.models.baseline import Baseline
from federation.protocol.releases import Statement
from federation.protocol.site import Site
from federation.stats.hazards import Counts

FOLDS = 5

Fit = Callable[[np.ndarray], Mapping[Candidate, np.ndarray]]


def assess(
    site: Site, fit: Fit, life_table: Counts | None = None, periods: Sequence[float] = ()
) -> Statement[Accuracy]:
    """Cross-validate a method's candidates at a site."""
    cohort, horizons, folds = site.cohort, np.array(site.study.horizons), site.folds(FOLDS)
    binary = site.study.outcome == "binary"
    found: dict = {}
    for fold in range(FOLDS if cohort.event.sum() >= max(site.policy.min_cell, MIN_CASES) else 0):
        rows = folds == fold
        for name, scores in fit(~rows).items():
            if binary:
                found.setdefault(name, np.empty(len(cohort)))[rows] = scores[rows]
                continue
            held_out = found.setdefault(
                name, Predictions(np.empty(len(cohort)), np.full((len(cohort), len(horizons)), np.nan))
            )
            table = None if name == "local" else life_table
            baseline = Baseline.fit(
                cohort, scores, table, training=~rows, periods=periods, horizons=site.study.horizons
            )
            reached = horizons <= baseline.grid[-1]
            held_out.risk[rows] = baseline.risk(scores[rows])
            held_out.survival[np.ix_(rows, reached)] = 1 - baseline.incidence(
                scores[rows], horizons[reached], cohort.entry[rows]
            )
    judge = assess_binary if binary else assess_survival
    return Statement(judge(site, folds, **{"local": None, "federated": None} | found).message)
