"""The coordinator's handle on the sites of a round."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Protocol, Self

from federation.errors import ProtocolError
from federation.protocol.envelopes import Reply, Request, as_body, content_hash
from federation.protocol.messages import M, Message, Nothing, decode, encode
from federation.protocol.secure_sum import Masked, share_key, unmask
from federation.protocol.steps import Q, R, Step
from federation.study.dictionary import Study


@dataclass(frozen=True)
class EncodedRequest:
    """One encoded request, stored once however many sites it is for."""

    step: Step
    sequence: int
    recipients: tuple[str, ...]
    data: bytes
    hash: str


class Transport(Protocol):
    def deliver(self, encoded: EncodedRequest) -> Mapping[str, bytes]:
        """Each recipient's encoded reply. Raises if any site fails: no method goes on without one."""


@dataclass
class Traffic:
    """What one site sent for one step."""

    messages: int = 0
    bytes: int = 0
    masked: bool = False


class Sites:
    """A method is a deterministic function of this handle, so running it again resumes it."""

    def __init__(
        self, study: Study, transport: Transport, names: Iterable[str], round: int, nonce: str
    ) -> None:
        self.study = study
        self.participants = self.names = tuple(sorted(names))
        self.round = round
        self.traffic: dict[str, dict[str, Traffic]] = {name: defaultdict(Traffic) for name in self.names}
        self._transport = transport
        self._nonce = nonce
        self._keys: dict[str, str] = {}
        self._asked = dict.fromkeys(self.names, 0)

    @property
    def round_trips(self) -> int:
        return max(self._asked.values())

    def at(self, site: str) -> Self:
        """This handle for one site. Each site's can be used in a thread of its own."""
        narrowed = copy(self)
        narrowed.names = (site,)
        return narrowed

    def ask(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> dict[str, R]:
        """Put one request to every site, or to `only` some."""
        return self._exchange(step, step.reply, self._chosen(only), request, {})

    def total(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> R:
        """The sum of the sites' replies to a summed step. No single site's reply can be read."""
        if not self._keys:
            self._keys = {name: reply.key for name, reply in self.ask(share_key, Nothing()).items()}
        names = self._chosen(only)
        peers = {name: self._keys[name] for name in names}
        return unmask(step.reply, self._exchange(step, Masked, names, request, peers))

    def _chosen(self, only: Iterable[str] | None) -> tuple[str, ...]:
        return self.names if only is None else tuple(sorted(set(only) & set(self.names)))

    def _exchange(
        self, step: Step, kind: type[M], names: tuple[str, ...], request: Message, peers: dict[str, str]
    ) -> dict[str, M]:
        if not names:
            return {}
        sequence = 1 + max(self._asked[name] for name in names)
        self._asked.update(dict.fromkeys(names, sequence))
        envelope = Request(
            study_digest=self.study.digest,
            round=self.round,
            nonce=self._nonce,
            participants=self.participants,
            sequence=sequence,
            step=step.name,
            peers=peers,
            body=as_body(request),
        )
        data = encode(envelope)
        encoded = EncodedRequest(step, sequence, names, data, content_hash(data))
        replies = self._transport.deliver(encoded)
        return {name: self._open(kind, name, replies[name], encoded) for name in names}

    def _open(self, kind: type[M], name: str, data: bytes, encoded: EncodedRequest) -> M:
        reply = decode(Reply, data, f"Site {name}")
        if (reply.site, reply.request_hash) != (name, encoded.hash):
            raise ProtocolError(f"Site {name} answered another request than {encoded.step.name}.")
        traffic = self.traffic[name][encoded.step.name]
        traffic.messages += 1
        traffic.bytes += len(data)
        traffic.masked = encoded.step.summed
        return decode(kind, reply.body.tobytes(), f"Site {name}")
