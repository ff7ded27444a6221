"""Releases that wait for the steward's approval."""

import json
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from federation.files import write_file
from federation.protocol.envelopes import content_hash
from federation.protocol.gate import Draft
from federation.site.folder import RoundFolder, SiteFolder


class HeldRelease(BaseModel):
    format: Literal[1] = 1
    id: str
    round: int
    step: str
    explanation: str
    size: int
    smallest_cell: int | None
    kind: str = ""
    masked: bool
    contents: dict[str, Any]
    """Every figure in the release, before any masking."""


class Hold:
    """An approval covers exactly what was previewed, in this round and later ones.

    A masked step is the exception. A fit repeats it dozens of times, and the coordinator sees only totals,
    so approving its first reply approves the step for the rest of the round.
    """

    def __init__(self, site: SiteFolder, round: RoundFolder) -> None:
        self._approved = site.path / "approved"
        self._round = round
        self.path = round.work / "held.json"
        self._blanket = round.work / "approved"

    def allows(self, draft: Draft) -> bool:
        return not draft.preview or self.is_approved(self._identify(draft))

    def submit(self, draft: Draft) -> str:
        """Put the draft before the steward, and return its id."""
        step = draft.question.step
        held = HeldRelease(
            id=self._identify(draft),
            round=draft.question.envelope.round,
            step=step.name,
            explanation=" ".join((step.run.__doc__ or "").split()),
            size=len(draft.reply),
            smallest_cell=draft.contents.smallest_cell,
            kind=draft.kind,
            masked=draft.question.masked,
            contents=json.loads(json.dumps(draft.preview, default=np.ndarray.tolist)),
        )
        write_file(self.path, held.model_dump_json().encode())
        return held.id

    def is_approved(self, release: str) -> bool:
        return self._blanket.exists() or (self._approved / release).exists()

    def waiting(self) -> HeldRelease | None:
        """The release that this round waits for."""
        if not self.path.exists():
            return None
        held = HeldRelease.model_validate_json(self.path.read_bytes())
        return None if self.is_approved(held.id) else held

    def approve(self, held: HeldRelease, *, rest_of_round: bool) -> None:
        write_file(self._approved / held.id, f"round {held.round} {held.step}\n".encode())
        if rest_of_round:
            self._blanket.touch()

    def _identify(self, draft: Draft) -> str:
        step = draft.question.step
        subject = self._round.path.name.encode() if draft.question.masked else draft.contents.body.tobytes()
        return content_hash(step.name.encode() + subject)[:16]
