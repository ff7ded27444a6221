"""What a site remembers of its releases: an audit log, and the replies that it can send again."""

from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from federation.study.policy import Policy


class AuditEntry(BaseModel):
    format: Literal[1, 2] = 2
    time: datetime
    study: str
    round: int
    endpoint: str = ""
    step: str
    kind: str = ""
    """A noisy sum, an exact sum or a statement. Format 1 does not say."""
    size: int
    hash: str
    policy: Policy
    smallest_cell: int | None
    masked: bool
    reused: bool


class Records:
    """Held in memory, for the length of one round."""

    def __init__(self) -> None:
        self._entries: list[AuditEntry] = []
        self._releases: dict[str, bytes] = {}

    def lock(self) -> AbstractContextManager[object]:
        """Held from reading a record to writing it, since two rounds may overlap."""
        return nullcontext()

    def entries(self) -> list[AuditEntry]:
        return self._entries

    def log(self, entry: AuditEntry) -> None:
        self._entries.append(entry)

    def recall(self, key: str) -> bytes | None:
        return self._releases.get(key)

    def store(self, key: str, release: bytes) -> None:
        self._releases[key] = release
