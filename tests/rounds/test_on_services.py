"""Rounds across processes, on a real Prefect server and MinIO, with things killed along the way."""

import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from flows.services.environment import prefect_environment
from flows.services.process import Process, stop, wait_until_ready
from tests.rounds.commands import (
    ANALYSES,
    FEDSURV,
    Terminal,
    advance_to,
    assert_no_markers,
    environment,
    models_in,
    models_in_memory,
    released,
    until,
)
from tests.rounds.studies import SITES, edit, site_file, spoil_cell, write_study

pytestmark = pytest.mark.services


class Network:
    """One study on the shared servers: the coordinator's terminal, and a runner for each party."""

    def __init__(self, servers, folder, name, analyses):
        self.name, self.study = name, write_study(folder / "study", name, analyses)
        self.connection = servers.connection(name)
        self.terminal = Terminal(self.study, self.connection)
        self.api = httpx.Client(
            base_url=self.connection.prefect_url,
            auth=tuple(self.connection.prefect_auth.split(":")),
            timeout=60,
        )
        commands = {site: ["site", "serve", site_file(self.study, site)] for site in SITES}
        self.runners = {
            party: Process(
                party,
                [FEDSURV, *command],
                environment=environment(servers.connection(name, party if party in SITES else None)),
                folder=self.study.parent,
                log=folder / "logs" / f"{party}.log",
                ready="serving",
            )
            for party, command in (commands | {"worker": ["worker", self.study]}).items()
        }

    def serve(self, *parties):
        for party in parties:
            self.runners[party].start()
        wait_until_ready(self.runners[party] for party in parties)

    def find(self, kind, name):
        """The flow runs or task runs of this study whose name ends as given, oldest first."""
        query = {kind: {"name": {"like_": f"{self.name} · round"}}, "sort": "EXPECTED_START_TIME_ASC"}
        found = self.api.post(f"{kind}/filter", json=query).raise_for_status().json()
        return [run for run in found if run["name"].endswith(name)]

    def states(self, name):
        return [run["state_type"] for run in self.find("flow_runs", name)]

    def press_retry(self, run):
        """What the UI's Retry button sends."""
        state = {"state": {"type": "SCHEDULED", "name": "AwaitingRetry"}, "force": True}
        self.api.post(f"flow_runs/{run['id']}/set_state", json=state).raise_for_status()

    def flow_process(self, site):
        (process,) = (
            process for process in self.runners[site].family() if "spawn_main" in " ".join(process.cmdline())
        )
        return process

    def models(self):
        return models_in(self.study.parent / "results" / "sites")


@pytest.fixture
def network(servers, tmp_path):
    made = []

    def make(name, analyses=None):
        made.append(Network(servers, tmp_path, name, analyses))
        return made[0]

    yield make
    for network in made:
        network.terminal.close()
        stop(network.runners.values())
        network.api.close()
    servers.run(servers.prefect, servers.minio)


def completed(**attempts):
    return 1, "completed", {site: ("completed", attempts.get(site, 1)) for site in SITES}


def test_bad_data_a_killed_flow_and_a_restart_of_minio_end_in_the_models_of_memory(network, servers):
    net = network("faults", ANALYSES)
    study, terminal = net.study, net.terminal
    net.serve(*SITES)
    mend = spoil_cell(study, "north")
    assert "lacks north" in terminal.run("run", "study.yaml", code=1)
    assert terminal.status()[2] == {"east": ("waiting", 1), "north": ("failed", 1), "south": ("waiting", 1)}
    until(lambda: [net.states(site) for site in SITES] == [["COMPLETED"], ["FAILED"], ["COMPLETED"]])
    assert net.states("round 1") == ["FAILED"]

    mend()
    edit(site_file(study, "south"), hold=True)
    retry = terminal.start("retry", "study.yaml")
    hold, held = advance_to("rules", study, "south", retry)
    net.flow_process("east").kill()
    servers.minio.kill()
    servers.run(servers.minio)
    hold.approve(held, rest_of_round=True)
    terminal.finish(retry)

    assert terminal.status() == completed(north=2, east=2)
    assert net.models() == models_in_memory(study)
    for site in SITES:
        assert [entry.step for entry in released(study, site)].count("forest.train") == 1
    until(lambda: net.states("east") == ["COMPLETED", "CRASHED", "COMPLETED"])
    assert len(net.find("task_runs", "south · forest train")) == 1
    artifacts = net.api.post("artifacts/filter", json={"artifacts": {"key": {"like_": "faults-"}}}).json()
    assert {artifact["key"] for artifact in artifacts} == {
        f"faults-{name}" for name in ("feature-overlap", "tree-exchange", "accuracy", "accuracy-plot")
    }
    assert_no_markers(
        terminal.printed, servers.folder, study.parent / "results", study.parent.parent / "logs"
    )


