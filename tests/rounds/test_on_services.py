"""Rounds on `fedsurv up`, with things broken along the way. The cases share its servers and its study.

Each ends with the models of an undisturbed round, directly or after a clear failure and a retry.
"""

import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

from fedsurv.servers.access import Administrator
from fedsurv.servers.environment import prefect_environment
from fedsurv.servers.local import answers
from tests.rounds.commands import assert_no_markers, environment, models_in_memory, until
from tests.rounds.consortium import ENDED, Consortium, move_out, site_process
from tests.rounds.studies import SITES, edit, site_file, spoil_cell, write_study
from tests.services.browser import CHROMIUM, logged_in

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("consortium")]


@pytest.fixture(scope="module")
def running(up, tmp_path_factory):
    folder = tmp_path_factory.mktemp("consortium")
    study = write_study(folder / "coordinator")
    expected = models_in_memory(study)
    hospital = move_out(study, "south", folder / "hospital")
    consortium = Consortium(study, hospital, up(study, environment=environment()))
    consortium.undisturbed = expected
    try:
        yield consortium
    finally:
        consortium.terminal.close()
        consortium.api.close()
        if consortium.south:
            consortium.south.kill()


@pytest.fixture
def net(running):
    if not (running.south and running.south.is_running):
        running.serve_south()
    before = running.study.read_bytes()
    yield running
    running.study.write_bytes(before)
    running.terminal.close()


def assert_completed(net, **attempts):
    _, state, sites = net.terminal.status()
    assert (state, sites) == ("completed", {site: ("completed", attempts.get(site, 1)) for site in SITES})
    assert net.models() == net.undisturbed
    assert net.steps_sent("north") == net.steps_sent("south") or "north" in attempts
    net.reaches("COMPLETED")


def red(tasks):
    return {name: state["message"] for name, state in tasks.items() if state["type"] == "FAILED"}


def test_a_round_shows_its_stages_and_results_and_a_site_holds_only_keys_to_the_store(net):
    assert "Report:" in net.terminal.run("run", ".")
    assert_completed(net)
    tasks = until(lambda: "publish the results" in (found := net.settled_tasks()) and found)
    assert {state["type"] for state in tasks.values()} == {"COMPLETED"}
    stages = list(dict.fromkeys(name.rpartition(" · ")[2] for name in tasks))
    assert stages == [
        *("open the round", "align schema", "agree on sites", "check the questions", "describe the patients"),
        *(
            "train locally",
            "aggregate trees",
            "fit the leaves",
            "filter compatible trees",
            "evaluate the forest",
        ),
        *("save the sites' models", "write the report", "publish the results"),
    ]
    assert {f"{site} · train locally" for site in SITES} <= tasks.keys()
    artifacts = {artifact["key"]: artifact["data"] for artifact in net.post("artifacts/filter")}
    assert {"trial-accuracy", "trial-feature-overlap", "trial-accuracy-plot"} <= artifacts.keys()
    assert str(net.study.parent / "results" / "report.html") in artifacts["trial-results"]

    state = net.home.read()
    assert "PREFECT" not in net.hospital.with_name("south.env").read_text()
    for site in (net.up.child("east.yaml"), *net.south.family()):
        assert state.prefect_auth not in str(site.environ())
        assert {link.raddr and link.raddr.port for link in site.net_connections()} <= {state.s3_port}


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
def test_in_the_browser_a_failed_site_is_the_red_task_and_retry_finishes_the_round(net):
    mend = spoil_cell(net.study, "north")
    assert "lacks north" in net.terminal.run("run", ".", code=1)
    mend()
    assert net.terminal.status()[2] == {
        "east": ("waiting", 1),
        "north": ("failed", 1),
        "south": ("waiting", 1),
    }
    until(lambda: [m[:10] for m in red(net.settled_tasks()).values()] == ["Site north"])
    assert list(red(net.tasks())) == ["north · align schema"]
    with logged_in(net.up.ui, (net.home.folder / "login").read_text().strip()) as page:
        page.get_by_role("link", name="Runs", exact=True).first.click()
        page.get_by_role("link", name=net.flow_run()["name"], exact=True).first.click()
        page.get_by_text("lacks north").first.wait_for()
        run_page = page.url
        page.get_by_role("tab", name="Task Runs").click()
        page.get_by_role("link", name="north · align schema").first.click()
        page.get_by_text("`age` has text that is no number").first.wait_for()
        page.get_by_text("Failed", exact=True).first.wait_for()
        page.goto(run_page)
        page.get_by_role("button", name="Open menu").first.click()
        page.get_by_role("menuitem", name="Retry").click()
        page.get_by_role("button", name="Retry").click()
        page.get_by_role("button", name="Retry").wait_for(state="hidden")
    net.reaches("COMPLETED")
    assert_completed(net, north=2)
    assert net.steps_sent("east") == net.steps_sent("north")
    assert net.steps_sent("east").count("round.align") == 1


