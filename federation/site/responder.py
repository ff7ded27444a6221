"""A site's replies in one round: from its cohort, through its gate and its steward's hold."""

import shutil
import time
from collections.abc import Callable

from federation.errors import InputError, ProtocolError
from federation.files import rename, write_file
from federation.protocol.envelopes import Question, content_hash
from federation.protocol.gate import Draft, Gate
from federation.protocol.site import Site
from federation.round import allowed_steps
from federation.site.checkpoint import Checkpoint
from federation.site.cohorts import CohortChoice
from federation.site.folder import SiteFolder, for_endpoint
from federation.site.hold import Hold
from federation.site.notices import Opening

PINNED = (
    "The site's data file is read again only by a new round, and used once enough patients differ "
    "(`min_change`) or the mapping does."
)

AwaitApproval = Callable[[Callable[[], bool]], None]
"""Returns once the function that it is given says that the steward has approved."""


class Responder:
    """Every reply is logged, then kept in the round's folder, and only then sent.

    A kept reply is sent again as it is, so a request never gets two different answers, and a mask never
    covers two different values. After an error the responder's state is unknown, and it must be replaced.
    """

    def __init__(self, folder: SiteFolder, opening: Opening, participants: tuple[str, ...]) -> None:
        self._expected = (opening.round, opening.nonce, participants)
        self._round = folder.round(opening)
        self._name = folder.name
        folder.check_allowed()
        self._choices = {name: CohortChoice(folder, self._round, name) for name in folder.study.endpoints}
        self._gates = {name: _open_gate(folder, name, choice) for name, choice in self._choices.items()}
        self._hold = Hold(folder, self._round) if folder.file.hold else None
        # With other participants every request differs, and so does what they leave in memory.
        company = content_hash(repr(participants).encode())[:16]
        self.checkpoint = Checkpoint(self._round.work / f"checkpoint-{company}", list(self._gates.values()))

    def reply(self, request: bytes, await_approval: AwaitApproval) -> bytes:
        question = self._read(request)
        if kept := self._kept(question):
            self._repeat(question, kept)
            self._gate(question).log_again(question, kept)
            return kept
        draft, seconds = self._draft(question)
        if (hold := self._hold) and not hold.allows(draft):
            release = hold.submit(draft)
            await_approval(lambda: hold.is_approved(release))
        for choice in self._choices.values():
            choice.commit()
        self._gate(question).release(draft)
        write_file(self._round.work / "replies" / question.hash, draft.reply)
        self.checkpoint.add(question.hash, seconds)
        return draft.reply

    def catch_up(self, request: bytes, reply_hash: str | None) -> None:
        """Do in private what a request does to the site's state. The coordinator has the reply already."""
        question = self._read(request)
        kept = self._kept(question)
        if kept is None or reply_hash not in (None, content_hash(kept)):
            raise self._cannot_repeat(question)
        self._repeat(question, kept)

    def finish(self) -> bool:
        """Set the models aside for when the round completes. True if changes to the data were kept back."""
        staging = self._round.work / "models"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        for endpoint, gate in self._gates.items():
            for name, model in gate.models.items():
                model.save(staging / for_endpoint(name, endpoint))
        shutil.rmtree(self._round.models, ignore_errors=True)
        rename(staging, self._round.models)
        return any(choice.unchanged for choice in self._choices.values())

    def _read(self, request: bytes) -> Question:
        question = self._gates[""].read(request)
        envelope = question.envelope
        if (envelope.round, envelope.nonce, envelope.participants) != self._expected:
            raise ProtocolError(f"Site {self._name} received a request of another round.")
        return question

    def _gate(self, question: Question) -> Gate:
        return self._gates[question.envelope.endpoint]

    def _kept(self, question: Question) -> bytes | None:
        path = self._round.work / "replies" / question.hash
        return path.read_bytes() if path.exists() else None

    def _draft(self, question: Question) -> tuple[Draft, float]:
        started = time.monotonic()
        self.checkpoint.in_step = True
        try:
            return self._gate(question).draft(question), time.monotonic() - started
        except InputError as error:
            if not any(choice.committed or choice.unchanged for choice in self._choices.values()):
                raise
            raise InputError(f"{error} {PINNED}", private=error.private) from error

    def _repeat(self, question: Question, kept: bytes) -> None:
        if question.hash in self.checkpoint.done or question.step.reusable:
            return
        draft, seconds = self._draft(question)
        if draft.reply != kept:
            raise self._cannot_repeat(question)
        self.checkpoint.add(question.hash, seconds)

    def _cannot_repeat(self, question: Question) -> ProtocolError:
        return ProtocolError(
            f"Site {self._name} cannot repeat its earlier reply to {question.step.name}: its private folder, "
            "secret or policy has changed since. Start a new round with `fedsurv run`."
        )


def _open_gate(folder: SiteFolder, endpoint: str, choice: CohortChoice) -> Gate:
    file, study = folder.file, folder.study
    site = Site(
        file.name,
        study,
        choice.snapshot.cohort,
        choice.snapshot.inputs,
        policy=file.policy,
        secret=folder.secret(),
        confirmed=frozenset(file.confirmed),
        withholds_events=not choice.counted,
        endpoint=endpoint,
        records=folder.records,
    )
    return Gate(site, allowed_steps(tuple(study.analyses) if file.analyses is None else file.analyses))
