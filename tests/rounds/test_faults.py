"""Each fault ends in the models of an undisturbed round, or in a clear failure that a retry completes."""

import errno
import pickle
import shutil
import signal
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest

from federation.errors import InputError
from federation.methods.registry import ANALYSES
from federation.protocol import messages
from federation.protocol.envelopes import Reply
from federation.site.exchange import Exchange
from federation.site.worker import SiteWorker
from storage import FolderStore, StoreUnavailable
from tasks.rounds import RoundFailed
from tasks.transport import SiteFailed
from tests.rounds import toy
from tests.rounds.commands import until
from tests.rounds.studies import (
    CELL_MARKER,
    FEATURES,
    ID_MARKER,
    SITES,
    TIME_MARKER,
    edit,
    site_file,
    spoil_cell,
    table_file,
)
from tests.rounds.toy import Killed

ONCE = {"count": 1, "residual": toy.ITERATIONS, "keep": 1}


def raising(error, on):
    def hook(count):
        if count in on:
            raise error

    return hook


def work_of(site):
    return {step: count for (name, step), count in toy.calls.items() if name == site}


def only_offline(trial, site):
    others = (trial.store.list(trial.exchange.keys(1, 1).answer(name, 1)) for name in SITES if name != site)
    return all(others) and trial.condition_of(site) == "offline"


def assert_finished_like(trial, results, undisturbed, attempts):
    assert (results["toy"], trial.models()) == undisturbed
    assert trial.status().state == "completed"
    assert trial.states() == {site: ("completed", attempts.get(site, 1)) for site in SITES}


class Tampering(FolderStore):
    """Passes the `nth` object written under `part` through `change`, before or after it gets its hash."""

    def __init__(self, root, part, nth, change, hashed):
        super().__init__(root)
        self.part, self.left, self.change, self.hashed = part, nth, change, hashed

    def _due(self, key):
        counted = self.part in key and not any(word in key for word in ("heartbeats", "claims"))
        self.left -= counted
        return counted and self.left == 0

    def put(self, key, data):
        super().put(key, self.change(data) if self.hashed and self._due(key) else data)

    def _create(self, key, stored):
        return super()._create(key, self.change(stored) if not self.hashed and self._due(key) else stored)


def test_a_round_equals_the_pooled_answer_and_runs_each_step_once(trial, undisturbed):
    results = trial.run()
    ages = pd.concat([pd.read_csv(table_file(trial.path, site)) for site in SITES])["age"]
    assert results["toy"]["fitted_age"] == pytest.approx(ages.mean(), abs=1e-6)
    assert all(work_of(site) == ONCE for site in SITES)
    assert_finished_like(trial, results, undisturbed, {})


def test_bad_data_fails_at_once_and_names_every_site_at_fault(trial, undisturbed):
    mends = [spoil_cell(trial.path, site) for site in ("north", "south")]
    with pytest.raises(RoundFailed, match=r"(?s)lacks north, south.*`age`.*fedsurv retry"):
        trial.run()
    assert trial.states() == {"east": ("waiting", 1), "north": ("failed", 1), "south": ("failed", 1)}
    assert trial.released("north") == []
    for mend in mends:
        mend()
    assert_finished_like(trial, trial.retry(), undisturbed, {"north": 2, "south": 2})
    assert trial.released("east").count("round.align") == 1


def test_after_a_failure_mid_fit_no_other_site_repeats_or_resends_anything(trial, undisturbed):
    toy.hooks["north", "residual"] = raising(ValueError("broken"), on={3})
    with pytest.raises(RoundFailed, match="north failed with ValueError"):
        trial.run()
    assert trial.models() == {}
    assert_finished_like(trial, trial.retry(), undisturbed, {"north": 2})
    assert work_of("east") == work_of("south") == ONCE
    assert trial.released("north") == trial.released("east")
    assert trial.released("east").count("toy.residual") == toy.ITERATIONS


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"\x80junk")])
def test_without_its_checkpoint_a_site_replays_and_sends_nothing_twice(trial, undisturbed, damage):
    toy.hooks["north", "keep"] = raising(ValueError(), on={1})
    with pytest.raises(RoundFailed):
        trial.run()
    (checkpoint,) = trial.folder("east").path.glob("rounds/*/work/checkpoint-*")
    damage(checkpoint)
    assert_finished_like(trial, trial.retry(), undisturbed, {"north": 2})
    assert work_of("east") == {"count": 1, "residual": 2 * toy.ITERATIONS, "keep": 2}
    assert trial.released("east") == trial.released("south")


