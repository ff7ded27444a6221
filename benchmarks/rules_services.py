"""What the trauma fit adds to a round over MinIO and a Prefect server: python -m benchmarks.rules_services"""

import json
import os
import tempfile
from pathlib import Path

import yaml

from benchmarks.cohorts import DATA
from benchmarks.rules_cohorts import print_records
from benchmarks.services_round import FEDSURV, running, seconds
from flows.services.process import Process


def round_with(study: Path, analyses: list[str]) -> float:
    study.write_text(yaml.safe_dump(yaml.safe_load(study.read_text()) | {"analyses": analyses}))
    return seconds([*FEDSURV, "run", study, "--out", study.parent / "out"])


def measure(folder: Path) -> dict[str, object]:
    study, columns = folder / "trauma" / "study.yaml", ["--event", "mortality", "--site-column", "hospital"]
    seconds([*FEDSURV, "init", DATA / "trauma.csv", *columns, "--out", study.parent])
    command = [*FEDSURV, "up", study]
    with running(
        Process("up", command, environment=os.environ, folder=folder, log=folder / "log", ready="ready")
    ):
        round_with(study, ["rules"])  # compiles the kernels
        without, with_rules = round_with(study, ["describe"]), round_with(study, ["rules"])
    return {
        "Round without rules, s": f"{without:.1f}",
        "With rules, s": f"{with_rules:.1f}",
        "Added, s": f"{with_rules - without:.1f}",
        "Round trips": json.loads((study.parent / "out" / "results.json").read_text())["rules"][
            "round_trips"
        ],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print_records("Trauma's three hospitals on running services", [measure(Path(temporary))])
