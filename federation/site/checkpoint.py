"""Saves a restarted site from running a round's earlier steps again.

The file is the site's own, in its private folder, and is the only thing that fedsurv ever unpickles. It is
disposable: without it, the site replays the requests.
"""

import pickle
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import cloudpickle

from federation.files import replacing
from federation.protocol.gate import VERSION, Gate

WORK_PER_SAVE = 10
"""A checkpoint is due after work that took this many times as long as saving the last one."""


class Checkpoint:
    def __init__(self, path: Path, gates: Sequence[Gate]) -> None:
        self.done: set[str] = set()
        """The hashes of the requests whose effects the gate holds."""
        self.in_step = False
        """From a step's start until its reply is kept, the gate's state is ahead of `done`."""
        self._path, self._gates = path, gates
        self._unsaved = 0.0
        self._cost = 0.05
        site = gates[0].site
        self._conditions = (
            VERSION,
            [gate.site.cohort.fingerprint for gate in gates],
            site.policy,
            site.confirmed,
            site.key("checkpoint"),
        )
        # A missing, damaged or outdated pickle can raise nearly anything, and replaying is always safe.
        with suppress(Exception):
            conditions, done, states = pickle.loads(path.read_bytes())
            if conditions == self._conditions:
                self.done = done
                for gate, (memory, models) in zip(gates, states, strict=True):
                    gate.site.memory.update(memory)
                    gate.models.update(models)

    def add(self, request_hash: str, seconds: float) -> None:
        self.done.add(request_hash)
        self.in_step = False
        self._unsaved += seconds
        if self._unsaved > WORK_PER_SAVE * self._cost:
            self.save()

    def save(self) -> None:
        if self.in_step or not self._unsaved:
            return
        started = time.monotonic()
        with suppress(OSError, TypeError, pickle.PicklingError), replacing(self._path) as file:
            states = [(gate.site.memory, gate.models) for gate in self._gates]
            cloudpickle.dump((self._conditions, self.done, states), file)
        self._unsaved, self._cost = 0.0, max(self._cost, time.monotonic() - started)
