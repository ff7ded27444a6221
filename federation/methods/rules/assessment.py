"""The last step: a site completes the ensemble as its own model, and compares it with going alone."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from federation.evaluation import held_out
from federation.evaluation.results import Accuracy, Candidate
from federation.methods.rules.ensemble import Ensemble
from federation.methods.rules.gradients import Gradient
from federation.methods.rules.model import FILE_NAME, SavedRules, as_model
from federation.methods.rules.naming import as_ensemble
from federation.methods.rules.outcome import Outcome
from federation.methods.rules.refits import MOST_ROWS, Refits
from federation.methods.rules.results import RulesAtSite
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.synthetic import Population, level
from federation.methods.rules.terms import Coefficients, Rows, Score
from federation.models.baseline import Baseline
from federation.models.life_table import LifeTable
from federation.protocol.messages import Message
from federation.protocol.releases import Statement
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.stats.likelihoods import expit


class CauseFit(Message):
    """The ensemble of the event or of the competing one, and what a site needs to hold patients out of it."""

    ensemble: Ensemble
    gradients: tuple[Gradient, ...] = ()
    folds: tuple[Score, ...] = ()
    """From the paper's path, which has no noisy gradients: the fits that each left out a fold."""
    own_rows: bool = False
    """Whether each site's model is a refit in which its own patients count without noise."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if len(self.folds) not in (0, held_out.FOLDS):
            raise ValueError("each fold needs a fit")
        return self


class Completion(Message):
    settings: RulesSettings
    population: Population
    causes: tuple[CauseFit, ...] = Field(min_length=1, max_length=2)
    life_table: LifeTable | None
    assess: bool

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if len(self.causes) != self.population.causes:
            raise ValueError("each cause needs an ensemble")
        return self


@step("rules.evaluate")
def complete(site: Site, request: Completion) -> Statement[RulesAtSite]:
    """What leaves the site: the rounded accuracy of held-out predictions."""
    accuracy, candidates = Statement(Accuracy()), _Candidates(site, request)
    if request.assess:
        accuracy = held_out.assess(site, candidates, request.life_table)
    saved = _site_model(site, candidates.ensembles(), request.life_table)
    shared = request.causes[0].ensemble.within(site.cohort.features)
    message = RulesAtSite(**dict(accuracy.message), terms=len(shared.terms))
    return Statement(message, behind=accuracy.behind, models={FILE_NAME: as_model(saved)})


def _site_model(site: Site, ensembles: list[Ensemble], table: LifeTable | None) -> SavedRules:
    """The terms that the site has the features for, with its own offset or baseline."""
    cohort, baseline = site.cohort, None
    ensembles = [ensemble.within(cohort.features) for ensemble in ensembles]
    scores = np.column_stack([ensemble.score(cohort.X, cohort.features) for ensemble in ensembles])
    if site.study.outcome == "survival":
        baseline = Baseline.fit(
            cohort, scores, table, horizons=site.study.horizons, min_cell=site.policy.min_cell
        )
    elif not site.policy.is_small(len(cohort)):
        ensembles[0] = ensembles[0].rescaled(1.0, Outcome(site).offset(scores[:, 0]))
    return SavedRules.of(site.inputs, ensembles, baseline)


class _Candidates:
    """Called with each fold's training patients in turn, it scores everybody by each candidate model."""

    def __init__(self, site: Site, request: Completion) -> None:
        self.site, self.request, self.fold = site, request, -1

    def __call__(self, training: np.ndarray) -> dict[Candidate, np.ndarray]:
        self.fold += 1
        federated = [self._federated(cause, training) for cause in range(len(self.request.causes))]
        local = [refits.local(training) for refits in self._refits]
        return {
            "local": self._scored(local, training),
            "federated": self._scored(federated, training, shared=True),
            **self._external,
        }

    def ensembles(self) -> list[Ensemble]:
        """Of each cause, for the model that the site keeps."""
        found, everybody = [], np.ones(len(self.site.cohort), dtype=bool)
        for cause, fit in enumerate(self.request.causes):
            found.append(fit.ensemble)
            if self._uses_own_rows(fit):
                refits = self._refits[cause]
                found[-1] = as_ensemble(refits.joint(everybody), refits.synthetic, self.site.study.features)
        return found

    def _uses_own_rows(self, fit: CauseFit) -> bool:
        return fit.own_rows and len(self.site.cohort) <= MOST_ROWS

    def _federated(self, cause: int, training: np.ndarray) -> Coefficients:
        fit, refits = self.request.causes[cause], self._refits[cause]
        if fit.folds:
            return fit.folds[self.fold].coefficients
        return refits.joint(training) if self._uses_own_rows(fit) else refits.federated(training)

    @cached_property
    def _refits(self) -> list[Refits]:
        population, settings = self.request.population, self.request.settings
        rows, synthetic = Rows.at_site(self.site.cohort, population.cutoffs), population.draw()
        return [
            Refits(self.site, rows, replace(synthetic, cause=cause), fit.gradients, settings.for_cause(cause))
            for cause, fit in enumerate(self.request.causes)
        ]

    @cached_property
    def _external(self) -> dict[Candidate, np.ndarray]:
        if len(self.request.population.sites) == 1 or self.request.causes[0].folds:
            return {}
        nobody = np.zeros(len(self.site.cohort), dtype=bool)
        return {"external": self._scored([refits.external for refits in self._refits], nobody, True)}

    def _scored(self, causes: list[Coefficients], training: np.ndarray, shared: bool = False) -> np.ndarray:
        """Log hazard ratios, or probabilities whose level owes nothing to the held-out outcomes either."""
        site, population = self.site, self.request.population
        rows, synthetic = self._refits[0].rows, self._refits[0].synthetic.rows
        scores = np.column_stack([rows.score(coefficients, centred_on=synthetic) for coefficients in causes])
        if not population.binary:
            return scores
        log_odds, outcome = scores[:, 0], Outcome(site, patients=training)
        if not shared:
            return expit(log_odds + outcome.offset(log_odds[training], ridge=0.01))
        own = population.sites[site.name]
        patients = max(population.patients - own.patients, 0) + training.sum()
        events = population.events() - site.cohort.event[~training].sum()
        rate = (np.clip(events, 0, patients) + 0.5) / (patients + 1)
        log_odds = log_odds + level(synthetic.score(causes[0]), np.ones(len(synthetic)), rate)
        return expit(log_odds + outcome.offset(log_odds[training]))
