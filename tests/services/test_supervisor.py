"""Watching and ending processes, with shell commands in the place of servers."""

import json
import os
import time

import psutil
import pytest

from fedsurv.servers.process import Process, ServiceError, end
from fedsurv.servers.supervisor import Supervisor


@pytest.fixture
def shell(tmp_path):
    return lambda script: Process(
        "Shell",
        ["sh", "-c", script],
        environment=os.environ,
        folder=tmp_path,
        log=tmp_path / "log",
        ready="up",
    )


def living(processes):
    return [process for process in processes if process.is_running() and process.status() != "zombie"]


def test_a_process_that_fails_to_start_is_reported_with_its_last_words(shell):
    process = shell("echo no such file; exit 1")
    process.start()
    with pytest.raises(ServiceError, match="Shell did not start") as caught:
        process.wait_until_ready()
    assert caught.value.private == "no such file"


def test_the_dead_are_restarted_and_their_orphans_end_with_the_rest(shell, tmp_path):
    said = []
    with Supervisor(tmp_path / "record", said.append) as supervisor:
        process = supervisor.start(shell("sleep 600 & echo up; wait"), supervisor.clients)
        process.wait_until_ready()
        supervisor.restart_the_dead()
        end({member for member in process.family() if member.name() == "sh"}, patience=0)
        supervisor.restart_the_dead()
        process.wait_until_ready()
        members = process.family()
        assert len(members) == 3 and len(said) == 1
    assert living(members) == []


def test_a_process_that_keeps_dying_is_restarted_ever_more_slowly(shell, tmp_path):
    said = []
    with Supervisor(tmp_path / "record", said.append) as supervisor:
        supervisor.start(shell("exit 1"), supervisor.clients)
        until = time.monotonic() + 2
        while time.monotonic() < until:
            supervisor.restart_the_dead()
            time.sleep(0.02)
    assert 1 <= len(said) <= 2


def test_a_process_that_ignores_the_request_to_stop_is_killed(shell):
    process = shell("trap '' TERM; echo up; exec sleep 600")
    process.start()
    process.wait_until_ready()
    end(process.family(), patience=0.2)
    assert not process.is_running


def test_what_a_killed_supervisor_left_is_ended_but_not_a_process_with_a_reused_id(shell, tmp_path):
    killed = Supervisor(tmp_path / "record", print)
    left = killed.start(shell("exec sleep 600"), killed.servers)
    stranger = psutil.Popen(["sleep", "600"])
    try:
        record = json.loads((tmp_path / "record").read_text())
        record["processes"][stranger.pid] = stranger.create_time() - 100
        (tmp_path / "record").write_text(json.dumps(record))
        with Supervisor(tmp_path / "record", print):
            assert not left.is_running
        assert stranger.poll() is None
    finally:
        stranger.kill()
        left.kill()
