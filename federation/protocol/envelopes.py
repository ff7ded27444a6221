"""The wrapping that ties a message to its study, round and request."""

import hashlib

import numpy as np

from federation.protocol.messages import Message, UInt8s, encode


class Request(Message):
    study_digest: str
    round: int
    nonce: str
    """Drawn once per round, so that no two rounds share a request, even in different stores."""
    participants: tuple[str, ...]
    sequence: int
    """Counts the requests made of these participants in this round."""
    step: str
    peers: dict[str, str]
    """For a summed step, the public key of each site in the sum."""
    body: UInt8s


class Reply(Message):
    site: str
    request_hash: str
    body: UInt8s


def as_body(message: Message) -> np.ndarray:
    return np.frombuffer(encode(message), dtype=np.uint8)


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
