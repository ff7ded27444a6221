"""The clocks and memory gauges of every timing benchmark."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

FEDSURV = [sys.executable, "-P", "-m", "fedsurv"]


def timed(work: Callable[[], T], clock: Callable[[], float] = time.process_time) -> tuple[float, T]:
    """The seconds that one run takes, on the CPU unless `clock` is another, and its result."""
    start = clock()
    result = work()
    return clock() - start, result


def seconds(
    work: Callable[[], object], repeats: int = 1, clock: Callable[[], float] = time.process_time
) -> float:
    """The best of some runs."""
    return min(timed(work, clock)[0] for _ in range(repeats))


def command_seconds(
    command: Sequence[str | Path], repeats: int = 1, environment: Mapping[str, str] = os.environ
) -> float:
    """The best wall time of a command, from its start to its exit."""

    def run() -> None:
        done = subprocess.run(command, env=environment, capture_output=True)
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr).decode()[-3000:]}")

    return seconds(run, repeats, time.perf_counter)


def allocated(work: Callable[[], object]) -> int:
    """The most bytes that `work` holds at once. Tracing slows it, so time it in another run."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def in_new_process(work: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    """The result, and the peak resident bytes of the whole process."""
    # A child that is forked or spawned from here would inherit this process's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak, work, *arguments).result()


def _with_peak(work: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    result = work(*arguments)
    unit = 1 if sys.platform == "darwin" else 1024
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def figure(value: float) -> str:
    """Two significant digits, or more before the point: no timing here repeats more closely."""
    return f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:#.2g}"


def ratio(value: float, base: float) -> str:
    return f"{value / base:.2f}x" if value < 3 * base else f"{figure(value / base)}x"
