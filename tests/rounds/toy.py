"""A small analysis with every kind of step, and a round that runs it in threads without Prefect."""

import json
import threading
import uuid
from collections import Counter
from concurrent.futures import Future, wait
from dataclasses import dataclass

import numpy as np

from federation.methods.analysis import Analysis, Findings
from federation.protocol.messages import Float64s, Message, Nothing
from federation.protocol.site import Site
from federation.protocol.steps import Release, step
from federation.site.folder import SiteFolder
from federation.site.notices import Fault
from federation.study.files import load_study
from federation.study.settings import Settings
from tasks.coordinator.conduct import Conductor, open_round
from tasks.exchange import Exchange
from tasks.history import round_status, this_process
from tasks.site.attendance import Attendance, SiteFailed
from tests.rounds.studies import SITES, site_file

ITERATIONS = 3
calls = Counter()
"""How often each (site, step) has run."""
hooks = {}
"""What to do first in a (site, step), given how often it has run."""


def _enter(site, name):
    calls[site.name, name] += 1
    hooks.get((site.name, name), lambda count: None)(calls[site.name, name])


class Numbers(Message):
    values: Float64s


class Estimate(Message):
    mean_age: float
    noisy_patients: float


@dataclass
class Trace:
    residuals: list

    def save(self, path):
        path.write_text(json.dumps(self.residuals))


@step("toy.count", stage="train", reusable=True)
def count(site: Site, request: Nothing) -> Release[Numbers]:
    """What leaves the site: its number of patients, with noise."""
    _enter(site, "count")
    noisy = len(site.cohort) + site.rng("count").laplace(size=1)
    return Release(Numbers(values=noisy), len(site.cohort), epsilon=1.0)


@step("toy.residual", stage="train", summed=True)
def residual(site: Site, request: Numbers) -> Release[Numbers]:
    """What leaves the site, masked: the sum of its ages' distances from the estimate."""
    _enter(site, "residual")
    total = float((site.cohort.column("age") - request.values[0]).sum())
    site.memory.setdefault("residuals", []).append(total)
    return Release(Numbers(values=np.array([total, len(site.cohort)])), len(site.cohort))


@step("toy.keep", stage="evaluate")
def keep(site: Site, request: Numbers) -> Release[Nothing]:
    """The model lists every iteration, so it shows a step that was skipped or repeated."""
    _enter(site, "keep")
    return Release(Nothing(), None, models={"toy.json": Trace(site.memory["residuals"])})


def _run(sites, profiles, settings):
    noisy = sum(reply.values[0] for reply in sites.ask(count, Nothing()).values())
    mean = np.zeros(1)
    for _ in range(ITERATIONS):
        total, patients = sites.total(residual, Numbers(values=mean)).values
        mean = mean + total / patients
    # Large enough to be stored once for all sites.
    sites.ask(keep, Numbers(values=np.zeros(10_000)))
    return Findings(Estimate(mean_age=mean[0], noisy_patients=noisy))


TOY = Analysis("toy", Settings, (count, residual, keep), _run)


def in_thread(work):
    future = Future()

    def run():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def perform(stage, name, work):
    return work()


class Crew:
    def __init__(self, trial):
        self.trial, self.runs = trial, {}

    def start(self, site, round, attempt):
        if site not in self.trial.offline:
            folder = SiteFolder(site_file(self.trial.path, site))
            exchange = Exchange(self.trial.stores.get(site, self.trial.store), self.trial.name)
            attendance = Attendance(folder, exchange, round, perform, lambda call: False)
            self.runs[site] = in_thread(lambda: attendance.run(attempt))

    def faults(self):
        ended = {site: run.exception() for site, run in self.runs.items() if run.done()}
        killed = Fault(kind="crashed", reason="Killed.")
        return {
            site: error.fault if isinstance(error, SiteFailed) else killed for site, error in ended.items()
        }

    def dismiss(self, sites):
        self.trial.dismissed.update(sites)


class Trial:
    """A study on a store. `stores` gives a site its own, and `offline` sites never start."""

    def __init__(self, path, store):
        self.path, self.store, self.name = path, store, load_study(path).name
        self.exchange = Exchange(store, self.name)
        self.stores, self.offline, self.dismissed = {}, set(), set()

    def run(self, resume=None):
        study, crew, process = load_study(self.path), Crew(self), this_process(str(uuid.uuid4()))
        opening = self.exchange.opening(resume) if resume else open_round(self.exchange, study, process)
        try:
            return Conductor(study, self.exchange, opening, crew, perform, process).run()
        finally:
            assert not wait(crew.runs.values(), 60).not_done

    def retry(self):
        return self.run(self.exchange.rounds()[-1])

    def status(self):
        return round_status(self.exchange, self.exchange.rounds()[-1], lambda call: False)

    def states(self):
        return {name: (site.state, site.attempts) for name, site in self.status().sites.items()}

    def folder(self, site):
        return SiteFolder(site_file(self.path, site))

    def models(self, name="toy.json"):
        paths = {site: self.folder(site).output / name for site in SITES}
        return {site: path.read_bytes() for site, path in paths.items() if path.exists()}

    def have_replied(self, *sites):
        keys = self.exchange.keys(self.exchange.rounds()[-1], 1)
        return all(self.store.list(keys.outbox(site)) for site in sites)

    def released(self, site):
        return [entry.step for entry in self.folder(site).records.entries()]
