"""A site makes its own model from the shared fit, and judges it on patients whom it takes back out."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from federation.evaluation.held_out import assess
from federation.evaluation.results import Candidate
from federation.methods.cox.likelihoods import intercept_for
from federation.methods.cox.model import FILE_NAME, Equation, SavedCox, as_model
from federation.methods.cox.newton import Newton, NoEstimate, reduced
from federation.methods.cox.prediction import CAUSES, SharedModel
from federation.methods.cox.results import CoxAtSite
from federation.methods.cox.sample import Sample, sample_for
from federation.models.baseline import Baseline, subdistribution
from federation.protocol.messages import Message
from federation.protocol.releases import Statement
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.stats.likelihoods import expit


class Evaluation(Message):
    shared: SharedModel
    judged: bool = True
    """Whether to cross-validate, or only to leave the site its model."""


@dataclass(frozen=True)
class _Quadratic:
    """A log likelihood, as its score and information at `around` describe it."""

    around: np.ndarray
    score: np.ndarray
    information: np.ndarray

    def at(self, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        step = coefficients - self.around
        score = self.score - self.information @ step
        return float(step @ (self.score + score) / 2), score, self.information


@step("cox.evaluate")
def evaluation(site: Site, request: Evaluation) -> Statement[CoxAtSite]:
    """What leaves the site: the accuracy of the regression's cross-validated predictions."""
    own = _AtSite(site, request.shared)
    models = {FILE_NAME: as_model(own.model())}
    if not request.judged:
        return Statement(CoxAtSite(), models=models)
    found = assess(site, own.candidates, request.shared.life_table)
    return Statement(CoxAtSite(**dict(found.message)), behind=found.behind, models=models)


