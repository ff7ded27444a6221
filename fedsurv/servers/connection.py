"""How a party finds the study's store, and how the coordinator finds its Prefect server."""

import hashlib
import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from federation.errors import InputError
from federation.study.dictionary import Study
from fedsurv.servers.home import Home, ServiceState
from storage import S3Store
from storage.s3 import LOOPBACK_HOSTS
from tasks.stores import BUCKET, published_store, s3_store

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True)
class Connection:
    """One party's `FEDSURV_*` variables. Only the coordinator's name a Prefect server."""

    variables: Mapping[str, str] = field(repr=False)

    def store(self) -> S3Store:
        return s3_store(self.variables)

    @property
    def prefect_url(self) -> str:
        """The address of the API, which ends in `/api` on a self-hosted server."""
        if not (url := self.variables.get("FEDSURV_PREFECT_URL")):
            raise InputError(
                "Rounds are run by the coordinator. There, start `fedsurv up` without setting "
                "FEDSURV_S3_ACCESS_KEY, or name your own Prefect server in FEDSURV_PREFECT_URL."
            )
        address = urlsplit(url)
        if address.scheme not in (("http", "https") if address.hostname in LOOPBACK_HOSTS else ("https",)):
            raise InputError(f"The Prefect address {url!r} must start with https://, unless on this machine.")
        return url.rstrip("/")

    @property
    def prefect_auth(self) -> str:
        return self.variables.get("FEDSURV_PREFECT_AUTH", "")

    def prefect_api(self) -> "httpx.Client":
        """For the few requests that are not worth importing Prefect for."""
        import httpx

        user, _, password = self.prefect_auth.partition(":")
        encrypted = self.prefect_url.startswith("https")
        trusted = encrypted and ssl.create_default_context(cafile=self.variables.get("FEDSURV_CA_FILE"))
        return httpx.Client(
            base_url=self.prefect_url, auth=(user, password), verify=trusted, trust_env=encrypted
        )


def find_connection(study_file: Path, study: Study, site: str | None = None) -> Connection | None:
    """The connection of `site`, or of the coordinator, or None if the study has no servers.

    Keys in the environment come first, then a running `fedsurv up`. A study that names its servers never
    gives None, since a round that quietly ran elsewhere would fork the study's history.
    """
    home = Home(study_file, study.name)
    if not os.environ.get("FEDSURV_S3_ACCESS_KEY"):
        if home.is_up():
            return local_connection(home.read(), study.name, site)
        if not (study.store or study.coordinator):
            return None
    variables = published_store(study) | {"FEDSURV_PREFECT_URL": study.coordinator or ""}
    variables |= {name: text for name, text in os.environ.items() if text and name.startswith("FEDSURV_")}
    if ca_file := variables.get("FEDSURV_CA_FILE"):
        variables["FEDSURV_CA_FILE"] = str(Path(ca_file).absolute())
    return Connection(variables)


def local_connection(state: ServiceState, study: str, site: str | None) -> Connection:
    """The way to the servers that `fedsurv up` runs on this machine."""
    secret = state.coordinator_secret if site is None else state.site_secrets.get(site)
    if secret is None:
        raise InputError(f"Site {site} has no credentials. Make them with `fedsurv credentials grant`.")
    variables = {
        "FEDSURV_S3_ENDPOINT": state.s3_endpoint,
        "FEDSURV_S3_BUCKET": BUCKET,
        "FEDSURV_S3_REGION": "us-east-1",
        "FEDSURV_S3_ACCESS_KEY": access_key(study, site),
        "FEDSURV_S3_SECRET_KEY": secret,
    }
    if site is None:
        variables |= {
            "FEDSURV_PREFECT_URL": f"{state.prefect_ui}/api",
            "FEDSURV_PREFECT_AUTH": state.prefect_auth,
        }
    return Connection(variables)


def access_key(study: str, site: str | None) -> str:
    """The S3 user of a site or of the coordinator: readable in a server's log, and unique for any names."""
    role = "coordinator" if site is None else f"site-{re.sub('[^A-Za-z0-9]+', '-', site)[:40]}"
    return f"{role}-{hashlib.sha256(repr((study, site)).encode()).hexdigest()[:12]}"
