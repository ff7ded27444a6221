"""The rule ensemble, from the coordinator's side: `fit`, then `evaluate`, then `summarise`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from federation.errors import InputError
from federation.intake.inputs import Inputs
from federation.methods.analysis import Analysis, Findings
from federation.methods.rules import fedda
from federation.methods.rules.assessment import CauseFit, Completion, complete
from federation.methods.rules.copula import correlations
from federation.methods.rules.gradients import Gradient, gradient
from federation.methods.rules.model import FILE_NAME, SavedRules
from federation.methods.rules.naming import as_ensemble
from federation.methods.rules.population import describe_population, outcomes
from federation.methods.rules.results import RulesAtSite, RulesOverall, upgrade
from federation.methods.rules.section import section
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.shortlist import swamped
from federation.methods.rules.terms import Score
from federation.methods.rules.training import train
from federation.models import life_table, marginals
from federation.models.baseline import Baseline
from federation.protocol.messages import Message
from federation.protocol.participants import Profiles
from federation.protocol.site import Site
from federation.protocol.sites import Sites

STEPS = (*marginals.STEPS, *life_table.STEPS, outcomes, correlations, gradient, *fedda.STEPS, complete)


class Fitted(Message):
    overall: RulesOverall
    completion: Completion


def fit(sites: Sites, profiles: Profiles, settings: RulesSettings, assess: bool = True) -> Fitted:
    """All the sums. Without `assess`, the sites will receive their models and judge nothing."""
    study, trips_before = sites.study, sites.round_trips
    table = life_table.life_table(sites) if study.outcome == "survival" else None
    synthetic = describe_population(sites, profiles, settings, table).draw()
    causes, scores, exact = [], [], []
    gradients: list[Gradient] = []
    folds: tuple[Score, ...] = ()
    for cause in range(synthetic.population.causes):
        synthetic, chosen = replace(synthetic, cause=cause), settings.for_cause(cause)
        if settings.solver == "fedda":
            synthetic, solution = fedda.train(sites, synthetic, chosen, assess)
            exact.append(solution)
            coefficients, folds = solution.fits[0], tuple(map(Score.of, solution.fits[1:]))
        else:
            synthetic, coefficients, gradients = train(sites, synthetic, chosen)
        many = synthetic.population.draw_many()
        ensemble = as_ensemble(coefficients, many, study.features)
        own_rows = swamped(synthetic, gradients)
        causes.append(CauseFit(ensemble=ensemble, gradients=gradients, folds=folds, own_rows=own_rows))
        scores.append(many.rows.score(coefficients))

    ensemble, converged = causes[0].ensemble, all(solution.converged for solution in exact)
    notes = [] if converged else ["The fit stopped before it converged; raise `max_iterations`."]
    if settings.epsilon:
        notes.append("`epsilon` has no effect, so remove it: `noise` in each site's policy sets the noise.")
    overall = RulesOverall(
        ratio="odds ratio" if study.outcome == "binary" else "hazard ratio",
        rules=ensemble.table(study.features),
        importance=ensemble.importance(),
        ensembles=[cause.ensemble for cause in causes],
        baseline=table and Baseline.from_life_table(table, np.column_stack(scores), horizons=study.horizons),
        cutoffs=settings.cutoffs,
        solver=settings.solver,
        exact=bool(exact),
        own_rows=any(cause.own_rows for cause in causes),
        proposed=exact[0].proposed if exact else 0,
        penalty=exact[0].penalty if exact else settings.penalty,
        converged=converged,
        round_trips=sites.round_trips - trips_before,
        notes=notes,
    )
    completion = Completion(
        settings=settings, population=synthetic.population, causes=causes, life_table=table, assess=assess
    )
    return Fitted(overall=overall, completion=completion)


def evaluate(sites: Sites, fitted: Fitted) -> dict[str, RulesAtSite]:
    """Each site keeps its own rules.json, and says how well the ensemble does on held-out patients."""
    return sites.ask(complete, fitted.completion)


def summarise(sites: Sites, fitted: Fitted, by_site: Mapping[str, RulesAtSite]) -> Findings:
    inputs = Inputs.of_consortium(sites.study, sites.study.features)
    model = SavedRules.of(inputs, fitted.overall.ensembles, fitted.overall.baseline)
    return Findings(fitted.overall, by_site, {FILE_NAME: model.as_file()})


def run(sites: Sites, profiles: Profiles, settings: RulesSettings) -> Findings:
    fitted = fit(sites, profiles, settings)
    return summarise(sites, fitted, evaluate(sites, fitted))


def check_site(site: Site, settings: RulesSettings) -> None:
    if settings.solver == "fedda" and not site.policy.allow_exact_rules:
        raise InputError(
            f"Site {site.name} does not allow `solver: fedda`, whose exact gradients can tell who took part. "
            "Remove `solver` from the study file, or set `allow_exact_rules: true` in the site's policy."
        )


ANALYSIS = Analysis(
    name="rules",
    settings=RulesSettings,
    steps=STEPS,
    run=run,
    section=section,
    check_site=check_site,
    upgrade=upgrade,
)
