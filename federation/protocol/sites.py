"""The coordinator's handle on the sites of a round."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol, Self, cast, overload

from federation.errors import ProtocolError
from federation.protocol.envelopes import Reply, Request, as_body, content_hash
from federation.protocol.exact_sums import MaskedExactSum, add_exact_sums
from federation.protocol.members import Members, Peer, Size
from federation.protocol.messages import Message, decode, encode
from federation.protocol.noisy_sums import MaskedNoisySum, add_noisy_sums
from federation.protocol.releases import ExactSum, ExactTotal, NoisySum, NoisyTotal, R, Statement
from federation.protocol.steps import Q, Step, T
from federation.study.dictionary import Study


@dataclass(frozen=True)
class EncodedRequest:
    """One request, stored once however many sites it is for."""

    step: Step
    sequence: int
    recipients: tuple[str, ...]
    data: bytes
    hash: str

    def open(self, site: str, data: bytes) -> Any:
        """A site's validated reply. Raises a ProtocolError if it is damaged, or answers something else."""
        reply = decode(Reply, data, f"Site {site}")
        if (reply.site, reply.request_hash) != (site, self.hash):
            raise ProtocolError(f"Site {site} answered another request than {self.step.name}.")
        kinds = {"noisy sum": MaskedNoisySum, "exact sum": MaskedExactSum, "statement": self.step.says}
        return decode(kinds[self.step.kind], reply.body.tobytes(), f"Site {site}")


class Transport(Protocol):
    def deliver(self, encoded: EncodedRequest) -> Mapping[str, bytes]:
        """Each recipient's encoded reply. Raises if any site fails: no method goes on without one."""


@dataclass
class Traffic:
    """What one site sent for one step."""

    messages: int = 0
    bytes: int = 0
    masked: bool = False
    kind: str = ""


class Sites:
    """A method is a deterministic function of this handle, so running it again resumes it."""

    members: Members
    peers: dict[str, Peer]
    features: dict[str, tuple[str, ...]]
    competing: bool
    delayed_entry: bool
    """All five are set by `agree_on_sites`."""

    def __init__(
        self, study: Study, transport: Transport, names: Iterable[str], round: int, nonce: str
    ) -> None:
        self.study = study
        self.participants = self.names = tuple(sorted(names))
        self.round = round
        self.endpoint = ""
        self.traffic: dict[str, dict[str, Traffic]] = {name: defaultdict(Traffic) for name in self.names}
        self._transport = transport
        self._nonce = nonce
        self._asked = dict.fromkeys(self.names, 0)
        self._results: dict[Callable[..., object], object] = {}

    @property
    def round_trips(self) -> int:
        return max(self._asked.values())

    @property
    def size(self) -> Size:
        """The study has at least so many patients and events. It is exact unless a site withholds a count."""
        return Size.total(self.peers)

    def at(self, site: str) -> Self:
        """This handle for one site. Each site's can be used in a thread of its own."""
        narrowed = copy(self)
        narrowed.names = (site,)
        return narrowed

    def for_endpoint(self, endpoint: str) -> Self:
        """This handle for another of the study's endpoints, which begins with `align_schema` again."""
        if endpoint == self.endpoint:
            return self
        other = copy(self)
        other.endpoint, other._results = endpoint, {}
        other.traffic = {name: defaultdict(Traffic) for name in self.names}
        return other

    def once(self, find: Callable[["Sites"], T]) -> T:
        """`find(sites)`, asked only the first time in a round, for releases that analyses share."""
        if find not in self._results:
            self._results[find] = find(self)
        return cast(T, self._results[find])

    def ask(self, step: Step[Q, Statement[R]], request: Q, only: Iterable[str] | None = None) -> dict[str, R]:
        """Each site's own statement, or `only` some sites'."""
        names = self._chosen(only)
        return self._exchange(self._encode(step, names, request)) if names else {}

    @overload
    def total(self, step: Step[Q, NoisySum], request: Q, only: Iterable[str] | None = None) -> NoisyTotal: ...
    @overload
    def total(self, step: Step[Q, ExactSum], request: Q, only: Iterable[str] | None = None) -> ExactTotal: ...
    def total(self, step: Step, request: Message, only: Iterable[str] | None = None) -> Any:
        """The sum over every site, or `only` some. No single site's share of it can be read."""
        encoded = self._encode(step, self._chosen(only), request)
        replies = self._exchange(encoded)
        if step.kind == "noisy sum":
            return add_noisy_sums(step.name, replies)
        return add_exact_sums(step.name, encoded.hash, replies)

    def _chosen(self, only: Iterable[str] | None) -> tuple[str, ...]:
        return self.names if only is None else tuple(sorted(set(only) & set(self.names)))

    def _encode(self, step: Step, names: tuple[str, ...], request: Message) -> EncodedRequest:
        sequence = 1 + max(self._asked[name] for name in names)
        self._asked.update(dict.fromkeys(names, sequence))
        envelope = Request(
            study_digest=self.study.digest,
            round=self.round,
            nonce=self._nonce,
            participants=self.participants,
            sequence=sequence,
            endpoint=self.endpoint,
            step=step.name,
            peers={name: self.peers[name] for name in names} if step.summed else {},
            body=as_body(request),
        )
        data = encode(envelope)
        return EncodedRequest(step, sequence, names, data, content_hash(data))

    def _exchange(self, encoded: EncodedRequest) -> dict[str, Any]:
        replies = self._transport.deliver(encoded)
        for name in encoded.recipients:
            traffic = self.traffic[name][encoded.step.name]
            traffic.kind = encoded.step.kind
            traffic.messages += 1
            traffic.bytes += len(replies[name])
            traffic.masked = encoded.step.summed and len(encoded.recipients) > 1
        return {name: encoded.open(name, replies[name]) for name in encoded.recipients}