def test_a_killed_site_rejoins_the_same_attempt(trial, undisturbed):
    toy.hooks["south", "residual"] = raising(Killed(), on={2})
    assert_finished_like(trial, trial.run(), undisturbed, {"south": 2})
    assert len(trial.exchange.attempts(1)) == 1
    assert work_of("east") == ONCE
    assert trial.released("south") == trial.released("east")


def test_a_site_that_keeps_being_killed_fails_the_round(trial, undisturbed):
    toy.hooks["south", "count"] = raising(Killed(), on={1, 2, 3})
    with pytest.raises(RoundFailed, match="south keeps being killed"):
        trial.run()
    assert_finished_like(trial, trial.retry(), undisturbed, {"south": 2})


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, CELL_MARKER), MemoryError()])
def test_a_stage_that_is_tried_again_asks_only_the_site_that_failed(trial, undisturbed, monkeypatch, error):
    def twice(sites, profiles, settings):
        with pytest.raises(SiteFailed, match=r"No space left|out of memory") as failure, sites.rewinding():
            toy.TOY.run(sites, profiles, settings)
        assert failure.value.faults["south"].kind == "crashed" and CELL_MARKER not in str(failure.value)
        return toy.TOY.run(sites, profiles, settings)

    monkeypatch.setitem(ANALYSES, "toy", replace(toy.TOY, run=twice))
    toy.hooks["south", "residual"] = raising(error, on={2})
    results = trial.run()
    assert_finished_like(trial, results, undisturbed, {"south": 2})
    assert work_of("east") == ONCE
    assert trial.released("south") == trial.released("east")
    assert results["sites"]["east"]["released"]["toy.residual"]["messages"] == toy.ITERATIONS


def test_an_interrupted_coordinator_is_resumed(trial, undisturbed):
    def interrupt(data):
        raise KeyboardInterrupt

    trial.exchange.store = Tampering(trial.store.root, "inbox/south", 6, interrupt, hashed=True)
    with pytest.raises(KeyboardInterrupt):
        trial.run()
    assert trial.status().state == "failed"
    assert_finished_like(trial, trial.retry(), undisturbed, {})
    assert all(work_of(site) == ONCE for site in SITES)


def test_rounds_never_overlap_and_only_a_lost_coordinator_is_replaced(trial, undisturbed, monkeypatch):
    reached, proceed = threading.Event(), threading.Event()
    toy.hooks["north", "keep"] = lambda count: (reached.set(), proceed.wait(60))
    with trial.serving(*SITES):
        first = toy.in_thread(trial.coordinate)
        assert reached.wait(60)
        for resume in (None, 1):
            with pytest.raises(InputError, match="Round 1 is still running"):
                trial.coordinate(resume)
        monkeypatch.setattr("tasks.rounds.has_died", lambda process: None)
        second = toy.in_thread(lambda: trial.coordinate(1))
        assert "taken over" in str(first.exception(60))
        # North is still in its step for the first attempt, and shows the second that it is alive.
        until(lambda: len(trial.store.list(trial.exchange.keys(1, 2).heartbeats("north"))) > 1)
        proceed.set()
        results = second.result(60)
    assert_finished_like(trial, results, undisturbed, {})
    assert work_of("north") == ONCE


def test_cancel_stops_a_site_in_the_middle_of_its_step(trial, undisturbed):
    north, outcome = trial.worker("north"), []

    def work_until_interrupted(count):
        trial.round.cancel()
        try:
            until(lambda: count > 1)
        except KeyboardInterrupt:
            outcome.append("interrupted")
            north.exchange.stop.set()
            raise

    toy.hooks["north", "keep"] = work_until_interrupted
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    with trial.serving("east", "south"):
        round = toy.in_thread(trial.coordinate)
        north.serve()
    signal.signal(signal.SIGINT, usual)
    assert outcome == ["interrupted"] and "cancelled" in str(round.exception(60))
    toy.hooks.clear()
    assert_finished_like(trial, trial.retry(), undisturbed, {})


def test_a_slow_site_is_not_taken_for_an_offline_one(new_trial, undisturbed):
    trial = new_trial(join_within=3)
    toy.hooks["north", "keep"] = lambda count: time.sleep(5)
    assert_finished_like(trial, trial.run(), undisturbed, {})


