"""A small analysis with every kind of step, and a round that runs it in threads without Prefect."""

import json
import threading
import uuid
from collections import Counter
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from federation.methods.analysis import Analysis, Findings
from federation.protocol.messages import Float64s, Message, Nothing
from federation.protocol.releases import ExactSum, Products, Statement
from federation.protocol.site import Site
from federation.protocol.steps import step
from federation.round import run_round
from federation.site.exchange import Exchange
from federation.site.folder import SiteFolder
from federation.site.worker import SiteWorker
from federation.study.files import load_study
from federation.study.settings import Settings
from tasks.history import read_results, round_status, this_process
from tasks.rounds import Round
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


class Count(Message):
    patients: int
    tenths_of_years: int
    draw: int


class Estimate(Message):
    mean_age: float
    fitted_age: float
    draws: int


class Killed(BaseException):
    """Ends a site's thread with no chance to report or save anything."""


@dataclass
class Trace:
    residuals: list

    def save(self, path):
        path.write_text(json.dumps(self.residuals))


@step("toy.count", reusable=True)
def count(site: Site, request: Nothing) -> Statement[Count]:
    """What leaves the site: its number of patients, their total age and a number drawn from its secret."""
    _enter(site, "count")
    tenths, draw = round(10 * site.cohort.column("age").sum()), int(site.rng("count").integers(10**9))
    return Statement(Count(patients=len(site.cohort), tenths_of_years=tenths, draw=draw))


@step("toy.residual")
def residual(site: Site, request: Numbers) -> ExactSum:
    """What leaves the site, masked: the sum of its ages' distances from the estimate."""
    _enter(site, "residual")
    distances = site.cohort.column("age") - request.values[0]
    site.memory.setdefault("residuals", []).append(float(distances.sum()))
    return ExactSum({"residual": Products(distances[:, None])}, outcome=False)


@step("toy.keep")
def keep(site: Site, request: Numbers) -> Statement[Nothing]:
    """The model lists every iteration, so it shows a step that was skipped or repeated."""
    _enter(site, "keep")
    return Statement(Nothing(), models={"toy.json": Trace(site.memory["residuals"])})


def _run(sites, profiles, settings):
    counts = sites.ask(count, Nothing()).values()
    patients, mean = sum(found.patients for found in counts), np.zeros(1)
    for _ in range(ITERATIONS):
        mean = mean + sites.total(residual, Numbers(values=mean))["residual"].ravel() / patients
    # Large enough to be stored once for all sites.
    sites.ask(keep, Numbers(values=np.zeros(10_000)))
    mean_age = sum(found.tenths_of_years for found in counts) / 10 / patients
    return Findings(
        Estimate(mean_age=mean_age, fitted_age=mean[0], draws=sum(found.draw for found in counts))
    )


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


class Trial:
    """A study on a store. `stores` gives a site its own, and `offline` sites never start."""

    def __init__(self, path, store):
        self.path, self.store, self.name = path, store, load_study(path).name
        self.exchange = Exchange(store, self.name)
        self.stores, self.offline, self.conditions = {}, set(), []

    def run(self, resume=None):
        with self.serving(*(site for site in SITES if site not in self.offline)):
            return self.coordinate(resume)

    def coordinate(self, resume=None):
        exchange = Exchange(self.exchange.store, self.name)
        self.round = round = Round(
            load_study(self.path), exchange, this_process(str(uuid.uuid4()), 1), resume
        )
        while not round.completed:
            with round.attempt(lambda *seen: self.conditions.append(seen)) as sites:
                results = run_round(sites)
                sites.save_models()
                round.store_results(sites, results, {})
        return read_results(self.exchange, round.number)

    def worker(self, site, file=None):
        exchange = Exchange(self.stores.get(site, self.store), self.name)
        return SiteWorker(site, file or site_file(self.path, site), exchange, embedded=True)

    @contextmanager
    def serving(self, *sites):
        """Each site in a thread, and started again when it is killed."""

        def supervise(worker):
            while not worker.exchange.stop.is_set():
                with suppress(Killed):
                    worker.serve()

        workers = [self.worker(site) for site in sites]
        running = [in_thread(lambda worker=worker: supervise(worker)) for worker in workers]
        try:
            yield
        finally:
            for worker in workers:
                worker.exchange.stop.set()
            assert not wait(running, 60).not_done
            for thread in running:
                thread.result()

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

    def condition_of(self, site):
        return next((seen for name, seen in reversed(self.conditions) if name == site), None)

    def released(self, site):
        return [entry.step for entry in self.folder(site).records.entries()]
