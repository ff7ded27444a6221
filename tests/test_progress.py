import io
import os
import pty
import re
import subprocess
import sys
import termios
import threading
import time
import warnings

import numpy as np
import pytest

import fedsurv
from federation import progress
from federation.progress import warn, working
from tests.sites import simulate


class Screen(io.StringIO):
    terminal = False

    def isatty(self):
        return self.terminal

    def wait_for(self, text):
        give_up = time.monotonic() + 60
        while text not in self.getvalue():
            assert time.monotonic() < give_up, self.getvalue()
            time.sleep(0.005)

    def lines(self):
        """As they are left once carriage returns have had their effect."""
        return [line.rstrip("\r").rpartition("\r")[2].strip() for line in self.getvalue().split("\n")]


@pytest.fixture
def show(monkeypatch):
    """Replaces standard error, which pytest sets anew once the fixtures have run."""

    def start(after=0):
        monkeypatch.setattr(sys, "stderr", screen := Screen())
        monkeypatch.setattr(progress, "QUIET_SECONDS", after)
        monkeypatch.setattr(progress, "TICK_SECONDS", 0.002)
        monkeypatch.delenv(progress.SWITCH, raising=False)
        return screen

    return start


def test_short_work_shows_nothing_and_leaves_no_thread(show):
    screen, before = show(after=60), set(threading.enumerate())
    with pytest.raises(KeyError), working("fitting"), working("a step"):
        raise KeyError
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
    assert screen.getvalue() == "" and set(threading.enumerate()) <= before


def test_a_log_gets_each_stage_once_in_plain_text(show):
    screen = show()
    with working("fitting"):
        screen.wait_for("fitting")
        with working("growing trees", 100) as stage:
            screen.wait_for("growing")
            stage.done = 50
            warn("Waiting for north.")
        time.sleep(0.02)
    assert re.fullmatch(
        r" +\S+ s  fitting\n +\S+ s  growing trees, 0 of 100\nWaiting for north.\n", screen.getvalue()
    )


@pytest.mark.parametrize("place", ["terminal", "notebook"])
def test_a_screen_gets_one_line_that_is_wiped_and_keeps_the_warnings(show, monkeypatch, place):
    screen = show()
    screen.terminal = place == "terminal"
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(warnings, "showwarning", shown := lambda text, *where: print(text, file=screen))
    with working("growing trees", 100) as stage:
        stage.done = 50
        screen.wait_for("50 of 100")
        warn("Waiting for north.")
        stage.done = 60
        screen.wait_for("60 of 100")
        warnings.warn("A term was left out.", stacklevel=1)
    assert screen.lines() == ["Waiting for north.", "A term was left out.", ""]
    assert "\x1b" not in screen.getvalue() and warnings.showwarning is shown


def test_it_can_be_switched_off(show, monkeypatch):
    screen = show()
    monkeypatch.setenv("FEDSURV_PROGRESS", "off")
    with working("fitting"):
        time.sleep(0.05)
    assert screen.getvalue() == ""


@pytest.mark.parametrize("fit", ["fit_forest", "fit_rules", "fit_cox", "fit_curves"])
def test_fits_name_their_stages_in_words_without_figures(show, fit):
    screen, sites = show(), {name: simulate(3000, seed) for seed, name in enumerate(["north", "south"])}
    getattr(fedsurv, fit)(sites, random_state=0)
    stages = [progress.PLAIN_LINE.match(line)[1] for line in screen.getvalue().splitlines()]
    assert len(stages) > 1 and all(re.fullmatch(r"[a-z :()]+", stage) for stage in stages)


def test_a_command_at_a_real_terminal_explains_the_first_compilation(tmp_path):
    X, y = simulate(100)
    fedsurv.SurvivalForest(5).fit(X, y).save(tmp_path / "forest.npz")
    X.to_csv(tmp_path / "new.csv", index=False)
    code = "import federation.progress as p; p.QUIET_SECONDS = 0; from fedsurv.cli import main; main()"
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal, os.fdopen(theirs, "wb") as stderr:
        termios.tcsetwinsize(theirs, (24, 80))
        done = subprocess.run(
            [sys.executable, "-c", code, "predict", tmp_path / "forest.npz", tmp_path / "new.csv"],
            stdout=subprocess.PIPE,
            stderr=stderr,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "empty"), "FEDSURV_PROGRESS": ""},
        )
        os.set_blocking(ours, False)
        shown = terminal.read(2**16).decode()
    assert "compiling for this machine" in shown and "\n" not in shown
    assert np.loadtxt(io.BytesIO(done.stdout), skiprows=1).shape == (100,)
