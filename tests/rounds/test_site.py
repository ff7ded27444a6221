"""What a site's steward relies on: the ledger, the allowed lists, the hold and the private folder."""

import json
import stat

import pytest
from typer.testing import CliRunner

from federation.errors import InputError
from federation.files import publish, rotate
from federation.protocol.envelopes import content_hash
from federation.site.records import FolderRecords
from fedsurv.cli import app
from tasks.rounds import RoundFailed
from tests.rounds import toy
from tests.rounds.commands import until
from tests.rounds.studies import SITES, edit, site_file


def site_command(trial, command, *arguments):
    result = CliRunner().invoke(app, ["site", command, str(site_file(trial.path, "east")), *arguments])
    if result.exception:
        raise result.exception
    return result.output


def sent_by_east(trial):
    keys = trial.store.list(trial.exchange.layout.outbox("east"))
    return [trial.store.get(key, 2**20) for key in keys if len(key.rpartition("/")[2]) == 64]


def test_the_audit_log_lists_exactly_what_is_in_the_outbox(trial):
    results = trial.run()
    entries = [json.loads(line) for line in site_command(trial, "audit", "--json").splitlines()]
    assert sorted((entry["hash"], entry["size"]) for entry in entries) == sorted(
        (content_hash(reply), len(reply)) for reply in sent_by_east(trial)
    )
    assert results["hashes"]["east: replies"] == content_hash("".join(e["hash"] for e in entries).encode())
    assert f"{len(entries)} releases" in site_command(trial, "audit")


def test_a_log_cut_short_by_a_crash_goes_on_and_a_damaged_one_is_refused(trial):
    trial.run()
    log = trial.folder("east").records.path
    whole = log.read_bytes()
    log.write_bytes(whole + whole[:40])
    trial.run()
    assert log.read_bytes().startswith(whole)
    assert len(FolderRecords(log.parent).entries()) == 2 * whole.count(b"\n")
    log.write_bytes(b"junk\n" + whole)
    with pytest.raises(RoundFailed, match="audit log is damaged"):
        trial.run()


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"studies": ["another"]}, "does not allow study trial"),
        ({"analyses": ["forest"]}, "does not allow.*toy"),
    ],
)
def test_a_site_answers_only_what_it_allows(trial, keys, complaint):
    edit(site_file(trial.path, "east"), **keys)
    with pytest.raises(RoundFailed, match=complaint):
        trial.run()
    assert toy.calls["east", "count"] == 0


def test_nothing_is_logged_or_sent_before_approval(trial, undisturbed):
    edit(site_file(trial.path, "east"), hold=True)
    round = toy.in_thread(trial.run)
    approved = []
    while "toy.residual" not in approved:
        shown = until(lambda: (text := site_command(trial, "preview")).startswith("Release") and text)
        _, release, step, *_ = shown.replace(":", "").replace(",", "").split()
        assert step not in trial.released("east")
        assert len(sent_by_east(trial)) == len(trial.released("east"))
        assert "What leaves the site" in shown
        assert ("masked" in shown) == (step == "toy.residual")
        until(lambda: trial.states()["east"] == ("held", 1))
        site_command(trial, "approve", release)
        approved.append(step)
    assert (round.result(60)["toy"], trial.models()) == undisturbed
    assert approved == ["round.align", "round.count", "toy.count", "toy.residual"]
    with pytest.raises(InputError, match="No release"):
        site_command(trial, "approve", release)

    # What was approved once and has not changed needs no second look; a masked fit does.
    round = toy.in_thread(trial.run)
    shown = until(lambda: (text := site_command(trial, "preview")).startswith("Release") and text)
    assert "toy.residual, round 2" in shown
    site_command(trial, "approve", shown.split()[1].rstrip(":"))
    assert round.result(60)["round"] == 2


def test_a_release_approved_after_the_deadline_leaves_on_retry(trial, undisturbed, past_deadline):
    edit(site_file(trial.path, "east"), hold=True)
    with pytest.raises(RoundFailed, match="steward's approval"):
        past_deadline(trial, lambda: trial.condition_of("east") == "held")
    assert trial.states()["east"] == ("held", 1)
    site_command(trial, "approve", site_command(trial, "preview").split()[1].rstrip(":"), "--rest-of-round")
    assert (trial.retry()["toy"], trial.models()) == undisturbed
    assert trial.states()["east"] == ("completed", 1)


def test_each_site_makes_its_own_secret_once_in_a_private_folder(trial, monkeypatch):
    monkeypatch.delenv("FEDSURV_SITE_SECRET")
    assert trial.run()["toy"] == trial.run()["toy"]
    folders = [trial.folder(site) for site in SITES]
    assert len({folder.secret() for folder in folders}) == len(SITES)
    assert {stat.S_IMODE(folder.path.parent.stat().st_mode) for folder in folders} == {0o700}
    monkeypatch.setenv("FEDSURV_SITE_SECRET", "short")
    with pytest.raises(InputError, match="shorter"):
        folders[0].secret()


def test_publishing_replaces_only_an_older_rounds_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    publish(tmp_path, {"forest.npz": b"1", "rules.json": b"1"}, started=1)
    publish(tmp_path, {"forest.npz": b"3"}, started=3)
    publish(tmp_path, {"forest.npz": b"2"}, started=2)
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {
        "notes.txt": "mine",
        "forest.npz": "3",
    }


def test_a_long_log_is_rotated_under_its_writer(tmp_path, monkeypatch):
    monkeypatch.setattr("federation.files.LOG_BYTES", 3)
    log = tmp_path / "log"
    with log.open("a", buffering=1) as writer:
        for line in ("first", "second", "third", "x"):
            print(line, file=writer)
            rotate(log)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "log": "x\n",
        "log.1": "third\n",
        "log.2": "second\n",
    }
