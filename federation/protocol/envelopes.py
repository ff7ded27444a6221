"""The wrapping that ties a message to its study, round and request."""

import hashlib
from dataclasses import dataclass

import numpy as np

from federation.protocol.members import Peer
from federation.protocol.messages import Message, UInt8s, encode
from federation.protocol.steps import Step


class Request(Message):
    study_digest: str
    round: int
    nonce: str
    """Drawn once per round, so that no two rounds share a request, even in different stores."""
    participants: tuple[str, ...]
    sequence: int
    """Rises with every request that a site is sent in this round."""
    endpoint: str = ""
    """One of the study's secondary endpoints, or else the primary one."""
    step: str
    peers: dict[str, Peer]
    """The sites in the sum, if the step is one."""
    body: UInt8s


class Reply(Message):
    site: str
    request_hash: str
    body: UInt8s


@dataclass(frozen=True)
class Question:
    """A request that has been validated."""

    envelope: Request
    hash: str
    step: Step
    message: Message

    @property
    def masked(self) -> bool:
        """A sum over one site is that site's own figures."""
        return self.step.summed and len(self.envelope.peers) > 1


def as_body(message: Message) -> np.ndarray:
    return np.frombuffer(encode(message), dtype=np.uint8)


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
