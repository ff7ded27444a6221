"""Runs a round from a command: on the study's services if they are running, and else embedded."""

import logging
import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import httpx

from federation.errors import InputError
from flows.embedded import embedded_server
from flows.loading import loading
from flows.services.environment import use_prefect
from flows.services.health import wait_for_servers
from flows.services.home import state_folder
from flows.venue import Venue

progress = logging.getLogger("fedsurv.progress")

HEARTBEAT_SECONDS = 30
"""The shortest interval that Prefect allows."""
DRAIN_SECONDS = 3


def connect(venue: Venue, folder: Path) -> None:
    """Point Prefect, which must not have been imported yet, at the study's server, and wait for that."""
    if venue.connection is None:
        raise InputError(
            f"Study {venue.study.name} has no running services. Start `fedsurv up` or, on another machine, "
            "load the file that `fedsurv credentials grant` made."
        )
    use_prefect(folder / "prefect", venue.connection)
    os.environ["PREFECT_FLOWS_HEARTBEAT_FREQUENCY"] = str(HEARTBEAT_SECONDS)
    wait_for_servers(venue.connection, venue.study.name)


def run_study(venue: Venue, resume: int | None = None, out: Path | None = None) -> int:
    """Run a new round, or finish round `resume`, and return its number. Once per process."""
    parameters: dict[str, Any] = {
        "study": str(venue.study_path),
        "resume": resume,
        "out": str(out.absolute()) if out else None,
    }
    if venue.connection:
        # Someone at a terminal should hear at once that the store is down, and not wait for it.
        venue.exchange(patience=0).rounds()
        connect(venue, state_folder(venue.study_path))
        _prepare(venue)
        from flows.deployments import run_here

        return run_here(venue, parameters)
    progress.info("starting an embedded Prefect server")
    with embedded_server(meanwhile=lambda: _prepare(venue)):
        from flows.round import study_round

        started = datetime.now(UTC)
        try:
            return study_round(**parameters)
        finally:
            _drain(started)


def _prepare(venue: Venue) -> None:
    """The slow imports, and what can be checked before any server is needed."""
    with loading():
        from federation.round import plan

        plan(venue.study)
        import_module("flows.round")
        if venue.connection is None:
            import_module("federation.report.drawing")
    # The command reports progress and errors itself. Run logs still reach the server.
    for handler in logging.getLogger().handlers:
        if handler.name == "console":
            handler.addFilter(lambda record: False)


def _drain(started: datetime) -> None:
    """Task runs reach the database as events, some time after they end; stopping at once would lose them."""
    from prefect import get_client
    from prefect.client.schemas.filters import TaskRunFilter
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all()
    APILogWorker.drain_all()
    unfinished = TaskRunFilter.model_validate(
        {"state": {"type": {"any_": ["RUNNING"]}}, "start_time": {"after_": started}}
    )
    give_up = time.monotonic() + DRAIN_SECONDS
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        while client.read_task_runs(task_run_filter=unfinished, limit=1) and time.monotonic() < give_up:
            time.sleep(0.05)
