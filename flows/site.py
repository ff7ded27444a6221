"""The flow that a site runs for each round, and the runner that serves it."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from prefect import flow, get_client, get_run_logger
from prefect.runner import Runner
from prefect.runtime import flow_run
from prefect.states import AwaitingRetry
from prefect.types.entrypoint import EntrypointType

from federation.errors import InputError, ProtocolError
from federation.site.folder import SiteFolder
from federation.site.notices import Call
from flows.loading import loading
from flows.venue import Venue
from tasks.exchange import Exchange
from tasks.stages import StageTasks

TAG = "fedsurv"
SITE_VARIABLE = "FEDSURV_SITE_FILE"
POLL_SECONDS = 1


@dataclass(frozen=True)
class EmbeddedSite:
    """What the coordinator shares with a thread that plays a site."""

    site_path: Path
    venue: Venue
    round_over: threading.Event


embedded_site: ContextVar[EmbeddedSite | None] = ContextVar("embedded_site", default=None)


# Validating parameters would also load any block that they name, which the server defines.
@flow(
    name="fedsurv-site",
    flow_run_name="{study} · round {round} · {site}",
    validate_parameters=False,
    persist_result=False,
    log_prints=False,
)
def site_round(study: str, site: str, round: int, attempt: int) -> None:
    """One site's part in one round. Which site that is, and its files, are never the server's choice."""
    take_part(round, attempt)


def take_part(round: int, attempt: int) -> None:
    # The runner imports this module too, and has no use for the statistics.
    with loading():
        from tasks.site.attendance import Attendance, cleanly

    if not all(type(number) is int and number > 0 for number in (round, attempt)):
        raise ProtocolError("A site's run needs whole numbers for `round` and `attempt`.")
    embedded = embedded_site.get()
    site_path = embedded.site_path if embedded else Path(os.environ[SITE_VARIABLE])

    def find() -> tuple[SiteFolder, Venue, Exchange]:
        try:
            folder = SiteFolder(site_path)
        except InputError:
            if embedded:
                raise
            # The message could name a path, or one of the rare levels that the site file recodes.
            raise InputError(
                f"Site {site_path.stem} cannot use its site or study file; `fedsurv check` there says why."
            ) from None
        venue = embedded.venue if embedded else Venue.find(folder.file.study, folder.name)
        return folder, venue, venue.exchange()

    folder, venue, exchange = cleanly(site_path.stem, find, record=lambda error: None)
    if flow_run.run_count > 1:
        _resume_coordinator(exchange, round)
        return

    def coordinator_gone(call: Call) -> bool:
        return embedded.round_over.is_set() if embedded else venue.run_has_ended(call.coordinator.flow_run)

    tasks = StageTasks(venue.study.name, round, folder.name)
    closing = Attendance(folder, exchange, round, tasks, coordinator_gone).run(attempt)
    if not closing or closing.state != "completed":
        get_run_logger().info("The round stopped elsewhere. This site's work is kept for when it goes on.")


def _resume_coordinator(exchange: Exchange, round: int) -> None:
    """Retry on a site's run means "finish the round", which only the coordinator's run can do."""
    for call, _ in exchange.attempts(round)[-1:]:
        with get_client(sync_client=True) as client:
            coordinator = client.read_flow_run(UUID(call.coordinator.flow_run))
            if coordinator.state and coordinator.state.is_final() and not coordinator.state.is_completed():
                client.set_flow_run_state(coordinator.id, AwaitingRetry(), force=True)
                get_run_logger().info("Asked the coordinator to go on with round %d.", round)


def deployment_name(study: str, site: str) -> str:
    return f"{study} at {site}"


def serve_site(site_path: Path, folder: SiteFolder, ready: Callable[[], None]) -> None:
    """Take this site's runs until stopped.

    A runner that is handed the flow itself runs that flow whatever the server says. A worker would run any
    command that the server names.
    """
    os.environ[SITE_VARIABLE] = str(site_path.absolute())
    runner = Runner(f"site {folder.name}", query_seconds=POLL_SECONDS, pause_on_shutdown=False)

    async def serve() -> None:
        await runner.aadd_flow(
            site_round,
            name=deployment_name(folder.study.name, folder.name),
            tags=[TAG],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        ready()
        await runner.start()

    asyncio.run(serve())
