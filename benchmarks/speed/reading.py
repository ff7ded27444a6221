"""Reading and checking a site's file."""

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
    table = []
    for rows, features in shapes:
        with TemporaryDirectory() as folder:
            table.append([f"{rows:,} x {features:,}", *_measure(Path(folder), rows, features)])
    columns = ["Rows x features", "Read to predict", "Read and check", "`pandas.read_csv`", "Peer / check"]
    print_table("Reading a CSV file, CPU s", columns, table)


def _measure(folder: Path, rows: int, features: int) -> list[str]:
    path, repeats = folder / "site.csv", 1 if rows * features > 1e7 else 3
    _write_site(path, rows, features)
    study = draft_study([path], folder, Request(event=("event",), time=("time",))).study
    site_file = load_site_file(folder / "sites/site.yaml")
    _, inputs = read_cohort(site_file, study)
    read = seconds(lambda: inputs.matrix(inputs.read(path)), repeats)
    check = seconds(lambda: read_cohort(site_file, study), repeats)
    peer = seconds(lambda: pd.read_csv(path), repeats)
    return [*map(figure, (read, check, peer)), ratio(peer, check)]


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
