"""A hospital's way to the coordinator: deploy/coordinator/Caddyfile, run by a real Caddy on loopback."""

import os
import ssl
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from federation.errors import InputError
from flows.services.environment import prefect_environment
from flows.services.health import wait_for_servers
from flows.services.process import Process
from flows.services.programs import find_program
from flows.services.servers import free_port
from storage import AccessDenied, KeyTaken, Layout
from tests.storage.certificates import write_certificate

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("servers")]

CADDYFILE = Path(__file__).parents[2] / "deploy" / "coordinator" / "Caddyfile"
KEYS = Layout("proxied")


@pytest.fixture(scope="module")
def remote(servers, tmp_path_factory):
    """Site north's connection, through the proxy."""
    folder = tmp_path_factory.mktemp("proxy")
    certificate = write_certificate(folder / "tls")
    prefect_port = free_port()
    s3_port = free_port({prefect_port})
    environment = os.environ | {
        "XDG_DATA_HOME": str(folder),
        "XDG_CONFIG_HOME": str(folder),
        "FEDSURV_BIND": "127.0.0.1",
        "FEDSURV_TLS": "tls/public.crt tls/private.key",
        "FEDSURV_PREFECT_HOST": f"127.0.0.1:{prefect_port}",
        "FEDSURV_S3_HOST": f"127.0.0.1:{s3_port}",
        "FEDSURV_PREFECT_PORT": str(servers.state.prefect_port),
        "FEDSURV_S3_PORT": str(servers.state.s3_port),
    }
    proxy = Process(
        "Caddy",
        [find_program("caddy", "caddy"), "run", "--config", CADDYFILE],
        environment=environment,
        folder=folder,
        log=folder / "log",
        ready=lambda: "serving initial configuration" in proxy.output(),
    )
    proxy.start()
    try:
        proxy.wait_until_ready()
        yield replace(
            servers.connection(KEYS.study, "north"),
            prefect_url=f"https://127.0.0.1:{prefect_port}/api",
            s3_endpoint=f"https://127.0.0.1:{s3_port}",
            ca_file=certificate,
        )
    finally:
        proxy.kill()


def test_the_store_keeps_its_promises_through_the_proxy(remote):
    store, key = remote.store(), f"{KEYS.outbox('north')}reply"
    for _ in range(2):
        store.put(key, bytes(2_000_000))
    assert store.get(key, 2_000_000) == bytes(2_000_000)
    assert store.list(KEYS.outbox("north")) == [key]
    with pytest.raises(KeyTaken):
        store.put(key, b"other")
    with pytest.raises(AccessDenied):
        store.get(f"{KEYS.outbox('south')}reply", 1)


def test_minios_own_pages_are_not_passed_on(remote):
    trusted = ssl.create_default_context(cafile=remote.ca_file)
    assert httpx.get(f"{remote.s3_endpoint}/minio/health/live", verify=trusted).status_code == 403


def test_an_unknown_authority_is_refused(remote):
    with pytest.raises(InputError, match="FEDSURV_CA_FILE"):
        wait_for_servers(replace(remote, ca_file=None), KEYS.study)


def test_prefects_api_and_event_stream_pass(remote, tmp_path):
    wait_for_servers(remote, KEYS.study)
    code = """
import asyncio, prefect
from prefect.events.clients import PrefectEventsClient
async def main():
    async with prefect.get_client() as client, PrefectEventsClient():
        await client.read_flows()
asyncio.run(main())
"""
    subprocess.run([sys.executable, "-c", code], env=prefect_environment(tmp_path, remote), check=True)
