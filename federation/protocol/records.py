"""What a site remembers of its releases: an audit log, and the replies that it can send again."""

from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from federation.study.policy import Policy


class AuditEntry(BaseModel):
    format: Literal[1] = 1
    time: datetime
    study: str
    round: int
    step: str
    size: int
    hash: str
    policy: Policy
    smallest_cell: int | None
    epsilon: float
    """Spent by this release. Sending a stored release again spends nothing."""
    masked: bool
    reused: bool


class Records:
    """Held in memory, for the length of one round."""

    def __init__(self) -> None:
        self._entries: list[AuditEntry] = []
        self._releases: dict[str, bytes] = {}

    def lock(self) -> AbstractContextManager[object]:
        """Held from reading the ledger to writing it, so that two rounds cannot spend the same budget."""
        return nullcontext()

    def entries(self) -> list[AuditEntry]:
        return self._entries

    def log(self, entry: AuditEntry) -> None:
        self._entries.append(entry)

    def recall(self, key: str) -> bytes | None:
        return self._releases.get(key)

    def store(self, key: str, release: bytes) -> None:
        self._releases[key] = release
