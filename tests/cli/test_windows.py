"""What a site on Windows runs, in a Python that lacks POSIX's calls and writes cp1252 by default.

To use a real Windows Python instead, give its command in FEDSURV_WINDOWS_PYTHON, as in `wine python.exe`.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fedsurv
from federation import files
from tests.rounds.commands import until
from tests.rounds.studies import edit, patients
from tests.rounds.toy import Trial

PYTHON = shlex.split(os.environ.get("FEDSURV_WINDOWS_PYTHON", "")) or [sys.executable]
COMMAND = [*PYTHON, "-P", "-X", "warn_default_encoding", str(Path(__file__).with_name("like_windows.py"))]
ENVIRONMENT = os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}
REFUSED = re.compile(r'.*[<>:"\\|?*\x00-\x1f].*|.*[. ]|(con|prn|aux|nul|com\d|lpt\d)(\..*)?', re.IGNORECASE)
AGE = "年齢"


def start(folder, *arguments):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*COMMAND, *arguments], cwd=folder, env=ENVIRONMENT, **pipes)


def run(folder, *arguments):
    with start(folder, *arguments) as process:
        printed, errors = process.communicate()
    assert process.returncode == 0, errors.decode()
    return printed.decode()


@pytest.mark.services
def test_a_site_drafts_checks_serves_predicts_and_validates(tmp_path, minio_only):
    folder = tmp_path / "Łódź 病院"
    folder.mkdir()
    for seed, name in enumerate(["aux", "north"]):
        table = patients(300, seed).rename(columns={"age": AGE}).assign(drug=[0, 1] * 150, Замечание="x")
        table.to_csv(folder / f"{name}-site.csv", index=False)
    pd.concat(
        pd.read_csv(folder / f"{name}-site.csv").assign(centre=name) for name in ["aux", "north"]
    ).to_csv(folder / "all.csv", index=False)
    outcome = ["--event", "died", "--time", "days"]
    choices = ["--site-column", "centre", "--treatment", "drug", "--target", "*"]
    assert "Замечание" in run(folder, "init", "a*l.csv", *outcome, *choices, "--out", "windows")
    study = folder / "windows" / "study.yaml"
    causal = {"treatment": "drug", "target": "*"}
    edit(
        study,
        analyses={"forest": {"n_estimators": 10}, "rules": {}, "cox": {}, "curves": {}, "causal": causal},
    )
    assert "No problems found" in run(folder, "check", "windows/study.yaml")

    keys = minio_only.connection("windows", "aux_").variables
    (folder / "keys.env").write_text(
        "".join(f"{name}={value}\r\n" for name, value in keys.items()), "utf-8-sig"
    )
    trial = Trial(study, minio_only.connection("windows").store())
    trial.stores["north"] = minio_only.connection("windows", "north").store()
    private = trial.folder("aux_")
    with start(folder, "site", "serve", "windows/sites/aux_.yaml", "--credentials", "keys.env") as site:
        try:
            assert site.stdout.readline().startswith(b"serving"), site.stderr.read().decode()
            with trial.serving("north"):
                assert trial.coordinate()["sites"]["aux_"]["patients"] == 300
            until(lambda: not private.unfinished_rounds())
        finally:
            site.kill()

    X = pd.read_csv(folder / "aux-site.csv")
    for name in ("forest.npz", "rules.json", "cox.json"):
        model = str((private.output / name).relative_to(folder))
        printed = run(folder, "predict", model, "aux-site.csv", "--explain", "1")
        table = pd.read_csv(io.StringIO(printed))
        assert table.risk.to_numpy() == pytest.approx(fedsurv.load(folder / model).predict(X), abs=1e-8)
        assert AGE in set(table.driver_1) and "\r" not in printed
    assert "C-index" in run(
        folder, "validate", model, "north-site.csv", *outcome, "--out", "検証", "--recalibrate"
    )
    assert fedsurv.load(folder / "検証" / name).predict(X).shape == (300,)
    assert not [path for path in folder.rglob("*") if REFUSED.fullmatch(path.name)]


def test_a_file_that_another_program_has_open_is_waited_for_and_then_named(tmp_path, monkeypatch):
    path, replace, refusals = tmp_path / "table.csv", Path.replace, [PermissionError] * 3

    def as_on_windows(draft, target):
        if refusals:
            raise refusals.pop()
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "RENAME_PAUSES", [0] * len(files.RENAME_PAUSES))
    files.write_file(path, b"first")
    refusals += [PermissionError] * 100
    with pytest.raises(PermissionError, match=r"close any program.*table\.csv"):
        files.write_file(path, b"second")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"first"]
