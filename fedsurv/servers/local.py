"""MinIO and a Prefect server, on loopback."""

import os
import random
import socket
import sys
from collections.abc import Collection
from pathlib import Path

import urllib3

from fedsurv.servers.environment import prefect_environment
from fedsurv.servers.home import ServiceState
from fedsurv.servers.process import Process
from fedsurv.servers.programs import find_program

ROOT_USER = "fedsurv-root"

# Below the range that systems give to outgoing connections, one of which could otherwise take the port of
# a server while it restarts.
_PORTS = range(20_000, 32_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def free_port(taken: Collection[int] = ()) -> int:
    ports = random.SystemRandom().sample(_PORTS, 1000)
    return next(port for port in ports if port not in taken and is_free(port))


def answers(url: str, auth: str | None = None) -> bool:
    try:
        return (
            urllib3.request("GET", url, headers=urllib3.make_headers(basic_auth=auth), retries=False).status
            == 200
        )
    except urllib3.exceptions.HTTPError:
        return False


def minio_server(folder: Path, state: ServiceState) -> Process:
    environment = {name: text for name, text in os.environ.items() if not name.startswith("MINIO_")} | {
        "MINIO_ROOT_USER": ROOT_USER,
        "MINIO_ROOT_PASSWORD": state.root_secret,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        # MinIO has no setting for "no origin", and no page can come from this one.
        "MINIO_API_CORS_ALLOW_ORIGIN": "https://none.invalid",
    }
    program = find_program("minio", "minio-server")
    return Process(
        "MinIO",
        [program, "server", "data", "--address", f"127.0.0.1:{state.s3_port}", "--certs-dir", "certs"],
        environment=environment,
        folder=folder / "minio",
        log=folder / "logs" / "minio.log",
        ready=lambda: answers(f"{state.s3_endpoint}/minio/health/cluster"),
    )


def prefect_server(folder: Path, state: ServiceState) -> Process:
    home = folder / "prefect"
    environment = prefect_environment(home, None) | {
        "PREFECT_SERVER_API_AUTH_STRING": state.prefect_auth,
        # In memory, a restart would lose the lease by which a running round holds its concurrency slot.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        # One transaction for each of a round's events would cost more CPU than its sites do.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
        # Relative, so that the UI also works through a proxy or an SSH tunnel.
        "PREFECT_SERVER_UI_API_URL": "/api",
        # By default the UI is unpacked inside the installed package, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    return Process(
        "Prefect",
        [sys.executable, "-m", "fedsurv.servers.prefect_server", str(state.prefect_port)],
        environment=environment,
        folder=home,
        log=folder / "logs" / "prefect.log",
        ready=lambda: answers(f"{state.prefect_ui}/api/admin/version", state.prefect_auth),
    )