def test_a_site_that_is_killed_rejoins_and_a_waiting_steward_shows_as_that(net):
    run, go_on = net.paused(net.start_in_terminal, at="forest.evaluate")
    assert "fedsurv site preview" in net.task_in("AwaitingSteward", "south")["message"]
    assert net.terminal.status()[2]["south"] == ("held", 1)
    assert "A round of trial is still running" in net.terminal.run("run", ".", code=1)
    net.restart("east.yaml")
    go_on()
    net.terminal.finish(run)
    assert_completed(net, east=2)


def test_minio_and_prefect_are_restarted_in_the_middle_of_a_round(net):
    run, go_on = net.paused(net.start_in_terminal)
    net.restart("minio", "prefect_server")
    go_on()
    net.terminal.finish(run)
    until(lambda: answers(f"{net.up.ui}/api/health"))
    assert_completed(net)


def test_a_killed_command_is_marked_crashed_and_retry_finishes_its_round(net):
    run, go_on = net.paused(net.start_in_terminal)
    run.kill()
    run.wait()
    assert net.terminal.status()[1] == "failed"
    killed = net.flow_run()["id"]
    go_on()
    net.terminal.run("retry", ".")
    assert_completed(net)
    assert net.api.get(f"flow_runs/{killed}").json()["state_type"] == "CRASHED"


def test_a_flow_a_worker_or_both_are_killed_and_no_run_stays_running(net):
    def retry():
        attempts = len(net.exchange.attempts(number))
        net.reaches("CRASHED")

        def resumed():
            # Prefect's worker reports a crash twice, which can undo a Retry that comes within a second.
            if net.flow_run()["state_type"] == "CRASHED":
                net.press("Retry")
            return len(net.exchange.attempts(number)) > attempts

        until(resumed)

    _, go_on = net.paused(net.start_on_worker)
    number = net.exchange.rounds()[-1]
    edit(site_file(net.hospital, "south"), hold=True)
    net.flow_process().kill()
    retry()
    worker = net.up.child("-m fedsurv worker")
    for process in (worker, *worker.children(recursive=True)):
        process.kill()
    retry()
    net.restart("-m fedsurv worker")
    go_on()
    net.reaches("COMPLETED")
    edit(site_file(net.hospital, "south"), hold=False)
    assert_completed(net)


@pytest.mark.parametrize("start", [Consortium.start_in_terminal, Consortium.start_on_worker])
def test_cancel_frees_the_sites_and_leaves_a_round_that_can_be_finished(net, start):
    started, go_on = net.paused(lambda: start(net))
    sent = net.steps_sent("south")
    net.press("Cancel")
    net.reaches("CANCELLED")
    if start is Consortium.start_in_terminal:
        assert "cancelled" in net.terminal.finish(started, code=1)
    _, closing = net.exchange.attempts(net.exchange.rounds()[-1])[-1]
    assert closing.cancelled and not red(net.settled_tasks())
    assert net.steps_sent("south") == sent
    go_on()
    net.terminal.run("retry", ".")
    assert_completed(net)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux")
def test_a_full_disk_is_tried_again_by_prefect_and_then_named(net):
    east = net.up.child("east.yaml")
    run, go_on = net.paused(net.start_in_terminal)
    usual = east.rlimit(psutil.RLIMIT_FSIZE)
    east.rlimit(psutil.RLIMIT_FSIZE, (0, usual[1]))
    go_on()
    assert "Check the space" in net.terminal.finish(run, code=1)
    east.rlimit(psutil.RLIMIT_FSIZE, usual)
    assert "Check the space" in net.task_in("Failed", "east")["message"]
    assert net.terminal.status()[2]["east"] == ("failed", 3)
    net.terminal.run("retry", ".")
    assert_completed(net, east=4)


