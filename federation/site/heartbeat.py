"""The sign of life of a site at work: a counter in the store, which needs no clock at the site."""

import _thread
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from federation.errors import FedsurvError
from federation.site.exchange import Exchange
from federation.site.layout import Keys


class Heartbeat:
    """Counts up every `seconds` while `busy`. If the attempt is cancelled, it interrupts the main thread."""

    def __init__(self, site: str, exchange: Exchange, keys: Keys, seconds: float) -> None:
        self.busy = True
        self._site, self._exchange, self._keys, self._seconds = site, exchange, keys, seconds
        self._counts: dict[Keys, int] = {}
        self._over, self._turn = threading.Event(), threading.Lock()
        self._interruptible = threading.current_thread() is threading.main_thread()
        self._cancelled = False

    @contextmanager
    def beating(self) -> Iterator[None]:
        threading.Thread(target=self._run, daemon=True).start()
        try:
            try:
                yield
            finally:
                with self._turn:
                    self._over.set()
        except KeyboardInterrupt:
            if not self._cancelled:
                raise

    def _run(self) -> None:
        while not self._over.wait(self._seconds):
            if self.busy:
                with suppress(FedsurvError):
                    self._beat()

    def _beat(self) -> None:
        exchange, keys = self._exchange, self._keys
        if closing := exchange.closing(keys):
            with self._turn:
                if closing.cancelled and self._interruptible and not self._over.is_set():
                    self._cancelled = True
                    self._over.set()
                    _thread.interrupt_main()
            # The site is finishing its step for the next attempt, which must not take it for offline.
            keys = exchange.announced(exchange.announcements()) or keys
        if keys not in self._counts:
            self._counts[keys] = len(exchange.list_keys(keys.heartbeats(self._site)))
        exchange.put(keys.heartbeat(self._site, self._counts[keys] + 1), b"")
        self._counts[keys] += 1
