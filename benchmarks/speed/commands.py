"""The command line, from a command's start to its exit."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import fedsurv
from benchmarks.cohorts import Federation
from benchmarks.speed.rounds import hospitals
from benchmarks.speed.timing import FEDSURV, command_seconds, figure
from benchmarks.tables import print_table
from fedsurv.servers.environment import prefect_environment

EMPTY_FLOW = "from prefect import flow\n@flow\ndef empty(): pass\nempty()"
WARM_UP = [sys.executable, "-c", "from benchmarks.speed.rounds import warm_up; warm_up()"]


def write_sites(frames: Federation, folder: Path) -> list[Path]:
    for name, (X, y) in frames.items():
        X.round(4).assign(time=y["time"], event=y["event"].astype(int)).to_csv(
            folder / f"{name}.csv", index=False
        )
    return [folder / f"{name}.csv" for name in frames]


def init(files: list[Path], study: Path, *options: str) -> list[str | Path]:
    return [*FEDSURV, "init", *files, "--event", "event", "--time", "time", *options, "--out", study]


def commands(smoke: bool) -> None:
    rows, repeats = (200, 1) if smoke else (2_000, 3)
    frames = hospitals(3, rows, 20)
    with TemporaryDirectory() as name:
        folder = Path(name)
        files = write_sites(frames, folder)
        fedsurv.fit_forest(frames, random_state=0)["s00"].save(folder / "forest.npz")
        fedsurv.fit_rules(frames, random_state=0)["s00"].save(folder / "rules.json")
        times = {
            "`fedsurv --help`": command_seconds([*FEDSURV, "--help"], repeats),
            "`fedsurv init`": command_seconds(init(files, folder / "study")),
            "`fedsurv check`": command_seconds([*FEDSURV, "check", folder / "study"], repeats),
        }
        for model in ("forest.npz", "rules.json"):
            for options in ([], ["--at", "0.2,0.5"]):
                command = [*FEDSURV, "predict", folder / model, files[0], *options]
                times[f"`fedsurv predict {' '.join([model, 'FILE', *options])}`"] = command_seconds(
                    command, repeats
                )
    table = [[name, figure(taken)] for name, taken in times.items()]
    print_table(f"Commands, for three sites of {rows:,} rows x 20 features", ["Command", "Wall s"], table)


def compilation(smoke: bool) -> None:
    with TemporaryDirectory() as folder:
        environment = os.environ if smoke else os.environ | {"NUMBA_CACHE_DIR": folder}
        first, second = (command_seconds(WARM_UP, 1, environment) for _ in range(2))
    columns = ["Empty kernel cache", "Second run", "Compilation"]
    table = [[f"{taken:.1f}" for taken in (first, second, first - second)]]
    print_table("First use: a small round with every analysis, and predictions, wall s", columns, table)


def demo(smoke: bool) -> None:
    with TemporaryDirectory() as folder:
        environment = prefect_environment(Path(folder) / "prefect", None)
        empty_flow = [sys.executable, "-c", EMPTY_FLOW]
        if not smoke:
            command_seconds(empty_flow, 1, environment)  # Sets up the database.
        # Every demo drafts its study anew, so no site reuses a release.
        pairs = [
            (
                command_seconds([*FEDSURV, "demo", "--out", f"{folder}/demo-{repeat}"], 1, environment),
                command_seconds(empty_flow, 1, environment),
            )
            for repeat in range(1 if smoke else 2)
        ]
    ours, empty = map(min, zip(*pairs, strict=True))
    table = [[f"{taken:.1f}" for taken in (ours, empty, ours - empty)]]
    print_table("The demo, warm, wall s", ["`fedsurv demo`", "An empty embedded flow", "Difference"], table)