def test_an_idle_site_asks_the_store_about_once_a_second_and_later_less(trial, monkeypatch):
    now, asked = [0.0], []
    store = SimpleNamespace(get=lambda *_: asked.append(now[0]), list=lambda _: asked.append(now[0]) or [])
    worker = SiteWorker("east", site_file(trial.path, "east"), Exchange(store, trial.name))

    def wait(seconds):
        now[0] += seconds
        return now[0] > 7200

    worker.exchange.stop = SimpleNamespace(wait=wait, is_set=lambda: now[0] > 7200)
    monkeypatch.setattr("federation.site.worker.time", SimpleNamespace(monotonic=lambda: now[0]))
    worker.serve()
    assert 50 < sum(moment < 60 for moment in asked) <= 62
    assert 600 < sum(moment > 3600 for moment in asked) < 750


def test_a_site_waits_out_an_outage_of_a_day(trial, monkeypatch):
    now = [0.0]

    def list_keys(prefix):
        if now[0] < 86_400:
            raise StoreUnavailable("down")
        return [f"{prefix}000007"]

    exchange = Exchange(SimpleNamespace(list=list_keys), trial.name)
    exchange.stop = SimpleNamespace(wait=lambda seconds: now.insert(0, now.pop() + seconds))
    monkeypatch.setattr("federation.site.exchange.time", SimpleNamespace(monotonic=lambda: now[0]))
    assert exchange.announcements() == 7


def test_an_outage_of_the_store_is_waited_out(trial, undisturbed):
    def unavailable(data):
        raise StoreUnavailable("down")

    trial.exchange.store = Tampering(trial.store.root, "inbox/east", 4, unavailable, hashed=True)
    trial.stores["north"] = Tampering(trial.store.root, "outbox", 5, unavailable, hashed=True)
    assert_finished_like(trial, trial.run(), undisturbed, {})


def test_a_site_that_has_not_answered_at_the_deadline_is_named(trial, undisturbed, past_deadline):
    trial.offline = {"south"}
    with pytest.raises(RoundFailed, match="south had not answered by the deadline"):
        past_deadline(trial, lambda: only_offline(trial, "south"))
    assert trial.states()["south"] == ("absent", 1)
    trial.offline = set()
    assert_finished_like(trial, trial.retry(), undisturbed, {"south": 2})


def test_with_a_quorum_the_round_equals_one_of_the_remaining_sites(new_trial):
    pair = new_trial("pair", sites=["east", "north"])
    expected = pair.run()["toy"], pair.models()
    trial = new_trial(quorum=2)
    toy.hooks["south", "residual"] = raising(ValueError(), on={2})
    results = trial.run()
    assert (results["toy"], trial.models()) == expected
    assert results["absent"] == ["south"]
    assert trial.states() == {"east": ("completed", 1), "north": ("completed", 1), "south": ("absent", 1)}
    assert work_of("east")["count"] == 1


def test_a_quorum_goes_on_without_an_offline_site_but_not_without_two(new_trial):
    trial = new_trial(quorum=2, join_within=3)
    trial.offline = {"south"}
    assert trial.run()["absent"] == ["south"]
    trial.offline = {"north", "south"}
    with pytest.raises(RoundFailed, match=r"(?s)needs 2 sites, and lacks north, south.*fedsurv site serve"):
        trial.run()


class Exploit:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def in_format_2(data):
    assert data.count(b'{"format": 1') >= 1
    return data.replace(b'{"format": 1', b'{"format": 2')


def with_other_body(data):
    reply = messages.decode(Reply, data, "")
    return messages.encode(reply.model_copy(update={"body": reply.body[:-9]}))


