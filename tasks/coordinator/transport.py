"""Carries one attempt's requests and replies through the store."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from federation.errors import FedsurvError, ProtocolError
from federation.protocol.envelopes import content_hash
from federation.protocol.sites import EncodedRequest
from federation.site.notices import Call, Delivery, Fault, Receipt
from storage import DamagedObject, OversizedObject
from tasks.exchange import Exchange, Keys, polls
from tasks.labels import Perform, stage_label

T = TypeVar("T")

progress = logging.getLogger("fedsurv.progress")

SHARED_FROM_BYTES = 2**16
"""A smaller request rides in each recipient's delivery, which saves every site a read."""
LINGER_SECONDS = 10
"""How long an attempt that has lost its quorum waits for the others, to name every failure at once."""

_DAMAGE = (ProtocolError, DamagedObject, OversizedObject)


class Crew(Protocol):
    """Starts and watches the sites' runs."""

    def start(self, site: str, round: int, attempt: int) -> None: ...

    def faults(self) -> Mapping[str, Fault]:
        """The sites whose runs have ended or never began."""

    def dismiss(self, sites: Collection[str]) -> None:
        """Cancel these sites' runs, which have no more part in the round."""


class SitesFailed(Exception):
    def __init__(self, faults: Mapping[str, Fault]) -> None:
        self.faults = dict(sorted(faults.items()))


class TakenOver(FedsurvError):
    """Another process has resumed the round, and closed this attempt."""


