"""The coordinator's deployment, its schedule and worker, and the automation that finds dead runs."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, cast
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.flow_engine import run_flow
from prefect.states import Pending
from prefect.utilities.callables import parameter_schema
from prefect.workers.process import ProcessWorker

from federation.study.files import load_study
from flows.launch import HEARTBEAT_SECONDS
from flows.round import study_round
from flows.site import TAG
from flows.venue import Venue

POOL = "fedsurv"
ENTRYPOINT = "flows.round.study_round"
AUTOMATION = "fedsurv: mark silent runs as crashed"
JOB_VARIABLES = {"env": {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS), "PYTHONSAFEPATH": "1"}}


def register(study_path: Path) -> UUID:
    """Create or update everything on the server that the study's rounds need.

    Each study has a queue of its own, since only its own worker has its files and credentials.
    """
    study = load_study(study_path)
    schedules = [
        DeploymentScheduleCreate(schedule=CronSchedule(cron=cron, timezone="UTC"))
        for cron in filter(None, [study.schedule])
    ]
    with get_client(sync_client=True) as client:
        with suppress(ObjectAlreadyExists):
            template = ProcessWorker.get_default_base_job_template()
            client.create_work_pool(WorkPoolCreate(name=POOL, type="process", base_job_template=template))
        if not client.read_automations_by_name(AUTOMATION):
            client.create_automation(_dead_run_automation())
        return client.create_deployment(
            flow_id=client.create_flow(study_round),
            name=study.name,
            description=study_round.description,
            entrypoint=ENTRYPOINT,
            parameters={"study": str(study_path.absolute())},
            parameter_openapi_schema=parameter_schema(study_round.fn).model_dump_for_openapi(),
            schedules=schedules,
            tags=[TAG],
            work_pool_name=POOL,
            work_queue_name=study.name,
            job_variables=JOB_VARIABLES,
            pull_steps=[],
        )


def _dead_run_automation() -> AutomationCore:
    """A run whose runner died with it has nobody to report it, and would stay Running for ever."""
    trigger = EventTrigger(
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
        match_related=ResourceSpecification({"prefect.resource.id": f"prefect.tag.{TAG}"}),
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=timedelta(seconds=2.5 * HEARTBEAT_SECONDS),
    )
    action = ChangeFlowRunState(state=StateType.CRASHED, message="Its heartbeats stopped.")
    return AutomationCore(name=AUTOMATION, trigger=trigger, actions=[action])


def run_here(venue: Venue, parameters: dict[str, Any]) -> int:
    """Run the study's deployment in this process, which saves a worker's start and shows progress.

    The run belongs to the deployment all the same, so Retry in the UI hands it to the worker.
    """
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(f"{study_round.name}/{venue.study.name}").id
        except ObjectNotFound:
            deployment = register(venue.study_path)
        run = client.create_flow_run_from_deployment(deployment, parameters=parameters, state=Pending())
    return cast(int, run_flow(study_round, flow_run=run, parameters=parameters))