def test_a_damaged_reply_is_asked_for_again(net):
    run, go_on = net.paused(net.start_in_terminal)
    outbox = net.exchange.keys(net.exchange.rounds()[-1], 1).outbox("south")
    earlier = set(net.exchange.list_keys(outbox))
    coordinator = psutil.Process(run.pid)
    coordinator.suspend()
    go_on()
    (reply,) = until(lambda: [k for k in set(net.exchange.list_keys(outbox)) - earlier if "/" not in k[-64:]])
    disk = Administrator(net.home.read(), "trial").store()
    disk.client.put_object(Bucket=disk.bucket, Key=reply, Body=b"cut short")
    coordinator.resume()
    net.terminal.finish(run)
    assert net.terminal.status()[1:] == ("completed", {s: ("completed", 1 + (s == "south")) for s in SITES})
    assert net.models() == net.undisturbed
    assert len(net.steps_sent("south")) == len(net.steps_sent("east")) + 1


def test_a_site_that_goes_offline_mid_way_shows_as_that_and_may_return_with_a_wrong_clock(net):
    edit(net.study, join_within=8)
    run, go_on = net.paused(net.start_in_terminal)
    net.south.kill()
    assert "south is offline" in net.terminal.finish(run, code=1)
    assert "fedsurv site serve" in net.task_in("Offline", "south")["message"]
    assert net.terminal.status()[2]["south"] == ("absent", 1)
    until(lambda: red(net.settled_tasks()).keys() == {"fit the leaves", "south · fit the leaves"})

    go_on()
    sent = net.steps_sent("south")
    net.serve_south(prelude="import time, time_machine; time_machine.travel(time.time() - 3 * 86400).start()")
    time.sleep(1.5)
    assert net.steps_sent("south") == sent
    net.terminal.run("retry", ".")
    assert_completed(net, south=2)
    assert datetime.now(UTC) - net.folder("south").records.entries()[-1].time > timedelta(days=2)
    net.south.kill()


def test_of_two_copies_of_a_site_one_answers(net, tmp_path):
    assert "already being served" in net.terminal.run("site", "serve", "sites/east.yaml", code=1)
    shutil.copytree(net.hospital.parent, tmp_path / "copy", ignore=shutil.ignore_patterns(".fedsurv", "log"))
    copy = site_process(tmp_path / "copy" / "study.yaml", "south")
    copy.environment = copy.environment | {"FEDSURV_SITE_SECRET": "the secret of the other copy"}
    copy.start()
    try:
        copy.wait_until_ready()
        net.terminal.run("run", ".")
        until(lambda: "Another copy of site south" in copy.output())
    finally:
        copy.kill()
    assert_completed(net)
    assert not list(tmp_path.rglob("audit.jsonl"))


def test_missed_rounds_give_one_round_and_not_a_pile(net):
    worker, before = net.up.child("-m fedsurv worker"), net.exchange.rounds()[-1]
    worker.suspend()
    try:
        due = (datetime.now(UTC) - timedelta(hours=hours) for hours in range(1, 6))
        states = ({"type": "SCHEDULED", "state_details": {"scheduled_time": t.isoformat()}} for t in due)
        path = f"deployments/{net.deployment()['id']}/create_flow_run"
        missed = {"flow_runs": {"id": {"any_": [net.post(path, {"state": state})["id"] for state in states]}}}
    finally:
        worker.resume()

    def ended():
        found = sorted(run["state_type"] for run in net.post("flow_runs/filter", missed))
        return set(found) <= ENDED and found

    assert until(ended) == ["CANCELLED"] * 4 + ["COMPLETED"]
    assert net.exchange.rounds()[-1] == before + 1


