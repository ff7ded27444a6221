"""Reading and checking a site's file, beside `pandas.read_csv`, which only reads it. CPU time."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from federation.study.alignment import read_cohort
from federation.study.drafting import Request, draft_study
from federation.study.files import load_site_file

SHAPES = ((1_000, 8), (100_000, 20), (1_000_000, 20), (300, 5_000))


def write_site(path: Path, rows: int, features: int) -> None:
    """Among the first twenty features, every fifth is a category."""
    rng = np.random.default_rng(0)
    columns: dict[str, np.ndarray] = {"id": np.char.add("P", np.arange(rows).astype(str))}
    for feature in range(features):
        is_category = feature < 20 and feature % 5 == 0
        values = (
            rng.choice(["low", "middle", "high"], rows) if is_category else rng.normal(size=rows).round(4)
        )
        columns[f"x{feature}"] = values
    columns |= {"time": rng.exponential(900, rows).round(), "event": rng.integers(0, 2, rows)}
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_style="none"))


def seconds(work: Callable[[], object], repeats: int = 2) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(folder: Path, rows: int, features: int) -> str:
    path = folder / "site.csv"
    write_site(path, rows, features)
    study = draft_study([path], folder, Request(event=("event",), time=("time",))).study
    site_file = load_site_file(folder / "sites/site.yaml")
    _, inputs = read_cohort(site_file, study)
    row = inputs.read(path).head(1)
    peer = seconds(lambda: pd.read_csv(path))
    read = seconds(lambda: inputs.matrix(inputs.read(path)))
    check = seconds(lambda: read_cohort(site_file, study))
    one = seconds(lambda: [inputs.matrix(row) for _ in range(50)]) / 50
    return f"| {rows:,} x {features:,} | {peer:.3f} | {read:.3f} | {check:.3f} | {one * 1e3:.2f} |"


def main() -> None:
    print("| Rows x features | read_csv (s) | Read to predict (s) | Read and check (s) | One row (ms) |")
    print("|---|---|---|---|---|")
    for rows, features in SHAPES:
        with TemporaryDirectory() as folder:
            print(measure(Path(folder), rows, features), flush=True)


if __name__ == "__main__":
    main()
