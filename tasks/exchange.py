"""Where a round's notices, requests and replies lie in the store."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from federation.protocol.messages import MAX_BYTES, M, Message, decode, encode
from federation.site.notices import Call, Closing, Opening
from storage import Layout, Store, StoreUnavailable

T = TypeVar("T")

OUTAGE_SECONDS = 180
MAX_NOTICE_BYTES = 2**24


def polls() -> Iterator[float]:
    """Yields the seconds waited so far. Pausing for a tenth of them keeps the lag small beside the wait."""
    started = time.monotonic()
    while True:
        yield (waited := time.monotonic() - started)
        time.sleep(min(max(waited / 10, 0.015), 0.25))


@dataclass(frozen=True)
class Keys:
    """The keys of one attempt. None is shared with another, so a damaged object spoils one attempt only."""

    layout: Layout
    round: int
    attempt: int

    @property
    def _folder(self) -> str:
        return f"{self.round:06d}/{self.attempt:03d}/"

    @property
    def call(self) -> str:
        return f"{self.layout.public}rounds/{self._folder}call"

    @property
    def closing(self) -> str:
        return f"{self.layout.public}rounds/{self._folder}closing"

    @property
    def results(self) -> str:
        return f"{self.layout.coordinator}results/{self._folder}"

    def shared_request(self, request_hash: str) -> str:
        return f"{self.layout.public}requests/{self._folder}{request_hash}"

    def delivery(self, site: str, position: int) -> str:
        return f"{self.layout.inbox(site)}{self._folder}{position:06d}"

    def round_outbox(self, site: str) -> str:
        return f"{self.layout.outbox(site)}{self.round:06d}/"

    def outbox(self, site: str) -> str:
        return f"{self.layout.outbox(site)}{self._folder}"

    def reply(self, site: str, request_hash: str) -> str:
        return self.outbox(site) + request_hash

    def held(self, site: str, request_hash: str) -> str:
        return f"{self.reply(site, request_hash)}.held"

    def fault(self, site: str) -> str:
        return f"{self.outbox(site)}fault"

    def receipt(self, site: str) -> str:
        return f"{self.outbox(site)}receipt"


class Exchange:
    """One study's part of a store. Calls wait out an outage of up to `patience` seconds."""

    def __init__(self, store: Store, study: str, patience: float = OUTAGE_SECONDS) -> None:
        self.store = store
        self.layout = Layout(study)
        self.patience = patience

    def keys(self, round: int, attempt: int) -> Keys:
        return Keys(self.layout, round, attempt)

    def opening_key(self, round: int) -> str:
        return f"{self.layout.public}openings/{round:06d}"

    def destination_key(self, round: int) -> str:
        return f"{self.layout.coordinator}destinations/{round:06d}"

    def rounds(self) -> list[int]:
        names = (key.rpartition("/")[2] for key in self.list_keys(f"{self.layout.public}openings/"))
        return [int(name) for name in names if name.isdecimal()]

    def opening(self, round: int) -> Opening | None:
        return self.read(Opening, self.opening_key(round))

    def attempts(self, round: int) -> list[tuple[Call, Closing | None]]:
        found = []
        for attempt in count(1):
            keys = self.keys(round, attempt)
            if (call := self.read(Call, keys.call)) is None:
                break
            found.append((call, self.read(Closing, keys.closing)))
        return found

    def post(self, key: str, notice: Message) -> None:
        self.put(key, encode(notice))

    def read(
        self, kind: type[M], key: str, sender: str = "The coordinator", limit: int | None = MAX_NOTICE_BYTES
    ) -> M | None:
        data = self.get(key, limit)
        return None if data is None else decode(kind, data, sender)

    def put(self, key: str, data: bytes) -> None:
        self._patiently(lambda: self.store.put(key, data))

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self._patiently(lambda: self.store.get(key, limit or MAX_BYTES))

    def list_keys(self, prefix: str) -> list[str]:
        return self._patiently(lambda: self.store.list(prefix))

    def _patiently(self, call: Callable[[], T]) -> T:
        give_up, pause = time.monotonic() + self.patience, 0.25
        while True:
            try:
                return call()
            except StoreUnavailable:
                if time.monotonic() >= give_up:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, 5)