@pytest.mark.parametrize("part", ["outbox/north", "inbox/north"])
@pytest.mark.parametrize(
    ("change", "hashed", "complaint"),
    [
        (lambda stored: stored[:-20], False, "cut short"),
        (lambda stored: stored[:-1] + bytes([stored[-1] ^ 1]), False, "altered"),
        (lambda data: data + bytes(2**21), True, "the limit is"),
        ("pickle", True, "damaged message"),
        (in_format_2, True, "format 2"),
    ],
    ids=["truncated", "altered", "oversized", "pickled", "other format"],
)
def test_a_bad_artifact_is_refused_and_sent_again_on_retry(
    trial, undisturbed, tmp_path, monkeypatch, part, change, hashed, complaint
):
    monkeypatch.setattr("federation.site.exchange.MAX_BYTES", 2**20)
    if change == "pickle":
        change = lambda data: pickle.dumps(Exploit(tmp_path / "exploited"))  # noqa: E731
    trial.exchange.store = trial.stores["north"] = Tampering(trial.store.root, part, 5, change, hashed)
    with pytest.raises(RoundFailed, match=f"(?s)lacks north.*{complaint}"):
        trial.run()
    assert_finished_like(trial, trial.retry(), undisturbed, {"north": 2})
    assert not (tmp_path / "exploited").exists()
    assert all(work_of(site) == ONCE for site in ("east", "south"))


def test_a_reply_with_a_damaged_body_counts_against_its_site(trial, undisturbed):
    trial.stores["north"] = Tampering(trial.store.root, "outbox", 3, with_other_body, hashed=True)
    with pytest.raises(RoundFailed, match="north sent a damaged message"):
        trial.run()
    assert_finished_like(trial, trial.retry(), undisturbed, {"north": 2})
    sent = [entry for entry in trial.folder("north").records.entries() if entry.step == "toy.count"]
    assert [(entry.reused, entry.hash) for entry in sent] == [(False, sent[0].hash), (True, sent[0].hash)]


def test_a_site_with_another_dictionary_releases_nothing(trial, undisturbed):
    own = shutil.copy(trial.path, trial.path.with_name("own.yaml"))
    edit(own, features=FEATURES | {"age": {"type": "number", "range": [0, 110]}})
    edit(site_file(trial.path, "east"), study="../own.yaml")
    with pytest.raises(RoundFailed, match="east has another study dictionary"):
        trial.run()
    assert trial.released("east") == []
    shutil.copy(trial.path, own)
    assert_finished_like(trial, trial.retry(), undisturbed, {"east": 2})


@pytest.mark.parametrize("lost", ["folder", "secret"])
def test_a_site_that_lost_its_state_cannot_spoil_the_sums(trial, monkeypatch, lost):
    toy.hooks["north", "residual"] = raising(ValueError(), on={2})
    with pytest.raises(RoundFailed):
        trial.run()
    if lost == "folder":
        shutil.rmtree(trial.folder("north").path)
    else:
        monkeypatch.setenv("FEDSURV_SITE_SECRET", "another secret than before")
    with pytest.raises(RoundFailed, match="north cannot repeat"):
        trial.retry()


def test_a_round_is_not_finished_with_other_settings(trial):
    spoil_cell(trial.path, "east")
    with pytest.raises(RoundFailed):
        trial.run()
    edit(trial.path, horizons=[100])
    with pytest.raises(InputError, match=r"`horizons`.*fedsurv run"):
        trial.retry()


def test_a_failed_round_leaves_the_last_good_models_in_use(trial, undisturbed):
    trial.run()
    table = pd.read_csv(table_file(trial.path, "east"))
    table.assign(age=table["age"] + 1).to_csv(table_file(trial.path, "east"), index=False)
    toy.hooks["north", "keep"] = raising(ValueError(), on={2})
    with pytest.raises(RoundFailed):
        trial.run()
    assert trial.models() == undisturbed[1]
    trial.retry()
    assert trial.models()["east"] != undisturbed[1]["east"]


def test_a_site_that_was_down_when_the_round_completed_publishes_later(trial, undisturbed, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("federation.site.folder.SiteFolder.publish", lambda *_: None)
        trial.run()
    assert trial.models() == {}
    with trial.serving(*SITES):
        until(lambda: len(trial.models()) == len(SITES))
    assert trial.models() == undisturbed[1]


def test_what_a_library_quotes_in_an_error_stays_at_the_site(trial):
    quoted = f"could not convert {CELL_MARKER} of {ID_MARKER} at {TIME_MARKER}"
    toy.hooks["north", "count"] = raising(ValueError(quoted), on={1})
    with pytest.raises(RoundFailed) as failure:
        trial.run()
    stored = b"".join(path.read_bytes() for path in trial.store.root.rglob("*") if path.is_file())
    for marker in (CELL_MARKER, ID_MARKER, str(TIME_MARKER)):
        assert marker not in str(failure.value)
        assert marker.encode() not in stored
    assert quoted in trial.folder("north").error_log.read_text()
