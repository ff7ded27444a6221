"""A site's audit log and stored releases, on disk."""

import os
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from federation.errors import InputError
from federation.files import write_file
from federation.protocol.records import AuditEntry, Records


class FolderRecords(Records):
    """Shared by every round of one study at one site, in any number of processes."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.path = folder / "audit.jsonl"
        self._folder = folder
        self._lock = FileLock(folder / "lock")
        self._read_bytes = 0

    def lock(self) -> AbstractContextManager[object]:
        return self._lock

    def entries(self) -> list[AuditEntry]:
        if not self.path.exists():
            return self._entries
        with self.path.open("rb") as log:
            log.seek(self._read_bytes)
            # A line with no end is being written, or was cut short by a crash before its reply could leave.
            for line in (line for line in log if line.endswith(b"\n")):
                try:
                    self._entries.append(AuditEntry.model_validate_json(line))
                except ValidationError:
                    raise InputError(
                        f"Line {len(self._entries) + 1} of the site's audit log is damaged or of a newer "
                        "format. The log is also the privacy ledger, so restore it from a backup."
                    ) from None
                self._read_bytes += len(line)
        return self._entries

    def log(self, entry: AuditEntry) -> None:
        with self._lock, self.path.open("ab") as log:
            self.entries()
            log.truncate(self._read_bytes)
            log.write(entry.model_dump_json().encode() + b"\n")
            log.flush()
            os.fsync(log.fileno())

    def recall(self, key: str) -> bytes | None:
        path = self._folder / "releases" / key
        return path.read_bytes() if path.exists() else None

    def store(self, key: str, release: bytes) -> None:
        write_file(self._folder / "releases" / key, release)
