"""A hospital's way to the coordinator: deploy/coordinator/Caddyfile, run by a real Caddy on loopback."""

import ssl

import httpx
import pytest

from federation.site.layout import Layout
from fedsurv.servers.connection import Connection
from fedsurv.servers.local import free_port
from storage import AccessDenied, KeyTaken, StoreError
from tests.services.proxy import caddy

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("servers")]

KEYS = Layout("proxied")


@pytest.fixture(scope="module")
def remote(minio_only, tmp_path_factory):
    """Site north's connection, through the proxy."""
    address = f"127.0.0.1:{free_port()}"
    proxy = caddy(tmp_path_factory.mktemp("proxy"), address, minio_only.state.s3_port)
    proxy.start()
    try:
        proxy.wait_until_ready()
        yield Connection(minio_only.connection(KEYS.study, "north").variables | proxy.variables)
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
    trusted = ssl.create_default_context(cafile=remote.variables["FEDSURV_CA_FILE"])
    assert httpx.get(f"{remote.store().endpoint}/minio/health/live", verify=trusted).status_code == 403


def test_an_unknown_authority_is_refused(remote):
    with pytest.raises(StoreError, match="FEDSURV_CA_FILE"):
        Connection(remote.variables | {"FEDSURV_CA_FILE": ""}).store().list(KEYS.public)
