"""Applies prefect.yaml to a server, and starts runs of that deployment."""

import os
import shlex
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path
from typing import Any, cast
from uuid import UUID

import yaml
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
from prefect.client.schemas.objects import ConcurrencyOptions, StateType
from prefect.exceptions import CancelledRun, ObjectAlreadyExists, ObjectNotFound
from prefect.flow_engine import run_flow
from prefect.states import Pending, Scheduled, State
from prefect.utilities.callables import parameter_schema
from prefect.utilities.engine import propose_state_sync
from prefect.utilities.templating import apply_values

from federation.errors import FedsurvError, InputError
from federation.site.exchange import Exchange
from federation.study.dictionary import Study
from flows.dead_runs import end_dead_round, watch_heartbeats
from flows.round import study_round
from flows.schedules import follow_study_schedule, study_schedule


def described(study_path: Path, study: Study) -> dict[str, Any]:
    """The deployment as prefect.yaml describes it for this study."""
    command = shlex.join([sys.executable, "-m", "prefect.engine"])
    os.environ.update(
        FEDSURV_STUDY=str(study_path), FEDSURV_STUDY_NAME=study.name, FEDSURV_FLOW_COMMAND=command
    )
    (deployment,) = yaml.safe_load(files("flows").joinpath("prefect.yaml").read_bytes())["deployments"]
    return cast(dict[str, Any], apply_values(deployment, {}))


def register(study_path: Path, study: Study) -> UUID:
    """Create or update the study's deployment. What its users did to its schedules stays as it is."""
    from prefect.workers.process import ProcessWorker

    wanted, schedule = described(study_path, study), study_schedule(study)
    pool, limit = wanted["work_pool"], wanted["concurrency_limit"]
    fields: dict[str, Any] = {
        **{key: wanted[key] for key in ("entrypoint", "parameters", "tags")},
        "description": study_round.description,
        "parameter_openapi_schema": parameter_schema(study_round.fn).model_dump_for_openapi(),
        "concurrency_limit": limit["limit"],
        "concurrency_options": ConcurrencyOptions(collision_strategy=limit["collision_strategy"]),
        "work_pool_name": pool["name"],
        "work_queue_name": pool["work_queue_name"],
        "job_variables": pool["job_variables"],
        "pull_steps": [],
    }
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(
                WorkPoolCreate(name=pool["name"], type="process", base_job_template=template)
            )
        watch_heartbeats(client, wanted["tags"][0])
        if deployment := _find(client, study):
            client.update_deployment(deployment, DeploymentUpdate(**fields))
        else:
            deployment = client.create_deployment(client.create_flow(study_round), wanted["name"], **fields)
        follow_study_schedule(client, deployment, schedule)
    return deployment


def run_here(study_path: Path, study: Study, exchange: Exchange, parameters: dict[str, Any]) -> int:
    """Run the study's deployment in this process, which saves a worker's start and shows progress.

    The run belongs to the deployment all the same, so Retry in the UI hands it to the worker.
    """
    now = datetime.now(UTC)
    with get_client(sync_client=True) as client:
        deployment = _find(client, study) or register(study_path, study)
        end_dead_round(client, exchange)
        # Only a scheduled run is held to the concurrency limit, and no worker takes one that is not yet due.
        # Its first state dates it in the UI. Leaving a pending state would free another run's slot.
        created: State = State(type=StateType.PAUSED, name="Created")
        run = client.create_flow_run_from_deployment(deployment, parameters=parameters, state=created)
        client.set_flow_run_state(run.id, Scheduled(scheduled_time=now + timedelta(minutes=1)), force=True)
        pending: State = Pending(state_details={"scheduled_time": now - timedelta(seconds=1)})
        run.state = propose_state_sync(client, pending, flow_run_id=run.id)
    if not run.state.is_pending():
        raise InputError(f"A round of {study.name} is still running; `fedsurv status` shows how far it is.")
    try:
        outcome = run_flow(study_round, flow_run=run, parameters=parameters)
    except CancelledRun as cancellation:
        raise FedsurvError(str(cancellation)) from None
    return cast(int, outcome)


def _find(client: SyncPrefectClient, study: Study) -> UUID | None:
    try:
        return client.read_deployment_by_name(f"{study_round.name}/{study.name}").id
    except ObjectNotFound:
        return None
