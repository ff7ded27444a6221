"""A site's view of one attempt: the requests addressed to it, in order, until the attempt closes."""

import time
from collections.abc import Callable
from typing import TypeVar

from federation.errors import ProtocolError
from federation.protocol.envelopes import content_hash
from federation.site.notices import Call, Closing, Delivery
from tasks.exchange import Exchange, Keys, polls

T = TypeVar("T")

GRACE_SECONDS = 60
"""How long past the deadline a site waits for the coordinator to close the attempt."""


class AttemptOver(Exception):
    """The attempt has closed, or its coordinator is gone."""


class Inbox:
    def __init__(
        self, exchange: Exchange, keys: Keys, call: Call, site: str, coordinator_gone: Callable[[Call], bool]
    ) -> None:
        self._exchange, self._keys, self._call, self._site = exchange, keys, call, site
        self._coordinator_gone = coordinator_gone
        self._give_up = time.monotonic() + call.deadline + GRACE_SECONDS
        self._position = 0

    def take(self) -> Delivery:
        self._position += 1
        key = self._keys.delivery(self._site, self._position)
        return self.wait_for(lambda: self._exchange.read(Delivery, key, limit=None))

    def request(self, delivery: Delivery) -> bytes:
        if delivery.request is not None:
            data: bytes | None = delivery.request.tobytes()
        else:
            data = self._exchange.get(self._keys.shared_request(str(delivery.request_hash)))
        if data is None or content_hash(data) != delivery.request_hash:
            raise ProtocolError(f"Site {self._site} received a request that is missing or altered.")
        return data

    def closing(self) -> Closing | None:
        return self._exchange.read(Closing, self._keys.closing)

    def wait_for(self, look: Callable[[], T | None]) -> T:
        """What `look` finds, as soon as it finds anything."""
        next_closing, next_pulse = 0.1, 5.0
        for waited in polls():
            if found := look():
                return found
            if waited >= next_closing:
                next_closing = waited + 0.1
                if self.closing():
                    break
            if waited >= next_pulse:
                next_pulse = waited + 5
                if time.monotonic() > self._give_up or self._coordinator_gone(self._call):
                    break
        raise AttemptOver
