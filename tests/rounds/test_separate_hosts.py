"""A coordinator and three hospitals in network namespaces of their own, as the manual sets them up.

Each hospital has one link, to the coordinator's namespace, and no route beyond it.
"""

import shutil
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from federation.site.folder import SiteFolder
from fedsurv.servers.process import stop, wait_until_ready
from tests.rounds.commands import FEDSURV, assert_no_markers, models_in, models_in_memory, until
from tests.rounds.consortium import move_out, site_process
from tests.rounds.studies import SITES, site_file, write_study
from tests.services.plugin import Up
from tests.services.proxy import caddy

pytestmark = pytest.mark.services

STORE = "192.0.2.1"
"""From the range for documentation. It exists only inside the coordinator's namespace."""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def hosts():
    """By party, the words that run a command on its host."""
    names = {party: f"fedsurv-{uuid.uuid4().hex[:8]}-{party}" for party in ("coordinator", *SITES)}
    with ExitStack() as cleanup:
        for name in names.values():
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
                pytest.skip("needs iproute2, and the right to make network namespaces")
            cleanup.callback(run, "ip", "netns", "delete", name)
            run("ip", "-n", name, "link", "set", "lo", "up")
        hub = names["coordinator"]
        run("ip", "-n", hub, "address", "add", f"{STORE}/32", "dev", "lo")
        for number, site in enumerate(SITES, 2):
            own, address = names[site], f"192.0.2.{number}"
            run("ip", "-n", hub, "link", "add", site, "type", "veth", "peer", "name", "wan", "netns", own)
            for host, link, here, there in ((hub, site, STORE, address), (own, "wan", address, STORE)):
                run("ip", "-n", host, "address", "add", here, "peer", there, "dev", link)
                run("ip", "-n", host, "link", "set", link, "up")
        yield {party: ("ip", "netns", "exec", name) for party, name in names.items()}


def listening(host):
    return {
        line.split()[3] for line in run(*host, "ss", "--listening", "--tcp", "--numeric", "-H").splitlines()
    }


def test_hospitals_that_reach_only_the_store_through_tls_complete_a_round(hosts, tmp_path):
    study = write_study(tmp_path / "coordinator", store={"endpoint": f"https://{STORE}"})
    expected = models_in_memory(study)
    hospitals = {site: move_out(study, site, tmp_path / site) for site in SITES}
    coordinator = hosts["coordinator"]
    up = Up(study, tmp_path / "up" / "log", "--s3-port", "9000", before=coordinator)
    proxy = caddy(tmp_path / "proxy", STORE, 9000, before=coordinator)
    sites = [site_process(hospitals[site], site, before=hosts[site]) for site in SITES]
    try:
        for server in (up, proxy):
            server.start()
        wait_until_ready([up, proxy])
        for site, process in zip(SITES, sites, strict=True):
            keys = hospitals[site].with_name(f"{site}.env")
            run(*coordinator, FEDSURV, "credentials", "grant", study, site, "--out", keys)
            keys.write_text(f"{keys.read_text()}FEDSURV_CA_FILE={proxy.variables['FEDSURV_CA_FILE']}\n")
            process.start()
        wait_until_ready(sites)
        printed = run(*coordinator, FEDSURV, "run", study)

        exposed = {address for address in listening(coordinator) if not address.startswith(("127.", "[::1]"))}
        assert exposed == {f"{STORE}:443"}
        for site in SITES:
            assert listening(hosts[site]) == set()
            assert [route.split()[0] for route in run(*hosts[site], "ip", "route").splitlines()] == [STORE]
            folder = SiteFolder(site_file(hospitals[site], site))
            until(lambda folder=folder: not folder.unfinished_rounds())
            for (_, name), contents in models_in(folder.path, "models").items():
                assert expected.pop((site, name)) == contents
        assert not expected
        assert_no_markers(printed, up.home("trial").folder, study.parent / "results")
    finally:
        stop([*sites, proxy, up])
