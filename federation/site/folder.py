"""A site's private folder for one study. Only its owner can enter it, and nothing in it is ever sent."""

import hashlib
import os
import secrets
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from federation.errors import FedsurvError, InputError, PolicyError
from federation.files import private_folder, publish, read_folder, rotate, write_file
from federation.site.notices import Opening
from federation.site.records import FolderRecords
from federation.study.files import SiteFile, load_site_file, load_study

SECRET_VARIABLE = "FEDSURV_SITE_SECRET"
MIN_SECRET_LENGTH = 16


def for_endpoint(name: str, endpoint: str) -> str:
    """A file's name for a secondary endpoint, as in forest-death.npz."""
    stem, dot, suffix = name.partition(".")
    return f"{stem}-{endpoint}{dot}{suffix}" if endpoint else name


class RoundFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.number = int(path.name.partition("-")[0])
        self.models = path / "models"
        self.work = path / "work"
        """What only an unfinished round needs: its sent replies, checkpoints and held releases."""

    def pin(self, endpoint: str = "") -> Path:
        """Names the cohort that the round uses."""
        return self.path / for_endpoint("cohort.json", endpoint)

    def note_start(self, attempt: int, position: int) -> list[int]:
        """Note the request at which a process takes up the attempt, and return those of all that have."""
        path = self.work / f"starts-{attempt}"
        starts = [*map(int, path.read_bytes().split() if path.exists() else ()), position]
        write_file(path, " ".join(map(str, starts)).encode())
        return starts


class SiteFolder:
    def __init__(self, site_path: Path) -> None:
        self.file: SiteFile = load_site_file(site_path)
        self.study = load_study(self.file.study)
        self.name = self.file.name
        self._base = site_path.absolute().parent / self.file.state / self.name
        self.path = self._base / self.study.name
        self.output = site_path.parent / self.file.output if self.file.output else self.path / "models"
        self.error_log = self.path / "errors.log"
        self.records = FolderRecords(self.path)

    def check_allowed(self) -> None:
        if self.file.studies is not None and self.study.name not in self.file.studies:
            raise PolicyError(
                f"Site {self.name} does not allow study {self.study.name}; add it to `studies`."
            )
        if self.name not in self.study.sites:
            raise InputError(f"Site {self.name} is not among the `sites` of its study file.")

    def create(self) -> None:
        private_folder(self._base)
        self.path.mkdir(mode=0o700, exist_ok=True)
        # Keeps the folder out of a repository that holds the study and site files.
        if not (self._base / ".gitignore").exists():
            write_file(self._base / ".gitignore", b"*\n")

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Be the one process that serves this folder. The system frees the lock if it dies."""
        self.check_allowed()
        self.create()
        try:
            held = FileLock(self.path / "serving.lock").acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"Site {self.name} is already being served from {self.path}. Use that process, or stop it."
            ) from None
        with held:
            yield

    def secret(self) -> bytes:
        text = os.environ.get(SECRET_VARIABLE)
        if text is None:
            path = self.path / "secret"
            with self.records.lock():
                if not path.exists():
                    write_file(path, secrets.token_hex(32).encode(), private=True)
            text = path.read_text(encoding="utf-8").strip()
        if len(text) < MIN_SECRET_LENGTH:
            raise InputError(
                f"Site {self.name}: its secret is shorter than {MIN_SECRET_LENGTH} characters; "
                f"set {SECRET_VARIABLE} to a longer one."
            )
        return hashlib.sha256(text.encode()).digest()

    def round(self, opening: Opening) -> RoundFolder:
        return RoundFolder(self.path / "rounds" / f"{opening.round:06d}-{opening.nonce}")

    def unfinished_rounds(self) -> list[RoundFolder]:
        return [RoundFolder(work.parent) for work in sorted(self.path.glob("rounds/*/work"))]

    def publish(self, opening: Opening) -> None:
        """Put a completed round's models in use, and drop the work of rounds that it has superseded."""
        completed = self.round(opening)
        publish(self.output, read_folder(completed.models), opening.started)
        for other in self.unfinished_rounds():
            if other.number < completed.number:
                shutil.rmtree(other.work, ignore_errors=True)
        shutil.rmtree(completed.work, ignore_errors=True)

    def record_error(self, error: BaseException) -> None:
        """Keep what may not leave the site: the traceback, and the rows or cells at fault."""
        private = error.private if isinstance(error, FedsurvError) else ""
        rotate(self.error_log)
        with self.error_log.open("a", encoding="utf-8") as log:
            print(f"--- {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC", file=log)
            print("".join(traceback.format_exception(error)) + private, file=log)
