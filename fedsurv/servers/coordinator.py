"""The coordinator's side of a command: on the study's services if they are running, and else embedded."""

import logging
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, cast

import httpx

from federation.errors import InputError
from federation.files import state_folder
from federation.site.exchange import Exchange
from federation.site.notices import Process
from federation.study.dictionary import Study
from federation.study.files import load_study, study_file
from fedsurv.servers.connection import Connection, find_connection
from fedsurv.servers.embedded import drain_events, embedded_server
from fedsurv.servers.environment import use_prefect
from flows.loading import loading
from tasks.history import has_died
from tasks.stores import folder_store

ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
QUIET_POLLS = 120


@dataclass(frozen=True)
class Coordinator:
    study_path: Path
    study: Study
    connection: Connection | None
    """None for embedded rounds."""

    @classmethod
    def of(cls, study_path: Path) -> "Coordinator":
        path = study_file(study_path).absolute()
        study = load_study(path)
        return cls(path, study, find_connection(path, study))

    def exchange(self, patience: float = 0) -> Exchange:
        """Someone at a terminal should hear at once that the store is down, and not wait for it."""
        store = self.connection.store() if self.connection else folder_store(self.study_path)
        return Exchange(store, self.study.name, patience)

    def has_gone(self, process: Process) -> bool:
        """Of a process on another machine only Prefect can tell, and only while it can be reached."""
        died = has_died(process)
        if died is not None or self.connection is None:
            return died is not False
        try:
            with self.connection.prefect_api() as api:
                return (
                    api.get(f"flow_runs/{process.flow_run}").raise_for_status().json()["state_type"] in ENDED
                )
        except (httpx.HTTPError, InputError):
            return False

    def connect(self) -> None:
        """Point Prefect, which must not have been imported yet, at the study's server, and wait for that."""
        if self.connection is None:
            raise InputError(f"Study {self.study.name} has no running services; start `fedsurv up`.")
        use_prefect(state_folder(self.study_path) / "prefect", self.connection)
        wait_for_prefect(self.connection)

    def run_round(self, resume: int | None = None, out: Path | None = None) -> int:
        """Run a new round, or finish round `resume`, and return its number. Once per process."""
        folder = str(out.absolute()) if out else None
        parameters: dict[str, Any] = {"study": str(self.study_path), "resume": resume, "out": folder}
        if self.connection:
            self.exchange().rounds()
            self.connect()
            self._load()
            from flows.deployment import run_here

            return run_here(self.study_path, self.study, self.exchange(), parameters)
        with embedded_server(meanwhile=self._load):
            from flows.round import study_round

            started = datetime.now(UTC)
            try:
                return cast(int, study_round(**parameters))
            finally:
                drain_events(started)

    def _load(self) -> None:
        """The slow imports, and what can be checked before any server is needed."""
        with loading():
            from federation.round import plan

            plan(self.study)
            import_module("flows.deployment")
        # The command reports progress and errors itself. Run logs still reach the server.
        for handler in logging.getLogger().handlers:
            if handler.name == "console":
                handler.addFilter(lambda record: False)


def wait_for_prefect(connection: Connection) -> None:
    """Return once the server answers, however long that takes. Refusals are errors, since they last."""
    with connection.prefect_api() as api:
        for poll in count():
            if _answers(api):
                return
            if poll == QUIET_POLLS:
                print(f"Waiting for {connection.prefect_url} to answer.", file=sys.stderr)
            time.sleep(0.25 if poll < QUIET_POLLS else 2)


def _answers(api: httpx.Client) -> bool:
    try:
        response = api.get("admin/version")
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise InputError(
                f"The certificate of {api.base_url} is not trusted. Check its name and expiry, "
                "or set FEDSURV_CA_FILE to the certificate of the authority that signed it."
            ) from error
        return False
    if response.status_code in (401, 403):
        raise InputError(f"{api.base_url} refuses the password in FEDSURV_PREFECT_AUTH.")
    if response.is_server_error:
        return False
    if "json" not in response.headers.get("content-type", "") or not response.is_success:
        raise InputError(f"{api.base_url} is not Prefect's API, whose address ends in /api.")
    return True
