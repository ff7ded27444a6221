"""A round's record in the store: its opening, and each attempt's call and closing."""

import json
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import UTC, datetime
from typing import Any

from federation.errors import FedsurvError, InputError, ProtocolError
from federation.progress import warn
from federation.protocol.gate import VERSION
from federation.protocol.sites import Sites
from federation.reporting import as_previous, render_report
from federation.site.exchange import Exchange, StoreFailed
from federation.site.layout import Keys
from federation.site.notices import EXCHANGE_FORMAT, Announcement, Call, Closing, Fault, Opening, Process
from federation.study.dictionary import Study
from federation.study.operation import StudyOperation
from tasks.history import (
    INTERRUPTED,
    abandon,
    completed_files,
    has_died,
    latest_rounds,
    read_results,
    round_status,
)
from tasks.transport import Observer, SiteFailed, Stopped, StoreTransport

HEARTBEAT_SECONDS = 5
RETRY = "Once the cause is mended, Retry or `fedsurv retry` finishes the round."
NEW_ROUND = "A round keeps its data and settings, so after changing them start a new one with `fedsurv run`."


class RoundFailed(FedsurvError):
    """The round has been closed as failed. The sites keep their work and their last good models."""


class RoundCancelled(RoundFailed):
    pass


class RemoteSites(Sites):
    """The sites of one attempt, behind the store."""

    def __init__(self, study: Study, transport: StoreTransport, call: Call, keys: Keys, nonce: str) -> None:
        super().__init__(study, transport, call.participants, keys.round, nonce)
        self.transport, self.keys = transport, keys
        self.unchanged_cohort: tuple[str, ...] = ()

    @contextmanager
    def rewinding(self) -> Iterator[None]:
        """After a failure, forget what was asked, so that the next try makes the very same requests."""
        asked = {name: self._asked[name] for name in self.names}
        traffic, known = deepcopy({name: self.traffic[name] for name in self.names}), set(self._results)
        try:
            yield
        except SiteFailed:
            self._asked.update(asked)
            self.traffic.update(traffic)
            for find in set(self._results) - known:
                del self._results[find]
            raise

    def save_models(self) -> None:
        receipts = self.transport.finish()
        self.unchanged_cohort = tuple(site for site in receipts if receipts[site].unchanged_cohort)
        self.transport.retries.update({site: receipt.restarts for site, receipt in receipts.items()})


