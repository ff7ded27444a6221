"""A site's part in a round, from its first request to putting its new models in use."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from federation.errors import FedsurvError, ProtocolError
from federation.protocol.steps import Stage
from federation.site.folder import SiteFolder
from federation.site.notices import MAX_REASON, Call, Closing, Fault
from federation.study.problems import without_row_counts
from storage import DamagedObject, OversizedObject, StoreError, StoreUnavailable
from tasks.exchange import Exchange, Keys
from tasks.labels import Perform, stage_label
from tasks.site.desk import Desk
from tasks.site.inbox import AttemptOver, Inbox

T = TypeVar("T")


class SiteFailed(FedsurvError):
    """A failure reduced to what may leave the site: it has no cause, no context and no private part."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.reason)
        self.fault = fault


def safe_fault(site: str, error: BaseException) -> Fault:
    """Other libraries quote cells in their errors, so only our own messages are passed on."""
    if isinstance(error, DamagedObject | OversizedObject | StoreUnavailable):
        reason = f"Site {site}: {error}"
    elif isinstance(error, FedsurvError | StoreError):
        reason = without_row_counts(str(error))
        if isinstance(error, FedsurvError) and error.private:
            reason += " At the site, `fedsurv check` and errors.log show the rows."
    else:
        reason = f"Site {site} failed with {type(error).__name__}; the details are in its own errors.log."
    transient = isinstance(error, StoreUnavailable | MemoryError) or (
        isinstance(error, OSError) and not isinstance(error, StoreError)
    )
    return Fault(kind="crashed" if transient else "failed", reason=reason[:MAX_REASON])


def cleanly(site: str, work: Callable[[], T], record: Callable[[Exception], None]) -> T:
    """Run `work`, and let nothing but `SiteFailed` out of it. `record` gets the original."""
    try:
        return work()
    except SiteFailed as failure:
        fault = failure.fault
    except Exception as error:
        fault = safe_fault(site, error)
        with suppress(OSError):
            record(error)
    # Raised outside the handler, so that the original is not chained to it.
    raise SiteFailed(fault)


def publish_missed(folder: SiteFolder, exchange: Exchange) -> None:
    """Publish any round that completed while the site was down."""
    for round in folder.unfinished_rounds():
        opening = exchange.opening(round.number) if round.models.exists() else None
        if opening and folder.round(opening).path == round.path:
            call, closing = exchange.attempts(opening.round)[-1]
            if closing and closing.state == "completed" and folder.name in call.participants:
                folder.publish(opening)


@dataclass(frozen=True)
class Attendance:
    folder: SiteFolder
    exchange: Exchange
    round: int
    perform: Perform
    coordinator_gone: Callable[[Call], bool]

    def run(self, attempt: int) -> Closing | None:
        """Work from `attempt` on, and return how the last one closed, if it did."""
        while True:
            keys = self.exchange.keys(self.round, attempt)
            try:
                closing = self._cleanly(partial(self._attend, keys))
            except SiteFailed as failure:
                # The coordinator also watches the flow run, which covers a store that cannot be written.
                with suppress(StoreError):
                    self.exchange.post(keys.fault(self.folder.name), failure.fault)
                raise
            if not closing or closing.state != "continued" or self.folder.name in closing.faults:
                return closing
            attempt += 1

    def _attend(self, keys: Keys) -> Closing | None:
        folder, exchange = self.folder, self.exchange
        folder.create()
        publish_missed(folder, exchange)
        opening, call = exchange.opening(self.round), exchange.read(Call, keys.call)
        if not opening or not call or opening.round != self.round or folder.name not in call.participants:
            raise ProtocolError(f"Site {folder.name} finds no call for it in round {self.round}.")
        inbox = Inbox(exchange, keys, call, folder.name, self.coordinator_gone)
        round = folder.round(opening)
        with round.lock, suppress(AttemptOver):
            if closing := inbox.closing():
                return closing
            round.work.mkdir(parents=True, exist_ok=True)

            def align() -> Desk:
                desk = Desk(folder, exchange, keys, opening, call, inbox)
                desk.work("round", "align")
                return desk

            desk = self._stage("round", "align", align)
            while step := desk.next_step:
                self._stage(step.analysis, step.stage, partial(desk.work, step.analysis, step.stage))
            desk.finish()
            if inbox.wait_for(inbox.closing).state == "completed":
                folder.publish(opening)
        return inbox.closing()

    def _stage(self, analysis: str, stage: Stage, work: Callable[[], T]) -> T:
        return self.perform(stage, stage_label(analysis, stage), partial(self._cleanly, work))

    def _cleanly(self, work: Callable[[], T]) -> T:
        return cleanly(self.folder.name, work, self.folder.record_error)
