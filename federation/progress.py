"""Shows on standard error what long work is doing, for the commands and the Python API alike.

A terminal or a notebook gets one line, which is rewritten and finally wiped. A log or a pipe gets a plain
line for each stage. The texts name stages and files, and never hold a patient's value.
"""

import logging
import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

QUIET_SECONDS = 1.5
TICK_SECONDS = 0.2
SWITCH = "FEDSURV_PROGRESS"
PLAIN_LINE = re.compile(r" *\d+\.\d s  (.*)")
"""Finds the stage in a line that another process wrote."""


@dataclass(eq=False)
class Stage:
    text: str
    total: int = 0
    done: int = 0

    def __str__(self) -> str:
        return f"{self.text}, {self.done:,} of {self.total:,}" if self.total else self.text


class _Display(threading.Thread):
    """Runs beside the work, so that the clock moves even while one long call does."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.stages: list[Stage] = []
        self.over = threading.Event()
        self.is_due = False
        self._began = time.monotonic()
        self._line: Any = None

    def run(self) -> None:
        if self.over.wait(QUIET_SECONDS) or sys.stderr is None or os.environ.get(SWITCH) == "off":
            return
        self.is_due = True
        if self.over.is_set():
            return
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._rewrite_a_line()
        else:
            self._add_lines()

    def clear(self) -> None:
        if self._line is not None:
            self._line.clear()

    def _ticks(self) -> Iterator[tuple[str, Stage]]:
        while not self.over.is_set():
            for latest in self.stages[-1:]:
                yield f"{time.monotonic() - self._began:5.1f} s  {latest}", latest
            self.over.wait(TICK_SECONDS)

    def _add_lines(self) -> None:
        shown = set()
        for text, stage in self._ticks():
            if stage.text not in shown:
                shown.add(stage.text)
                print(text, file=sys.stderr, flush=True)

    def _rewrite_a_line(self) -> None:
        from tqdm import tqdm

        class Line(tqdm):
            monitor_interval = 0

        def show_warning(*warning: Any) -> None:
            self.clear()
            original(*warning)

        # Its own lock would fix multiprocessing's start method for the user's whole program.
        Line.set_lock(threading.RLock())
        original, warnings.showwarning = warnings.showwarning, show_warning  # type: ignore[assignment]
        try:
            with Line(bar_format="{desc}", leave=False, dynamic_ncols=sys.stderr.isatty()) as self._line:
                for text, _ in self._ticks():
                    self._line.set_description_str(text)
        finally:
            warnings.showwarning = original
            sys.stderr.flush()


_turn = threading.Lock()
_display: _Display | None = None


@contextmanager
def working(text: str, total: int = 0) -> Iterator[Stage]:
    """Name a block or a function, in any thread. The stage that began last is the one shown.

    Nothing appears until the outermost has lasted `QUIET_SECONDS`. With a `total`, add to the stage's `done`.
    """
    global _display
    stage = Stage(text, total)
    with _turn:
        if _display is None:
            _display = _Display()
            _display.start()
        display = _display
        display.stages.append(stage)
    try:
        yield stage
    finally:
        with _turn:
            display.stages.remove(stage)
            if is_last := not display.stages:
                _display = None
                display.over.set()
        if is_last and display.is_due:
            display.join()


def within_work(text: str, total: int = 0) -> AbstractContextManager[Stage]:
    """`working`, for something that is done too often to start a display of its own."""
    return working(text, total) if _display else nullcontext(Stage(text, total))


def warn(text: str) -> None:
    """Say something that must stay on the screen, or in a site's log."""
    if display := _display:
        display.clear()
        print(text, file=sys.stderr, flush=True)
    else:
        logging.getLogger("fedsurv.progress").warning("%s", text)
