"""How a command, the coordinator's worker or a site finds the study's Prefect server and store."""

import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from federation.errors import InputError
from federation.study.dictionary import Study
from flows.services.home import Home, ServiceState
from storage import Credentials, S3Store
from storage.s3 import LOOPBACK_HOSTS

BUCKET = "fedsurv"
REGION = "us-east-1"


@dataclass(frozen=True)
class Connection:
    """One party's way to the servers."""

    prefect_url: str
    """The address of the API, which ends in `/api` on a self-hosted server."""
    prefect_auth: str = field(repr=False)
    s3_endpoint: str
    credentials: Credentials
    bucket: str = BUCKET
    region: str = REGION
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        address = urlsplit(self.prefect_url)
        if address.scheme not in (("http", "https") if address.hostname in LOOPBACK_HOSTS else ("https",)):
            raise InputError(
                f"The Prefect address {self.prefect_url!r} must start with https://, unless on this machine."
            )
        if self.ca_file and not self.ca_file.is_file():
            raise InputError(f"The certificate file {self.ca_file} does not exist.")

    @property
    def prefect_ui(self) -> str:
        return self.prefect_url.rstrip("/").removesuffix("/api")

    def store(self) -> S3Store:
        return S3Store(
            self.s3_endpoint, self.bucket, self.credentials, region=self.region, ca_file=self.ca_file
        )

    def variables(self) -> dict[str, str]:
        """The environment in which `find_connection` gives this connection."""
        variables = {
            "FEDSURV_PREFECT_URL": self.prefect_url,
            "FEDSURV_PREFECT_AUTH": self.prefect_auth,
            "FEDSURV_S3_ENDPOINT": self.s3_endpoint,
            "FEDSURV_S3_BUCKET": self.bucket,
            "FEDSURV_S3_REGION": self.region,
            "FEDSURV_S3_ACCESS_KEY": self.credentials.access_key,
            "FEDSURV_S3_SECRET_KEY": self.credentials.secret_key,
        }
        return variables | ({"FEDSURV_CA_FILE": str(self.ca_file)} if self.ca_file else {})


def find_connection(study_file: Path, study: Study, site: str | None = None) -> Connection | None:
    """The connection of `site`, or of the coordinator, or None if the study has no servers.

    Keys in the environment come first, then a running `fedsurv up`. A study that names its servers never
    gives None, since a round that quietly ran elsewhere would fork the study's history.
    """
    home = Home(study_file, study.name)
    if not os.environ.get("FEDSURV_S3_ACCESS_KEY"):
        if home.is_up():
            return local_connection(home.read(), study.name, site)
        if not published_addresses(study):
            return None
    return _from_variables(
        published_addresses(study) | {name: text for name, text in os.environ.items() if text}
    )


def published_addresses(study: Study) -> dict[str, str]:
    """What the study file says of its servers, under the names of the variables that override it."""
    addresses = {"FEDSURV_PREFECT_URL": study.coordinator} if study.coordinator else {}
    if store := study.store:
        addresses |= {
            "FEDSURV_S3_ENDPOINT": store.endpoint,
            "FEDSURV_S3_BUCKET": store.bucket,
            "FEDSURV_S3_REGION": store.region,
        }
    return addresses


def _from_variables(variables: Mapping[str, str]) -> Connection:
    needed = ("FEDSURV_PREFECT_URL", "FEDSURV_S3_ENDPOINT", "FEDSURV_S3_ACCESS_KEY", "FEDSURV_S3_SECRET_KEY")
    if missing := [name for name in needed if name not in variables]:
        raise InputError(
            f"This study runs on servers, and the environment lacks {', '.join(missing)}. At a site, load "
            "the file that the coordinator made with `fedsurv credentials grant`. "
            "At the coordinator, start `fedsurv up` or set them."
        )
    ca_file = variables.get("FEDSURV_CA_FILE")
    return Connection(
        prefect_url=variables["FEDSURV_PREFECT_URL"],
        prefect_auth=variables.get("FEDSURV_PREFECT_AUTH", ""),
        s3_endpoint=variables["FEDSURV_S3_ENDPOINT"],
        credentials=Credentials(variables["FEDSURV_S3_ACCESS_KEY"], variables["FEDSURV_S3_SECRET_KEY"]),
        bucket=variables.get("FEDSURV_S3_BUCKET", BUCKET),
        region=variables.get("FEDSURV_S3_REGION", REGION),
        ca_file=Path(ca_file).absolute() if ca_file else None,
    )


def local_connection(state: ServiceState, study: str, site: str | None) -> Connection:
    """The way to the servers that `fedsurv up` runs on this machine."""
    secret = state.coordinator_secret if site is None else state.site_secrets.get(site)
    if secret is None:
        raise InputError(f"Site {site} has no credentials. Make them with `fedsurv credentials grant`.")
    return Connection(
        prefect_url=f"{state.prefect_ui}/api",
        prefect_auth=state.prefect_auth,
        s3_endpoint=state.s3_endpoint,
        credentials=Credentials(access_key(study, site), secret),
    )


def access_key(study: str, site: str | None) -> str:
    """The S3 user of a site or of the coordinator: readable in a server's log, and unique for any names."""
    role = "coordinator" if site is None else f"site-{re.sub('[^A-Za-z0-9]+', '-', site)[:40]}"
    return f"{role}-{hashlib.sha256(repr((study, site)).encode()).hexdigest()[:12]}"
