"""What is particular to S3: where requests go, TLS, and servers that misbehave."""

import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from minio.credentials import AssumeRoleProvider

from fedsurv.servers.home import ServiceState
from fedsurv.servers.local import ROOT_USER, free_port, minio_server
from storage import (
    AccessDenied,
    Credentials,
    KeyTaken,
    OversizedObject,
    S3Store,
    StoreError,
    StoreUnavailable,
)
from storage.s3 import ATTEMPTS
from tasks.stores import s3_store
from tests.storage.certificates import write_certificate

CREDENTIALS = Credentials("explicit", "secret")


@pytest.fixture
def stand_in():
    """A server on loopback that gives the scripted statuses, the last for ever, and notes each request."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append(self)
            self.send_response(server.statuses[min(len(server.requests), len(server.statuses)) - 1])
            self.send_header("Content-Length", str(server.announced_bytes))
            self.end_headers()
            self.close_connection = True

        do_PUT = do_GET

        def end_headers(self):
            self.send_header("Connection", "close")
            super().end_headers()

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.statuses, server.announced_bytes = [], [200], 0
    server.store = lambda: S3Store(f"http://127.0.0.1:{server.server_port}", "bucket", CREDENTIALS)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_server_that_overwrites_is_refused(stand_in):
    store = stand_in.store()
    for _ in range(2):
        with pytest.raises(StoreError, match="ignores `If-None-Match`"):
            store.put("key", b"x")


def test_a_brief_failure_is_retried(stand_in):
    stand_in.statuses = [503, 200, 412]
    stand_in.store().put("key", b"x")
    assert [request.headers["If-None-Match"] for request in stand_in.requests] == ["*"] * 3


def test_retries_are_bounded(stand_in):
    stand_in.statuses = [503]
    with pytest.raises(StoreUnavailable):
        stand_in.store().get("key", 1)
    assert len(stand_in.requests) == ATTEMPTS


def test_a_refusal_is_not_retried(stand_in):
    stand_in.statuses = [403]
    with pytest.raises(AccessDenied):
        stand_in.store().get("key", 1)
    assert len(stand_in.requests) == 1


def test_a_dropped_download_is_transient_and_an_oversized_one_is_never_read(stand_in):
    stand_in.announced_bytes = 10_000
    with pytest.raises(StoreUnavailable):
        stand_in.store().get("key", 10_000)
    with pytest.raises(OversizedObject):
        stand_in.store().get("key", 100)


def test_ambient_aws_settings_are_ignored(stand_in, monkeypatch, tmp_path):
    elsewhere = f"http://127.0.0.1:{stand_in.server_port}/elsewhere"
    (tmp_path / "config").write_text("not a configuration file")
    ambient = {
        "AWS_ACCESS_KEY_ID": "ambient",
        "AWS_SECRET_ACCESS_KEY": "ambient",
        "AWS_SESSION_TOKEN": "ambient",
        "AWS_PROFILE": "missing",
        "AWS_CONFIG_FILE": str(tmp_path / "config"),
        "AWS_DEFAULT_REGION": "eu-west-3",
        "AWS_DEFAULTS_MODE": "nonsense",
        "AWS_USE_FIPS_ENDPOINT": "true",
        "AWS_S3_USE_ARN_REGION": "true",
        "AWS_ENDPOINT_URL_S3": elsewhere,
        "http_proxy": elsewhere,
        "no_proxy": "",
    }
    for name, text in ambient.items():
        monkeypatch.setenv(name, text)
    stand_in.statuses = [200, 412]
    stand_in.store().put("key", b"x")
    assert [request.path for request in stand_in.requests] == ["/bucket/key"] * 2
    headers = stand_in.requests[0].headers
    assert "Credential=explicit/" in headers["Authorization"] and "/us-east-1/" in headers["Authorization"]
    assert "X-Amz-Security-Token" not in headers


@pytest.mark.parametrize("endpoint", ["", "s3.invalid", "http://s3.invalid", "ftp://127.0.0.1"])
def test_the_endpoint_is_explicit_and_encrypted_unless_local(endpoint):
    with pytest.raises(StoreError, match="must start with https://"):
        S3Store(endpoint, "bucket", CREDENTIALS)


def test_credentials_are_required_and_never_shown():
    with pytest.raises(AccessDenied, match="needs an access key"):
        S3Store("http://127.0.0.1:1", "bucket", Credentials("", ""))
    assert "hush" not in repr(Credentials("name", "hush"))


def test_a_folder_store_needs_no_boto3():
    code = "import sys, storage; sys.exit('botocore' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.services
def test_tls_with_a_private_authority_and_a_server_that_goes_away(tmp_path):
    state = ServiceState(s3_port=free_port())
    certificate = write_certificate(tmp_path / "minio" / "certs")
    endpoint, root = f"https://127.0.0.1:{state.s3_port}", Credentials(ROOT_USER, state.root_secret)
    store = S3Store(endpoint, "bucket", root, ca_file=certificate)
    server = minio_server(tmp_path, state)
    server.start()
    try:
        while server.is_running and "API: https://" not in server.output():
            time.sleep(0.1)
        store.create_bucket()
        store.put("key", b"x")
        assert store.get("key", 1) == b"x"
        with pytest.raises(StoreError, match="is not trusted") as caught:
            S3Store(endpoint, "bucket", root).get("key", 1)
        assert not isinstance(caught.value, StoreUnavailable)
        with pytest.raises(StoreError, match="NoSuchBucket"):
            S3Store(endpoint, "misspelt", root, ca_file=certificate).get("key", 1)
    finally:
        server.kill()
    with pytest.raises(StoreUnavailable):
        store.get("key", 1)


@pytest.mark.services
def test_temporary_credentials_work_with_their_session_token(minio_only, root):
    keys = minio_only.connection("temporary").variables
    issued = AssumeRoleProvider(
        sts_endpoint=keys["FEDSURV_S3_ENDPOINT"],
        access_key=keys["FEDSURV_S3_ACCESS_KEY"],
        secret_key=keys["FEDSURV_S3_SECRET_KEY"],
    ).retrieve()
    temporary = keys | {
        "FEDSURV_S3_ACCESS_KEY": issued.access_key,
        "FEDSURV_S3_SECRET_KEY": issued.secret_key,
    }
    store = s3_store(temporary | {"FEDSURV_S3_SESSION_TOKEN": issued.session_token})
    store.put(f"temporary/public/{root}key", b"x")
    assert store.get(f"temporary/public/{root}key", 1) == b"x"
    with pytest.raises(AccessDenied):
        s3_store(temporary).get(f"temporary/public/{root}key", 1)


@pytest.mark.services
def test_a_bucket_with_object_lock_takes_writes_and_still_refuses_a_second(minio_only):
    store = S3Store(
        minio_only.state.s3_endpoint, "locked", Credentials(ROOT_USER, minio_only.state.root_secret)
    )
    store.client.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True)
    rule = {"ObjectLockEnabled": "Enabled", "Rule": {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}}
    store.client.put_object_lock_configuration(Bucket="locked", ObjectLockConfiguration=rule)
    for _ in range(2):
        store.put("key", b"x")
    with pytest.raises(KeyTaken):
        store.put("key", b"y")
    (version,) = store.client.list_object_versions(Bucket="locked")["Versions"]
    assert store.client.head_object(Bucket="locked", Key=version["Key"])["ObjectLockMode"] == "COMPLIANCE"


def test_every_write_carries_the_checksum_that_object_lock_demands(stand_in):
    stand_in.statuses = [200, 412]
    stand_in.store().put("key", b"x")
    assert all(request.headers["Content-MD5"] for request in stand_in.requests)
