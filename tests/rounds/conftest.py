import time
from types import SimpleNamespace

import pytest

from federation.methods.registry import ANALYSES
from federation.study.files import load_study
from storage import FolderStore
from tasks import rounds, transport
from tests.rounds import toy
from tests.rounds.commands import until
from tests.rounds.studies import write_study


@pytest.fixture
def new_trial(tmp_path, monkeypatch):
    """Makes studies of the toy analysis. All share one secret, so they give the same models."""
    monkeypatch.setenv("FEDSURV_SITE_SECRET", "the same at every site")
    monkeypatch.setitem(ANALYSES, "toy", toy.TOY)
    monkeypatch.setattr("federation.round.ALWAYS", ())
    monkeypatch.setattr(rounds, "render_report", lambda results: {"report.html": b"report"})
    monkeypatch.setattr(rounds, "as_previous", lambda results: {})
    monkeypatch.setattr(rounds, "HEARTBEAT_SECONDS", 0.2)
    monkeypatch.setattr(transport, "LINGER_SECONDS", 30)
    toy.hooks.clear()

    def make(folder="trial", analyses=None, **keys):
        toy.calls.clear()
        path = write_study(tmp_path / folder, analyses=analyses or {"toy": {}}, **keys)
        return toy.Trial(path, FolderStore(tmp_path / folder / "store"))

    return make


@pytest.fixture
def past_deadline(monkeypatch):
    """Runs a round, and lets its deadline pass as soon as `ready` says so."""
    skipped = []
    monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped)))

    def run(trial, ready):
        trial.conditions.clear()
        round = toy.in_thread(trial.run)
        until(ready)
        skipped.append(load_study(trial.path).deadline)
        return round.result(120)

    return run


_undisturbed = []


@pytest.fixture
def undisturbed(new_trial):
    """The estimate and models of a round in which nothing went wrong, which is run once."""
    if not _undisturbed:
        trial = new_trial("undisturbed")
        _undisturbed.extend((trial.run()["toy"], trial.models()))
    return tuple(_undisturbed)


@pytest.fixture
def trial(new_trial, undisturbed):
    return new_trial()
