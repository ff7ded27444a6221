"""Where a study's rounds take place: on its servers, or in a folder beside its file. Imports no Prefect."""

import ssl
from dataclasses import dataclass
from pathlib import Path

import httpx

from federation.study.dictionary import Study
from federation.study.files import load_study
from flows.services.connection import Connection, find_connection
from flows.services.home import state_folder
from storage import FolderStore
from tasks.exchange import OUTAGE_SECONDS, Exchange
from tasks.history import has_died
from tasks.notices import Call

ENDED = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


@dataclass(frozen=True)
class Venue:
    study_path: Path
    study: Study
    connection: Connection | None
    """None for embedded rounds."""

    @classmethod
    def find(cls, study_path: Path, site: str | None = None, *, embedded: bool = False) -> "Venue":
        path = (study_path / "study.yaml" if study_path.is_dir() else study_path).absolute()
        study = load_study(path)
        return cls(path, study, None if embedded else find_connection(path, study, site))

    def exchange(self, patience: float = OUTAGE_SECONDS) -> Exchange:
        store = (
            self.connection.store()
            if self.connection
            else FolderStore(state_folder(self.study_path) / "store")
        )
        return Exchange(store, self.study.name, patience)

    def coordinator_gone(self, call: Call) -> bool:
        """False also when nobody can tell."""
        died = has_died(call.coordinator)
        if died is not None or self.connection is None:
            return died is not False
        user, _, password = self.connection.prefect_auth.partition(":")
        try:
            response = httpx.get(
                f"{self.connection.prefect_url.rstrip('/')}/flow_runs/{call.coordinator.flow_run}",
                auth=(user, password),
                verify=ssl.create_default_context(cafile=self.connection.ca_file),
            )
            return response.raise_for_status().json()["state_type"] in ENDED
        except httpx.HTTPError:
            return False
