"""Everything that a study needs on one machine: servers, the coordinator's worker and the local sites."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from federation.errors import InputError
from federation.files import state_folder, write_file
from federation.site.layout import segment
from federation.study.dictionary import Study
from fedsurv.servers.access import Administrator
from fedsurv.servers.connection import local_connection
from fedsurv.servers.environment import prefect_environment
from fedsurv.servers.home import Home, ServiceState, new_password
from fedsurv.servers.local import free_port, is_free, minio_server, prefect_server
from fedsurv.servers.process import Process, stop, wait_until_ready
from fedsurv.servers.programs import NOT_ON_WINDOWS
from fedsurv.servers.supervisor import Supervisor

WATCH_SECONDS = 1
FEDSURV = (sys.executable, "-P", "-m", "fedsurv")


def run_services(
    home: Home,
    study: Study,
    site_files: Mapping[str, Path],
    say: Callable[[str], None],
    *,
    prefect_port: int | None = None,
    s3_port: int | None = None,
    change_password: bool = False,
) -> None:
    """Serve the study, and the sites in `site_files`, until SIGINT, SIGTERM or SIGHUP."""
    if sys.platform == "win32":
        raise InputError(NOT_ON_WINDOWS)
    with home.claim(), Supervisor(home.folder / "processes.json", say) as supervisor, _until_signal():
        with home.edit() as state:
            state.prefect_port = _choose_port(prefect_port, state.prefect_port, s3_port or state.s3_port, say)
            state.s3_port = _choose_port(s3_port, state.s3_port, state.prefect_port, say)
            if change_password or state.format == 1:
                state.format, state.prefect_auth = 2, new_password()
                say("Prefect has a new password.")
        say(f"Starting study {study.name}. Its services keep their state and logs in {home.folder}.")
        supervisor.start(prefect_server(home.folder, state), supervisor.servers)
        supervisor.start(minio_server(home.folder, state), supervisor.servers).wait_until_ready()
        with home.edit() as state:
            _admit_parties(state, study, local=site_files.keys())

        # The worker and the sites load their code while Prefect is still starting.
        supervisor.start(_worker(home, state), supervisor.clients)
        sites = _LocalSites(home, site_files, supervisor, say)
        sites.follow(state)
        wait_until_ready([*supervisor.servers, *supervisor.clients])
        home.announce_ready()
        _welcome(home, state, study, local=sites.running.keys(), say=say)

        while True:
            time.sleep(WATCH_SECONDS)
            sites.follow(home.read())
            supervisor.restart_the_dead()
            supervisor.rotate_logs()


@contextmanager
def _until_signal() -> Iterator[None]:
    """Leave the block at the first signal to stop, and let no later one cut the cleaning up short."""
    stops = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        stops.append(signal.SIGHUP)
    for number in stops:
        signal.signal(number, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for number in stops:
            signal.signal(number, signal.SIG_IGN)


def _choose_port(asked: int | None, earlier: int, other: int, say: Callable[[str], None]) -> int:
    if asked:
        if asked == other or not is_free(asked):
            raise InputError(f"Port {asked} is in use. Free it, or choose another.")
        return asked
    if earlier and earlier != other and is_free(earlier):
        return earlier
    port = free_port({other})
    if earlier:
        say(f"Port {earlier} is now in use, so port {port} takes its place.")
    return port


def _admit_parties(state: ServiceState, study: Study, local: Collection[str]) -> None:
    administrator = Administrator(state, study.name)
    administrator.admit_coordinator()
    for site, secret in list(state.site_secrets.items()):
        # A site that was taken out of the study keeps its secret, in case that was a slip.
        if site not in study.sites:
            administrator.lock_out(site)
        elif secret:
            administrator.grant(site)
    for site in local:
        if site not in state.site_secrets:
            administrator.grant(site)


def _worker(home: Home, state: ServiceState) -> Process:
    folder = home.folder / "worker"
    return Process(
        "The coordinator's worker",
        [*FEDSURV, "worker", home.study_file],
        environment=prefect_environment(folder, local_connection(state, home.study, None)),
        folder=folder,
        log=home.folder / "logs" / "worker.log",
        ready="serving",
    )


def _site(home: Home, state: ServiceState, site: str, file: Path) -> Process:
    """It gets its own keys to the store and nothing of Prefect. Its log lies with its own files."""
    others = ("PREFECT_", "FEDSURV_PREFECT_", "FEDSURV_S3_")
    inherited = {name: text for name, text in os.environ.items() if not name.startswith(others)}
    return Process(
        f"Site {site}",
        [*FEDSURV, "site", "serve", file.absolute()],
        environment={**inherited, **local_connection(state, home.study, site).variables},
        folder=state_folder(file),
        log=state_folder(file) / "logs" / f"{segment(site)}.log",
        ready="serving",
    )


class _LocalSites:
    """One process for each site on this machine, for as long as it has credentials."""

    def __init__(
        self, home: Home, files: Mapping[str, Path], supervisor: Supervisor, say: Callable[[str], None]
    ) -> None:
        self._home, self._files, self._supervisor, self._say = home, files, supervisor, say
        self._secrets: dict[str, str | None] = dict.fromkeys(files, "")
        self.running: dict[str, Process] = {}

    def follow(self, state: ServiceState) -> None:
        for site, file in self._files.items():
            secret = state.site_secrets.get(site)
            if secret == self._secrets[site]:
                continue
            self._secrets[site] = secret
            if process := self.running.pop(site, None):
                stop([process])
                self._supervisor.clients.remove(process)
            if secret is None:
                self._say(f"Site {site} is not served: its credentials are revoked.")
                continue
            process = _site(self._home, state, site, file)
            self.running[site] = self._supervisor.start(process, self._supervisor.clients)


def _welcome(
    home: Home, state: ServiceState, study: Study, local: Collection[str], say: Callable[[str], None]
) -> None:
    # The password is not printed, since this output often ends up in a journal or a ticket.
    login = home.folder / "login"
    write_file(login, f"{state.prefect_auth}\n".encode(), private=True)
    remote = [site for site in study.sites if site not in local]
    lines = [
        f"ready: the Prefect UI is at {state.prefect_ui}",
        f"  Log in with the line in {login}",
        f"  Store: {state.s3_endpoint}",
        f"  Sites served here: {', '.join(local) or 'none'}",
        *([f"  Sites expected from elsewhere: {', '.join(remote)}"] if remote else []),
        f"  Start a round from another terminal: fedsurv run {shlex.quote(str(home.study_file))}",
        "  Stop with Ctrl-C.",
    ]
    say("\n".join(lines))
