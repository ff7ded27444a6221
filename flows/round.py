"""The coordinator's flow: one round of a study."""

from contextlib import suppress
from pathlib import Path
from uuid import UUID

import httpx
from prefect import flow, get_client, get_run_logger
from prefect.runtime import deployment, flow_run

from federation.errors import InputError
from federation.round import plan
from flows.crews import DeploymentCrew, ThreadCrew
from flows.venue import Venue
from tasks.artifacts import publish_artifacts
from tasks.coordinator.conduct import Conductor, open_round
from tasks.coordinator.outputs import choose_folder, write_outputs
from tasks.exchange import Exchange
from tasks.history import this_process
from tasks.labels import run_name
from tasks.stages import StageTasks

INTERRUPT_SECONDS = 1


@flow(name="fedsurv-round", persist_result=False)
def study_round(study: str, resume: int | None = None, out: str | None = None) -> int:
    """Run a federated round. Retry finishes it, and no site repeats work that it has done.

    Args:
        study: The path of study.yaml on the coordinator's machine.
        resume: The number of a round to finish, instead of starting a new one.
        out: The folder for results.json and the report. By default, `results` beside the study file.
    """
    venue = Venue.find(Path(study), embedded=deployment.id is None)
    if deployment.id and venue.connection is None:
        raise InputError(
            "This worker has no credentials for the study's store; start it with `fedsurv worker`."
        )
    plan(venue.study)
    exchange, name, process = venue.exchange(), venue.study.name, this_process(flow_run.id)
    number = resume or _earlier_round(exchange)
    opening = exchange.opening(number) if number else open_round(exchange, venue.study, process)
    if opening is None:
        raise InputError(f"Study {name} has no round {number}.")
    folder = choose_folder(venue.study_path, exchange, opening.round, Path(out) if out else None)
    with get_client(sync_client=True) as client:
        client.update_flow_run(UUID(flow_run.id), name=run_name(name, opening.round))

    crew = DeploymentCrew(venue) if venue.connection else ThreadCrew(venue)
    tasks = StageTasks(name, opening.round, "coordinator")
    try:
        results = Conductor(venue.study, exchange, opening, crew, tasks, process).run()
    except BaseException as error:
        crew.finish(None if isinstance(error, Exception) else INTERRUPT_SECONDS)
        raise
    crew.finish(None)
    write_outputs(venue.study_path, exchange, opening.round, folder, over_newer=out is not None)
    get_run_logger().info("Wrote the report and results.json to %s.", folder)
    # The round is complete whether or not the UI gets its pictures.
    with suppress(httpx.HTTPError):
        publish_artifacts(results)
    return opening.round


def _earlier_round(exchange: Exchange) -> int | None:
    """The round that this same flow run began before Retry was pressed."""
    if flow_run.run_count > 1:
        for number in reversed(exchange.rounds()):
            if any(call.coordinator.flow_run == flow_run.id for call, _ in exchange.attempts(number)):
                return number
    return None
