"""One round of a study, stage by stage."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from prefect import flow
from prefect.states import Cancelled, State

from federation.methods.analysis import Findings
from federation.round import plan
from flows.running import running
from tasks import stages
from tasks.rounds import RoundCancelled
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
    round = stages.open_round(study_path, resume, folder)
    try:
        with running(round, study_path):
            # There is a second pass only when the quorum lets the round go on without a site.
            while not round.completed:
                with round.attempt(SiteStates()) as sites:
                    schemas = at_each_site(stages.align_schema, sites)
                    profiles = stages.agree_on_sites(sites, schemas)
                    findings = {
                        analysis.name: stages_of(analysis.name)(sites, profiles, settings)
                        for analysis, settings in plan(round.study)
                    }
                    stages.save_models(sites)
                    stages.write_report(round, sites, profiles, findings)
    except RoundCancelled as cancellation:
        return Cancelled(message=str(cancellation))
    stages.publish_results(round, study_path, folder)
    return round.number


def stages_of(analysis: str) -> Callable[..., Findings]:
    known: dict[str, Callable[..., Findings]] = {
        "describe": stages.describe_patients,
        "curves": stages.estimate_curves,
        "causal": stages.estimate_effect,
    }
    return known.get(analysis, partial(stages.run_analysis, name=analysis))