class _AtSite:
    def __init__(self, site: Site, shared: SharedModel) -> None:
        self.site, self.shared, self.specification = site, shared, shared.specification
        self.sample = sample_for(site, shared.specification)
        self.terms = tuple(range(len(shared.equation.design.terms)))
        self.causes = range(len(shared.coefficients))

    def model(self) -> SavedCox:
        site, everybody = self.site, np.ones(len(self.site.cohort), dtype=bool)
        coefficients = self._for_recorded(self.shared.coefficients) * self.specification.scale
        equation = Equation(**dict(self.shared.equation) | {"coefficients": coefficients.tolist()})
        log_ratios = self._centred @ coefficients.T
        baseline: Baseline | float
        if self.specification.model == "logistic":
            baseline = self._intercept(log_ratios, everybody, "federated")
        else:
            baseline = self._baseline(log_ratios, everybody, "federated")
        return SavedCox(
            subdistribution=self.specification.model == "fine_gray",
            inputs=site.inputs.only(
                name for name in equation.design.variables if name in site.cohort.features
            ),
            equation=equation,
            baseline=baseline,
        )

    def candidates(self, training: np.ndarray) -> dict[Candidate, np.ndarray | tuple[np.ndarray, Baseline]]:
        fitted: dict[Candidate, np.ndarray] = {
            "local": np.array([self._refit(self._alone, cause, training) for cause in self.causes]),
            "federated": self._for_recorded(
                np.array([self._refit(self.sample, c, training, self._others[c]) for c in self.causes])
            ),
        }
        if self._external is not None:
            fitted["external"] = self._external
        found: dict[Candidate, np.ndarray | tuple[np.ndarray, Baseline]] = {}
        for name, coefficients in fitted.items():
            found[name] = log_ratios = self._centred @ (coefficients * self.specification.scale).T
            if self.specification.model == "logistic":
                found[name] = expit(log_ratios[:, 0] + self._intercept(log_ratios, training, name))
            elif self.specification.model == "fine_gray":
                found[name] = log_ratios, self._baseline(log_ratios, training, name)
        return found

    @cached_property
    def _centred(self) -> np.ndarray:
        """What predictions are made from. It holds no imputed value, since those know the outcome."""
        return self.shared.equation.centred(self.sample.recorded, len(self.site.cohort))

    @cached_property
    def _alone(self) -> Sample:
        if self.sample.complete.all():
            return self.sample
        return Sample(self.site, self.specification.but(missing="filled"))

    @cached_property
    def _others(self) -> list[_Quadratic]:
        """For each cause, the other sites' likelihood: the totals, whose score is zero, less this site's."""
        others, versions = [], self.sample.columns(self.terms)
        for cause, around, information in zip(
            CAUSES, self.shared.coefficients, self.shared.information, strict=False
        ):
            score = np.zeros(len(around))
            for Z in versions:
                own = self.sample.likelihood(cause).contributions(Z, Z @ around)
                score -= own.score.sum(axis=0) / len(versions)
                information = information - Z.T @ own.curvature / len(versions)
            values, vectors = np.linalg.eigh((information + information.T) / 2)
            others.append(_Quadratic(around, score, vectors * values.clip(0) @ vectors.T))
        return others

    @cached_property
    def _external(self) -> np.ndarray | None:
        """None unless the other sites have events of their own in the fit."""
        members, nobody = self.site.members, np.zeros(len(self.site.cohort), dtype=bool)
        if (
            len(members.sites) == 1
            or self.shared.events - self.sample.events("event").sum() < members.min_cell
        ):
            return None
        return self._for_recorded(
            np.array([self._refit(self.sample, c, nobody, self._others[c]) for c in self.causes])
        )

    def _refit(
        self, sample: Sample, cause: int, training: np.ndarray, others: _Quadratic | None = None
    ) -> np.ndarray:
        """Fit the training patients and any other sites, with a prior that is worth one event."""
        Z, rows = sample.columns(self.terms)[0], sample.rows & training
        likelihood, events = sample.likelihood_among(rows, CAUSES[cause]), sample.events(CAUSES[cause])
        count = (events & rows).sum() + (max(self.shared.events - events.sum(), 0) if others else 0)
        start = others.around if others and rows.any() else np.zeros(Z.shape[1])
        newton = Newton(start, 1 / max(count, 1), skip_constant=True)
        with suppress(NoEstimate):
            while not newton.converged:
                own = likelihood.contributions(Z, Z @ newton.trial)
                sums = [own.log_likelihood.sum(), own.score.sum(axis=0), Z.T @ own.curvature]
                if others:
                    sums = [mine + theirs for mine, theirs in zip(sums, others.at(newton.trial), strict=True)]
                newton.update(*sums, rough=True)
        return newton.trial if newton.converged else newton.best

    def _for_recorded(self, coefficients: np.ndarray) -> np.ndarray:
        """The terms that the site records take over what they can of the effect of those that it does not."""
        design, held = self.specification.design, self.site.cohort.features.keys()
        columns = design.columns_of([term for term, names in enumerate(design.terms) if held >= set(names)])
        if len(columns) == design.size:
            return coefficients
        kept = np.zeros(coefficients.shape)
        for cause, information in enumerate(self.shared.information):
            kept[cause, columns] = reduced(coefficients[cause], information, columns)
        return kept

    def _baseline(self, log_ratios: np.ndarray, training: np.ndarray, name: Candidate) -> Baseline:
        fine_gray = self.specification.model == "fine_gray"
        baseline = Baseline.fit(
            self.site.cohort,
            np.zeros(len(log_ratios)) if fine_gray else log_ratios,
            None if name == "local" else self.shared.life_table,
            training=training & (name != "external"),
            horizons=self.site.study.horizons,
            min_cell=self.site.policy.min_cell,
        )
        patients = self.shared.typical if name == "external" else log_ratios
        return subdistribution(baseline, patients) if fine_gray else baseline

    def _intercept(self, log_ratios: np.ndarray, training: np.ndarray, name: Candidate) -> float:
        """The other sites' share of events counts as one more patient, so that a small site has one too."""
        shared, event = self.shared, self.site.cohort.event
        events, patients = (
            shared.events - self.sample.events("event").sum(),
            shared.patients - self.sample.rows.sum(),
        )
        share = 0.5 if name == "local" else (max(events, 0) + 0.5) / (max(patients, events, 0) + 1)
        if name == "external":
            return shared.intercept(share)
        rows = int(training.sum())
        return intercept_for(log_ratios[training, 0], rows * (event[training].sum() + share) / (rows + 1))