class Round:
    """A new round, or round `resume` from where it stopped. No other round of the study may be running."""

    def __init__(self, study: Study, exchange: Exchange, process: Process, resume: int | None = None) -> None:
        self.study, self.exchange, self._process = study, exchange, process
        self.cancelled = False
        self.unreachable: Mapping[str, Fault] = {}
        self._left_out: dict[str, Fault] = {}
        self.completed = resume is not None and completed_files(exchange, resume) is not None
        self.opening = self._resume(resume) if resume else self._open()
        self.number = self.opening.round

    def cancel(self) -> None:
        self.cancelled = True
        self.exchange.stop.set()

    @contextmanager
    def attempt(self, observe: Observer = lambda site, condition: None) -> Iterator[RemoteSites]:
        """Call the sites, and record how the block ends. A failure that the quorum allows is swallowed."""
        call, keys = self._call()
        transport = StoreTransport(self.exchange, keys, call, self.study.join_within, observe)
        transport.unreachable = self.unreachable
        sites = RemoteSites(self.study, transport, call, keys, self.opening.nonce)

        def close(state: str, **details: Any) -> bool:
            details |= {"faults": dict(sorted(transport.faults.items())), "retries": +transport.retries}
            closing = Closing.model_validate({"state": state, "finished": time.time(), **details})
            return self.exchange.post(keys.closing, closing)

        try:
            yield sites
        except BaseException as error:
            lacking, quorum = self._left_out | transport.faults, self.study.quorum or len(self.study.sites)
            enough = len(self.study.sites) - len(lacking) >= quorum
            if isinstance(error, SiteFailed) and enough and not self.cancelled and close("continued"):
                for fault in transport.faults.values():
                    warn(f"{fault.reason} Going on without it.")
                self._left_out = lacking
                return
            self.exchange.stop.set()
            reason, interrupted = self._explain(error, lacking), not isinstance(error, Exception)
            # If the store is what failed, `status` still finds the round interrupted.
            with suppress(StoreFailed):
                close("failed", error=reason, cancelled=self.cancelled or interrupted)
            if isinstance(error, FedsurvError):
                raise (RoundCancelled if self.cancelled else RoundFailed)(reason) from None
            raise
        if not close("completed", unchanged_cohort=sites.unchanged_cohort):
            raise RoundFailed(f"Another process has taken over round {self.number}.")
        self.completed = True

    def store_results(self, sites: RemoteSites, results: dict[str, Any], files: Mapping[str, bytes]) -> None:
        results |= {
            "started": _iso(self.opening.started),
            "finished": _iso(time.time()),
            "unchanged_cohort": list(sites.unchanged_cohort),
            "hashes": {f"{site}: replies": digest for site, digest in sites.transport.digests().items()},
        }
        # An earlier round that cannot be read costs this report only its list of changes.
        with suppress(InputError, ProtocolError):
            earlier = (read_results(self.exchange, number) for number in range(self.number - 1, 0, -1))
            if previous := next(filter(None, earlier), None):
                results["previous"] = as_previous(previous)
        text = json.dumps(results, indent=2, ensure_ascii=False, allow_nan=False)
        for name, data in {"results.json": text.encode(), **files, **render_report(json.loads(text))}.items():
            self.exchange.put(sites.keys.results + name, data)

    def _explain(self, error: BaseException, lacking: Mapping[str, Fault]) -> str:
        reasons = [lacking[site].reason for site in sorted(lacking)]
        if self.cancelled:
            return f"Round {self.number} was cancelled in Prefect. Retry or `fedsurv retry` finishes it."
        if isinstance(error, SiteFailed):
            needed = f"{self.study.quorum} sites" if self.study.quorum else "every site"
            verdict = f"Round {self.number} needs {needed}, and lacks {', '.join(sorted(lacking))}."
            return "\n".join([verdict, *reasons, RETRY])
        if isinstance(error, Stopped):
            return str(error)
        if isinstance(error, FedsurvError):
            advice = NEW_ROUND if isinstance(error, InputError) and not lacking else RETRY
            return "\n".join([*reasons, str(error), advice])
        return repr(error) if isinstance(error, Exception) else INTERRUPTED

    def _open(self) -> Opening:
        """Claim the next number. Of two coordinators that try at once, the store lets one have it."""
        while True:
            number = max(self.exchange.rounds(), default=0) + 1
            self._take_over()
            opening = Opening(
                format=EXCHANGE_FORMAT,
                round=number,
                nonce=secrets.token_hex(16),
                started=time.time(),
                study=self._settings(),
                version=VERSION,
                coordinator=self._process,
            )
            if self.exchange.post(self.exchange.layout.opening(number), opening):
                return opening

    def _resume(self, number: int) -> Opening:
        if (opening := self.exchange.opening(number)) is None:
            raise InputError(f"Study {self.study.name} has no round {number}.")
        if self.completed:
            return opening
        changed = [f"`{key}`" for key, value in self._settings().items() if value != opening.study.get(key)]
        if (opening.version, opening.format) != (VERSION, EXCHANGE_FORMAT):
            changed = ["version of fedsurv"]
        if changed:
            raise InputError(
                f"Round {number} began with another {', '.join(changed)}, and a round never changes. "
                "Start a new one with `fedsurv run`."
            )
        self._take_over()
        return opening

    def _settings(self) -> dict[str, Any]:
        return self.study.model_dump(mode="json", exclude=set(StudyOperation.model_fields))

    def _take_over(self) -> None:
        """Close what an earlier coordinator left open, which frees the sites."""
        with suppress(ProtocolError):
            for number in latest_rounds(self.exchange):
                attempts = self.exchange.attempts(number)
                # Of a coordinator on another machine, Prefect's concurrency limit has been the judge.
                status = round_status(self.exchange, number, lambda process: has_died(process) is not False)
                if status.state == "running":
                    raise InputError(
                        f"Round {number} is still running; `fedsurv status` shows how far it is."
                    )
                if attempts and attempts[-1][1] is None:
                    abandon(self.exchange, number, attempts[-1][0])

    def _call(self) -> tuple[Call, Keys]:
        exchange, earlier = self.exchange, self.exchange.attempts(self.number)
        tries = dict.fromkeys(self.study.sites, 1)
        for closing in filter(None, (closing for _, closing in earlier)):
            for site in tries:
                failed = site in closing.faults and closing.faults[site].kind != "held"
                tries[site] += closing.retries.get(site, 0) + (failed and site not in self._left_out)
        keys = exchange.keys(self.number, len(earlier) + 1)
        call = Call(
            attempt=keys.attempt,
            participants=tuple(sorted(set(self.study.sites) - set(self._left_out))),
            left_out=self._left_out,
            tries=tries,
            deadline=self.study.deadline,
            heartbeat=min(HEARTBEAT_SECONDS, self.study.join_within / 4),
            coordinator=self._process,
        )
        announcement = Announcement(round=keys.round, attempt=keys.attempt)
        key = exchange.layout.announcement(exchange.announcements() + 1)
        if not (exchange.post(keys.call, call) and exchange.post(key, announcement)):
            raise RoundFailed(f"Another process has just started a round of {self.study.name}.")
        return call, keys


def _iso(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
