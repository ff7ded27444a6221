"""A store in a bucket of any S3 server that enforces conditional writes."""

import base64
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from storage.errors import AccessDenied, StoreError, StoreUnavailable
from storage.store import Readable, Store

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
ATTEMPTS = 3
"""Tries of one request, with jittered backoff of 3 s at most in all. Callers wait out longer outages."""

_SHORT_BYTES = 16_384
# 409 is S3's answer to the loser of two simultaneous conditional writes.
_TRANSIENT_STATUSES = (408, 409, 429, 500, 502, 503, 504)


@dataclass(frozen=True)
class Credentials:
    access_key: str
    secret_key: str = field(repr=False)
    session_token: str | None = field(default=None, repr=False)
    """Comes with temporary credentials."""


class S3Store(Store):
    """Talks to `endpoint` with `credentials` and to nothing else: `AWS_*` and `~/.aws` are ignored.

    The first put makes sure that the server refuses to overwrite, since some ignore the request to.
    """

    def __init__(
        self,
        endpoint: str,
        bucket: str,
        credentials: Credentials,
        *,
        region: str = "us-east-1",
        ca_file: str | Path | None = None,
    ) -> None:
        address = urlsplit(endpoint)
        local = address.hostname in LOOPBACK_HOSTS
        if not address.hostname or address.scheme not in (("http", "https") if local else ("https",)):
            raise StoreError(
                f"The S3 endpoint {endpoint!r} must start with https://, unless on this machine."
            )
        if not (credentials.access_key and credentials.secret_key):
            raise AccessDenied(f"The store at {endpoint} needs an access key and a secret key.")
        self.endpoint, self.bucket = endpoint.rstrip("/"), bucket
        self.client = _client(self.endpoint, credentials, region, ca_file, direct=local)
        self._probed = False
        self._probing = threading.Lock()

    def __str__(self) -> str:
        return f"{self.endpoint}/{self.bucket}"

    def create_bucket(self) -> None:
        """Make the bucket unless it is there. This needs an administrator's credentials."""
        with self._translated("the bucket"):
            try:
                self.client.create_bucket(Bucket=self.bucket)
            except self.client.exceptions.BucketAlreadyOwnedByYou:
                return

    def _create(self, key: str, stored: bytes) -> bool:
        # Servers hang up on a long upload that they refuse, which through a proxy looks like an outage.
        if len(stored) > _SHORT_BYTES:
            with self._open(key) as found:
                if found:
                    return False
        created = self._put_if_absent(key, stored)
        with self._probing:
            # Writing the new key again is a probe that needs no other key, no deletion and no more rights.
            if created and not self._probed and self._put_if_absent(key, stored[:_SHORT_BYTES]):
                raise StoreError(
                    f"{self} lets keys be overwritten: it ignores `If-None-Match`. "
                    "Use a server that enforces it, such as MinIO or SeaweedFS."
                )
            self._probed = True
        return created

    def _put_if_absent(self, key: str, stored: bytes) -> bool:
        # A bucket with Object Lock demands a checksum, and every server knows this one.
        md5 = base64.b64encode(hashlib.md5(stored, usedforsecurity=False).digest()).decode()
        with self._translated(key):
            try:
                self.client.put_object(
                    Bucket=self.bucket, Key=key, Body=stored, IfNoneMatch="*", ContentMD5=md5
                )
            except self.client.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != 412:
                    raise
                return False
        return True

    @contextmanager
    def _open(self, key: str) -> Iterator[tuple[int, Readable] | None]:
        with self._translated(key):
            try:
                response = self.client.get_object(Bucket=self.bucket, Key=key)
            except self.client.exceptions.NoSuchKey:
                yield None
                return
            with closing(response["Body"]) as body:
                yield response["ContentLength"], body

    def _keys(self, prefix: str) -> Iterator[str]:
        with self._translated(prefix):
            pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
            for page in pages:
                yield from (entry["Key"] for entry in page.get("Contents", ()))

    @contextmanager
    def _translated(self, key: str) -> Iterator[None]:
        from botocore import exceptions as boto

        try:
            yield
        except boto.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = error.response["Error"].get("Code", status)
            if status in _TRANSIENT_STATUSES:
                raise StoreUnavailable(f"{self} cannot serve {key} at the moment ({code}).") from error
            if status in (401, 403) or code in ("ExpiredToken", "InvalidToken"):
                raise AccessDenied(
                    f"{self} refuses these credentials for {key} ({code}). "
                    "Check that they are this party's and neither revoked nor expired."
                ) from error
            if status == 507:
                raise StoreError(f"{self} has no space left for {key}. Free some on its disk.") from error
            raise StoreError(f"{self} failed on {key}: {error}") from error
        except (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise StoreError(
                    f"The certificate of {self.endpoint} is not trusted. Check its name, its expiry and "
                    "this machine's clock, or set FEDSURV_CA_FILE to the authority that signed it."
                ) from error
            raise StoreUnavailable(f"{self} cannot be reached: {error}") from error
        except boto.BotoCoreError as error:
            raise StoreError(f"{self} failed on {key}: {error}") from error


@cache
def _client(
    endpoint: str, credentials: Credentials, region: str, ca_file: str | Path | None, *, direct: bool
) -> "S3Client":
    """Shared between stores, since making one takes a tenth of a second or more."""
    import boto3
    import botocore.session
    from botocore.config import Config

    from storage.signing import Signer

    # Each setting is (key in ~/.aws/config, environment variable, default, type): keep only the last two.
    defaults = {
        name: (None, None, os.devnull if name in ("config_file", "credentials_file") else default, convert)
        for name, (_, _, default, convert) in botocore.session.Session.SESSION_VARIABLES.items()
    }
    session = boto3.Session(
        credentials.access_key,
        credentials.secret_key,
        region_name=region,
        botocore_session=botocore.session.Session(session_vars=defaults),
    )
    config = Config(
        signature_version=botocore.UNSIGNED,
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        connect_timeout=5,
        read_timeout=60,
        max_pool_connections=32,
        proxies={} if direct else None,
        s3={"addressing_style": "path"},
        # Objects carry their own hash, and not every S3 server knows AWS's newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    client = session.client(
        "s3", endpoint_url=endpoint, verify=str(ca_file) if ca_file else True, config=config
    )
    signer = Signer(credentials.access_key, credentials.secret_key, credentials.session_token, region)
    client.meta.events.register("request-created.s3", signer.sign)
    client.meta.events.register("needs-retry.s3", signer.follow_servers_clock)  # type: ignore[arg-type]
    return client
