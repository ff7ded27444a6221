"""Keeps processes running, and leaves none behind."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

import psutil

from federation.files import rotate, write_file
from fedsurv.servers.process import Process, end, family, stop

LONGEST_PAUSE = 30.0


class Supervisor:
    """Runs `servers` and the `clients` that use them, and stops the clients first.

    `record` lists their process ids, so that what a killed supervisor left is ended by the next one.
    """

    def __init__(self, record: Path, say: Callable[[str], None]) -> None:
        self.servers: list[Process] = []
        self.clients: list[Process] = []
        self._record, self._say = record, say
        self._recorded: set[psutil.Process] = set()
        self._restarts: dict[Process, tuple[float, float]] = {}

    def __enter__(self) -> Self:
        end(self._left_behind())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        stop(self.clients)
        stop(self.servers)
        self._record.unlink(missing_ok=True)

    def start(self, process: Process, group: list[Process]) -> Process:
        group.append(process)
        process.start()
        self._note_processes()
        return process

    def restart_the_dead(self) -> None:
        """At once the first time, and after a doubling pause if a process keeps dying."""
        for process in (*self.servers, *self.clients):
            last, pause = self._restarts.get(process, (0.0, 0.0))
            since = time.monotonic() - last
            if not process.is_running and since >= pause:
                self._say(f"{process.name} stopped; starting it again. Its log is {process.log}.")
                process.start()
                pause = 1.0 if since > 2 * LONGEST_PAUSE else min(2 * pause, LONGEST_PAUSE)
                self._restarts[process] = time.monotonic(), pause
        self._note_processes()

    def rotate_logs(self) -> None:
        for process in (*self.servers, *self.clients):
            with suppress(OSError):
                rotate(process.log)

    def _note_processes(self) -> None:
        members = family((*self.servers, *self.clients))
        if members != self._recorded:
            self._recorded = members
            births = {member.pid: member.create_time() for member in members}
            # A full disk is no reason to stop the services.
            with suppress(OSError):
                write_file(self._record, json.dumps({"format": 1, "processes": births}).encode())

    def _left_behind(self) -> set[psutil.Process]:
        found: set[psutil.Process] = set()
        births = json.loads(self._record.read_bytes())["processes"] if self._record.exists() else {}
        for pid, birth in births.items():
            with suppress(psutil.Error):
                process = psutil.Process(int(pid))
                # An id alone could by now belong to an unrelated process.
                if abs(process.create_time() - birth) < 1:
                    found.update((process, *process.children(recursive=True)))
        return found
