"""Each fault ends in the models of an undisturbed round, or in a clear failure that a retry completes."""

import pickle
import shutil
import threading

import pandas as pd
import pytest

from federation.errors import InputError
from federation.protocol import messages
from federation.protocol.envelopes import Reply
from storage import FolderStore, StoreUnavailable
from tasks.coordinator.conduct import RoundFailed
from tasks.coordinator.transport import TakenOver
from tests.rounds import toy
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

ONCE = {"count": 1, "residual": toy.ITERATIONS, "keep": 1}


class Killed(BaseException):
    """Ends a site's thread with no chance to report or save anything."""


def raising(error, on):
    def hook(count):
        if count in on:
            raise error

    return hook


def work_of(site):
    return {step: count for (name, step), count in toy.calls.items() if name == site}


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
        self.left -= self.part in key
        return self.part in key and self.left == 0

    def put(self, key, data):
        super().put(key, self.change(data) if self.hashed and self._due(key) else data)

    def _create(self, key, stored):
        return super()._create(key, self.change(stored) if not self.hashed and self._due(key) else stored)


def test_a_round_equals_the_pooled_answer_and_runs_each_step_once(trial, undisturbed):
    results = trial.run()
    ages = pd.concat([pd.read_csv(table_file(trial.path, site)) for site in SITES])["age"]
    assert results["toy"]["mean_age"] == pytest.approx(ages.mean(), abs=1e-8)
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


@pytest.mark.parametrize("error", [Killed(), OSError("disk hiccup"), MemoryError()])
def test_a_crashed_site_is_restarted_unasked(trial, undisturbed, error):
    toy.hooks["south", "residual"] = raising(error, on={2})
    assert_finished_like(trial, trial.run(), undisturbed, {"south": 2})
    assert work_of("east") == ONCE
    assert sum(entry.epsilon for entry in trial.folder("south").records.entries()) == 1


def test_a_site_that_keeps_crashing_fails_the_round(trial, undisturbed):
    toy.hooks["south", "count"] = raising(Killed(), on={1, 2, 3})
    with pytest.raises(RoundFailed, match="lacks south"):
        trial.run()
    assert trial.states()["south"] == ("failed", 3)
    assert_finished_like(trial, trial.retry(), undisturbed, {"south": 4})


def test_an_interrupted_coordinator_is_resumed(trial, undisturbed):
    def interrupt(data):
        raise KeyboardInterrupt

    trial.exchange.store = Tampering(trial.store.root, "inbox/south", 6, interrupt, hashed=True)
    with pytest.raises(KeyboardInterrupt):
        trial.run()
    assert trial.status().state == "failed"
    assert_finished_like(trial, trial.retry(), undisturbed, {})
    assert all(work_of(site) == ONCE for site in SITES)


def test_a_second_coordinator_takes_over_and_the_first_stops(trial, undisturbed):
    reached, proceed = threading.Event(), threading.Event()
    toy.hooks["north", "keep"] = lambda count: (reached.set(), proceed.wait(60))
    first = toy.in_thread(trial.run)
    assert reached.wait(60)
    second = toy.in_thread(trial.retry)
    while len(trial.exchange.attempts(1)) < 2:
        assert not proceed.wait(0.05)
    proceed.set()
    assert isinstance(first.exception(60), TakenOver)
    assert_finished_like(trial, second.result(60), undisturbed, {})


def test_an_outage_of_the_store_is_waited_out(trial, undisturbed):
    def unavailable(data):
        raise StoreUnavailable("down")

    trial.exchange.store = Tampering(trial.store.root, "inbox/east", 4, unavailable, hashed=True)
    trial.stores["north"] = Tampering(trial.store.root, "outbox", 5, unavailable, hashed=True)
    assert_finished_like(trial, trial.run(), undisturbed, {})


def test_a_site_offline_past_the_deadline_is_named(trial, undisturbed, past_deadline):
    trial.offline = {"south"}
    with pytest.raises(RoundFailed, match="south had not answered by the deadline"):
        past_deadline(trial, lambda: trial.have_replied("east", "north"))
    assert trial.states()["south"] == ("absent", 1)
    assert "south" in trial.dismissed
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
    assert sum(entry.epsilon for entry in trial.folder("east").records.entries()) == 1


def test_a_quorum_goes_on_without_an_offline_site_but_not_without_two(new_trial, past_deadline):
    trial = new_trial(quorum=2)
    trial.offline = {"south"}
    assert past_deadline(trial, lambda: trial.have_replied("east", "north"))["absent"] == ["south"]
    trial.offline = {"north", "south"}
    with pytest.raises(RoundFailed, match="needs 2 sites, and lacks north, south"):
        past_deadline(trial, lambda: trial.have_replied("east"))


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
    monkeypatch.setattr("tasks.exchange.MAX_BYTES", 2**20)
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
    assert [(entry.reused, entry.epsilon, entry.hash) for entry in sent] == [
        (False, 1, sent[0].hash),
        (True, 0, sent[0].hash),
    ]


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
        patch.setattr("federation.site.folder.SiteFolder.publish", lambda *_: raising(Killed(), on={1})(1))
        trial.run()
    assert trial.models() == {}
    for site in SITES:
        publish_missed(trial.folder(site), trial.exchange)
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
