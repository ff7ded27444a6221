"""A round's requests and replies, byte for byte as the store holds them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from federation.protocol.envelopes import Request, content_hash
from federation.protocol.exact_sums import add_exact_sums
from federation.protocol.memory import MemoryTransport
from federation.protocol.messages import Message, decode
from federation.protocol.noisy_sums import add_noisy_sums
from federation.protocol.sites import EncodedRequest
from federation.protocol.steps import Step


@dataclass(frozen=True)
class Exchange:
    """One request, and all that the coordinator can read from its replies."""

    step: Step
    request: Message
    sites: tuple[str, ...]
    seen: Any
    """A total, or each site's statement."""

    @classmethod
    def read(cls, steps: Iterable[Step], request: bytes, replies: Mapping[str, bytes]) -> "Exchange":
        envelope = decode(Request, request, "The coordinator")
        step = next(step for step in steps if step.name == envelope.step)
        encoded = EncodedRequest(step, envelope.sequence, tuple(replies), request, content_hash(request))
        seen: Any = {site: encoded.open(site, reply) for site, reply in replies.items()}
        if step.kind == "noisy sum":
            seen = add_noisy_sums(step.name, seen)
        elif step.kind == "exact sum":
            seen = add_exact_sums(step.name, encoded.hash, seen)
        return cls(
            step, decode(step.request, envelope.body.tobytes(), "The coordinator"), tuple(replies), seen
        )


class RecordingTransport(MemoryTransport):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.transcript: list[Exchange] = []

    def deliver(self, encoded: EncodedRequest) -> dict[str, bytes]:
        replies = super().deliver(encoded)
        self.transcript.append(Exchange.read([encoded.step], encoded.data, replies))
        return replies
