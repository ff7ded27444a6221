"""The one door out of a site: allowed step, disclosure policy, masking and audit log."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from federation.errors import PolicyError, ProtocolError
from federation.protocol.envelopes import Reply, Request, as_body, content_hash
from federation.protocol.messages import Message, UInt8s, decode, encode
from federation.protocol.records import AuditEntry
from federation.protocol.secure_sum import mask, share_key
from federation.protocol.site import Site
from federation.protocol.steps import Model, Release, Step

COORDINATOR = "The coordinator"


@dataclass(frozen=True)
class Question:
    """A request that has been validated."""

    envelope: Request
    hash: str
    step: Step
    message: Message


class _Draft(Message):
    """A reply's body, as the site stores it."""

    body: UInt8s
    smallest_cell: int | None
    epsilon: float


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
            raise PolicyError(f"Site {self.site.name} does not allow the step {envelope.step!r}.")
        message = decode(step.request, envelope.body.tobytes(), COORDINATOR)
        return Question(envelope, content_hash(data), step, message)

    def answer(self, question: Question) -> bytes:
        site, step = self.site, question.step
        key = self._release_key(question) if step.reusable else None
        stored = self.records.recall(key) if key else None
        draft = decode(_Draft, stored, f"Site {site.name}") if stored else self._draft(question)
        reply = encode(Reply(site=site.name, request_hash=question.hash, body=draft.body))
        self.records.log(
            AuditEntry(
                time=datetime.now(UTC),
                study=site.study.name,
                round=question.envelope.round,
                step=step.name,
                size=len(reply),
                hash=content_hash(reply),
                policy=site.policy,
                smallest_cell=draft.smallest_cell,
                epsilon=0.0 if stored else draft.epsilon,
                masked=step.summed,
                reused=bool(stored),
            )
        )
        if key and not stored:
            self.records.store(key, encode(draft))
        return reply

    def _draft(self, question: Question) -> _Draft:
        release = question.step.run(self.site, question.message)
        self._enforce_policy(question.step, release)
        self.models.update(release.models)
        message = release.message
        if question.step.summed:
            message = mask(self.site, message, question.envelope.peers, question.hash)
        return _Draft(body=as_body(message), smallest_cell=release.smallest_cell, epsilon=release.epsilon)

    def _release_key(self, question: Question) -> str:
        site = self.site
        body = content_hash(question.envelope.body.tobytes())
        return site.key(
            question.step.name, body, site.cohort.fingerprint, site.policy.model_dump_json()
        ).hex()

    def _enforce_policy(self, step: Step, release: Release) -> None:
        name, policy = self.site.name, self.site.policy
        if release.smallest_cell is not None and policy.is_small(release.smallest_cell):
            raise PolicyError(
                f"Site {name} withheld {step.name}: a figure rests on fewer than {policy.min_cell} patients."
            )
        if release.epsilon > 0 and release.epsilon > self.site.epsilon_allowed() + 1e-9:
            raise PolicyError(
                f"Site {name} withheld {step.name}: epsilon {release.epsilon:g} is past its `max_epsilon` "
                "or what is left of its `epsilon_budget`."
            )
