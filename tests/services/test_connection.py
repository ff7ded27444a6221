"""Finding a study's servers."""

import os
import subprocess
import sys
import threading

import pytest

from federation.errors import InputError
from federation.site.exchange import Exchange, StoreRefused
from federation.study.dictionary import Study
from fedsurv.servers.connection import Connection, access_key, find_connection
from fedsurv.servers.coordinator import wait_for_prefect
from fedsurv.servers.environment import prefect_environment
from fedsurv.servers.home import Home
from fedsurv.servers.local import answers

LOCAL = {"name": "trial", "sites": ["north"], "features": {"age": {"type": "number", "range": [0, 120]}}}
STUDY = Study.model_validate(LOCAL)
HOSTED = Study.model_validate(
    LOCAL | {"coordinator": "https://prefect.invalid/api", "store": {"endpoint": "https://s3.invalid"}}
)
VARIABLES = {
    "FEDSURV_PREFECT_URL": "http://127.0.0.1:1/api",
    "FEDSURV_PREFECT_AUTH": "a:hush",
    "FEDSURV_S3_ENDPOINT": "http://127.0.0.1:2",
    "FEDSURV_S3_ACCESS_KEY": "key",
    "FEDSURV_S3_SECRET_KEY": "hush",
}
CONNECTION = Connection(VARIABLES)


def changed(connection, **variables):
    return Connection(connection.variables | {f"FEDSURV_{name}": text for name, text in variables.items()})


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "study.yaml", "trial")


def test_nothing_is_found_or_made_when_nothing_runs(home, tmp_path):
    assert find_connection(home.study_file, STUDY) is None
    assert not any(tmp_path.iterdir())


def test_each_party_gets_its_own_credentials_while_up_runs(home):
    with home.claim():
        with home.edit() as state:
            state.site_secrets = {"north": "north's", "revoked": None}
        home.announce_ready()
        assert (
            find_connection(home.study_file, STUDY).variables["FEDSURV_S3_SECRET_KEY"]
            == state.coordinator_secret
        )
        assert (
            find_connection(home.study_file, HOSTED, "north").variables["FEDSURV_S3_SECRET_KEY"] == "north's"
        )
        with pytest.raises(InputError, match="credentials grant"):
            find_connection(home.study_file, STUDY, "revoked")
        with pytest.raises(InputError, match="already running"), Home(home.study_file, "trial").claim():
            pass
    assert find_connection(home.study_file, STUDY) is None


def test_the_files_of_a_killed_up_fool_nobody(home):
    code = (
        "import os, sys, pathlib; from fedsurv.servers.home import Home\n"
        "home = Home(pathlib.Path(sys.argv[1]), 'trial')\n"
        "with home.claim(): home.announce_ready(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, home.study_file], check=True)
    assert (home.folder / "ready").exists()
    assert find_connection(home.study_file, STUDY) is None


def test_a_command_waits_for_an_up_that_is_starting(home):
    with home.claim():
        with home.edit() as state:
            state.s3_port = 9
        threading.Timer(0.3, home.announce_ready).start()
        assert find_connection(home.study_file, STUDY).store().endpoint == "http://127.0.0.1:9"


def test_a_damaged_state_file_is_named_and_not_quoted(home):
    home.create()
    (home.folder / "state.json").write_text('{"format": 3, "root_secret": "hush"}')
    with pytest.raises(InputError, match=r"state\.json is damaged or from a newer") as caught:
        home.read()
    assert "hush" not in str(caught.value)


def test_a_hosted_study_takes_its_secrets_from_the_environment(home, monkeypatch):
    with pytest.raises(InputError, match="lacks FEDSURV_S3_ACCESS_KEY, FEDSURV_S3_SECRET_KEY"):
        find_connection(home.study_file, HOSTED).store()
    monkeypatch.setenv("FEDSURV_S3_ACCESS_KEY", "key")
    monkeypatch.setenv("FEDSURV_S3_SECRET_KEY", "hush")
    found = find_connection(home.study_file, HOSTED)
    assert (found.prefect_url, str(found.store())) == (HOSTED.coordinator, "https://s3.invalid/fedsurv")
    assert "hush" not in repr(found)


def test_a_child_process_finds_its_parents_connection(home, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", prefect_environment(tmp_path, CONNECTION))
    assert find_connection(home.study_file, HOSTED).variables.items() >= VARIABLES.items()


def test_the_password_never_crosses_a_network_unencrypted():
    with pytest.raises(InputError, match="https://"):
        changed(CONNECTION, PREFECT_URL="http://prefect.invalid/api").prefect_api()


def test_the_users_own_prefect_settings_are_left_out(monkeypatch, tmp_path):
    monkeypatch.setenv("PREFECT_API_KEY", "theirs")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "theirs"))
    environment = prefect_environment(tmp_path / "ours", CONNECTION)
    assert "theirs" not in str([text for name, text in environment.items() if name.startswith("PREFECT")])
    assert environment["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"


def test_alike_names_get_different_users():
    parties = [("s", None), ("s", "None"), ("s", "a-b"), ("s", "a_b"), ("t", "a-b")]
    assert len({access_key(*party) for party in parties}) == len(parties)


@pytest.mark.services
def test_wrong_secrets_and_addresses_are_errors_rather_than_waits(servers):
    connection = servers.connection("health")
    wait_for_prefect(connection)
    assert not answers(f"{connection.prefect_url}/admin/version")
    with pytest.raises(InputError, match="refuses the password"):
        wait_for_prefect(changed(connection, PREFECT_AUTH="fedsurv:wrong"))
    with pytest.raises(InputError, match="ends in /api"):
        wait_for_prefect(changed(connection, PREFECT_URL=servers.state.prefect_ui))
    with pytest.raises(StoreRefused):
        Exchange(connection.store(), "another-study").rounds()
