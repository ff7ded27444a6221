"""A study's rounds from Python: running one, and reading its results."""

import json
import subprocess
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from federation.errors import FedsurvError, InputError
from federation.progress import PLAIN_LINE, warn, working
from federation.report.display import Displayed
from federation.report.results import Results
from federation.report.sheets import as_written
from federation.reporting import sections_of, upgraded
from federation.study.files import study_file
from fedsurv.models import load

_NAMES = dict.fromkeys(["site", "Site", "source", "feature", "level", "group", "term"], str)
"""Columns that hold names, even if those are numbers like 007."""


class Round(Displayed):
    """A round's output folder.

    Attributes:
        results: the contents of results.json, in this release's format.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.results = upgraded(json.loads((folder / "results.json").read_bytes()))
            self.sections = list(sections_of(Results(self.results)))
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{folder} holds no results.json; give a round's output folder.") from None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{folder / 'results.json'} is damaged; `fedsurv export` writes it again."
            ) from None

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The files in tables/, by their names without ".csv"."""
        return {path.stem: _read_table(path) for path in sorted(self.folder.glob("tables/*.csv"))}

    @cached_property
    def models(self) -> dict[str, Any]:
        """The consortium's models in model/, by names like "forest"."""
        return {
            Path(name).stem: load(self.folder / "model" / name) for name in self.results.get("models", ())
        }


def _read_table(path: Path) -> pd.DataFrame:
    table = pd.read_csv(path, dtype=_NAMES, keep_default_na=False, na_values=[""])
    for name in table.columns[[dtype.kind == "O" for dtype in table.dtypes]]:
        table[name] = table[name].map(lambda cell: as_written(cell) if isinstance(cell, str) else cell)
    return table.rename(columns=as_written)


def load_round(folder: str | Path) -> Round:
    """Open what `fedsurv run` or `fedsurv export` wrote.

    Args:
        folder: the output folder, which holds results.json, or a file in it.

    Returns:
        The round, with its `tables` as DataFrames, its `models`, its `results` and `plot(name)`. Printed or
        shown in a notebook, it gives the findings.

    Examples:
        >>> found = load_round("results")
        >>> found.plot("survival").savefig("survival.pdf")
    """
    path = Path(folder).expanduser()
    return Round(path.parent if path.is_file() else path)


def run_study(study: str | Path, out: str | Path | None = None) -> Round:
    """Run one round, just as `fedsurv run` does, with its progress on standard error.

    Args:
        study: study.yaml, or its folder.
        out: the output folder; by default, `results` beside the study file.

    Returns:
        The round, as from `load_round`.

    Examples:
        >>> "characteristics" in run_study("study").tables
        True
    """
    path = study_file(Path(study).expanduser()).absolute()
    folder = Path(out).expanduser().absolute() if out else path.parent / "results"
    # Prefect reads its settings once a process, and a notebook's event loop is already running.
    command = [sys.executable, "-m", "fedsurv", "run", str(path), "--out", str(folder)]
    said = ""
    with (
        working("running the round") as stage,
        subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
        ) as process,
    ):
        for line in process.stderr or ():
            if said or line.startswith("Error: "):
                said += line.removeprefix("Error: ")
            elif shown := PLAIN_LINE.match(line):
                stage.text = shown[1]
            else:
                warn(line.rstrip())
    if process.returncode:
        raise FedsurvError(said.strip() or f"The round stopped with exit status {process.returncode}.")
    return load_round(folder)
