"""The stages that open and close every round, and the analyses that are one task each."""

import os
from contextlib import suppress
from pathlib import Path

import httpx
from prefect import get_client, get_run_logger, task
from prefect.runtime import deployment, flow_run

from federation.methods.analysis import Findings
from federation.methods.registry import ANALYSES
from federation.progress import working
from federation.protocol import participants
from federation.protocol.participants import Profiles, Schema
from federation.round import Analysed, check_questions, compile_results, consortium_models, plan
from federation.site.exchange import Exchange
from federation.study.files import load_study, study_file
from federation.study.settings import Settings
from tasks.artifacts import publish_artifacts
from tasks.history import read_results, round_of_run, this_process
from tasks.outputs import choose_folder, write_outputs
from tasks.rounds import RemoteSites, Round
from tasks.states import ASKS_SITES, PLAIN, resumable
from tasks.stores import folder_store, published_store, s3_store

OUTAGE_SECONDS = 180
"""How long the coordinator waits for a store that is down."""
WRITE_SECONDS = 3600


@task(task_run_name="open the round", **PLAIN)
def open_round(study_path: Path, resume: int | None, out: Path | None) -> Round:
    """Number a new round or, after Retry, find the one that this flow run began."""
    study = load_study(study_path)
    plan(study)
    embedded = deployment.id is None
    store = (
        folder_store(study_file(study_path)) if embedded else s3_store(published_store(study) | os.environ)
    )
    exchange = Exchange(store, study.name, OUTAGE_SECONDS)
    if resume is None and flow_run.run_count > 1:
        resume = round_of_run(exchange, flow_run.id)
    round = Round(study, exchange, this_process(flow_run.id, flow_run.run_count), resume)
    choose_folder(study_file(study_path), exchange, round.number, out)
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        client.set_flow_run_name(flow_run.id, f"{study.name} · round {round.number}")
    return round


@task(task_run_name="{sites.names[0]} · align schema", **ASKS_SITES)
@resumable
def align_schema(sites: RemoteSites) -> dict[str, Schema]:
    """A site reads its table, maps it to the study's dictionary, and says what it holds."""
    return participants.align_schema(sites)


@task(task_run_name="agree on sites", **ASKS_SITES)
@resumable
def agree_on_sites(sites: RemoteSites, schemas: dict[str, Schema]) -> Profiles:
    """Compare the sites' units, and set up the keys that mask their sums."""
    return participants.agree_on_sites(sites, schemas)


@task(task_run_name="check the questions", **ASKS_SITES)
@resumable
def check_the_questions(sites: RemoteSites, profiles: Profiles) -> None:
    check_questions(sites, profiles)


@task(task_run_name="describe the patients", **ASKS_SITES)
@resumable
def describe_patients(sites: RemoteSites, profiles: Profiles, settings: Settings) -> Findings:
    return ANALYSES["describe"].run(sites, profiles, settings)


@task(task_run_name="estimate survival curves", **ASKS_SITES)
@resumable
def estimate_curves(sites: RemoteSites, profiles: Profiles, settings: Settings) -> Findings:
    return ANALYSES["curves"].run(sites, profiles, settings)


@task(task_run_name="estimate the treatment's effect", **ASKS_SITES)
@resumable
def estimate_effect(sites: RemoteSites, profiles: Profiles, settings: Settings) -> Findings:
    return ANALYSES["causal"].run(sites, profiles, settings)


@task(task_run_name="run {name}", **ASKS_SITES)
@resumable
def run_analysis(sites: RemoteSites, profiles: Profiles, settings: Settings, name: str) -> Findings:
    """For a registered analysis that has no stages of its own."""
    return ANALYSES[name].run(sites, profiles, settings)


@task(task_run_name="save the sites' models", **ASKS_SITES)
@resumable
def save_models(sites: RemoteSites) -> None:
    """Each site sets its models aside, and puts them in use once the round has completed."""
    sites.save_models()


@task(task_run_name="write the report", timeout_seconds=WRITE_SECONDS, **PLAIN)
def write_report(round: Round, sites: RemoteSites, analysed: list[Analysed]) -> None:
    with working("write the report"):
        round.store_results(sites, compile_results(*analysed), consortium_models(*analysed))


@task(task_run_name="publish the results", timeout_seconds=WRITE_SECONDS, **PLAIN)
def publish_results(round: Round, study_path: Path, out: Path | None) -> None:
    """Fill the output folder, and show the headline results in the UI."""
    folder = choose_folder(study_file(study_path), round.exchange, round.number, out)
    write_outputs(study_path, round.exchange, round.number, folder, over_newer=out is not None)
    get_run_logger().info("The report is %s", folder / "report.html")
    # The round is complete whether or not the UI gets its pictures.
    with suppress(httpx.HTTPError):
        publish_artifacts(read_results(round.exchange, round.number) or {}, folder / "report.html")
