"""One round of a study, stage by stage."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from prefect import flow
from prefect.states import Cancelled, State

from federation.methods.analysis import Findings
from federation.methods.cox import analysis as cox
from federation.methods.cox.settings import CoxSettings
from federation.methods.forest import analysis as forest
from federation.methods.forest.settings import ForestSettings
from federation.methods.rules import analysis as rules
from federation.methods.rules.settings import RulesSettings
from federation.protocol.participants import Profiles
from federation.round import Analysed, plan
from flows.running import running
from tasks.cox import evaluate_regression, fit_regression
from tasks.forest import aggregate_trees, evaluate_forest, filter_compatible, fit_leaves, train_locally
from tasks.rounds import RemoteSites, RoundCancelled
from tasks.rules import evaluate_rules, fit_rules
from tasks.stages import (
    agree_on_sites,
    align_schema,
    check_the_questions,
    describe_patients,
    estimate_curves,
    estimate_effect,
    open_round,
    publish_results,
    run_analysis,
    save_models,
    write_report,
)
from tasks.states import SiteStates, at_each_site


@flow(name="fedsurv-round", persist_result=False)
def study_round(study: str, resume: int | None = None, out: str | None = None) -> int | State:
    """Run a federated round. Retry finishes it, and no site repeats work that it has done.

    Args:
        study: The path of study.yaml on the coordinator's machine.
        resume: The number of a round to finish, instead of starting a new one.
        out: The folder for results.json and the report. By default, `results` beside the study file.
    """
    study_path, folder = Path(study), Path(out) if out else None
    round = open_round(study_path, resume, folder)
    try:
        with running(round, study_path):
            # There is a second pass only when the quorum lets the round go on without a site.
            while not round.completed:
                with round.attempt(SiteStates()) as sites:
                    analysed = [analyse(sites.for_endpoint(name)) for name in round.study.endpoints]
                    save_models(sites)
                    write_report(round, sites, analysed)
    except RoundCancelled as cancellation:
        return Cancelled(message=str(cancellation))
    publish_results(round, study_path, folder)
    return round.number


def analyse(sites: RemoteSites) -> Analysed:
    schemas = at_each_site(align_schema, sites)
    profiles = agree_on_sites(sites, schemas)
    check_the_questions(sites, profiles)
    findings = {}
    for analysis, settings in plan(sites.study):
        run = STAGES.get(analysis.name, partial(run_analysis, name=analysis.name))
        findings[analysis.name] = run(sites, profiles, settings)
    return Analysed(sites, profiles, findings)


def run_forest(sites: RemoteSites, profiles: Profiles, settings: ForestSettings) -> Findings:
    shared = at_each_site(train_locally, sites, settings)
    pool = aggregate_trees(sites.study, settings, shared)
    fitted = fit_leaves(sites, pool)
    receipts = at_each_site(filter_compatible, sites, fitted)
    assessments = at_each_site(evaluate_forest, sites)
    return forest.summarise(profiles, fitted, receipts, assessments)


def run_rules(sites: RemoteSites, profiles: Profiles, settings: RulesSettings) -> Findings:
    fitted = fit_rules(sites, profiles, settings)
    return rules.summarise(sites, fitted, at_each_site(evaluate_rules, sites, fitted))


def run_cox(sites: RemoteSites, profiles: Profiles, settings: CoxSettings) -> Findings:
    fitted = fit_regression(sites, profiles, settings)
    return cox.summarise(fitted, at_each_site(evaluate_regression, sites, fitted))


STAGES: dict[str, Callable[..., Findings]] = {
    "describe": describe_patients,
    "curves": estimate_curves,
    "forest": run_forest,
    "rules": run_rules,
    "cox": run_cox,
    "causal": estimate_effect,
}
"""An analysis that is not listed runs as one task."""
