"""A GBSG2 round on running services, against empty flows: `python -m benchmarks.services_round [SITES...]`.

Times are those of the whole `fedsurv run` command, with the study as `fedsurv init` drafts it. The patients
are dealt anew before each round, so that no site can reuse a release. Memory is the proportional set size,
which counts shared pages once, of `fedsurv up` and all its descendants.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from sksurv.datasets import load_gbsg2

from benchmarks.tables import print_table
from federation.study.files import load_study
from flows.services.connection import local_connection
from flows.services.environment import prefect_environment
from flows.services.home import Home
from flows.services.process import Process, family, stop, wait_until_ready
from flows.services.servers import prefect_server
from flows.site import POLL_SECONDS

REPEATS = 3
FEDSURV = [sys.executable, "-P", "-m", "fedsurv"]
EMPTY = [sys.executable, "-m", "benchmarks.services_empty"]
NOT_COLLECTED = ([], ["estrec", "tgrade"], ["tsize", "menostat"])
SETTLE_SECONDS = 4
"""Between commands, for the flow processes of the last one to exit."""


def deal(files: Sequence[Path], seed: int) -> None:
    X, y = load_gbsg2()
    patients = X.assign(days=y["time"], event=y["cens"].astype(int)).sample(frac=1, random_state=seed)
    for first, file in enumerate(files):
        share = patients[first :: len(files)]
        share.drop(columns=NOT_COLLECTED[first % len(NOT_COLLECTED)]).to_csv(file, index=False)


@contextmanager
def running(*processes: Process) -> Iterator[None]:
    try:
        for process in processes:
            process.start()
        wait_until_ready(processes)
        yield
    finally:
        stop(processes)


def seconds(
    command: Sequence[str | Path],
    environment: Mapping[str, str] = os.environ,
    meanwhile: Callable[[], None] = lambda: time.sleep(0.02),
) -> float:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        while child.poll() is None:
            meanwhile()
        elapsed = time.perf_counter() - start
        output.seek(0)
        if child.returncode:
            sys.exit(output.read())
    time.sleep(SETTLE_SECONDS)
    return elapsed


def megabytes(process: Process) -> float:
    total = 0
    for member in family([process]):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e6


def measure(folder: Path, count: int) -> list[str]:
    files = [folder / f"hospital-{number + 1}.csv" for number in range(count)]
    deal(files, 0)
    study = folder / "gbsg2" / "study.yaml"
    seconds([*FEDSURV, "init", *files, "--event", "event", "--time", "days", "--out", study.parent])
    run = [*FEDSURV, "run", study]
    up = Process(
        "up",
        [*FEDSURV, "up", study],
        environment=os.environ,
        folder=folder,
        log=folder / "log",
        ready="ready",
    )

    def sample() -> None:
        memory.append(megabytes(up))
        time.sleep(0.5)

    start = time.perf_counter()
    with running(up):
        starting, memory, rounds = time.perf_counter() - start, [megabytes(up)], []
        # Measuring memory takes time, so it is done in a first round, which also compiles the kernels.
        seconds(run, meanwhile=sample)
        for seed in range(1, REPEATS + 1):
            deal(files, seed)
            rounds.append(seconds(run))
        unchanged = seconds(run)
    real, empty = statistics.median(rounds), empty_fan_out(Home(study, load_study(study).name), count)
    times = [f"{figure:.1f}" for figure in (starting, real, unchanged, empty)]
    return [str(count), *times, f"{real / empty:.2f}", f"{memory[0]:,.0f}", f"{max(memory):,.0f}"]


def empty_fan_out(home: Home, count: int) -> float:
    state, folder, names = home.read(), home.folder / "empty", [f"site{number}" for number in range(count)]
    environment = prefect_environment(folder, local_connection(state, home.study, None))
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    runners = [
        Process(
            name,
            [*EMPTY, "serve", name, str(POLL_SECONDS)],
            environment=environment,
            folder=folder,
            log=folder / f"{name}.log",
            ready="serving",
        )
        for name in names
    ]
    with running(prefect_server(home.folder, state)), running(*runners):
        times = [seconds([*EMPTY, "run", *names], environment) for _ in range(REPEATS + 1)]
    return statistics.median(times[1:])


def main(counts: Sequence[int]) -> None:
    rows = []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), count))
    times = ["`up` until ready, s", "Round, s", "Unchanged round, s", "Empty flows, s", "Round / empty"]
    print_table(
        f"A GBSG2 round on running services (median of {REPEATS})",
        ["Sites", *times, "Idle, MB", "In a round, MB"],
        rows,
    )


if __name__ == "__main__":
    main([int(count) for count in sys.argv[1:]] or (3, 10))