def schedules(net):
    found = net.deployment()["schedules"]
    return {(s["schedule"]["cron"], s["schedule"]["timezone"], s["active"]) for s in found}


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")
def test_schedules_that_were_added_edited_or_paused_in_the_browser_survive_a_restart(net):
    edit(net.study, schedule="0 3 29 2 *", timezone="Europe/Berlin")
    assert "Europe/Berlin" in net.terminal.run("register", ".")
    (ours,) = net.deployment()["schedules"]
    edited = {"schedule": ours["schedule"] | {"cron": "0 4 29 2 *"}}
    net.api.patch(
        f"deployments/{net.deployment()['id']}/schedules/{ours['id']}", json=edited
    ).raise_for_status()
    with logged_in(net.up.ui, (net.home.folder / "login").read_text().strip()) as page:
        page.get_by_role("link", name="Deployments", exact=True).first.click()
        page.get_by_role("link", name="trial", exact=True).first.click()
        page.get_by_role("switch").last.click()
        until(lambda: schedules(net) == {("0 4 29 2 *", "Europe/Berlin", False)})
        page.get_by_role("button", name="Schedule").click()
        page.get_by_role("tab", name="Cron").click()
        page.get_by_role("textbox", name="Value").fill("0 5 29 2 *")
        page.get_by_role("button", name="Save").click()
        in_the_ui = until(lambda: len(found := schedules(net)) == 2 and found)

    log, served = net.home.folder / "logs" / "worker.log", "serving the rounds"
    starts = log.read_text().count(served)
    net.restart("-m fedsurv worker")
    until(lambda: log.read_text().count(served) > starts)
    assert schedules(net) == in_the_ui
    edit(net.study, schedule="0 6 29 2 *")
    net.terminal.run("register", ".")
    assert schedules(net) - in_the_ui == {("0 6 29 2 *", "Europe/Berlin", False)}
    edit(net.study, schedule=None)
    net.terminal.run("register", ".")
    assert [cron for cron, _, _ in schedules(net)] == ["0 5 29 2 *"]


def test_a_scheduled_round_runs_by_itself(net):
    before, soon = net.exchange.rounds()[-1], datetime.now(UTC) + timedelta(seconds=12)
    rule = f"DTSTART:{soon:%Y%m%dT%H%M%S}\nRRULE:FREQ=YEARLY"
    schedule = {"schedule": {"rrule": rule, "timezone": "UTC"}}
    net.post(f"deployments/{net.deployment()['id']}/schedules", [schedule])
    until(lambda: net.exchange.attempts(before + 1))
    net.reaches("COMPLETED")
    assert net.flow_run()["auto_scheduled"]
    assert_completed(net)


def test_check_validates_a_schedule_as_prefect_does(net):
    edit(net.study, schedule="0 3 * * R", timezone="Europe/Atlantis")
    printed = net.terminal.run("check", "study.yaml", code=1)
    assert "`schedule` is not a cron expression" in printed and "`timezone` is not" in printed


def test_prefect_deploy_gives_the_same_deployment(net, tmp_path):
    keys = ("entrypoint", "parameters", "tags", "work_queue_name", "job_variables", "concurrency_options")
    registered = net.deployment()
    variables = {"FEDSURV_STUDY": str(net.study), "FEDSURV_STUDY_NAME": "by-hand"}
    variables["FEDSURV_FLOW_COMMAND"] = registered["job_variables"]["command"]
    subprocess.run(
        [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"],
        cwd=Path(__file__).parents[2],
        env=prefect_environment(tmp_path, net.connection) | variables,
        check=True,
    )
    deployed = net.api.get("deployments/name/fedsurv-round/by-hand").raise_for_status().json()
    assert {key: deployed[key] for key in keys} == {key: registered[key] for key in keys} | {
        "work_queue_name": "by-hand"
    }
    assert (
        deployed["global_concurrency_limit"]["limit"] == registered["global_concurrency_limit"]["limit"] == 1
    )


def test_after_all_that_nothing_is_running_and_no_patients_value_has_left_its_site(net):
    unfinished = {"state": {"type": {"any_": ["PENDING", "RUNNING", "PAUSED", "CANCELLING"]}}}
    for kind in ("flow_runs", "task_runs"):
        until(lambda kind=kind: not net.post(f"{kind}/filter", {kind: unfinished}))
    assert_no_markers(net.terminal.printed, net.up.output(), net.home.folder, net.study.parent / "results")
