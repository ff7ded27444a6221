"""The paper's comparators that need every site's rows in one place, which the product never has."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from benchmarks.causal_cohorts import Frame
from federation.intake.cohort import Cohort
from federation.intake.inputs import Inputs
from federation.methods.causal.hazards import cross_fit
from federation.methods.causal.influence import moments_of
from federation.methods.causal.local import LocalFit
from federation.methods.causal.messages import Moments, Question
from federation.methods.causal.patients import Patients
from federation.protocol.site import Site
from federation.stats.likelihoods import LogisticLikelihood, expit, fit_ridge
from federation.study.dictionary import Feature, Study
from federation.study.policy import Policy

_NUMBER = Feature(type="number", range=(-1000, 1000))


def as_site(frame: Frame, seed: int, min_cell: int = 5) -> Site:
    """A site whose columns are all numbers, without the checks of a study."""
    X, y = frame
    features = dict.fromkeys(X.columns, _NUMBER)
    columns = dict(zip(features, X.to_numpy(dtype=np.float64).T, strict=True))
    return Site(
        "site",
        Study(name="simulation", sites=("site",), features=features),
        Cohort.build(features, columns, y["event"], y["time"]),
        Inputs(site="site", features=features),
        Policy(min_cell=min_cell),
        secret=str(seed).encode(),
    )


def pooled_estimates(frames: Sequence[Frame], question: Question, seed: int) -> dict[str, Moments]:
    """POOL treats all rows as one site. CCOD aims at the first, and assumes that all share their outcomes."""
    X = pd.concat([table for table, _ in frames], ignore_index=True)
    X["in_target"] = X.index < len(frames[0][0])
    site = as_site((X, np.concatenate([y for _, y in frames])), seed)
    patients = Patients.of(site, question)
    fit = LocalFit(patients, question, site.policy, np.ones(len(patients)))
    everyone = slice(0, len(patients))
    hazards = [cross_fit(arm.events, fit.learners(), patients.folds).at(everyone) for arm in fit.arms]
    survival = np.exp(-np.hstack(hazards))
    residuals = np.hstack([arm.residuals.of(everyone, H) for arm, H in zip(fit.arms, hazards, strict=True)])

    in_target = site.cohort.column("in_target")
    Z = np.column_stack([np.ones(len(patients)), patients.Z])
    chance = expit(Z @ fit_ridge(LogisticLikelihood(in_target), Z))
    theta = (in_target @ survival + chance @ residuals) / in_target.sum()
    influence = (in_target[:, None] * (survival - theta) + chance[:, None] * residuals) / in_target.mean()
    return {"POOL": moments_of([survival + residuals]), "CCOD": moments_of([theta + influence])}
