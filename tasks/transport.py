"""Carries one attempt's requests to the sites through the store, and waits for their replies."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from federation.errors import FedsurvError, ProtocolError
from federation.protocol.envelopes import content_hash
from federation.protocol.messages import decode
from federation.protocol.sites import EncodedRequest
from federation.site.exchange import Exchange, polls
from federation.site.layout import Keys
from federation.site.notices import Call, Delivery, Fault, Receipt

SHARED_FROM_BYTES = 2**16
"""A smaller request rides in each recipient's delivery, which saves every site a read."""
LINGER_SECONDS = 10
"""How long the other sites are awaited after one has failed, to name every failure at once."""
MISSED_HEARTBEATS = 2.5
"""After these a site shows as offline. It fails only after `join_within`."""

Condition = Literal["working", "offline", "held", "answered", "stopped"] | Fault
Observer = Callable[[str, Condition], None]
"""Hears when a site stops simply working on a request, and of every change after that."""
Check = Callable[[str, bytes], object]


class SiteFailed(FedsurvError):
    def __init__(self, faults: Mapping[str, Fault]) -> None:
        super().__init__("\n".join(fault.reason for fault in faults.values()))
        self.faults = dict(faults)


class Stopped(FedsurvError):
    """The attempt ended for a reason that lies elsewhere."""


@dataclass
class _Awaited:
    position: int
    key: str
    silent: float = 0
    condition: Condition | None = None


