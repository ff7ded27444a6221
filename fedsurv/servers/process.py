"""A child process that is watched, and ended with everything that it started."""

import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from federation.errors import FedsurvError
from federation.files import private_folder

START_SECONDS = 300
STOP_SECONDS = 8


class ServiceError(FedsurvError):
    """A server, worker or site that does not start."""


class Process:
    """`ready` tells when the process can be used: a probe, or the start of a line that it prints."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        environment: Mapping[str, str],
        folder: Path,
        log: Path,
        ready: Callable[[], bool] | str,
    ) -> None:
        self.name, self.command, self.environment = name, command, environment
        self.folder, self.log, self._ready = folder, log, ready
        self._child: psutil.Popen | None = None
        self.members: set[psutil.Process] = set()
        self._log_start = 0

    def start(self) -> None:
        private_folder(self.log.parent)
        self.log.touch(mode=0o600)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            # In a session of its own, Ctrl-C reaches only the parent, which stops its children in order.
            self._child = psutil.Popen(
                self.command,
                env={**self.environment, "PYTHONUNBUFFERED": "1"},
                cwd=private_folder(self.folder),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.members.add(self._child)

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def output(self) -> str:
        """What it has printed since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def is_ready(self) -> bool:
        if not self.is_running:
            last_lines = "\n".join(self.output().splitlines()[-8:])
            raise ServiceError(f"{self.name} did not start. Its log is {self.log}.", private=last_lines)
        return f"\n{self._ready}" in f"\n{self.output()}" if isinstance(self._ready, str) else self._ready()

    def wait_until_ready(self) -> None:
        wait_until_ready([self])

    def family(self) -> set[psutil.Process]:
        return family([self])

    def kill(self) -> None:
        """End it at once, as a power cut would."""
        end(self.family(), patience=0)


def wait_until_ready(processes: Iterable[Process]) -> None:
    waiting, deadline = list(processes), time.monotonic() + START_SECONDS
    while waiting := [process for process in waiting if not process.is_ready()]:
        if time.monotonic() > deadline:
            slow = waiting[0]
            raise ServiceError(f"{slow.name} was not ready within {START_SECONDS} s. Its log is {slow.log}.")
        time.sleep(0.1)


def family(processes: Iterable[Process]) -> set[psutil.Process]:
    """The processes and their descendants, including those that were orphaned since an earlier call."""
    children = defaultdict(list)
    for other in psutil.process_iter():
        with suppress(psutil.Error):
            children[other.ppid()].append(other)
    everyone: set[psutil.Process] = set()
    for process in processes:
        process.members = set(filter(_is_alive, process.members))
        unvisited = list(process.members)
        while unvisited:
            found = children.pop(unvisited.pop().pid, [])
            process.members.update(found)
            unvisited += found
        everyone |= process.members
    return everyone


def stop(processes: Iterable[Process]) -> None:
    end(family(processes))


def end(processes: set[psutil.Process], patience: float = STOP_SECONDS) -> None:
    """Ask the processes to stop, and kill those that have not after `patience` seconds."""
    for send, seconds in ((psutil.Process.terminate, patience), (psutil.Process.kill, STOP_SECONDS)):
        for process in processes if seconds else ():
            with suppress(psutil.NoSuchProcess):
                send(process)
        deadline = time.monotonic() + seconds
        while (processes := set(filter(_is_alive, processes))) and time.monotonic() < deadline:
            time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    if isinstance(process, psutil.Popen):
        return process.poll() is None
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
