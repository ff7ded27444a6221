"""`fedsurv up` as its owner uses it. The tests share one `up`, which the last of them stops."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
from dotenv import dotenv_values

from federation.site.layout import Layout
from fedsurv.servers.connection import local_connection
from fedsurv.servers.home import Home
from fedsurv.servers.local import answers
from storage import AccessDenied
from tests.rounds.commands import Terminal, until
from tests.rounds.consortium import move_out
from tests.rounds.studies import edit, write_study

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("up")]

BACKUP = Path(__file__).parents[2] / "deploy" / "coordinator" / "backup.sh"
PUBLIC = Layout("trial").public


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Sites east and north are local. South has a folder of its own, as if on another machine."""
    study = write_study(tmp_path_factory.mktemp("owner") / "coordinator")
    move_out(study, "south", study.parents[1] / "hospital")
    return study


@pytest.fixture(scope="module")
def terminal(study):
    terminal = Terminal(study)
    yield terminal
    terminal.close()


@pytest.fixture(scope="module")
def running(up, study, terminal):
    return up(study)


@pytest.fixture(scope="module")
def state(running):
    return running.home("trial").read()


@pytest.fixture(scope="module")
def failed_round(running, study, terminal):
    """Round 1, which failed since nobody serves south."""
    edit(study, join_within=1)
    assert "south is offline" in terminal.run("run", "study.yaml", code=1)


def test_secrets_stay_in_private_files_and_with_their_own_party(running, study, state):
    secrets = {"root": state.root_secret, "coordinator": state.coordinator_secret, **state.site_secrets}
    assert secrets.keys() == {"root", "coordinator", "east", "north"}
    for path in (study.parent / ".fedsurv", running.home("trial").folder / "state.json"):
        assert path.stat().st_mode & 0o077 == 0
    shown = running.output() + str([process.cmdline() for process in running.family()])
    assert not [secret for secret in (*secrets.values(), state.prefect_auth) if secret in shown]
    for party, words in {"east": ["east.yaml"], "coordinator": ["-m fedsurv worker"]}.items():
        environment = str(running.child(*words).environ())
        assert [name for name, secret in secrets.items() if secret in environment] == [party]


def test_only_loopback_is_listened_on_and_both_servers_ask_for_a_secret(running, state):
    addresses = {
        connection.laddr
        for process in running.family()
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert {address.ip for address in addresses} <= {"127.0.0.1", "::1"}
    assert {address.port for address in addresses} >= {state.prefect_port, state.s3_port}
    for url in (f"{running.ui}/api/admin/version", f"{state.s3_endpoint}/fedsurv"):
        response = httpx.get(url, headers={"Origin": "https://page.invalid"}, timeout=60)
        assert response.status_code in (401, 403)
        assert "access-control-allow-origin" not in response.headers


def test_mistakes_are_named(running, terminal, study):
    assert "already running" in terminal.run("up", "study.yaml", code=1)
    assert "`south`" in terminal.run("credentials", "grant", ".", "soutj", code=1)
    before = study.read_bytes()
    assert "--out" in terminal.run("credentials", "grant", ".", "south", "--out", "study.yaml", code=1)
    assert study.read_bytes() == before
    keys = study.parents[1] / "hospital" / "south.env"
    terminal.run("credentials", "grant", "study.yaml", "south", "--out", keys)
    assert keys.stat().st_mode & 0o077 == 0
    assert all(name.startswith("FEDSURV_S3_") for name in dotenv_values(keys))
    assert "--credentials" in terminal.run("site", "serve", keys.parent / "sites" / "south.yaml", code=1)
    policy = json.loads(terminal.run("credentials", "policy", ".", "south"))
    assert policy["Statement"][1]["Resource"] == ["arn:aws:s3:::fedsurv/trial/outbox/south/*"]


def test_killed_children_come_back(running, state):
    store = local_connection(state, "trial", None).store()
    store.put(f"{PUBLIC}kept", b"x")
    minio, site = running.child("minio"), running.child("east.yaml")
    minio.kill()
    site.kill()
    until(lambda: running.output().count("starting it again") == 2)
    until(lambda: answers(f"{state.s3_endpoint}/minio/health/cluster"))
    assert store.get(f"{PUBLIC}kept", 1) == b"x"
    assert running.child("east.yaml") != site


def test_stopping_leaves_no_process_and_a_backup_restores_everything(
    up, running, failed_round, study, state, terminal, tmp_path
):
    terminal.run("credentials", "revoke", "study.yaml", "east")
    until(lambda: "Site east is not served" in running.output())
    status, archive = terminal.status(), tmp_path / "backup.tar.gz"
    if shutil.which("flock"):
        assert subprocess.run([BACKUP, study.parent, archive], check=False).returncode == 1
    assert running.interrupt(signal.SIGTERM) == 0
    assert running.family() == set()
    assert "fedsurv up" in terminal.run("status", "study.yaml", code=1)

    subprocess.run([BACKUP, study.parent, archive], check=True)
    restored = tmp_path / "restored"
    restored.mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", restored], check=True)
    (restored / "sites" / "north.yaml").unlink()
    # Format 1's password was known to every site, so a start replaces it unasked.
    with Home(restored, "trial").edit() as stored:
        stored.format = 1
    again = up(restored / "study.yaml")
    assert again.ui == running.ui
    assert Terminal(again.study_file).status() == status
    assert local_connection(state, "trial", "north").store().list(PUBLIC)
    with pytest.raises(AccessDenied):
        local_connection(state, "trial", "east").store().list(PUBLIC)
    assert not answers(f"{again.ui}/api/admin/version", state.prefect_auth)
    login = tuple(again.home("trial").read().prefect_auth.split(":"))
    runs = httpx.post(f"{again.ui}/api/flow_runs/filter", auth=login, timeout=60).json()
    assert "trial · round 1" in [run["name"] for run in runs]
    assert again.interrupt(signal.SIGINT) == 0
    assert again.family() == set()
