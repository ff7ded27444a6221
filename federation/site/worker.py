"""A site's loop. It knows only the store: it watches for a round, answers it, and waits for the next."""

import logging
import math
import socket
import time
from pathlib import Path

from federation.errors import FedsurvError, InputError
from federation.protocol.envelopes import content_hash
from federation.site.exchange import LONGEST_PAUSE, Exchange, StoreRefused
from federation.site.folder import SiteFolder
from federation.site.inbox import Inbox
from federation.site.layout import Keys
from federation.site.notices import Call

log = logging.getLogger("fedsurv.site")

IDLE_PAUSE = 1.0
POLLS_PER_LISTING = 60


class SiteWorker:
    """`embedded` is for a site that is a thread of the coordinator's own command."""

    def __init__(self, name: str, site_file: Path, exchange: Exchange, *, embedded: bool = False) -> None:
        self.name, self._site_file, self.exchange = name, site_file.resolve(), exchange
        self._embedded = embedded
        self._copy = content_hash(repr((socket.gethostname(), str(self._site_file))).encode()).encode()
        """Tells this copy of the site from any other that has its credentials."""
        self._seen = 0

    def serve(self) -> None:
        """Take part in rounds until `exchange.stop` is set, or the store refuses the site."""
        while not self.exchange.stop.is_set():
            try:
                self._publish_models()
                if keys := self._next_attempt():
                    self._take_part(keys)
            except StoreRefused:
                raise
            except FedsurvError as error:
                log.error("%s", error)
                self.exchange.stop.wait(self._idle_pause(math.inf))
        self._publish_models()

    def _next_attempt(self) -> Keys | None:
        """The newest attempt that the site has not seen."""
        idle_since = time.monotonic()
        while True:
            # Only the newest attempt can be open. Listing also finds it in a store restored from a backup.
            newest = self.exchange.announcements()
            wanted = newest if newest not in (0, self._seen) else newest + 1
            for _ in range(POLLS_PER_LISTING):
                if keys := self.exchange.announced(wanted):
                    self._seen = wanted
                    return keys
                if self.exchange.stop.wait(self._idle_pause(time.monotonic() - idle_since)):
                    return None

    def _idle_pause(self, idle: float) -> float:
        return 0.05 if self._embedded else min(max(IDLE_PAUSE, idle / 300), LONGEST_PAUSE)

    def _take_part(self, keys: Keys) -> None:
        announcement, self._seen = self._seen, 0  # Unless this returns, the attempt is taken up again.
        call = self.exchange.read(Call, keys.call)
        if call and self.name in call.participants and not self.exchange.closing(keys):
            if self._claim(announcement, call):
                log.info("Taking part in round %d.", keys.round)
                Inbox(self.name, self._open_folder, self.exchange, keys, call).answer_all()
            else:
                log.warning("Another copy of site %s answers round %d. Stop one.", self.name, keys.round)
        self._seen = announcement

    def _claim(self, announcement: int, call: Call) -> bool:
        """Replies of two copies must never mix. The copy that answered last time gets a head start."""
        key = self.exchange.layout.claim(self.name, announcement)
        claims = self.exchange.list_keys(f"{key.rpartition('/')[0]}/")
        if claims and self.exchange.get(claims[-1]) != self._copy and not self._embedded:
            self.exchange.stop.wait(2 * call.heartbeat)
        return self.exchange.put(key, self._copy)

    def _open_folder(self) -> SiteFolder:
        try:
            return SiteFolder(self._site_file)
        except InputError:
            if self._embedded:
                raise
            # The message could name a path, or one of the rare levels that the site file recodes.
            raise InputError(
                f"Site {self.name} cannot use its site or study file; `fedsurv check` there says why."
            ) from None

    def _publish_models(self) -> None:
        """Put the models of a completed round in use, also if it completed while the site was down."""
        try:
            folder = SiteFolder(self._site_file)
            for round in folder.unfinished_rounds():
                opening = self.exchange.opening(round.number) if round.models.exists() else None
                if opening and folder.round(opening).path == round.path:
                    call, closing = self.exchange.attempts(opening.round)[-1]
                    if closing and closing.state == "completed" and self.name in call.participants:
                        folder.publish(opening)
                        log.info("Round %d completed. Its models are in %s.", round.number, folder.output)
        except (FedsurvError, OSError) as error:
            log.error("The site's models were not brought up to date. %s", error)
