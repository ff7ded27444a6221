"""The two ways to set sites to work: as threads of this process, or as runs of their deployments."""

import contextvars
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import cast
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.schemas import FlowRun
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Cancelling

from federation.errors import FedsurvError
from federation.site.notices import MAX_REASON, Fault
from federation.study.files import local_site_files
from flows.site import EmbeddedSite, deployment_name, embedded_site, site_round
from flows.venue import Venue
from tasks.labels import run_name
from tasks.site.attendance import SiteFailed, safe_fault

WATCH_SECONDS = 3


class ThreadCrew:
    def __init__(self, venue: Venue) -> None:
        self._venue = venue
        self._site_files = local_site_files(venue.study_path)
        self._runs: dict[str, Future[Fault]] = {}
        self._over = threading.Event()

    def start(self, site: str, round: int, attempt: int) -> None:
        self._runs[site] = run = Future[Fault]()
        # A copy of the context makes the site's flow a subflow. As a daemon it does not hold up Ctrl-C.
        context = contextvars.copy_context()
        threading.Thread(
            target=lambda: run.set_result(context.run(self._play, site, round, attempt)), daemon=True
        ).start()

    def faults(self) -> dict[str, Fault]:
        return {site: run.result() for site, run in self._runs.items() if run.done()}

    def dismiss(self, sites: Collection[str]) -> None:
        """A thread ends by itself once it sees that its attempt has closed."""

    def finish(self, seconds: float | None) -> None:
        """Let each site end its step, so that the work is kept, and put its models in use."""
        self._over.set()
        wait(self._runs.values(), seconds)

    def _play(self, site: str, round: int, attempt: int) -> Fault:
        """Run the site's flow, and return what to hold against it if the round still needs it."""
        if site not in self._site_files:
            reason = f"Site {site} has no sites/{site}.yaml on this machine, and no services are running."
            return Fault(kind="absent", reason=reason)
        embedded_site.set(EmbeddedSite(self._site_files[site], self._venue, self._over))
        try:
            site_round(self._venue.study.name, site, round, attempt)
        except SiteFailed as failure:
            return failure.fault
        except BaseException as error:
            return safe_fault(site, error)
        return Fault(kind="crashed", reason=f"Site {site} stopped before the round was over.")


@dataclass
class _Summons:
    round: int
    attempt: int
    sent: float
    run: UUID | None = None


class DeploymentCrew:
    def __init__(self, venue: Venue) -> None:
        self._study = venue.study
        self._summoned: dict[str, _Summons] = {}
        self._faults: dict[str, Fault] = {}
        self._next_look = time.monotonic() + WATCH_SECONDS

    def start(self, site: str, round: int, attempt: int) -> None:
        self._faults.pop(site, None)
        self._summoned[site] = _Summons(round, attempt, time.monotonic())
        with suppress(httpx.HTTPError):
            self._create_run(site)

    def faults(self) -> dict[str, Fault]:
        if time.monotonic() >= self._next_look:
            # The round itself needs only the store, so it goes on while Prefect is down.
            with suppress(httpx.HTTPError):
                self._look()
            self._next_look = time.monotonic() + WATCH_SECONDS
        return dict(self._faults)

    def dismiss(self, sites: Collection[str]) -> None:
        self._cancel(sites, running=True)
        for site in sites:
            del self._summoned[site]

    def finish(self, seconds: float | None) -> None:
        """Runs that never began would start whenever their site returns. The others end by themselves."""
        self._cancel(self._summoned, running=False)

    def _create_run(self, site: str) -> None:
        summons, study = self._summoned[site], self._study.name
        # A site that has never been served has no deployment yet, and may still come in time.
        with suppress(ObjectNotFound):
            run = run_deployment(
                f"{site_round.name}/{deployment_name(study, site)}",
                parameters={"study": study, "site": site, "round": summons.round, "attempt": summons.attempt},
                flow_run_name=run_name(study, summons.round, site),
                timeout=0,
            )
            # A slow server must not use up the site's time to join.
            summons.run, summons.sent = cast(FlowRun, run).id, time.monotonic()

    def _look(self) -> None:
        with get_client(sync_client=True) as client:
            own = client.read_flow_run(UUID(flow_run.id)).state
        # No worker can stop a round that runs in `fedsurv run`, so the round has to notice by itself.
        if own and (own.is_cancelling() or own.is_cancelled()):
            raise FedsurvError("The round was cancelled in Prefect.")
        for site, summons in self._summoned.items():
            if summons.run is None:
                self._create_run(site)
        runs = self._read_runs(self._summoned)
        for site, summons in self._summoned.items():
            state = runs[site].state if site in runs else None
            if state is None or state.is_scheduled() or state.is_pending():
                if time.monotonic() - summons.sent > self._study.join_within:
                    reason = (
                        f"Site {site} did not join within {self._study.join_within:g} seconds; "
                        "check that `fedsurv site serve` is running there."
                    )
                    self._faults[site] = Fault(kind="absent", reason=reason)
            elif state.is_final():
                reason = f"Site {site}'s run ended as {state.name}. {state.message or ''}".strip()
                kind = "crashed" if state.is_crashed() else "failed"
                self._faults[site] = Fault.model_validate({"kind": kind, "reason": reason[:MAX_REASON]})

    def _read_runs(self, sites: Collection[str]) -> dict[str, FlowRun]:
        owners = {run: site for site in sites if (run := self._summoned[site].run)}
        if not owners:
            return {}
        with get_client(sync_client=True) as client:
            runs = client.read_flow_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=list(owners))))
        return {owners[run.id]: run for run in runs}

    def _cancel(self, sites: Collection[str], *, running: bool) -> None:
        message = "The round went on, or ended, without this run."
        with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
            for run in self._read_runs(sites).values():
                if run.state and run.state.is_scheduled():
                    client.set_flow_run_state(run.id, Cancelled(message=message), force=True)
                elif running and run.state and not run.state.is_final():
                    client.set_flow_run_state(run.id, Cancelling(message=message))
