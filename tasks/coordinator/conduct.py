"""A round from the coordinator's side: open it, try it until it completes or fails, and record how."""

import json
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from typing import Any, Literal

from federation.errors import FedsurvError, InputError
from federation.protocol.gate import VERSION
from federation.protocol.sites import Sites
from federation.reporting import render_report
from federation.round import run_round
from federation.site.notices import Call, Closing, Fault, Opening, Process
from federation.study.dictionary import Study
from federation.study.operation import StudyOperation
from storage import KeyTaken, StoreError
from tasks.coordinator.transport import Crew, SitesFailed, StoreTransport, TakenOver, progress
from tasks.exchange import Exchange, Keys
from tasks.history import INTERRUPTED, read_results
from tasks.labels import Perform

RESTART_PAUSES = (1, 5)
"""Seconds before each restart of a site that crashed. One more crash, and it has failed."""
STORE_THREADS = 16
RETRY = "Once the cause is mended, `fedsurv retry` finishes the round."
NEW_ROUND = "A round keeps its data and settings, so after changing them start a new one with `fedsurv run`."


class RoundFailed(FedsurvError):
    """The round has been closed as failed. The sites keep their work and their last good models."""


def _settings(study: Study) -> dict[str, Any]:
    return study.model_dump(mode="json", exclude=set(StudyOperation.model_fields))


def open_round(exchange: Exchange, study: Study, process: Process) -> Opening:
    """Claim the next number. Of two coordinators that try at once, the store lets one have it."""
    number = max(exchange.rounds(), default=0)
    while True:
        number += 1
        opening = Opening(
            round=number,
            nonce=secrets.token_hex(16),
            started=time.time(),
            study=_settings(study),
            version=VERSION,
            coordinator=process,
        )
        with suppress(KeyTaken):
            exchange.post(exchange.opening_key(number), opening)
            return opening


def check_resumable(opening: Opening, study: Study) -> None:
    now = _settings(study)
    changed = [f"`{key}`" for key in now if now[key] != opening.study.get(key)]
    if opening.version != VERSION:
        changed.append("version of fedsurv")
    if changed:
        raise InputError(
            f"Round {opening.round} began with another {', '.join(changed)}, and a round never changes. "
            "Start a new one with `fedsurv run`."
        )


