"""`fedsurv run` with no services: an embedded Prefect server, sites in threads and a folder store."""

import json
import signal
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.rounds.commands import (
    ANALYSES,
    Terminal,
    advance_to,
    assert_no_markers,
    held_at,
    models_in,
    models_in_memory,
    released,
    until,
)
from tests.rounds.studies import SITES, edit, site_file, spoil_cell, write_study

pytestmark = pytest.mark.services


@pytest.fixture
def terminal(tmp_path, tmp_path_factory):
    terminal = Terminal(write_study(tmp_path / "study", analyses=ANALYSES))
    terminal.home = tmp_path_factory.getbasetemp() / "embedded-prefect"
    terminal.environment["PREFECT_HOME"] = str(terminal.home)
    yield terminal
    terminal.close()


def test_ctrl_c_leaves_a_round_that_retry_finishes_with_the_models_of_memory(terminal):
    study = terminal.study
    assert "no round yet" in terminal.run("status", "study.yaml", code=1)
    edit(site_file(study, "south"), hold=True)
    run = terminal.start("run", "study.yaml", "--out", "out")
    _, held = advance_to("forest", study, "south", run)
    run.send_signal(signal.SIGINT)
    assert "fedsurv retry" in terminal.finish(run, code=130)
    assert terminal.status()[:2] == (1, "failed")

    assert held.id in terminal.run("site", "preview", "sites/south.yaml")
    terminal.run("site", "approve", "sites/south.yaml", held.id, "--rest-of-round")
    printed = terminal.run("retry", ".")
    assert terminal.status() == (1, "completed", dict.fromkeys(SITES, ("completed", 1)))

    out = study.parent / "out"
    assert models_in(out / "sites") == models_in_memory(study)
    accuracy = json.loads((out / "results.json").read_text())["sites"]["north"]["forest"]["c_index"]
    (line,) = (line for line in printed.splitlines() if line.split()[:2] == ["forest", "north"])
    assert line.split()[4:6] == [f"{accuracy['local']:.3f}", f"{accuracy['federated']:.3f}"]
    assert "<html" in (out / "report.html").read_text()
    assert "forest C" in terminal.run("rounds", "study.yaml")
    assert terminal.run("site", "audit", "sites/east.yaml").count("round.align") == 1

    with closing(sqlite3.connect(terminal.home / "prefect.db")) as database:
        tasks = set(database.execute("select name from task_run where state_type = 'COMPLETED'"))
    assert {("north · align schema",), ("agree on sites",), ("write the report",)} <= tasks
    assert_no_markers(terminal.printed, terminal.home, study.parent / ".fedsurv", out)


def test_bad_data_and_then_a_killed_command_are_both_resumed(terminal):
    study = terminal.study
    mend = spoil_cell(study, "north")
    assert "lacks north" in terminal.run("run", "study.yaml", code=1)
    assert_no_markers(terminal.printed, terminal.home, study.parent / ".fedsurv")
    mend()

    edit(site_file(study, "south"), hold=True)
    retry = terminal.start("retry", "study.yaml")
    hold, held = held_at(study, "south", retry)
    assert "still running" in terminal.run("retry", "study.yaml", code=1)
    assert terminal.status()[2]["south"] == ("held", 1)
    (server,) = psutil.Process(retry.pid).children()
    retry.kill()
    until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    assert terminal.status()[:2] == (1, "failed")

    hold.approve(held, rest_of_round=True)
    terminal.run("retry", "study.yaml")
    assert terminal.status()[2] == {
        "east": ("completed", 1),
        "north": ("completed", 2),
        "south": ("completed", 1),
    }
    assert models_in(study.parent / "results" / "sites") == models_in_memory(study)
    assert [entry.step for entry in released(study, "east")].count("round.align") == 1
