"""The one door out of a site: allowed step, disclosure policy, masking and audit log."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version

from federation.errors import PolicyError, ProtocolError
from federation.protocol.envelopes import Reply, Request, as_body, content_hash
from federation.protocol.messages import Message, UInt8s, decode, encode
from federation.protocol.records import AuditEntry
from federation.protocol.secure_sum import mask, share_key
from federation.protocol.site import Site
from federation.protocol.steps import Model, Release, Step

COORDINATOR = "The coordinator"
VERSION = version("fedsurv")


@dataclass(frozen=True)
class Question:
    """A request that has been validated."""

    envelope: Request
    hash: str
    step: Step
    message: Message


class _Contents(Message):
    """A reply's body, as the site stores it."""

    body: UInt8s
    smallest_cell: int | None
    epsilon: float


@dataclass(frozen=True)
class Draft:
    """A reply that the policy allows, and that has neither been logged nor left the site."""

    question: Question
    reply: bytes
    contents: _Contents
    message: Message | None
    """What the reply says, before any masking. None when it repeats a stored release."""


class Gate:
    def __init__(self, site: Site, steps: Iterable[Step]) -> None:
        self.site = site
        self.steps = {step.name: step for step in (share_key, *steps)}
        self.records = site.records
        self.models: dict[str, Model] = {}

    def read(self, data: bytes) -> Question:
        envelope = decode(Request, data, COORDINATOR)
        if envelope.study_digest != self.site.study.digest:
            raise ProtocolError(
                f"Site {self.site.name} has another study dictionary than the coordinator; "
                "give both the same study.yaml."
            )
        step = self.steps.get(envelope.step)
        if step is None:
            raise PolicyError(
                f"Site {self.site.name} does not allow the step {envelope.step!r}; "
                "add its analysis to `analyses` at that site."
            )
        message = decode(step.request, envelope.body.tobytes(), COORDINATOR)
        return Question(envelope, content_hash(data), step, message)

    def answer(self, question: Question) -> bytes:
        return self.release(self.draft(question))

    def draft(self, question: Question) -> Draft:
        """Run the step, which also brings `site.memory` and `models` up to date."""
        site, step = self.site, question.step
        if stored := self._stored(question):
            contents, message = decode(_Contents, stored, f"Site {site.name}"), None
        else:
            release = step.run(site, question.message)
            self._enforce_min_cell(step, release)
            self.models.update(release.models)
            message = release.message
            sent = mask(site, message, question.envelope.peers, question.hash) if step.summed else message
            contents = _Contents(
                body=as_body(sent), smallest_cell=release.smallest_cell, epsilon=release.epsilon
            )
        reply = encode(Reply(site=site.name, request_hash=question.hash, body=contents.body))
        return Draft(question, reply, contents, message)

    def release(self, draft: Draft) -> bytes:
        """Charge the budget and log the reply. The log comes first, so a crash can only overstate."""
        question, contents = draft.question, draft.contents
        with self.records.lock():
            stored = self._stored(question)
            reused = stored is not None and stored == encode(contents)
            epsilon = 0.0 if reused else contents.epsilon
            self._enforce_budget(question.step, epsilon)
            self._log(
                question, draft.reply, smallest_cell=contents.smallest_cell, epsilon=epsilon, reused=reused
            )
            if question.step.reusable and not reused:
                self.records.store(self._release_key(question), encode(contents))
        return draft.reply

    def log_again(self, question: Question, reply: bytes) -> None:
        """Log a reply that was released before and is sent once more, because it was lost on the way."""
        self._log(question, reply, smallest_cell=None, epsilon=0.0, reused=True)

    def _log(
        self, question: Question, reply: bytes, *, smallest_cell: int | None, epsilon: float, reused: bool
    ) -> None:
        entry = AuditEntry(
            time=datetime.now(UTC),
            study=self.site.study.name,
            round=question.envelope.round,
            step=question.step.name,
            size=len(reply),
            hash=content_hash(reply),
            policy=self.site.policy,
            smallest_cell=smallest_cell,
            epsilon=epsilon,
            masked=question.step.summed,
            reused=reused,
        )
        self.records.log(entry)

    def _stored(self, question: Question) -> bytes | None:
        return self.records.recall(self._release_key(question)) if question.step.reusable else None

    def _release_key(self, question: Question) -> str:
        site = self.site
        body = content_hash(question.envelope.body.tobytes())
        return site.key(
            question.step.name, body, site.cohort.fingerprint, site.policy.model_dump_json(), VERSION
        ).hex()

    def _enforce_min_cell(self, step: Step, release: Release) -> None:
        name, policy = self.site.name, self.site.policy
        if release.smallest_cell is not None and policy.is_small(release.smallest_cell):
            raise PolicyError(
                f"Site {name} withheld {step.name}: a figure rests on fewer than {policy.min_cell} patients."
            )

    def _enforce_budget(self, step: Step, epsilon: float) -> None:
        if epsilon > 0 and epsilon > self.site.epsilon_allowed() + 1e-9:
            raise PolicyError(
                f"Site {self.site.name} withheld {step.name}: epsilon {epsilon:g} is past its `max_epsilon` "
                "or what is left of its `epsilon_budget`."
            )
