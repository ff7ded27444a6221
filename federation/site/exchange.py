"""One study's part of a store, as the coordinator and the sites use it."""

import threading
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Protocol, TypeVar

from federation.errors import FedsurvError, ProtocolError
from federation.progress import warn
from federation.protocol.messages import MAX_BYTES, M, Message, decode, encode
from federation.site.layout import Keys, Layout
from federation.site.notices import Announcement, Call, Closing, Opening

T = TypeVar("T")

MAX_NOTICE_BYTES = 2**24
LONGEST_PAUSE = 5.0


class Store(Protocol):
    """Bytes under keys that are written once.

    It raises ConnectionError in an outage, PermissionError for refused credentials, FileExistsError for a key
    that holds other bytes, ValueError for a damaged or oversized object, and OSError for the rest.
    """

    def put(self, key: str, data: bytes) -> None: ...

    def get(self, key: str, max_bytes: int) -> bytes | None: ...

    def list(self, prefix: str) -> list[str]: ...


class StoreFailed(FedsurvError):
    """The store cannot be used."""


class StoreRefused(StoreFailed):
    """The store refuses this party's credentials."""


def polls(sites: int) -> Iterator[float]:
    """Yields the seconds waited so far, after pauses that keep the lag small beside the wait.

    The shortest pause grows with the number of sites, so that together they ask no more of the store.
    """
    started, shortest = time.monotonic(), 0.003 * sites
    while True:
        waited = time.monotonic() - started
        time.sleep(max(shortest, min(waited / 6, 0.2), min(waited / 60, 1)))
        yield time.monotonic() - started


class Exchange:
    """Every call waits out an outage of the store, for `patience` seconds or until `stop` is set."""

    def __init__(self, store: Store, study: str, patience: float = float("inf")) -> None:
        self.store, self.layout, self.patience = store, Layout(study), patience
        self.stop = threading.Event()

    def keys(self, round: int, attempt: int) -> Keys:
        return Keys(self.layout, round, attempt)

    def rounds(self) -> list[int]:
        return self._numbers(self.layout.openings)

    def opening(self, round: int) -> Opening | None:
        return self.read(Opening, self.layout.opening(round))

    def attempts(self, round: int) -> list[tuple[Call, Closing | None]]:
        found = []
        for attempt in count(1):
            keys = self.keys(round, attempt)
            if (call := self.read(Call, keys.call)) is None:
                break
            found.append((call, self.closing(keys)))
        return found

    def closing(self, keys: Keys) -> Closing | None:
        try:
            return self.read(Closing, keys.closing)
        except ProtocolError as error:
            return Closing(state="failed", finished=0, error=str(error))

    def announcements(self) -> int:
        """How many attempts have been announced."""
        return max(self._numbers(self.layout.announcements), default=0)

    def announced(self, number: int) -> Keys | None:
        found = self.read(Announcement, self.layout.announcement(number))
        return None if found is None else self.keys(found.round, found.attempt)

    def post(self, key: str, notice: Message) -> bool:
        return self.put(key, encode(notice))

    def read(
        self, kind: type[M], key: str, sender: str = "The coordinator", limit: int | None = MAX_NOTICE_BYTES
    ) -> M | None:
        data = self.get(key, limit)
        return None if data is None else decode(kind, data, sender)

    def put(self, key: str, data: bytes) -> bool:
        """False if the key already holds other bytes."""
        try:
            self._patiently(lambda: self.store.put(key, data))
        except FileExistsError:
            return False
        return True

    def get(self, key: str, limit: int | None = None) -> bytes | None:
        return self._patiently(lambda: self.store.get(key, limit or MAX_BYTES))

    def list_keys(self, prefix: str) -> list[str]:
        return self._patiently(lambda: self.store.list(prefix))

    def _numbers(self, prefix: str) -> list[int]:
        names = (key.removeprefix(prefix) for key in self.list_keys(prefix))
        return [int(name) for name in names if name.isdecimal()]

    def _patiently(self, call: Callable[[], T]) -> T:
        give_up, pause = time.monotonic() + self.patience, 0.25
        while True:
            try:
                return call()
            except FileExistsError:
                raise
            except ConnectionError as error:
                if time.monotonic() >= give_up or self.stop.wait(pause):
                    raise StoreFailed(str(error)) from None
                if pause == 1:
                    warn(f"Waiting for the store. {error}")
            except ValueError as error:
                raise ProtocolError(str(error)) from None
            except OSError as error:
                kind = StoreRefused if isinstance(error, PermissionError) else StoreFailed
                raise kind(str(error)) from None
            pause = min(2 * pause, LONGEST_PAUSE)
