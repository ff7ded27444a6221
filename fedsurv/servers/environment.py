"""Prefect's settings, which it reads from the environment when it is first imported."""

import os
from pathlib import Path

from federation.files import private_folder
from fedsurv.servers.connection import Connection
from storage.s3 import LOOPBACK_HOSTS


def prefect_environment(home: Path, connection: Connection | None) -> dict[str, str]:
    """This process's environment, with Prefect pointed at `connection` or, with None, at an embedded server.

    Prefect keeps its files in `home`. The user's own `PREFECT_*` settings and `~/.prefect` are left out,
    so a round cannot end up in some other workspace or database.
    """
    home = private_folder(home.absolute())
    environment = {name: text for name, text in os.environ.items() if not name.startswith("PREFECT_")}
    no_proxy = ",".join(
        filter(None, (os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), *LOOPBACK_HOSTS))
    )
    environment |= {
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        # Set even when empty, since Prefect would otherwise take it from a `.env` file in the working folder.
        "PREFECT_API_URL": connection.prefect_url if connection else "",
        "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": str(connection is None),
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": "",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
        "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
        "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30",
        "DO_NOT_TRACK": "1",
        # A user's own tasks.py or storage.py in the working folder must not shadow ours in a child process.
        "PYTHONSAFEPATH": "1",
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
    }
    if connection:
        environment |= {**connection.variables, "PREFECT_UI_URL": connection.prefect_url.removesuffix("/api")}
        if connection.prefect_auth:
            environment["PREFECT_API_AUTH_STRING"] = connection.prefect_auth
        if ca_file := connection.variables.get("FEDSURV_CA_FILE"):
            environment["PREFECT_API_SSL_CERT_FILE"] = ca_file
    return environment


def use_prefect(home: Path, connection: Connection | None) -> None:
    """Adopt `prefect_environment`, in a command that has not imported Prefect yet."""
    environment = prefect_environment(home, connection)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
