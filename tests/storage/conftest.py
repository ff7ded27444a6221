import json
import os
import uuid

import pytest

from fedsurv.servers.home import new_secret
from fedsurv.servers.local import free_port
from fedsurv.servers.process import Process
from fedsurv.servers.programs import find_program
from storage import Credentials, FolderStore, S3Store, StoreError


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seaweedfs")
    credentials = Credentials("tester", new_secret())
    keys = {"accessKey": credentials.access_key, "secretKey": credentials.secret_key}
    identity = {"name": "tester", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {}
    for part in ("master", "volume", "filer", "s3"):
        for option in (f"-{part}.port", f"-{part}.port.grpc"):
            ports[option] = free_port(ports.values())
    store = S3Store(f"http://127.0.0.1:{ports['-s3.port']}", "fedsurv", credentials)

    def takes_writes():
        try:
            store.create_bucket()
            store.put("ready", bytes(100_000))
        except StoreError:
            return False
        return True

    options = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json -s3.port.iceberg=0"
    options += " -master.telemetry=false -master.volumeSizeLimitMB=64 -master.raftHashicorp"
    options += " -master.electionTimeout=1s -volume.minFreeSpace=0"
    options += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    command = [find_program("weed", "seaweedfs"), "server", *options.split()]
    command += [f"{option}={port}" for option, port in ports.items()]
    server = Process(
        "SeaweedFS", command, environment=os.environ, folder=folder, log=folder / "log", ready=takes_writes
    )
    server.start()
    try:
        server.wait_until_ready()
        yield store
    finally:
        server.kill()


@pytest.fixture(scope="session")
def minio(minio_only):
    store = minio_only.root_store()
    store.create_bucket()
    return store


@pytest.fixture(
    params=["folder", *(pytest.param(name, marks=pytest.mark.services) for name in ("minio", "seaweedfs"))]
)
def store(request, tmp_path):
    return (
        FolderStore(tmp_path / "store")
        if request.param == "folder"
        else request.getfixturevalue(request.param)
    )


@pytest.fixture
def root():
    """A prefix that no other test uses."""
    return f"{uuid.uuid4().hex}/"
