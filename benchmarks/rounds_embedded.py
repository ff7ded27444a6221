"""A warm `fedsurv demo` beside an empty flow on Prefect's own embedded server."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tables import print_table
from flows.services.environment import prefect_environment

REPEATS = 3
EMPTY_FLOW = "from prefect import flow\n@flow\ndef empty(): pass\nempty()"


def measure(arguments: list[str], environment: dict[str, str]) -> tuple[float, float]:
    """Wall and CPU seconds, the server's included."""
    started, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    return time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = prefect_environment(Path(folder) / "prefect", None)
        # The first pair warms up the database and the kernels. Every demo drafts its study anew.
        pairs = [
            (
                measure(["-m", "fedsurv", "demo", "--out", f"{folder}/demo-{repeat}"], environment),
                measure(["-c", EMPTY_FLOW], environment),
            )
            for repeat in range(REPEATS + 1)
        ][1:]
    rows = [
        (name, *(f"{statistics.median(seconds):.1f}" for seconds in zip(*runs, strict=True)))
        for name, runs in zip(("fedsurv demo", "empty flow"), zip(*pairs, strict=True), strict=True)
    ]
    print_table(f"Embedded, median of {REPEATS}", ("", "wall s", "CPU s"), rows)


if __name__ == "__main__":
    main()
