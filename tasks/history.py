"""A study's rounds and their states, read from the store alone."""

import json
import os
import socket
from collections.abc import Callable
from typing import Any, Literal

import psutil
from pydantic import BaseModel

from federation.errors import InputError
from federation.site.exchange import Exchange
from federation.site.notices import Call, Closing, Process

INTERRUPTED = "The coordinator stopped before the round was over."
_INTERRUPTED = Closing(state="failed", finished=0, error=INTERRUPTED)


class SiteStatus(BaseModel):
    state: Literal["running", "held", "completed", "waiting", "failed", "absent"]
    """A `waiting` site did nothing wrong in a round that failed, and keeps its work for the retry."""
    attempts: int
    note: str = ""


class RoundStatus(BaseModel):
    round: int
    state: Literal["running", "completed", "failed"]
    sites: dict[str, SiteStatus]
    started: float
    finished: float | None = None
    error: str = ""


def this_process(flow_run: str, run_count: int) -> Process:
    host, created = socket.gethostname(), psutil.Process().create_time()
    return Process(flow_run=flow_run, run_count=run_count, host=host, pid=os.getpid(), created=created)


def has_died(process: Process) -> bool | None:
    """None for a process on another machine, which only Prefect can tell about."""
    if process.host != socket.gethostname():
        return None
    try:
        found = psutil.Process(process.pid)
        return abs(found.create_time() - process.created) > 2 or found.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def round_status(exchange: Exchange, round: int, coordinator_gone: Callable[[Process], bool]) -> RoundStatus:
    opening = exchange.opening(round)
    if opening is None:
        raise InputError(f"Study {exchange.layout.study} has no round {round}; `fedsurv rounds` lists them.")
    attempts = exchange.attempts(round)
    if not attempts:
        sites = {name: SiteStatus(state="waiting", attempts=1) for name in opening.study["sites"]}
        status = RoundStatus(round=round, state="running", sites=sites, started=opening.started)
        if coordinator_gone(opening.coordinator):
            status.state, status.error = "failed", INTERRUPTED
        return status
    call, closing = attempts[-1]
    if (closing is None or closing.state == "continued") and coordinator_gone(call.coordinator):
        # It may have closed the attempt just before it ended.
        call, closing = exchange.attempts(round)[-1]
        if closing is None or closing.state == "continued":
            closing = _INTERRUPTED
    sites = {name: _site_status(exchange, round, call, closing, name) for name in sorted(call.tries)}
    if closing is None or closing.state == "continued":
        return RoundStatus(round=round, state="running", sites=sites, started=opening.started)
    return RoundStatus(
        round=round,
        state=closing.state,
        sites=sites,
        started=opening.started,
        finished=closing.finished if closing.finished > opening.started else None,
        error=closing.error,
    )


def _site_status(
    exchange: Exchange, round: int, call: Call, closing: Closing | None, name: str
) -> SiteStatus:
    status = SiteStatus(state="running", attempts=call.tries[name])
    status.attempts += closing.retries.get(name, 0) if closing else 0
    if name in call.left_out:
        status.state, status.note = "absent", call.left_out[name].reason
    elif closing is None:
        sent = exchange.list_keys(exchange.keys(round, call.attempt).outbox(name))
        *_, before, last = "", "", *(key for key in sent if key.split("/")[-2].isdecimal())
        if last.endswith("/fault"):
            status.state = "failed"
        elif last.endswith("/held") and not before.startswith(last.removesuffix("held")):
            status.state, status.note = "held", "A release awaits its steward's approval."
    elif fault := closing.faults.get(name):
        status.state, status.note = "failed" if fault.kind == "crashed" else fault.kind, fault.reason
    elif closing.state == "completed":
        status.state = "completed"
        status.note = unchanged_note(name) if name in closing.unchanged_cohort else ""
    else:
        status.state = "waiting"
    return status


def unchanged_note(site: str) -> str:
    return (
        f"Site {site} answered for the patients of its last release: its data have changed, but too little "
        "to hide the patients who differ. `min_change: 0` in its policy lets any change through."
    )


def latest_rounds(exchange: Exchange) -> set[int]:
    """The only rounds that can be running: the last that was opened, and the last that called the sites."""
    called = exchange.announced(exchange.announcements())
    return {*exchange.rounds()[-1:], *([called.round] if called else [])}


def round_of_run(exchange: Exchange, flow_run: str) -> int | None:
    for number in reversed(exchange.rounds()):
        if (opening := exchange.opening(number)) and opening.coordinator.flow_run == flow_run:
            return number
    return None


def abandon(exchange: Exchange, round: int, call: Call) -> None:
    """Close an attempt whose coordinator is gone, so that its sites stop waiting for requests."""
    exchange.post(exchange.keys(round, call.attempt).closing, _INTERRUPTED)


def completed_files(exchange: Exchange, round: int) -> str | None:
    """The prefix of the round's results.json and report, if the round has completed."""
    for call, closing in exchange.attempts(round)[-1:]:
        if closing and closing.state == "completed":
            return exchange.keys(round, call.attempt).results
    return None


def read_results(exchange: Exchange, round: int) -> dict[str, Any] | None:
    """In the present format, whichever release wrote them."""
    from federation.reporting import upgraded

    prefix = completed_files(exchange, round)
    data = exchange.get(f"{prefix}results.json") if prefix else None
    return None if data is None else dict(upgraded(json.loads(data)))
