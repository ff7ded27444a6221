"""Finding a study's servers."""

import os
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from federation.errors import InputError
from federation.study.dictionary import Study
from flows.services.connection import Connection, access_key, find_connection
from flows.services.environment import prefect_environment
from flows.services.health import wait_for_servers
from flows.services.home import Home
from flows.services.servers import answers
from storage import AccessDenied, Credentials

LOCAL = {"name": "trial", "sites": ["north"], "features": {"age": {"type": "number", "range": [0, 120]}}}
STUDY = Study.model_validate(LOCAL)
HOSTED = Study.model_validate(
    LOCAL | {"coordinator": "https://prefect.invalid/api", "store": {"endpoint": "https://s3.invalid"}}
)
CONNECTION = Connection("http://127.0.0.1:1/api", "a:hush", "http://127.0.0.1:2", Credentials("key", "hush"))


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
        assert find_connection(home.study_file, STUDY).credentials.secret_key == state.coordinator_secret
        assert find_connection(home.study_file, HOSTED, "north").credentials.secret_key == "north's"
        with pytest.raises(InputError, match="credentials grant"):
            find_connection(home.study_file, STUDY, "revoked")
        with pytest.raises(InputError, match="already running"), Home(home.study_file, "trial").claim():
            pass
    assert find_connection(home.study_file, STUDY) is None


def test_the_files_of_a_killed_up_fool_nobody(home):
    code = (
        "import os, sys, pathlib; from flows.services.home import Home\n"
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
        assert find_connection(home.study_file, STUDY).s3_endpoint == "http://127.0.0.1:9"


def test_a_damaged_state_file_is_named_and_not_quoted(home):
    home.create()
    (home.folder / "state.json").write_text('{"format": 2, "root_secret": "hush"}')
    with pytest.raises(InputError, match=r"state\.json is damaged or from a newer") as caught:
        home.read()
    assert "hush" not in str(caught.value)


def test_a_hosted_study_takes_its_secrets_from_the_environment(home, monkeypatch):
    with pytest.raises(InputError, match="lacks FEDSURV_S3_ACCESS_KEY, FEDSURV_S3_SECRET_KEY"):
        find_connection(home.study_file, HOSTED)
    monkeypatch.setenv("FEDSURV_S3_ACCESS_KEY", "key")
    monkeypatch.setenv("FEDSURV_S3_SECRET_KEY", "hush")
    monkeypatch.setenv("FEDSURV_PREFECT_AUTH", "a:hush")
    found = find_connection(home.study_file, HOSTED, "north")
    assert found == replace(CONNECTION, prefect_url=HOSTED.coordinator, s3_endpoint=HOSTED.store.endpoint)
    assert "hush" not in repr(found)


def test_a_child_process_finds_its_parents_connection(home, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", prefect_environment(tmp_path, CONNECTION))
    assert find_connection(home.study_file, HOSTED) == CONNECTION


def test_the_password_never_crosses_a_network_unencrypted():
    with pytest.raises(InputError, match="https://"):
        replace(CONNECTION, prefect_url="http://prefect.invalid/api")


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
    wait_for_servers(connection, "health")
    assert not answers(f"{connection.prefect_url}/admin/version")
    with pytest.raises(InputError, match="refuses the password"):
        wait_for_servers(replace(connection, prefect_auth="fedsurv:wrong"), "health")
    with pytest.raises(InputError, match="ends in /api"):
        wait_for_servers(replace(connection, prefect_url=connection.prefect_ui), "health")
    with pytest.raises(AccessDenied):
        wait_for_servers(connection, "another-study")
