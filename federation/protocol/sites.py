"""The coordinator's handle on the sites of a round."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from federation.errors import ProtocolError
from federation.protocol.envelopes import Reply, Request, as_body, content_hash
from federation.protocol.messages import M, Message, Nothing, decode, encode
from federation.protocol.secure_sum import Masked, share_key, unmask
from federation.protocol.steps import Q, R, Stage, Step
from federation.study.dictionary import Study

T = TypeVar("T")


@dataclass(frozen=True)
class Letter:
    """One encoded request, stored once however many sites it is for."""

    step: Step
    sequence: int
    recipients: tuple[str, ...]
    data: bytes
    hash: str


class Transport(Protocol):
    def deliver(self, letters: Sequence[Letter]) -> Mapping[str, bytes]:
        """Each recipient's encoded reply. Raises if any site fails: no method goes on without one."""

    def perform(self, stage: Stage, name: str, work: Callable[[], T]) -> T:
        """Run a stage of the coordinator's own work."""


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
        self.names = tuple(sorted(names))
        self.round = round
        self.round_trips = 0
        self.traffic: dict[str, dict[str, Traffic]] = {name: defaultdict(Traffic) for name in self.names}
        self._transport = transport
        self._nonce = nonce
        self._keys: dict[str, str] = {}

    def ask(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> dict[str, R]:
        """Put one request to every site, or to `only` some."""
        return self._exchange(step, step.reply, [(self._chosen(only), request)], {})

    def total(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> R:
        """The sum of the sites' replies to a summed step. No single site's reply can be read."""
        if not self._keys:
            self._keys = {name: reply.key for name, reply in self.ask(share_key, Nothing()).items()}
        names = self._chosen(only)
        peers = {name: self._keys[name] for name in names}
        return unmask(step.reply, self._exchange(step, Masked, [(names, request)], peers))

    def perform(self, stage: Stage, name: str, work: Callable[[], T]) -> T:
        """Run the coordinator's own `work`, as a task of that name when the round is a flow."""
        return self._transport.perform(stage, name, work)

    def _chosen(self, only: Iterable[str] | None) -> tuple[str, ...]:
        return self.names if only is None else tuple(sorted(only))

    def _exchange(
        self,
        step: Step,
        kind: type[M],
        requests: Sequence[tuple[tuple[str, ...], Message]],
        peers: dict[str, str],
    ) -> dict[str, M]:
        self.round_trips += 1
        letters = [self._letter(step, names, request, peers) for names, request in requests if names]
        delivered = self._transport.deliver(letters)
        return {
            name: self._open(kind, name, delivered[name], letter)
            for letter in letters
            for name in letter.recipients
        }

    def _letter(self, step: Step, names: tuple[str, ...], request: Message, peers: dict[str, str]) -> Letter:
        envelope = Request(
            study_digest=self.study.digest,
            round=self.round,
            nonce=self._nonce,
            participants=self.names,
            sequence=self.round_trips,
            step=step.name,
            peers=peers,
            body=as_body(request),
        )
        data = encode(envelope)
        return Letter(step, self.round_trips, names, data, content_hash(data))

    def _open(self, kind: type[M], name: str, data: bytes, letter: Letter) -> M:
        reply = decode(Reply, data, f"Site {name}")
        if (reply.site, reply.request_hash) != (name, letter.hash):
            raise ProtocolError(f"Site {name} answered another request than {letter.step.name}.")
        traffic = self.traffic[name][letter.step.name]
        traffic.messages += 1
        traffic.bytes += len(data)
        traffic.masked = letter.step.summed
        return decode(kind, reply.body.tobytes(), f"Site {name}")
