"""A study folder as release 0.1.0 left it: round 1 completed, and round 2 failed at site north."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import fedsurv
from tests.rounds.commands import Terminal, released
from tests.rounds.studies import SITES

STORED = Path(__file__).parent / "1"


@pytest.mark.services
def test_released_rounds_and_private_folders_open_and_the_next_round_follows(tmp_path, tmp_path_factory):
    with tarfile.open(STORED / "rounds.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    study = tmp_path / "study.yaml"
    terminal = Terminal(study)
    del terminal.environment["FEDSURV_SITE_SECRET"]
    terminal.environment["PREFECT_HOME"] = str(tmp_path_factory.getbasetemp() / "embedded-prefect")
    private = [tmp_path / "sites" / ".fedsurv" / site / "trial" for site in SITES]
    kept = {path: path.read_bytes() for at in private for path in (at / "secret", at / "audit.jsonl")}

    assert json.loads(terminal.run("status", ".", "--json")) == json.loads(
        (STORED / "status.json").read_text()
    )
    assert "forest C 0.683 -> 0.703" in terminal.run("rounds", ".")
    assert "forest.train" in terminal.run("site", "audit", "sites/east.yaml", "--round", "1")
    terminal.run("export", ".", "1", "--out", "first")
    assert json.loads((tmp_path / "first" / "results.json").read_text())["format"] == 1
    patients = pd.read_csv(tmp_path / "sites" / "east.csv")
    assert len(fedsurv.load(tmp_path / "first" / "sites" / "east" / "forest.npz").predict(patients)) == 200
    assert "another version of fedsurv" in terminal.run("retry", ".", "--out", "second", code=1)

    assert "Round 3 of trial completed" in terminal.run("run", ".")
    assert {entry.round for entry in released(study, "east")} == {1, 2, 3}
    assert all(path.read_bytes().startswith(before) for path, before in kept.items())
    assert json.loads((tmp_path / "results" / "results.json").read_text())["previous"]
