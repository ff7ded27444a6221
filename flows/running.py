"""What goes on beside the flow while a round runs."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.exceptions import ObjectNotFound
from prefect.runtime import deployment, flow_run

from federation.site.exchange import Exchange
from federation.site.notices import Fault
from federation.site.worker import SiteWorker
from federation.study.files import local_site_files
from tasks.rounds import Round

WATCH_SECONDS = 2


def running(round: Round, study_path: Path) -> AbstractContextManager[None]:
    # The sites take a moment to notice the round, which is time enough to load the report's plotting library.
    threading.Thread(target=import_module, args=["federation.report.drawing"], daemon=True).start()
    return _watching_for_cancel(round) if deployment.id else _playing_the_sites(round, study_path)


@contextmanager
def _watching_for_cancel(round: Round) -> Iterator[None]:
    """A worker stops only its own runs, and not one in `fedsurv run`, so the round has to notice Cancel."""
    over, run = threading.Event(), UUID(flow_run.id)

    def watch() -> None:
        if over.wait(WATCH_SECONDS):
            return
        with get_client(sync_client=True) as client:
            while not round.cancelled and not over.is_set():
                with suppress(httpx.HTTPError, ObjectNotFound):
                    state = client.read_flow_run(run).state
                    if state and (state.is_cancelling() or state.is_cancelled()):
                        round.cancel()
                over.wait(WATCH_SECONDS)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


@contextmanager
def _playing_the_sites(round: Round, study_path: Path) -> Iterator[None]:
    """With no services, each site whose file is on this machine is a thread."""
    study, files = round.study, local_site_files(study_path)
    reason = "Site {0} has no sites/{0}.yaml on this machine, and no services are running."
    absent = set(study.sites) - set(files)
    round.unreachable = {name: Fault(kind="absent", reason=reason.format(name)) for name in absent}
    workers = [
        SiteWorker(name, file, Exchange(round.exchange.store, study.name), embedded=True)
        for name, file in files.items()
    ]
    threads = [threading.Thread(target=worker.serve, daemon=True) for worker in workers]
    for thread in threads:
        thread.start()
    patience = None
    try:
        yield
    except KeyboardInterrupt:
        patience = 0.5
        raise
    finally:
        # Each site ends its step, so that the work is kept, and puts its models in use.
        for worker in workers:
            worker.exchange.stop.set()
        for thread in threads:
            thread.join(patience)
