"""Where a study's rounds take place: on its servers, or in a folder beside its file. Imports no Prefect."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import httpx

from federation.site.notices import Process
from federation.study.dictionary import Study
from federation.study.files import load_study, study_file
from flows.services.connection import Connection, find_connection
from flows.services.home import state_folder
from storage import FolderStore
from tasks.exchange import OUTAGE_SECONDS, Exchange
from tasks.history import has_died

ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@dataclass(frozen=True)
class Venue:
    study_path: Path
    study: Study
    connection: Connection | None
    """None for embedded rounds."""

    @classmethod
    def find(cls, study_path: Path, site: str | None = None, *, embedded: bool = False) -> "Venue":
        path = study_file(study_path).absolute()
        study = load_study(path)
        return cls(path, study, None if embedded else find_connection(path, study, site))

    def exchange(self, patience: float = OUTAGE_SECONDS) -> Exchange:
        store = (
            self.connection.store()
            if self.connection
            else FolderStore(state_folder(self.study_path) / "store")
        )
        return Exchange(store, self.study.name, patience)

    def coordinator_gone(self, process: Process) -> bool:
        died = has_died(process)
        return self.run_has_ended(process.flow_run) if died is None else died

    def run_has_ended(self, flow_run: str) -> bool:
        """False also while Prefect cannot be reached. An embedded run is never seen from elsewhere."""
        if self.connection is None:
            return True
        user, _, password = self.connection.prefect_auth.partition(":")
        try:
            response = httpx.get(
                f"{self.connection.prefect_url.rstrip('/')}/flow_runs/{flow_run}",
                auth=(user, password),
                verify=ssl.create_default_context(cafile=self.connection.ca_file),
            )
            return response.raise_for_status().json()["state_type"] in ENDED
        except httpx.HTTPError:
            return False
