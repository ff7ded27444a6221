"""What `fedsurv up` keeps beside a study file: ports, secrets, databases and logs."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from federation.errors import InputError
from federation.files import private_folder, state_folder, write_file
from federation.site.layout import segment


def new_secret() -> str:
    return secrets.token_hex(20)


def new_password() -> str:
    return f"fedsurv:{new_secret()}"


class ServiceState(BaseModel):
    """Kept across restarts, so that addresses and credentials that were handed out stay good."""

    format: Literal[1, 2] = 2
    """In format 1, every site was given `prefect_auth`."""
    prefect_port: int = 0
    s3_port: int = 0
    prefect_auth: str = Field(default_factory=new_password, repr=False)
    root_secret: str = Field(default_factory=new_secret, repr=False)
    coordinator_secret: str = Field(default_factory=new_secret, repr=False)
    site_secrets: dict[str, str | None] = Field(default_factory=dict, repr=False)
    """None marks a site whose credentials were revoked, so that a restart does not grant new ones."""

    @property
    def prefect_ui(self) -> str:
        return f"http://127.0.0.1:{self.prefect_port}"

    @property
    def s3_endpoint(self) -> str:
        return f"http://127.0.0.1:{self.s3_port}"


class Home:
    """One study's folder under `.fedsurv/services`."""

    def __init__(self, study_path: Path, study: str) -> None:
        self.study_file = (study_path / "study.yaml" if study_path.is_dir() else study_path).absolute()
        self.study = study
        self.folder = self.study_file.parent / ".fedsurv" / "services" / segment(study)
        self._state = self.folder / "state.json"
        self._ready = self.folder / "ready"
        self._running = FileLock(self.folder / "running.lock")
        # Looking at the first lock means taking it for a moment, which others must not mistake for `up`.
        self._turn = FileLock(self.folder / "turn.lock")

    def create(self) -> Path:
        state_folder(self.study_file)
        return private_folder(self.folder)

    def read(self) -> ServiceState:
        try:
            return ServiceState.model_validate_json(self._state.read_bytes())
        except ValidationError:
            raise InputError(
                f"{self._state} is damaged or from a newer fedsurv. Restore it from a backup, or delete it "
                "to make new secrets; remote sites then need new credentials."
            ) from None

    @contextmanager
    def edit(self) -> Iterator[ServiceState]:
        with FileLock(self.folder / "state.lock"):
            state = self.read() if self._state.exists() else ServiceState()
            yield state
            write_file(self._state, state.model_dump_json(indent=2).encode(), private=True)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Be the one process that runs this study's services. The system frees the claim if it dies."""
        self.create()
        with self._turn:
            try:
                self._running.acquire(blocking=False)
            except Timeout:
                raise InputError(
                    f"`fedsurv up` is already running for study {self.study}. Use it, or stop it first."
                ) from None
            self._ready.unlink(missing_ok=True)
        try:
            yield
        finally:
            self._running.release()

    def announce_ready(self) -> None:
        self._ready.touch()

    def is_up(self) -> bool:
        """Whether `up` is serving this study. If it is still starting, wait for the outcome."""
        while self.folder.is_dir():
            with self._turn:
                try:
                    with self._running.acquire(blocking=False):
                        return False
                except Timeout:
                    if self._ready.exists():
                        return True
            time.sleep(0.2)
        return False