class StoreTransport:
    """Safe for a thread per site. A request that is made again goes only to the sites that failed on it."""

    def __init__(
        self, exchange: Exchange, keys: Keys, call: Call, join_within: float, observe: Observer
    ) -> None:
        self.faults: dict[str, Fault] = {}
        """Why each site that has failed did so. A reply to a later try clears it."""
        self.retries: Counter[str] = Counter()
        self.unreachable: Mapping[str, Fault] = {}
        self._exchange, self._keys, self._call = exchange, keys, call
        self._join_within, self._observe = join_within, observe
        self._deadline, self._stop_at = time.monotonic() + call.deadline, math.inf
        self._pool = ThreadPoolExecutor(16)
        self._positions: Counter[str] = Counter()
        self._heartbeats: Counter[str] = Counter()
        self._awaited: dict[tuple[str, str], _Awaited] = {}
        self._reply_hashes: dict[str, dict[str, str]] = {site: {} for site in call.participants}
        self._earlier: dict[tuple[str, str], list[str]] = defaultdict(list)
        for site in call.participants if call.attempt > 1 else ():
            for key in exchange.list_keys(keys.round_outbox(site)):
                self._earlier[site, key.rpartition("/")[2]].append(key)

    def deliver(self, encoded: EncodedRequest) -> dict[str, bytes]:
        request = np.frombuffer(encoded.data, dtype=np.uint8)
        shared = len(encoded.recipients) > 1 and len(request) >= SHARED_FROM_BYTES
        if shared:
            self._exchange.put(self._keys.shared_request(encoded.hash), encoded.data)
        delivery = Delivery(request_hash=encoded.hash, request=None if shared else request)
        replies = self._ask(encoded.recipients, delivery, encoded.open)
        for site, reply in replies.items():
            self._reply_hashes[site][encoded.hash] = content_hash(reply)
        return replies

    def finish(self) -> dict[str, Receipt]:
        """Tell the sites that nothing more will be asked, and wait until each has its models ready."""
        replies = self._ask(self._call.participants, Delivery(), _receipt)
        return {site: _receipt(site, data) for site, data in replies.items()}

    def digests(self) -> dict[str, str]:
        """For each site, SHA-256 over the hashes of its replies in order, which its audit log lists too."""
        return {site: content_hash("".join(of.values()).encode()) for site, of in self._reply_hashes.items()}

    def wind_down(self) -> None:
        self._stop_at = min(self._stop_at, time.monotonic() + LINGER_SECONDS)

    def _ask(self, sites: Iterable[str], delivery: Delivery, check: Check) -> dict[str, bytes]:
        name = delivery.request_hash or "receipt"
        list(self._pool.map(partial(self._send, name=name, delivery=delivery, check=check), sites))
        waiting = {site: self._awaited[site, name] for site in sites}
        replies: dict[str, bytes] = {}
        faults: dict[str, Fault] = {}
        checked, interval = 0.0, 0.25
        try:
            for waited in polls(len(self._call.participants)):
                # Time that the coordinator itself lost, as in an outage, is not held against a site.
                passed = min(waited - checked, 2 * interval) if waited - checked >= interval else 0
                for site, awaited in list(waiting.items()):
                    found = self._look(site, awaited, check, passed)
                    if isinstance(found, Fault):
                        faults[site] = self.faults[site] = found
                        del self._awaited[site, name], waiting[site]
                        self._notify(site, awaited, found)
                    elif found is not None:
                        replies[site] = found
                        del waiting[site]
                        self._notify(site, awaited, "answered")
                    elif not passed:
                        break  # Every reply is needed, so one missing is reason enough to pause.
                if any(fault.kind != "crashed" for fault in faults.values()):
                    self.wind_down()
                elif faults:
                    break
                if not waiting or time.monotonic() > self._stop_at or self._exchange.stop.is_set():
                    break
                if passed:
                    checked, interval = waited, min(max(waited / 10, 0.25), 2)
                    if self._exchange.closing(self._keys):
                        raise Stopped(f"Another process has taken over round {self._keys.round}.")
        finally:
            for site, awaited in waiting.items():
                self._notify(site, awaited, "stopped")
        if faults:
            raise SiteFailed(faults)
        if waiting:
            raise Stopped("The round stopped elsewhere. The work that was done is kept for a retry.")
        return {site: replies[site] for site in sites}

    def _send(self, site: str, name: str, delivery: Delivery, check: Check) -> None:
        if (site, name) in self._awaited:
            return
        self.retries[site] += self.faults.pop(site, None) is not None
        position = self._positions[site] = self._positions[site] + 1
        key = self._keys.answer(site, position, name)
        for earlier in self._earlier.get((site, name), ()) if delivery.request_hash else ():
            with suppress(ProtocolError):
                check(site, reply := self._exchange.get(earlier) or b"")
                key, delivery = earlier, delivery.model_copy(update={"reply_hash": content_hash(reply)})
        self._exchange.post(self._keys.delivery(site, position), delivery)
        self._awaited[site, name] = _Awaited(position, key)

    def _look(self, site: str, awaited: _Awaited, check: Check, passed: float) -> bytes | Fault | None:
        """The site's reply or, once some time has `passed`, the reason that none will come."""
        try:
            if (reply := self._exchange.get(awaited.key)) is not None:
                check(site, reply)
                return reply
            return self.unreachable.get(site) or (self._trouble(site, awaited, passed) if passed else None)
        except ProtocolError as error:
            # The site keeps its replies, so asking again mends one that was damaged on the way.
            return Fault(kind="crashed", reason=f"The reply of site {site} was refused. {error}"[:1000])

    def _trouble(self, site: str, awaited: _Awaited, passed: float) -> Fault | None:
        exchange, answer = self._exchange, partial(self._keys.answer, site, awaited.position)
        said = exchange.list_keys(answer())
        if awaited.key in said:
            return None
        if answer("fault") in said:
            return exchange.read(Fault, answer("fault"), f"Site {site}")
        awaited.silent += passed
        while exchange.get(self._keys.heartbeat(site, self._heartbeats[site] + 1), 1) is not None:
            self._heartbeats[site] += 1
            awaited.silent = 0
        offline, held = awaited.silent > MISSED_HEARTBEATS * self._call.heartbeat, answer("held") in said
        if awaited.silent > self._join_within:
            reason = (
                f"Site {site} is offline: it gave no sign of life for {self._join_within:g} seconds. "
                "Check that `fedsurv site serve` is running there, and that it can reach the store."
            )
            return Fault(kind="absent", reason=reason)
        if time.monotonic() > self._deadline and held:
            reason = f"Site {site} was still awaiting its steward's approval at the deadline."
            return Fault(kind="held", reason=f"{reason} There, `fedsurv site preview` shows the release.")
        if time.monotonic() > self._deadline:
            reason = f"Site {site} had not answered by the deadline. Raise `deadline` if it needs longer."
            return Fault(kind="absent", reason=reason)
        self._notify(site, awaited, "offline" if offline else "held" if held else "working")
        return None

    def _notify(self, site: str, awaited: _Awaited, condition: Condition) -> None:
        ordinary = awaited.condition is None and condition in ("working", "answered", "stopped")
        if not ordinary and condition != awaited.condition:
            awaited.condition = None if condition in ("answered", "stopped") else condition
            self._observe(site, condition)


def _receipt(site: str, data: bytes) -> Receipt:
    return decode(Receipt, data, f"Site {site}")
