"""Reading and checking a site's file."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.speed.timing import figure, ratio, seconds
from benchmarks.tables import print_table
from federation.intake.alignment import read_cohort
from federation.intake.drafting import Request, draft_study
from federation.study.files import load_site_file


def reading(smoke: bool) -> None:
    shapes = [(300, 8)] if smoke else [(1_000, 8), (100_000, 20), (1_000_000, 20), (300, 5_000)]
    table, threads, cores = [], pa.cpu_count(), os.cpu_count() or 1
    pa.set_cpu_count(cores)  # OMP_NUM_THREADS would hold Arrow to fewer than a user has.
    for rows, features in shapes:
        with TemporaryDirectory() as folder:
            table.append([f"{rows:,} x {features:,}", *_measure(Path(folder), rows, features)])
    pa.set_cpu_count(threads)
    columns = ["Rows x features", "Read to predict", "Read and check", "`pandas.read_csv`", "Peer / check"]
    print_table(f"Reading a CSV file, wall s on {cores} cores", [*columns, "Peer / check, CPU"], table)


def _measure(folder: Path, rows: int, features: int) -> list[str]:
    path = folder / "site.csv"
    _write_site(path, rows, features)
    study = draft_study([path], folder, Request(event=("event",), time=("time",))).study
    site_file = load_site_file(folder / "sites/site.yaml")
    _, inputs = read_cohort(site_file, study)
    steps = (
        lambda: inputs.matrix(inputs.read(path)),
        lambda: read_cohort(site_file, study),
        lambda: pd.read_csv(path),
    )
    read, check, peer = (seconds(step, 3, time.perf_counter) for step in steps)
    check_cpu, peer_cpu = (seconds(step, 3) for step in steps[1:])
    return [*map(figure, (read, check, peer)), ratio(peer, check), ratio(peer_cpu, check_cpu)]


def _write_site(path: Path, rows: int, features: int) -> None:
    """Among the first twenty features, every fifth is a category."""
    rng = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {"id": np.char.add("P", np.arange(rows).astype(str))}
    for feature in range(features):
        is_category = feature < 20 and feature % 5 == 0
        columns[f"x{feature}"] = (
            rng.choice(["low", "middle", "high"], rows) if is_category else rng.normal(size=rows).round(4)
        )
    columns |= {"time": rng.exponential(900, rows).round(), "event": rng.integers(0, 2, rows)}
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))
