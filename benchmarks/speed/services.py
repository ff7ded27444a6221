"""Rounds on a real Prefect server and MinIO, timed over the whole `fedsurv run` command."""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import yaml

from benchmarks.cohorts import DATA, cohort, take
from benchmarks.speed.commands import init, write_sites
from benchmarks.speed.rounds import REPORT, Round, hospitals, stage_of, warm_up
from benchmarks.speed.timing import FEDSURV, command_seconds, figure
from benchmarks.tables import print_table
from federation.site.folder import SiteFolder
from federation.study.files import load_study, local_site_files
from fedsurv.servers.process import Process, family, stop, wait_until_ready

NOT_COLLECTED = ([], ["estrec", "tgrade"], ["tsize", "menostat"])
SETTLE_SECONDS = 2
"""Between commands, for the servers to finish recording the last one."""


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
        embedded, served = (Path(name) / how / "study.yaml" for how in ("embedded", "served"))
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


def gbsg2(smoke: bool) -> None:
    table = [_gbsg2_row(count) for count in ((2,) if smoke else (3, 10, 30))]
    print_table("GBSG2 on running services", list(table[0]), [list(row.values()) for row in table])


def _gbsg2_row(count: int) -> dict[str, str]:
    with TemporaryDirectory() as name:
        study = _draft_gbsg2(Path(name), count)
        if count == 3:
            warm_up()  # Fills the cache of compiled kernels.
        with running(up := _up(study)):
            time.sleep(SETTLE_SECONDS)
            idle, first = _megabytes([up]), _round_seconds(study)
            # Other patients at every site, so that none can reuse a release.
            _deal_gbsg2(Path(name), count, seed=1)
            before, later = _cpu_seconds(up), _round_seconds(study)
            cpu = _cpu_seconds(up) - before
            # Measuring memory takes time too, so it gets a round of its own.
            _deal_gbsg2(Path(name), count, seed=2)
            peak = _peak_megabytes(study, up)
        released = json.loads((study.parent / "results/results.json").read_text())["sites"]["hospital-1"]
    return {
        "Sites": str(count),
        "First round, s": f"{first:.1f}",
        "Later round, s": f"{later:.1f}",
        "Its CPU, s": f"{cpu:.1f}",
        "Requests to a site": str(sum(step["messages"] for step in released["released"].values())),
        "Idle, MB": figure(idle),
        "In a round, MB": figure(peak),
    }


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


def _cpu_seconds(up: Process) -> float:
    """Of the services, and of the commands that have ended."""
    own = os.times()
    return own.children_user + own.children_system + sum(sum(it.cpu_times()[:2]) for it in up.family())


def _peak_megabytes(study: Path, up: Process) -> float:
    """Of the services and the `fedsurv run` command together."""
    folder, command = study.parents[1], [*FEDSURV, "run", study]
    run = Process("run", command, environment=os.environ, folder=folder, log=folder / "run.log", ready="")
    run.start()
    peak = 0.0
    while run.is_running:
        peak = max(peak, _megabytes([up, run]))
        time.sleep(0.5)
    if "completed" not in run.output():
        sys.exit(run.output())
    return peak


def _megabytes(processes: list[Process]) -> float:
    """The proportional set size, which counts shared pages once, of processes and their descendants."""
    total = 0
    for member in family(processes):
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total / 1e6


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


if __name__ == "__main__":
    for sites in map(int, sys.argv[1:] or (3, 10, 30)):
        print(_gbsg2_row(sites), flush=True)
