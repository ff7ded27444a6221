"""Rounds on a real Prefect server and MinIO, timed over the whole `fedsurv run` command."""

import json
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import yaml

from benchmarks.cohorts import DATA, cohort, take
from benchmarks.speed.commands import init, write_sites
from benchmarks.speed.rounds import REPORT, Round, hospitals, stage_of, warm_up
from benchmarks.speed.timing import FEDSURV, command_seconds, figure, ratio
from benchmarks.tables import print_table
from federation.site.folder import SiteFolder
from federation.study.files import load_study, local_site_files
from flows.services.connection import local_connection
from flows.services.environment import prefect_environment
from flows.services.home import Home
from flows.services.process import Process, family, stop, wait_until_ready
from flows.services.servers import prefect_server
from flows.site import POLL_SECONDS

EMPTY = [sys.executable, "-m", "benchmarks.speed.empty_flows"]
NOT_COLLECTED = ([], ["estrec", "tgrade"], ["tsize", "menostat"])
SETTLE_SECONDS = 2
"""Between commands, for the flow processes of the last one to exit."""


@contextmanager
def running(*processes: Process) -> Iterator[None]:
    try:
        for process in processes:
            process.start()
        wait_until_ready(processes)
        yield
    finally:
        stop(processes)


def _up(study: Path) -> Process:
    folder, command = study.parents[1], [*FEDSURV, "up", study]
    return Process("up", command, environment=os.environ, folder=folder, log=folder / "log", ready="ready")


def _round_seconds(study: Path) -> float:
    time.sleep(SETTLE_SECONDS)
    return command_seconds([*FEDSURV, "run", study])


def stages(smoke: bool) -> None:
    rows = 200 if smoke else 2_000
    frames = hospitals(3, rows, 20)
    warm_up()
    with TemporaryDirectory() as name:
        files = write_sites(frames, Path(name))
        embedded, served = (Path(name) / venue / "study.yaml" for venue in ("embedded", "served"))
        for study in (embedded, served):
            command_seconds(init(files, study.parent, "--treatment", "drug", "--target", "s00"))
        found = [Round(frames, load_study(embedded)).run().seconds, _stage_seconds(embedded)]
        with running(_up(served)):
            found.append(_stage_seconds(served))
    table = [[stage, *(figure(each[stage]) for each in found)] for stage in found[0]]
    table.append(["Whole round", *(figure(sum(each.values())) for each in found)])
    columns = ["Stage", "In memory, CPU s", "`fedsurv run` embedded, wall s", "On running services, wall s"]
    print_table(f"A round with every analysis, three sites of {rows:,} rows x 20 features", columns, table)


def _stage_seconds(study: Path) -> dict[str, float]:
    """Run a round. A stage ends with its last entry in any site's audit log."""
    previous = time.time()
    finished = previous + command_seconds([*FEDSURV, "run", study])
    folders = map(SiteFolder, local_site_files(study).values())
    entries = [entry for folder in folders for entry in folder.records.entries()]
    taken: dict[str, float] = {}
    for released, stage in sorted((entry.time.timestamp(), stage_of(entry.step)) for entry in entries):
        taken[stage], previous = taken.get(stage, 0) + released - previous, released
    return taken | {REPORT: finished - previous}


def three_sites(smoke: bool) -> None:
    with TemporaryDirectory() as name:
        study = _draft_gbsg2(Path(name), 3)
        with running(up := _up(study)):
            first = _first_round(study, up)
            # Other patients at every site, so that none can reuse a release.
            _deal_gbsg2(Path(name), 3, seed=1)
            later = _round_seconds(study)
        empty = _empty_fan_out(Home(study, load_study(study).name), 3, 1 if smoke else 2)
    found = first | {"Later round, s": f"{later:.1f}", "Empty flows, s": f"{empty:.1f}"}
    found["Round / empty"] = ratio(later, empty)
    print_table("GBSG2 over three sites on running services", list(found), [list(found.values())])


def ten_sites(smoke: bool) -> None:
    with TemporaryDirectory() as name:
        study = _draft_gbsg2(Path(name), 2 if smoke else 10)
        with running(up := _up(study)):
            found = _first_round(study, up)
    print_table("GBSG2 over ten sites on running services", list(found), [list(found.values())])


def _deal_gbsg2(folder: Path, count: int, seed: int) -> list[Path]:
    patients, sites = cohort("gbsg2"), {}
    order = np.random.default_rng(seed).permutation(len(patients[1]))
    for first in range(count):
        X, y = take(patients, order[first::count])
        sites[f"hospital-{first + 1}"] = X.drop(columns=NOT_COLLECTED[first % len(NOT_COLLECTED)]), y
    return write_sites(sites, folder)


def _draft_gbsg2(folder: Path, count: int) -> Path:
    command_seconds(init(_deal_gbsg2(folder, count, seed=0), folder / "gbsg2"))
    return folder / "gbsg2" / "study.yaml"


def _first_round(study: Path, up: Process) -> dict[str, str]:
    """Memory is sampled in this round only, since that takes time too."""
    memory = [_megabytes(up)]
    with ThreadPoolExecutor(1) as pool:
        round_ = pool.submit(_round_seconds, study)
        while wait([round_], timeout=2).not_done:
            memory.append(_megabytes(up))
    return {
        "Idle, MB": figure(memory[0]),
        "In a round, MB": figure(max(memory)),
        "First round, s": f"{round_.result():.1f}",
    }


def _megabytes(process: Process) -> float:
    """The proportional set size, which counts shared pages once, of a process and its descendants."""
    total = 0
    for member in family([process]):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e6


def _empty_fan_out(home: Home, count: int, repeats: int) -> float:
    state, folder, names = home.read(), home.folder / "empty", [f"site{number}" for number in range(count)]
    environment = prefect_environment(folder, local_connection(state, home.study, None))
    environment["PYTHONPATH"] = str(Path(__file__).parents[2])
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
    times = []
    with running(prefect_server(home.folder, state)), running(*runners):
        for _ in range(repeats):
            time.sleep(SETTLE_SECONDS)
            times.append(command_seconds([*EMPTY, "run", *names], 1, environment))
    return min(times)


def trauma(smoke: bool) -> None:
    if not (file := DATA / "trauma.csv").exists():
        sys.exit(f"{file} is missing; FEDSURV_DATA names its folder.")
    with TemporaryDirectory() as name:
        study, columns = Path(name) / "trauma" / "study.yaml", ["--site-column", "hospital"]
        command_seconds([*FEDSURV, "init", file, "--event", "mortality", *columns, "--out", study.parent])
        with running(_up(study)):
            # The rules go first, so that they pay for whatever a first round costs.
            with_rules = _round_seconds(study)
            trips = json.loads((study.parent / "results/results.json").read_text())["rules"]["round_trips"]
            study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"analyses": ["describe"]}))
            without = _round_seconds(study)
    columns = ["With rules, s", "Without, s", "Added, s", "Round trips"]
    table = [[*(f"{taken:.1f}" for taken in (with_rules, without, with_rules - without)), trips]]
    print_table("Trauma's three hospitals on running services", columns, table)
