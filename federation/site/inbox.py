"""A site's part in one attempt: it answers the requests in its inbox, in order, until the attempt closes."""

import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import TypeVar

from federation.errors import FedsurvError, ProtocolError
from federation.protocol.envelopes import content_hash
from federation.protocol.messages import Nothing, encode
from federation.site.exchange import Exchange, polls
from federation.site.faults import safe_fault
from federation.site.folder import SiteFolder
from federation.site.heartbeat import Heartbeat
from federation.site.layout import Keys
from federation.site.notices import Call, Delivery, Receipt
from federation.site.responder import Responder

T = TypeVar("T")

log = logging.getLogger("fedsurv.site")

MAX_DEATHS = 3


class AttemptOver(BaseException):
    """The attempt has closed, or the site is stopping. No handler of failures must catch this."""


class Inbox:
    """Each delivery gets one answer: a reply, or a fault. A site that is restarted goes on where it was."""

    def __init__(
        self, site: str, open_folder: Callable[[], SiteFolder], exchange: Exchange, keys: Keys, call: Call
    ) -> None:
        self._site, self._open_folder = site, open_folder
        self._exchange, self._keys, self._call = exchange, keys, call
        self._folder: SiteFolder | None = None
        self._responder: Responder | None = None
        self._answered: list[tuple[int, str | None]] = []
        """The positions and hashes of the requests that the coordinator has replies to."""
        self._caught_up = 0
        """How many of those the responder has seen."""
        self._starts: list[int] = []
        self._heartbeat = Heartbeat(site, exchange, keys, call.heartbeat)

    def answer_all(self) -> None:
        sent = set(self._exchange.list_keys(self._keys.outbox(self._site)))
        with suppress(AttemptOver), self._heartbeat.beating():
            for position in count(1):
                self._take(position, sent)
        if self._responder:
            self._responder.checkpoint.save()

    def _take(self, position: int, sent: set[str]) -> None:
        try:
            delivery = self._wait_for(lambda: self._delivery(position))
        except ProtocolError as error:
            # The coordinator may not be waiting on this one, so catching up must meet the damage again.
            self._answered.append((position, None))
            self._report(position, error)
            return
        key = self._keys.answer(self._site, position, delivery.request_hash or "receipt")
        if self._keys.answer(self._site, position, "fault") in sent:
            return
        if not (delivery.reply_hash or key in sent):
            try:
                self._exchange.put(key, self._answer(position, delivery))
            except Exception as error:
                self._report(position, error)
                return
        if delivery.request_hash:
            self._answered.append((position, delivery.request_hash))

    def _answer(self, position: int, delivery: Delivery) -> bytes:
        responder = self._responder = self._responder or self._new_responder(position)
        for earlier, request_hash in self._answered[self._caught_up :]:
            if request_hash not in responder.checkpoint.done and (again := self._delivery(earlier)):
                responder.catch_up(self._request(again), again.reply_hash)
        self._caught_up = len(self._answered)
        if delivery.request_hash is None:
            return encode(Receipt(unchanged_cohort=responder.finish(), restarts=len(self._starts) - 1))

        def await_approval(approved: Callable[[], bool]) -> None:
            log.info("A release waits for approval; `fedsurv site preview` shows it.")
            self._exchange.post(self._keys.answer(self._site, position, "held"), Nothing())
            self._wait_for(approved, busy=True)

        return responder.reply(self._request(delivery), await_approval)

    def _new_responder(self, position: int) -> Responder:
        """The site's files are read anew, so that what was mended takes effect."""
        folder = self._folder = self._open_folder()
        folder.create()
        if (opening := self._exchange.opening(self._keys.round)) is None or opening.round != self._keys.round:
            raise ProtocolError(f"Site {self._site} was called to a round that was never opened.")
        self._starts = self._starts or folder.round(opening).note_start(self._keys.attempt, position)
        if self._starts.count(position) >= MAX_DEATHS:
            raise FedsurvError(
                f"Site {self._site} keeps being killed on one request. Check that it has enough memory."
            )
        self._caught_up = 0
        return Responder(folder, opening, self._call.participants)

    def _report(self, position: int, error: Exception) -> None:
        self._responder = None
        fault = safe_fault(self._site, error)
        log.error("%s", fault.reason)
        if self._folder:
            with suppress(OSError):
                self._folder.record_error(error)
        self._exchange.post(self._keys.answer(self._site, position, "fault"), fault)

    def _delivery(self, position: int) -> Delivery | None:
        return self._exchange.read(Delivery, self._keys.delivery(self._site, position), limit=None)

    def _request(self, delivery: Delivery) -> bytes:
        if delivery.request is not None:
            data: bytes | None = delivery.request.tobytes()
        else:
            data = self._exchange.get(self._keys.shared_request(str(delivery.request_hash)))
        if data is None or content_hash(data) != delivery.request_hash:
            raise ProtocolError(f"Site {self._site} received a request that is missing or altered.")
        return data

    def _wait_for(self, look: Callable[[], T | None], *, busy: bool = False) -> T:
        self._heartbeat.busy, next_check = busy, 0.1
        for waited in polls(len(self._call.participants)):
            if found := look():
                self._heartbeat.busy = True
                return found
            if waited >= next_check:
                next_check = waited + min(waited, 2)
                if self._exchange.closing(self._keys) or self._exchange.stop.is_set():
                    break
        raise AttemptOver
