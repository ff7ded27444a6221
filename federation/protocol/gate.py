"""The one door out of a site. It checks that the step is allowed, protects its release, and logs it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from federation.errors import PolicyError, ProtocolError
from federation.protocol.envelopes import Question, Reply, Request, as_body, content_hash
from federation.protocol.exact_sums import protect_exact_sum
from federation.protocol.messages import Message, UInt8s, decode, encode
from federation.protocol.noisy_sums import protect_noisy_sum
from federation.protocol.records import AuditEntry
from federation.protocol.releases import ExactSum, Model, NoisySum, Statement
from federation.protocol.site import Site
from federation.protocol.statements import protect_statement
from federation.protocol.steps import Kind, Step

COORDINATOR = "The coordinator"
VERSION = version("fedsurv")


class _Contents(Message):
    """A reply's body, as the site stores it."""

    body: UInt8s
    smallest_cell: int | None = None


@dataclass(frozen=True)
class Draft:
    """A reply that the policy allows, and that has neither been logged nor left the site."""

    question: Question
    reply: bytes
    contents: _Contents
    preview: dict[str, Any] | None
    """The reply's figures, before any masking. None when it repeats a stored release."""

    @property
    def kind(self) -> Kind:
        return self.question.step.kind


class Gate:
    def __init__(self, site: Site, steps: Iterable[Step]) -> None:
        self.site = site
        self.steps = {step.name: step for step in steps}
        self.records = site.records
        self.models: dict[str, Model] = {}
        budgets = {step.budget.name: step.budget.weight for step in self.steps.values() if step.budget}
        site.memory["budgets"] = round(sum(budgets.values()) * len(site.study.endpoints), 1)

    def read(self, data: bytes) -> Question:
        envelope = decode(Request, data, COORDINATOR)
        if envelope.study_digest != self.site.study.digest:
            raise ProtocolError(
                f"Site {self.site.name} has another study dictionary than the coordinator; "
                "give both the same study.yaml."
            )
        if envelope.endpoint not in self.site.study.endpoints:
            raise ProtocolError(f"Site {self.site.name} was asked about an endpoint that the study lacks.")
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
        self._check_allowed(question)
        if stored := self._stored(question):
            contents, preview = decode(_Contents, stored, f"Site {self.site.name}"), None
        else:
            contents, preview = self._protect(question, question.step.run(self.site, question.message))
        reply = encode(Reply(site=self.site.name, request_hash=question.hash, body=contents.body))
        return Draft(question, reply, contents, preview)

    def release(self, draft: Draft) -> bytes:
        """Log the reply. The log comes first, so a crash can only overstate what left."""
        question, contents = draft.question, draft.contents
        with self.records.lock():
            reused = self._stored(question) == encode(contents) if question.step.reusable else False
            self._log(question, draft.reply, contents.smallest_cell, reused=reused)
            if question.step.reusable and not reused:
                self.records.store(self._release_key(question), encode(contents))
        return draft.reply

    def log_again(self, question: Question, reply: bytes) -> None:
        """Log a reply that was released before and is sent once more, because it was lost on the way."""
        self._log(question, reply, None, reused=True)

    def _check_allowed(self, question: Question) -> None:
        site, step, peers = self.site, question.step, question.envelope.peers
        if step.needs and not getattr(site.policy, step.needs):
            raise PolicyError(
                f"Site {site.name} does not allow {step.name}, which shows more of its patients than the "
                f"default method does. Use the default, or set `{step.needs}: true` in that site's policy."
            )
        if step.summed:
            own, event = peers.get(site.name), site.cohort.event
            known = peers.keys() <= site.members.sites.keys()
            if own is None or not known or own.patients > len(event) or own.events > event.sum():
                raise ProtocolError(f"Site {site.name} was asked for a sum that misstates who is in it.")

    def _protect(self, question: Question, release: object) -> tuple[_Contents, dict[str, Any]]:
        site, step = self.site, question.step
        if not step.reusable:
            # Noise is drawn from all that the analysis has asked, so it never covers two different values.
            asked = site.memory.setdefault(("asked", step.analysis), {})
            asked[question.hash] = step.name + content_hash(question.envelope.body.tobytes())
        match release:
            case NoisySum():
                noisy, values = protect_noisy_sum(site, question, release)
                return _Contents(body=as_body(noisy)), {"sums with noise": values}
            case ExactSum():
                exact, figures = protect_exact_sum(site, question, release)
                return _Contents(body=as_body(exact)), figures
            case Statement():
                message, smallest = protect_statement(site, step.name, release)
                self.models.update(release.models)
                return _Contents(body=as_body(message), smallest_cell=smallest), message.model_dump()
        raise TypeError(f"{step.name} returned no release.")

    def _log(self, question: Question, reply: bytes, smallest_cell: int | None, *, reused: bool) -> None:
        entry = AuditEntry(
            time=datetime.now(UTC),
            study=self.site.study.name,
            round=question.envelope.round,
            endpoint=self.site.endpoint,
            step=question.step.name,
            kind=question.step.kind,
            size=len(reply),
            hash=content_hash(reply),
            policy=self.site.policy,
            smallest_cell=smallest_cell,
            masked=question.masked,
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