@dataclass(frozen=True)
class Conductor:
    study: Study
    exchange: Exchange
    opening: Opening
    crew: Crew
    perform: Perform
    process: Process

    def run(self) -> dict[str, Any]:
        """Finish the round, or go on with it where it stopped, and return its results."""
        if results := read_results(self.exchange, self.opening.round):
            return results
        check_resumable(self.opening, self.study)
        call = self._take_over()
        pauses = {site: list(RESTART_PAUSES) for site in call.participants}
        starting = call.participants
        try:
            while True:
                started = time.monotonic()
                for site in starting:
                    self.crew.start(site, self.opening.round, call.attempt)
                try:
                    return self._attempt(call)
                except SitesFailed as failure:
                    faults = failure.faults
                starting = tuple(site for site in faults if faults[site].kind == "crashed" and pauses[site])
                lost = self._give_up_on(call, faults, but=starting)
                time.sleep(max((pauses[site].pop(0) for site in starting), default=0))
                # Without a site, the others have to start again, so they get their time anew.
                deadline = self.study.deadline if lost else call.deadline - (time.monotonic() - started)
                previous, call = call, self._next_call(call, starting, lost, deadline)
                self._close(previous, "continued", faults=faults)
        except (RoundFailed, TakenOver):
            raise
        except (FedsurvError, StoreError) as error:
            advice = NEW_ROUND if isinstance(error, InputError) and not call.left_out else RETRY
            reasons = [fault.reason for fault in call.left_out.values()]
            raise self._fail(call, {}, "\n".join([*reasons, str(error), advice])) from None
        except BaseException as error:
            self._fail(call, {}, repr(error) if isinstance(error, Exception) else INTERRUPTED)
            raise

    def _give_up_on(self, call: Call, faults: dict[str, Fault], but: tuple[str, ...]) -> dict[str, Fault]:
        """The sites that the round goes on without. Fails the round if they cost it its quorum."""
        self.crew.dismiss([site for site, fault in faults.items() if fault.kind == "absent"])
        lost = {site: fault for site, fault in faults.items() if site not in but}
        if len(call.participants) - len(lost) < self._quorum:
            lacking = call.left_out | faults
            needed = "every site" if self._quorum == len(self.study.sites) else f"{self._quorum} sites"
            verdict = f"Round {self.opening.round} needs {needed}, and lacks {', '.join(sorted(lacking))}."
            raise self._fail(call, faults, "\n".join([verdict, *(f.reason for f in lacking.values()), RETRY]))
        for site, fault in faults.items():
            progress.warning(
                "%s %s", fault.reason, "Going on without it." if site in lost else "Trying again."
            )
        return lost

    @property
    def _quorum(self) -> int:
        return min(self.study.quorum or len(self.study.sites), len(self.study.sites))

    def _keys(self, call: Call) -> Keys:
        return self.exchange.keys(self.opening.round, call.attempt)

    def _take_over(self) -> Call:
        """Close what an earlier coordinator left open, which stops it and its sites, and call every site."""
        attempts = self.exchange.attempts(self.opening.round)
        for call, closing in attempts:
            if closing is None:
                with suppress(TakenOver):
                    self._close(call, "failed", error=INTERRUPTED)
        tries = dict.fromkeys(self.study.sites, 1)
        for _, closing in attempts:
            for site, fault in closing.faults.items() if closing else ():
                tries[site] += fault.kind != "held"
        sites = tuple(sorted(self.study.sites))
        return self._call(len(attempts) + 1, sites, {}, tries, self.study.deadline)

    def _next_call(
        self, call: Call, restarted: tuple[str, ...], lost: dict[str, Fault], deadline: float
    ) -> Call:
        participants = tuple(site for site in call.participants if site not in lost)
        tries = {site: count + (site in restarted) for site, count in call.tries.items()}
        return self._call(call.attempt + 1, participants, call.left_out | lost, tries, deadline)

    def _call(
        self,
        attempt: int,
        sites: tuple[str, ...],
        left_out: dict[str, Fault],
        tries: dict[str, int],
        deadline: float,
    ) -> Call:
        call = Call(
            attempt=attempt,
            participants=sites,
            left_out=left_out,
            tries=tries,
            deadline=deadline,
            coordinator=self.process,
        )
        self._claim(self._keys(call).call, call)
        return call

    def _attempt(self, call: Call) -> dict[str, Any]:
        # The report's plotting library loads while the sites are starting, when there is time to spare.
        import_module("federation.report.drawing")
        keys, opening = self._keys(call), self.opening
        pool = ThreadPoolExecutor(STORE_THREADS)
        try:
            transport = StoreTransport(self.exchange, keys, call, self.crew, self.perform, pool, self._quorum)
            results = run_round(Sites(self.study, transport, call.participants, opening.round, opening.nonce))
            unchanged = tuple(
                sorted(site for site, receipt in transport.finish().items() if receipt.unchanged_cohort)
            )
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        results |= {
            "started": _iso(opening.started),
            "finished": _iso(time.time()),
            "unchanged_cohort": list(unchanged),
            "hashes": {f"{site}: replies": digest for site, digest in transport.digests().items()},
        }
        progress.info("report")
        self.perform("report", "report", partial(self._store_results, keys, results))
        self._close(call, "completed", unchanged_cohort=unchanged)
        return results

    def _store_results(self, keys: Keys, results: dict[str, Any]) -> None:
        text = json.dumps(results, indent=2, ensure_ascii=False, allow_nan=False)
        for name, data in {"results.json": text.encode(), **render_report(json.loads(text))}.items():
            self.exchange.put(keys.results + name, data)

    def _fail(self, call: Call, faults: dict[str, Fault], error: str) -> RoundFailed:
        # If the store is what failed, `status` still finds the round interrupted.
        with suppress(StoreError, TakenOver):
            self._close(call, "failed", error=error, faults=faults)
        return RoundFailed(error)

    def _close(self, call: Call, state: Literal["completed", "failed", "continued"], **details: Any) -> None:
        self._claim(self._keys(call).closing, Closing(state=state, finished=time.time(), **details))

    def _claim(self, key: str, notice: Call | Closing) -> None:
        try:
            self.exchange.post(key, notice)
        except KeyTaken:
            raise TakenOver(f"Another process has taken over round {self.opening.round}.") from None


def _iso(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
