"""Fixtures with real servers: one shared Prefect server and MinIO, and the whole of `fedsurv up`."""

import os
import re
import sys

import psutil
import pytest

from fedsurv.servers.connection import local_connection
from fedsurv.servers.home import Home, ServiceState
from fedsurv.servers.local import free_port, minio_server, prefect_server
from fedsurv.servers.process import Process, stop


class Servers:
    """MinIO and Prefect, each started on first use. Tests keep apart by using different study names.

    `minio` and `prefect` have `kill()`, `start()` and `wait_until_ready()`, and come back on the same port.
    """

    def __init__(self, folder):
        self.folder = folder
        port = free_port()
        self.state = ServiceState(prefect_port=port, s3_port=free_port({port}))
        self.minio = minio_server(folder, self.state)
        self.prefect = prefect_server(folder, self.state)

    def run(self, *processes):
        for process in processes:
            if not process.is_running:
                process.start()
        for process in processes:
            process.wait_until_ready()
        return self

    def administrator(self, study):
        from fedsurv.servers.access import Administrator

        return Administrator(self.state, study)

    def connection(self, study, site=None):
        """Provision `site`, or the coordinator, for the study of this name."""
        administrator = self.administrator(study)
        if site is None:
            administrator.admit_coordinator()
        else:
            administrator.store().create_bucket()
            administrator.grant(site)
        return local_connection(self.state, study, site)

    def root_store(self):
        """Its `client` can overwrite any key, as someone with access to the server's disk could."""
        return self.administrator("").store()


@pytest.fixture(scope="session")
def _servers(tmp_path_factory):
    shared = Servers(tmp_path_factory.mktemp("servers"))
    yield shared
    stop([shared.minio, shared.prefect])


@pytest.fixture(scope="session")
def servers(_servers):
    return _servers.run(_servers.prefect, _servers.minio)


@pytest.fixture(scope="session")
def minio_only(_servers):
    """The same object as `servers`, without the wait for Prefect."""
    return _servers.run(_servers.minio)


class Up(Process):
    """`fedsurv up`, run as a user would, from the study's folder."""

    def __init__(self, study_file, log, *options, environment=os.environ, before=()):
        command = [*before, sys.executable, "-P", "-m", "fedsurv", "up", study_file.name, *options]
        super().__init__(
            "up", command, environment=environment, folder=study_file.parent, log=log, ready="ready"
        )
        self.study_file = study_file

    @property
    def ui(self):
        return re.search(r"^ready.*?(http://\S+)", self.output(), re.MULTILINE)[1]

    def home(self, study):
        return Home(self.study_file, study)

    def child(self, *words):
        """The direct child whose command line holds all the words, such as "serve" and "north.yaml"."""
        (found,) = (
            child
            for child in psutil.Process(self._child.pid).children()
            if all(word in " ".join(child.cmdline()) for word in words)
        )
        return found

    def interrupt(self, signal_number):
        """Send it the signal, and return its exit code."""
        self.family()
        self._child.send_signal(signal_number)
        return self._child.wait(60)


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """`up(study_file, *options)` returns once `fedsurv up` is ready. It is stopped after the module."""
    started = []

    def start(study_file, *options, **keywords):
        process = Up(study_file, tmp_path_factory.mktemp("up") / "up.log", *options, **keywords)
        started.append(process)
        process.start()
        process.wait_until_ready()
        return process

    yield start
    stop(started)
