"""deploy/coordinator/Caddyfile, run by a real Caddy."""

import os
from pathlib import Path

from fedsurv.servers.process import Process
from fedsurv.servers.programs import find_program
from tests.storage.certificates import write_certificate

CADDYFILE = Path(__file__).parents[2] / "deploy" / "coordinator" / "Caddyfile"


def caddy(folder, address, s3_port, before=()):
    """TLS at `address` for the MinIO at `s3_port`. Its `variables` send a site through it."""
    host = address.partition(":")[0]
    certificate = write_certificate(folder / "tls", host)
    environment = os.environ | {
        "XDG_DATA_HOME": str(folder),
        "XDG_CONFIG_HOME": str(folder),
        "FEDSURV_BIND": host,
        "FEDSURV_TLS": "tls/public.crt tls/private.key",
        "FEDSURV_S3_HOST": address,
        "FEDSURV_S3_PORT": str(s3_port),
    }
    proxy = Process(
        "Caddy",
        [*before, find_program("caddy", "caddy"), "run", "--config", CADDYFILE],
        environment=environment,
        folder=folder,
        log=folder / "log",
        ready=lambda: "serving initial configuration" in proxy.output(),
    )
    proxy.variables = {"FEDSURV_S3_ENDPOINT": f"https://{address}", "FEDSURV_CA_FILE": str(certificate)}
    return proxy
