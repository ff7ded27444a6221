"""How a stage runs in Prefect: its retries, its task for each site, and the states that the UI shows."""

import logging
from collections.abc import Callable
from functools import wraps
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from prefect import Task, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State, StateType, TaskRun
from prefect.context import TaskRunContext
from prefect.futures import PrefectFuture, as_completed
from prefect.utilities.engine import emit_task_run_state_change_event

from federation.errors import FedsurvError
from federation.progress import warn, working
from federation.site.notices import Fault
from tasks.rounds import RemoteSites
from tasks.transport import Condition, SiteFailed, Stopped

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

WAITS = {
    "offline": ("Offline", "Site {} is offline. Check that `fedsurv site serve` is running there."),
    "held": ("AwaitingSteward", "Site {} awaits its steward's approval (`fedsurv site preview`)."),
}
FAILURES = {"absent": "Offline", "held": "NotApproved"}


def _is_transient(task: Task, run: TaskRun, state: State) -> bool:
    error = state.data
    return isinstance(error, SiteFailed) and all(fault.kind == "crashed" for fault in error.faults.values())


def _explain_failure(task: Task, run: TaskRun, state: State) -> None:
    """Show the cause and remedy alone. A task that only stopped because another failed is not red."""
    error = state.result(raise_on_failure=False)
    if isinstance(error, Stopped):
        _show(run, StateType.CANCELLED, "Stopped", str(error))
    elif isinstance(error, SiteFailed):
        get_run_logger().error("%s", error)
        (kind, *_) = (fault.kind for fault in error.faults.values())
        _show(run, StateType.FAILED, FAILURES.get(kind, "Failed"), str(error))


# A server can switch result persistence on, which would pickle what a task returns; saying no here wins.
PLAIN: dict[str, Any] = {"persist_result": False, "cache_policy": NO_CACHE, "on_failure": [_explain_failure]}
ASKS_SITES: dict[str, Any] = PLAIN | {
    "retries": 2,
    "retry_delay_seconds": [1, 5],
    "retry_condition_fn": _is_transient,
}


def resumable(stage: F) -> F:
    """Lets Prefect retry a stage whose first argument is the sites. Only the site that failed works again."""

    @wraps(stage)
    def run(sites: RemoteSites, *arguments: Any, **keywords: Any) -> Any:
        with working(_this_run().name.rpartition(" · ")[2]), sites.rewinding():
            return stage(sites, *arguments, **keywords)

    return cast(F, run)


def at_each_site(stage: Task[..., dict[str, T]], sites: RemoteSites, *arguments: Any) -> dict[str, T]:
    """Run a stage as one task for each site, side by side, and merge what they return."""
    futures = [stage.submit(sites.at(name), *arguments) for name in sites.names]
    for future in as_completed(list(futures)):
        if not future.state.is_completed():
            sites.transport.wind_down()
    if sites.transport.faults:
        raise SiteFailed(sites.transport.faults)
    return {name: found for future in futures for name, found in future.result().items()}


class SiteStates:
    """Shows a site that is offline, held or has failed, on a task that is named for it.

    That is the site's own task if the stage has one. In a stage for all sites, a task is started for it.
    """

    def __init__(self) -> None:
        self._waits: dict[str, tuple[SimpleQueue[Condition], PrefectFuture[None]]] = {}

    def __call__(self, site: str, condition: Condition) -> None:
        run = _this_run()
        if isinstance(condition, str) and condition in WAITS:
            warn(WAITS[condition][1].format(site))
        if run.name.startswith(f"{site} · "):
            _show_condition(run, site, condition)
            return
        if site not in self._waits:
            conditions = SimpleQueue[Condition]()
            self._waits[site] = conditions, wait_for_site.submit(site, run.name, conditions)
        self._waits[site][0].put(condition)
        if isinstance(condition, Fault) or condition in ("answered", "stopped"):
            self._waits.pop(site)[1].wait()


@task(task_run_name="{site} · {stage}", **PLAIN)
def wait_for_site(site: str, stage: str, conditions: SimpleQueue[Condition]) -> None:
    """Follows one site's trouble in a stage that all sites share."""
    while (condition := conditions.get()) != "answered":
        if isinstance(condition, Fault):
            raise SiteFailed({site: condition})
        if condition == "stopped":
            raise Stopped("The stage stopped before this site had answered.")
        _show_condition(_this_run(), site, condition)


def _this_run() -> TaskRun:
    return cast(TaskRunContext, TaskRunContext.get()).task_run


def _show_condition(run: TaskRun, site: str, condition: Condition) -> None:
    if isinstance(condition, str) and condition in WAITS:
        name, message = WAITS[condition]
        get_run_logger().warning(message.format(site))
        _show(run, StateType.PAUSED, name, message.format(site))
    elif condition in ("working", "answered"):
        _show(run, StateType.RUNNING, "Running", None)


def _show(run: TaskRun, kind: StateType, name: str, message: str | None) -> None:
    """Prefect records a task's states from events, which also wait out an outage of its server."""
    emit_task_run_state_change_event(run, run.state, State(type=kind, name=name, message=message))


def _without_noise(record: logging.LogRecord) -> bool:
    """Our own errors need no traceback, and the UI shows each state without a line in the log."""
    if record.exc_info and isinstance(error := record.exc_info[1], FedsurvError):
        record.msg, record.args, record.exc_info = str(error), (), None
        return not isinstance(error, Stopped | SiteFailed)
    return not str(record.msg).startswith(("Finished in state", "Running hook", "Hook "))


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_without_noise)