class StoreTransport:
    def __init__(
        self,
        exchange: Exchange,
        keys: Keys,
        call: Call,
        crew: Crew,
        perform: Perform,
        pool: ThreadPoolExecutor,
        quorum: int,
    ) -> None:
        self._exchange, self._keys, self._crew, self._perform = exchange, keys, crew, perform
        self._pool = pool
        self._participants = call.participants
        self._dispensable = len(call.participants) - quorum
        self._deadline = time.monotonic() + call.deadline
        self._positions: Counter[str] = Counter()
        self._digests = {site: hashlib.sha256() for site in call.participants}
        self._earlier: dict[tuple[str, str], list[str]] = defaultdict(list)
        for site in call.participants if call.attempt > 1 else ():
            for key in exchange.list_keys(keys.round_outbox(site)):
                self._earlier[site, key.rpartition("/")[2]].append(key)

    def deliver(self, encoded: EncodedRequest) -> dict[str, bytes]:
        letters = [encoded]
        addressed = {site: encoded for encoded in letters for site in encoded.recipients}
        if not addressed:
            return {}
        step = letters[0].step
        label = stage_label(step.analysis, step.stage)
        progress.info(label)
        for encoded in filter(_is_shared, letters):
            self._exchange.put(self._keys.shared_request(encoded.hash), encoded.data)
        earlier = dict(zip(addressed, self._pool.map(self._send, addressed, addressed.values()), strict=True))
        looks = {
            site: partial(self._reply, site, encoded, self._keys.reply(site, encoded.hash))
            for site, encoded in addressed.items()
            if earlier[site] is None
        }
        fresh = self._gather(looks, label, {site: addressed[site].hash for site in looks})
        replies = {site: earlier[site] or fresh[site] for site in addressed}
        for site, reply in replies.items():
            self._digests[site].update(content_hash(reply).encode())
        return replies

    def finish(self) -> dict[str, Receipt]:
        """Tell the sites that nothing more will be asked, and wait until each has its models ready."""
        list(self._pool.map(partial(self._post, delivery=Delivery()), self._participants))
        looks = {
            site: partial(self._exchange.read, Receipt, self._keys.receipt(site), f"Site {site}")
            for site in self._participants
        }
        return self._gather(looks, "saving models", {})

    def digests(self) -> dict[str, str]:
        """For each site, SHA-256 over the hashes of its replies in order, which its audit log lists too."""
        return {site: digest.hexdigest() for site, digest in self._digests.items()}

    def _send(self, site: str, encoded: EncodedRequest) -> bytes | None:
        """Post the encoded, and return the site's reply to it from an earlier attempt if one is intact."""
        reply = None
        for key in self._earlier.get((site, encoded.hash), ()):
            with suppress(*_DAMAGE):
                reply = reply or self._reply(site, encoded, key)
        request = None if _is_shared(encoded) else np.frombuffer(encoded.data, dtype=np.uint8)
        reply_hash = content_hash(reply) if reply else None
        self._post(site, Delivery(request_hash=encoded.hash, request=request, reply_hash=reply_hash))
        return reply

    def _post(self, site: str, delivery: Delivery) -> None:
        self._positions[site] += 1
        self._exchange.post(self._keys.delivery(site, self._positions[site]), delivery)

    def _reply(self, site: str, encoded: EncodedRequest, key: str) -> bytes | None:
        """Checked here as well as by `Sites`, so that a bad reply counts against its site."""
        if (data := self._exchange.get(key)) is None:
            return None
        encoded.open(site, data)
        return data

    def _gather(
        self, looks: Mapping[str, Callable[[], T | None]], label: str, requests: Mapping[str, str]
    ) -> dict[str, T]:
        found: dict[str, T] = {}
        faults: dict[str, Fault] = {}
        next_check, stop = 0.2, float("inf")
        for waited in polls():
            waiting = [site for site in looks if site not in found and site not in faults]
            sights = self._pool.map(lambda site: _look(site, looks[site]), waiting)
            for site, seen in zip(waiting, sights, strict=True):
                if isinstance(seen, Fault):
                    faults[site] = seen
                elif seen is not None:
                    found[site] = seen
            waiting = [site for site in waiting if site not in found and site not in faults]
            if not waiting or waited > stop:
                break
            if waited >= next_check:
                next_check = waited + 0.5
                troubles = self._troubles(waiting, label, requests)
                # A site may have replied since the last look, just before its time or its run ended.
                faults |= {site: fault for site, fault in troubles.items() if not _look(site, looks[site])}
            if sum(fault.kind != "crashed" for fault in faults.values()) > self._dispensable:
                stop = min(stop, waited + LINGER_SECONDS)
        if faults:
            raise SitesFailed(faults)
        return found

    def _troubles(self, waiting: list[str], label: str, requests: Mapping[str, str]) -> dict[str, Fault]:
        exchange, keys = self._exchange, self._keys
        # A site posts its fault before its run ends, so asking in this order never misses the fault.
        ended, overdue = self._crew.faults(), time.monotonic() > self._deadline
        if exchange.get(keys.closing) is not None:
            raise TakenOver(f"Another process has taken over round {keys.round}.")
        faults, held = {}, []
        for site in waiting:
            posted = _look(site, partial(exchange.read, Fault, keys.fault(site), f"Site {site}"))
            is_held = site in requests and exchange.get(keys.held(site, requests[site])) is not None
            if is_held:
                held.append(site)
            if fault := posted or ended.get(site):
                faults[site] = fault
            elif overdue:
                faults[site] = _overdue(site, is_held)
        if held:
            progress.info("%s: waiting for approval at %s (`fedsurv site preview`)", label, ", ".join(held))
        return faults


def _is_shared(encoded: EncodedRequest) -> bool:
    return len(encoded.recipients) > 1 and len(encoded.data) >= SHARED_FROM_BYTES


def _look(site: str, look: Callable[[], T | None]) -> T | Fault | None:
    try:
        return look()
    except _DAMAGE as error:
        reason = str(error) if isinstance(error, ProtocolError) else f"Site {site}: {error}"
        return Fault(kind="failed", reason=reason[:1000])


def _overdue(site: str, held: bool) -> Fault:
    if held:
        return Fault(
            kind="held", reason=f"Site {site} was still awaiting its steward's approval at the deadline."
        )
    return Fault(kind="absent", reason=f"Site {site} had not answered by the deadline.")
