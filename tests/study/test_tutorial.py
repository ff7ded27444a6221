"""Follows docs/tutorial.md block by block, as a reader would."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.study.exports import edit

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"
INTERPRETERS = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}


@pytest.mark.services
def test_the_tutorial(tmp_path):
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PREFECT_HOME": str(tmp_path / "prefect"),
    }
    printed = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language == "text":
            assert block in printed
        elif language == "yaml":
            # The block names its file in a comment, and replaces these keys there.
            edit(
                tmp_path / block.split()[1],
                lambda content, block=block: content.update(yaml.safe_load(block)),
            )
        else:
            command = [*INTERPRETERS[language], block]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed = done.stdout

    results = json.loads((tmp_path / "results/results.json").read_text())
    assert {name: site["events"] for name, site in results["sites"].items()} == {
        "rotterdam": 1713,
        "gbsg": 299,
    }
    assert results["sites"]["gbsg"]["forest"]["c_index"]["federated"] > 0.65
    assert {"curves", "cox", "causal"} <= results.keys()
    assert "rotterdam" in (tmp_path / "results/report.html").read_text()
    assert (tmp_path / "results/sites/gbsg/rules.json").is_file()
    for_the_paper = re.findall(r"`((?:tables|figures)/[\w.-]+)`", TUTORIAL.read_text())
    assert for_the_paper and all((tmp_path / "results" / name).is_file() for name in for_the_paper)
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    assert len(predictions) == 686
    assert (predictions.survival_at_1095 >= predictions.survival_at_1825).all()
