"""The last step: a site completes the ensemble as its own model, and compares it with going alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from federation.evaluation import held_out
from federation.evaluation.results import Accuracy
from federation.methods.rules.candidates import MEMORY
from federation.methods.rules.cutoffs import choose_cutoffs, count_bins, histogram_size
from federation.methods.rules.ensemble import Ensemble
from federation.methods.rules.model import FILE_NAME, Baseline, SavedRules, as_model
from federation.methods.rules.outcome import FOLDS, Outcome
from federation.methods.rules.results import SiteAccuracy
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.training import cross_validate
from federation.models.lending import CoarseHazard, borrowed_baseline, pooled_hazard
from federation.protocol.messages import Message, Nothing
from federation.protocol.participants import Profile
from federation.protocol.site import Site
from federation.protocol.steps import Q, R, Release, Step, step
from federation.stats.baseline import smooth_baseline, time_grid
from federation.stats.likelihoods import expit


class Loan(Message):
    hazard: CoarseHazard
    events: PositiveInt


@step("rules.lend", stage="evaluate", reusable=True)
def lend(site: Site, request: Nothing) -> Release[Loan]:
    """What leaves the site: its hazard in a few round intervals, and its number of events, rounded."""
    cohort, cell = site.cohort, site.policy.min_cell
    events = int(cohort.event.sum())
    hazard = CoarseHazard.of(cohort.time, cohort.event, cell)
    return Release(Loan(hazard=hazard, events=max(events // cell, 1) * cell), smallest_cell=events)


class Fitted(Message):
    ensemble: Ensemble
    folds: Annotated[tuple[Ensemble, ...], Field(min_length=FOLDS, max_length=FOLDS)] | None
    """Each grown and fitted without the patients of that fold. None asks for no evaluation."""
    members: tuple[str, ...]
    """The sites that made the ensemble. If there is just one, this is its local ensemble too."""
    loans: tuple[Loan, ...]
    """For the sites that have too few events for a baseline of their own."""
    settings: RulesSettings


@step("rules.assess", stage="evaluate")
def assess(site: Site, request: Fitted) -> Release[SiteAccuracy]:
    """What leaves the site: rounded accuracy of held-out predictions, local and federated."""
    site.memory.pop(MEMORY, None)
    accuracy = Release(Accuracy(), None)
    if request.folds:
        local = request.folds if request.members == (site.name,) else None
        accuracy = _compare(site, request.folds, local, request.settings)
    saved = _complete(site, request.ensemble, request.loans)
    message = SiteAccuracy(**dict(accuracy.message), terms=len(saved.ensemble.terms))
    return Release(message, accuracy.smallest_cell, models={FILE_NAME: as_model(saved)})


def _complete(site: Site, shared: Ensemble, loans: Sequence[Loan]) -> SavedRules:
    """The terms that the site has the features for, with its own offset or baseline."""
    cohort, baseline = site.cohort, None
    ensemble = shared.within(cohort.features)
    score = ensemble.score(cohort.X, cohort.features)
    if site.study.outcome == "survival":
        baseline = _baseline(site, score, loans)
    elif not site.policy.is_small(len(cohort)):
        ensemble = Ensemble(intercept=ensemble.intercept + Outcome(site).offset(score), terms=ensemble.terms)
    return SavedRules(inputs=site.inputs.only(ensemble.features), ensemble=ensemble, baseline=baseline)


def _baseline(site: Site, score: np.ndarray, loans: Sequence[Loan]) -> Baseline:
    """The site's own or, where that would promise everybody survival, the other sites'."""
    cohort, events = site.cohort, int(site.cohort.event.sum())
    if loans and events < site.policy.min_cell:
        times = time_grid(max(loan.hazard.follow_up for loan in loans), site.study.horizons)
        pooled = pooled_hazard(times, [loan.hazard for loan in loans], [loan.events for loan in loans])
        hazard = borrowed_baseline(times, pooled, cohort.time, events, np.exp(score))
    else:
        times = time_grid(cohort.time.max(), site.study.horizons)
        hazard = smooth_baseline(times, cohort.time, cohort.event, score, min_events=site.policy.min_cell)
    return Baseline(grid=times, hazard=hazard[None, None], period_share=np.ones(1))


def _compare(
    site: Site, federated: Sequence[Ensemble], local: Sequence[Ensemble] | None, settings: RulesSettings
) -> Release[Accuracy]:
    cohort, folds = site.cohort, site.folds(FOLDS)
    alone = cache(lambda: local or _fit_alone(site, settings))

    def predicted(ensemble: Ensemble, training: np.ndarray) -> np.ndarray:
        score = ensemble.within(cohort.features).score(cohort.X, cohort.features)
        binary = site.study.outcome == "binary"
        return expit(score + Outcome(site, training).offset(score)) if binary else score

    def fit(training: np.ndarray) -> dict:
        fold = folds[~training][0]
        return {
            "local": predicted(alone()[fold], training),
            "federated": predicted(federated[fold], training),
        }

    return Release(held_out.assess(site, fit).message, None)


class _Alone:
    """A federation of one site, whose steps are plain calls: nothing is encoded, and nothing leaves."""

    def __init__(self, site: Site) -> None:
        self.study = site.study
        self._site = replace(site, memory={})

    def ask(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> dict[str, R]:
        return {self._site.name: self.total(step, request)}

    def total(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> R:
        return step.run(self._site, request).message


def _fit_alone(site: Site, settings: RulesSettings) -> tuple[Ensemble, ...]:
    """The fold fits of the site's own ensemble. Its histograms stay here, so they need no noise."""
    cohort = site.cohort
    counts = {
        name: count_bins(feature, cohort.column(name))
        for name, feature in cohort.features.items()
        if histogram_size(feature)
    }
    profile = Profile(
        patients=len(cohort),
        events=int(cohort.event.sum()),
        features=tuple(cohort.features),
        min_cell=site.policy.min_cell,
    )
    cutoffs = choose_cutoffs(cohort.features, counts)
    return cross_validate(_Alone(site), {site.name: profile}, cutoffs, settings).fold_ensembles()