@pytest.mark.slow
def test_a_site_killed_with_its_runner_is_marked_crashed_and_rejoins(network):
    net = network("runner")
    edit(site_file(net.study, "south"), hold=True)
    edit(net.study, join_within=600)
    net.serve(*SITES)
    run = net.terminal.start("run", "study.yaml")
    hold, held = advance_to("forest.train", net.study, "south", run)
    net.runners["east"].kill()
    hold.approve(held, rest_of_round=True)
    until(lambda: net.states("east")[0] == "CRASHED")
    net.serve("east")
    net.terminal.finish(run)
    assert net.terminal.status() == completed(east=2)
    assert net.models() == models_in_memory(net.study)


@pytest.mark.slow
def test_a_killed_coordinator_and_a_restart_of_prefect(network, servers):
    net = network("coordinator")
    edit(site_file(net.study, "south"), hold=True)
    net.serve(*SITES)
    run = net.terminal.start("run", "study.yaml")
    advance_to("forest.train", net.study, "south", run)
    psutil.Process(run.pid).kill()
    run.wait()
    assert net.terminal.status()[:2] == (1, "failed")

    retry = net.terminal.start("retry", "study.yaml")
    hold, held = advance_to("forest.evaluate", net.study, "south", retry)
    servers.prefect.kill()
    hold.approve(held, rest_of_round=True)
    servers.run(servers.prefect)
    net.terminal.finish(retry)
    assert net.terminal.status() == completed()
    assert net.models() == models_in_memory(net.study)
    assert all(len(released(net.study, site)) == len(released(net.study, "south")) for site in SITES)


@pytest.mark.slow
def test_an_offline_site_with_and_without_a_quorum_and_retry_on_a_sites_run(network):
    net = network("offline")
    net.serve(*SITES, "worker")
    net.runners["south"].kill()
    edit(net.study, join_within=40)
    assert "south did not join" in net.terminal.run("run", "study.yaml", code=1)
    assert net.terminal.status()[2]["south"] == ("absent", 1)
    assert net.states("south") == ["CANCELLED"]

    edit(net.study, quorum=2)
    assert "went on without south" in net.terminal.run("retry", "study.yaml")
    assert net.models() == models_in_memory(net.study, ("east", "north"))

    edit(net.study, quorum=None, join_within=600)
    net.serve("south")
    mend = spoil_cell(net.study, "north")
    net.terminal.run("run", "study.yaml", code=1)
    mend()
    until(lambda: net.states("round 2 · north") == ["FAILED"])
    net.press_retry(*net.find("flow_runs", "round 2 · north"))
    until(lambda: net.states("round 2") == ["COMPLETED"])
    assert net.terminal.status() == (2, *completed(north=2)[1:])
    assert net.models() == models_in_memory(net.study)


@pytest.mark.slow
def test_a_scheduled_round_runs_on_the_worker(network):
    net = network("scheduled")
    edit(net.study, schedule="* * * * *")
    net.serve(*SITES, "worker")
    until(lambda: net.find("flow_runs", "round 1"))
    edit(net.study, schedule=None)
    assert "no schedule" in net.terminal.run("register", "study.yaml")
    until(lambda: net.states("round 1") == ["COMPLETED"])
    assert net.models() == models_in_memory(net.study)


@pytest.mark.slow
def test_cancel_in_the_ui_stops_a_round_that_runs_in_a_terminal(network):
    net = network("cancelled")
    run = net.terminal.start("run", "study.yaml")
    (coordinator,) = until(lambda: net.find("flow_runs", "round 1"))
    net.api.post(f"flow_runs/{coordinator['id']}/set_state", json={"state": {"type": "CANCELLING"}})
    assert "cancelled" in net.terminal.finish(run, code=1)
    assert net.terminal.status()[:2] == (1, "failed")


@pytest.mark.slow
def test_prefect_deploy_registers_the_same_deployment_as_the_package(network, tmp_path):
    net = network("gbsg2")

    def deployment():
        found = net.api.get("deployments/name/fedsurv-round/gbsg2").raise_for_status().json()
        same = ("entrypoint", "parameters", "tags", "work_pool_name", "work_queue_name", "job_variables")
        return {key: found[key] for key in same} | {
            "cron": [s["schedule"]["cron"] for s in found["schedules"]]
        }

    edit(net.study, schedule="0 3 * * 1")
    net.terminal.run("register", "study.yaml")
    registered = deployment()
    net.api.delete(f"deployments/{net.api.get('deployments/name/fedsurv-round/gbsg2').json()['id']}")
    subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"],
        cwd=Path(__file__).parents[2],
        env=prefect_environment(tmp_path / "home", net.connection) | {"FEDSURV_STUDY": str(net.study)},
        check=True,
    )
    assert deployment() == registered
