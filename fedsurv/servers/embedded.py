"""A private Prefect server for the length of one command.

Prefect can start one itself, but only after it has been imported, and it then waits idle. This one starts
first, so that the command's own imports take place meanwhile.

To browse embedded runs, point `prefect server start` at PREFECT_HOME, which is ~/.cache/fedsurv/prefect
unless it is set.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path

import httpx
from filelock import FileLock

from federation.errors import FedsurvError
from federation.progress import working
from fedsurv.servers.environment import use_prefect
from fedsurv.servers.programs import NOT_ON_WINDOWS, cache_folder

START_SECONDS = 300
STOP_SECONDS = 10
DRAIN_SECONDS = 3


def embedded_home() -> Path:
    """Shared by all of a user's studies, since setting up a new database doubles the time to start."""
    return Path(os.environ.get("PREFECT_HOME") or cache_folder() / "prefect")


@contextmanager
def embedded_server(meanwhile: Callable[[], None]) -> Iterator[None]:
    """Point Prefect, which must not be imported yet, at a new server. `meanwhile` runs as it starts."""
    if sys.platform == "win32":
        raise FedsurvError(NOT_ON_WINDOWS)
    home, password = embedded_home(), secrets.token_hex(20)
    use_prefect(home, None)
    log_path = home / "embedded-server.log"
    # Two servers must not set up the same new database at once.
    starting = FileLock(home / "starting.lock")
    starting.acquire()
    with socket.create_server(("127.0.0.1", 0)) as listener, log_path.open("wb") as log:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        settings = {
            "PREFECT_SERVER_API_AUTH_STRING": f"fedsurv:{password}",
            "PREFECT_UI_ENABLED": "false",
            # It has no automations, and records task runs without keeping the events that told of them.
            "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
        }
        server = subprocess.Popen(
            [sys.executable, "-m", "fedsurv.servers.embedded_server", str(listener.fileno())],
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            # Ctrl-C must leave it running until the round's last state is recorded.
            start_new_session=True,
        )
    os.environ.update(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING=f"fedsurv:{password}")
    with ExitStack() as cleanup:
        cleanup.callback(server.kill)
        try:
            with working("starting an embedded Prefect server"):
                meanwhile()
                # The socket already listens, so this one request waits until the server is up or has died.
                httpx.get(f"{url}/health", timeout=START_SECONDS).raise_for_status()
        except httpx.HTTPError:
            raise FedsurvError(f"The embedded Prefect server did not start; see {log_path}.") from None
        finally:
            starting.release()
        cleanup.callback(_let_finish, server)
        yield


def drain_events(started: datetime) -> None:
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


def _let_finish(server: "subprocess.Popen[bytes]") -> None:
    with suppress(subprocess.TimeoutExpired):
        server.communicate(timeout=STOP_SECONDS)
