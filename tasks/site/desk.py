"""A site's work on the requests of one attempt."""

import shutil
import time

from federation.errors import InputError, ProtocolError
from federation.files import write_file
from federation.protocol.envelopes import content_hash
from federation.protocol.gate import Draft, Gate, Question
from federation.protocol.messages import Nothing
from federation.protocol.site import Site
from federation.protocol.steps import Stage, Step
from federation.round import allowed_steps
from federation.site.checkpoint import Checkpoint
from federation.site.cohorts import CohortChoice
from federation.site.folder import SiteFolder
from federation.site.hold import Hold
from federation.site.notices import Call, Delivery, Opening, Receipt
from tasks.exchange import Exchange, Keys
from tasks.site.inbox import AttemptOver, Inbox

PINNED = (
    "The site's data file is read again only by a new round, and used once enough patients differ "
    "(`min_change`) or the mapping does."
)


def _belongs(step: Step, analysis: str, stage: Stage) -> bool:
    return (step.analysis, step.stage) == (analysis, stage)


class Desk:
    """Every reply is logged, then kept in the round's folder, and only then sent.

    A kept reply is sent again as it is, so a request never gets two different answers, and a mask never
    covers two different values.
    """

    def __init__(
        self, folder: SiteFolder, exchange: Exchange, keys: Keys, opening: Opening, call: Call, inbox: Inbox
    ) -> None:
        self._exchange, self._keys, self._inbox = exchange, keys, inbox
        self._expected = (opening.round, opening.nonce, call.participants)
        self._round = folder.round(opening)
        self._name = folder.name
        file, study = folder.file, folder.study
        folder.check_allowed()
        self._choice = CohortChoice(folder, self._round)
        site = Site(
            file.name,
            study,
            self._choice.snapshot.cohort,
            self._choice.snapshot.inputs,
            policy=file.policy,
            secret=folder.secret(),
            confirmed=frozenset(file.confirmed),
            withholds_events=not self._choice.counted,
            records=folder.records,
        )
        allowed = tuple(study.analyses) if file.analyses is None else file.analyses
        self._gate = Gate(site, allowed_steps(allowed))
        self._hold = Hold(folder, self._round) if file.hold else None
        # With other participants every request differs, and so does what they leave in memory.
        company = content_hash(repr(call.participants).encode())[:16]
        self._checkpoint = Checkpoint(self._round.work / f"checkpoint-{company}", self._gate)
        self._pending: tuple[Delivery, Question] | None = None
        self._interrupted = False

    @property
    def next_step(self) -> Step | None:
        return self._pending[1].step if self._pending else None

    def work(self, analysis: str, stage: Stage) -> None:
        """Answer requests for as long as they belong to this stage of this analysis: a fit asks dozens."""
        try:
            self._pending = self._pending or self._next_question()
            while self._pending and _belongs(self._pending[1].step, analysis, stage):
                self._handle(*self._pending)
                self._pending = None
                self._pending = self._next_question()
        except AttemptOver:
            # A held request has already changed the memory, so a checkpoint now would be ahead of itself.
            if not self._pending:
                self._checkpoint.save()
            self._pending, self._interrupted = None, True
        except InputError as error:
            if not (self._round.pin.exists() or self._choice.unchanged):
                raise
            raise InputError(f"{error} {PINNED}", private=error.private) from error

    def finish(self) -> None:
        """Set the models aside for when the round completes, and say so."""
        if self._interrupted:
            return
        staging = self._round.work / "models"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        for name, model in self._gate.models.items():
            model.save(staging / name)
        shutil.rmtree(self._round.models, ignore_errors=True)
        staging.rename(self._round.models)
        self._exchange.post(self._keys.receipt(self._name), Receipt(unchanged_cohort=self._choice.unchanged))

    def _next_question(self) -> tuple[Delivery, Question] | None:
        """The next request that needs any work, or None after the last."""
        while (delivery := self._inbox.take()).request_hash is not None:
            if delivery.reply_hash and delivery.request_hash in self._checkpoint.done:
                continue
            question = self._gate.read(self._inbox.request(delivery))
            envelope = question.envelope
            if (envelope.round, envelope.nonce, envelope.participants) != self._expected:
                raise ProtocolError(f"Site {self._name} received a request of another round.")
            if not (delivery.reply_hash and question.step.reusable):
                return delivery, question
        return None

    def _handle(self, delivery: Delivery, question: Question) -> None:
        path = self._round.work / "replies" / question.hash
        kept = path.read_bytes() if path.exists() else None
        if delivery.reply_hash and (kept is None or content_hash(kept) != delivery.reply_hash):
            raise self._cannot_repeat(question)

        if kept is not None and (question.hash in self._checkpoint.done or question.step.reusable):
            reply, seconds = kept, 0.0
        else:
            started = time.monotonic()
            draft = self._gate.draft(question)
            reply, seconds = draft.reply, time.monotonic() - started
            if kept is None:
                self._release(draft)
                write_file(path, reply)
            elif kept != reply:
                raise self._cannot_repeat(question)

        if not delivery.reply_hash:
            if kept is not None:
                self._gate.log_again(question, kept)
            self._exchange.put(self._keys.reply(self._name, question.hash), reply)
        self._checkpoint.add(question.hash, seconds)

    def _cannot_repeat(self, question: Question) -> ProtocolError:
        return ProtocolError(
            f"Site {self._name} cannot repeat its earlier reply to {question.step.name}: its private folder, "
            "secret or policy has changed since. Start a new round with `fedsurv run`."
        )

    def _release(self, draft: Draft) -> None:
        if (hold := self._hold) and not hold.allows(draft):
            release = hold.submit(draft)
            self._exchange.post(self._keys.held(self._name, draft.question.hash), Nothing())
            self._inbox.wait_for(lambda: hold.is_approved(release))
        self._choice.commit()
        self._gate.release(draft)
