"""A study on `fedsurv up`, with two local sites and one that is served from elsewhere."""

import shutil
import sys

import psutil

from federation.site.exchange import Exchange
from federation.site.folder import SiteFolder
from fedsurv.servers.connection import local_connection
from fedsurv.servers.process import Process
from tests.rounds.commands import Terminal, advance_to, environment, models_in, released, until
from tests.rounds.studies import SITES, edit, site_file

WITHOUT_PREFECT = "import sys; sys.modules['prefect'] = None; from fedsurv.cli import main; main()"
ENDED = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}


def move_out(study, site, folder):
    """Give the site a folder of its own, as if on another machine, and return its copy of the study file."""
    (folder / "sites").mkdir(parents=True)
    for file in (study.parent / "sites").glob(f"{site}.*"):
        file.rename(folder / "sites" / file.name)
    return shutil.copy(study, folder / "study.yaml")


def site_process(study, site, *, prelude="", before=()):
    """`fedsurv site serve` in a Python that cannot import Prefect, with SITE.env as its keys."""
    arguments = ["site", "serve", f"sites/{site}.yaml", "--credentials", f"{site}.env"]
    return Process(
        site,
        [*before, sys.executable, "-P", "-c", f"{prelude}\n{WITHOUT_PREFECT}", *arguments],
        environment=environment(),
        folder=study.parent,
        log=study.parent / "log",
        ready="serving",
    )


class Consortium:
    def __init__(self, study, hospital, up):
        self.study, self.hospital, self.up = study, hospital, up
        self.home = up.home("trial")
        self.terminal = Terminal(study)
        self.connection = local_connection(self.home.read(), "trial", None)
        self.exchange = Exchange(self.connection.store(), "trial", patience=120)
        self.api = self.connection.prefect_api()
        self.api.timeout = 60
        self.terminal.run("credentials", "grant", ".", "south", "--out", hospital.with_name("south.env"))
        self.south = None

    def serve_south(self, **options):
        if self.south:
            self.south.kill()
        self.south = site_process(self.hospital, "south", **options)
        self.south.start()
        self.south.wait_until_ready()

    def study_at(self, site):
        return self.hospital if site == "south" else self.study

    def folder(self, site):
        return SiteFolder(site_file(self.study_at(site), site))

    def models(self):
        """As each site has them in use, once it has seen its round complete."""
        until(lambda: not any(self.folder(site).unfinished_rounds() for site in SITES))
        found = {}
        for site in SITES:
            files = models_in(self.folder(site).path, "models")
            found |= {(site, name): contents for (_, name), contents in files.items()}
        return found

    def steps_sent(self, site):
        number = self.exchange.rounds()[-1]
        return [entry.step for entry in released(self.study_at(site), site) if entry.round == number]

    def paused(self, start, at="forest.first_gradient"):
        """Start a round, and return what `start` did and the function that lets it go on from step `at`."""
        shutil.rmtree(self.folder("south").path / "approved", ignore_errors=True)
        edit(site_file(self.hospital, "south"), hold=True)
        started = start()
        hold, held = advance_to(at, self.hospital, "south")
        edit(site_file(self.hospital, "south"), hold=False)
        return started, lambda: hold.approve(held, rest_of_round=True)

    def start_in_terminal(self):
        return self.terminal.start("run", ".")

    def start_on_worker(self):
        return self.post(f"deployments/{self.deployment()['id']}/create_flow_run")

    def flow_process(self):
        call, _ = self.exchange.attempts(self.exchange.rounds()[-1])[-1]
        return psutil.Process(call.coordinator.pid)

    def post(self, path, body=None):
        return self.api.post(path, json=body or {}).raise_for_status().json()

    def deployment(self):
        return self.api.get("deployments/name/fedsurv-round/trial").raise_for_status().json()

    def flow_run(self):
        """The one that made the latest attempt at the latest round."""
        call, _ = self.exchange.attempts(self.exchange.rounds()[-1])[-1]
        return self.api.get(f"flow_runs/{call.coordinator.flow_run}").raise_for_status().json()

    def reaches(self, state):
        until(lambda: self.flow_run()["state_type"] == state)

    def tasks(self):
        """The last state of each task of that flow run, by name."""
        query = {"flow_runs": {"id": {"any_": [self.flow_run()["id"]]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return {task["name"]: task["state"] for task in self.post("task_runs/filter", query) if task["state"]}

    def task_in(self, name, site):
        """Wait for a task that is named for `site` to be in the state `name`."""

        def look():
            found = [state for task, state in self.tasks().items() if task.startswith(f"{site} · ")]
            return next((state for state in found if state["name"] == name), None)

        return until(look)

    def settled_tasks(self):
        return until(
            lambda: (found := self.tasks()) and {s["type"] for s in found.values()} <= ENDED and found
        )

    def press(self, button):
        """What the UI's buttons send."""
        states = {"Retry": {"type": "SCHEDULED", "name": "AwaitingRetry"}, "Cancel": {"type": "CANCELLING"}}
        body = {"state": states[button], "force": button == "Retry"}
        self.post(f"flow_runs/{self.flow_run()['id']}/set_state", body)

    def restart(self, *commands):
        """Kill the children of `up` whose commands hold these texts. `up` then starts them again."""
        for child in [self.up.child(command) for command in commands]:
            child.kill()
