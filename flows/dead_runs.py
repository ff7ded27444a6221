"""A process that is killed cannot report it, so its runs would stay Running for ever."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.exceptions import ObjectNotFound

from federation.site.exchange import Exchange
from tasks.history import INTERRUPTED, abandon, has_died, latest_rounds

AUTOMATION = "fedsurv: mark silent runs as crashed"
SILENCE = timedelta(seconds=75)
"""Two and a half of the heartbeats that prefect.yaml sets."""
LATE_EVENTS = timedelta(seconds=30)


def watch_heartbeats(client: SyncPrefectClient, tag: str) -> None:
    """The server's own watch, which needs no worker and also covers runs on other machines."""
    trigger = EventTrigger(
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        match=ResourceSpecification({"prefect.resource.id": "prefect.flow-run.*"}),
        match_related=ResourceSpecification({"prefect.resource.id": f"prefect.tag.{tag}"}),
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=SILENCE,
    )
    action = ChangeFlowRunState(state=StateType.CRASHED, message="Its heartbeats stopped.")
    if not client.read_automations_by_name(AUTOMATION):
        client.create_automation(AutomationCore(name=AUTOMATION, trigger=trigger, actions=[action]))


def end_dead_round(client: SyncPrefectClient, exchange: Exchange) -> None:
    """If the last coordinator ran on this machine and has died, free its sites and its concurrency slot."""
    for number in latest_rounds(exchange):
        for call, closing in exchange.attempts(number)[-1:]:
            if not has_died(call.coordinator):
                continue
            if closing is None:
                abandon(exchange, number, call)
            with suppress(ObjectNotFound):
                run = client.read_flow_run(UUID(call.coordinator.flow_run))
                if run.run_count != call.coordinator.run_count:
                    continue
                if run.state_type == StateType.CANCELLING:
                    client.set_flow_run_state(run.id, State(type=StateType.CANCELLED), force=True)
                elif run.state_type == StateType.RUNNING:
                    client.set_flow_run_state(
                        run.id, State(type=StateType.CRASHED, message=INTERRUPTED), force=True
                    )


def end_orphaned_tasks(client: SyncPrefectClient, study: str) -> None:
    """End the tasks that a flow run left unfinished, or whose last events a restart of the server lost."""
    unfinished = {"state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING", "PAUSED"]}}}
    runs: dict[UUID, FlowRun] = {}
    for task in client.read_task_runs(
        task_run_filter=TaskRunFilter.model_validate(unfinished),
        deployment_filter=DeploymentFilter.model_validate({"name": {"any_": [study]}}),
    ):
        assert task.flow_run_id
        run = runs[task.flow_run_id] = runs.get(task.flow_run_id) or client.read_flow_run(task.flow_run_id)
        retried = 0 < task.flow_run_run_count < run.run_count
        ended = run.state and run.state.is_final() and datetime.now(UTC) - run.state.timestamp > LATE_EVENTS
        if retried or ended or run.state_type == StateType.CRASHED:
            kind = (
                run.state_type if run.state_type == StateType.COMPLETED and not retried else StateType.CRASHED
            )
            client.set_task_run_state(task.id, State(type=kind), force=True)
