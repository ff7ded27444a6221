"""Who may read and write which keys, and the MinIO users that hold those rights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from minio import MinioAdmin
from minio.credentials import StaticProvider
from minio.error import MinioAdminException
from urllib3.exceptions import HTTPError

from federation.site.layout import Layout
from fedsurv.servers.connection import access_key
from fedsurv.servers.home import ServiceState, new_secret
from fedsurv.servers.local import ROOT_USER
from fedsurv.servers.process import ServiceError
from storage import Credentials, S3Store
from tasks.stores import BUCKET


def access_policy(bucket: str, study: str, site: str | None) -> dict[str, Any]:
    """The S3 policy of a site, or of the coordinator. Nobody may delete, or write in a site's name."""
    keys = Layout(study)
    if site is None:
        return _policy(bucket, read=[keys.root], write=[keys.public, keys.inboxes, keys.coordinator])
    return _policy(bucket, read=[keys.public, keys.inbox(site), keys.outbox(site)], write=[keys.outbox(site)])


def _policy(bucket: str, read: Sequence[str], write: Sequence[str]) -> dict[str, Any]:
    arn = f"arn:aws:s3:::{bucket}"
    return {
        "Version": "2012-10-17",
        "Statement": [
            {"Effect": "Allow", "Action": ["s3:GetObject"], "Resource": [f"{arn}/{key}*" for key in read]},
            {"Effect": "Allow", "Action": ["s3:PutObject"], "Resource": [f"{arn}/{key}*" for key in write]},
            {
                "Effect": "Allow",
                "Action": ["s3:ListBucket"],
                "Resource": [arn],
                "Condition": {"StringLike": {"s3:prefix": [f"{key}*" for key in read]}},
            },
        ],
    }


class Administrator:
    """Acts on the running MinIO as its root user, and notes in `state` what it has granted."""

    def __init__(self, state: ServiceState, study: str) -> None:
        self._state, self._study = state, study

    def store(self) -> S3Store:
        return S3Store(self._state.s3_endpoint, BUCKET, Credentials(ROOT_USER, self._state.root_secret))

    def admit_coordinator(self) -> None:
        self.store().create_bucket()
        self._add_user(None, self._state.coordinator_secret)

    def grant(self, site: str) -> None:
        """Let `site` in, with the secret that it has or, if it has none, a new one."""
        secret = self._state.site_secrets.get(site) or new_secret()
        self._add_user(site, secret)
        self._state.site_secrets[site] = secret

    def lock_out(self, site: str) -> None:
        """Refuse the site's secret from now on, until `grant` lets it in again."""
        with self._minio() as minio:
            try:
                minio.user_remove(access_key(self._study, site))
            except MinioAdminException as error:
                if "NoSuchUser" not in str(error):
                    raise

    def revoke(self, site: str) -> None:
        """Refuse the site's secret for good."""
        self.lock_out(site)
        self._state.site_secrets[site] = None

    def _add_user(self, site: str | None, secret: str) -> None:
        user = access_key(self._study, site)
        with self._minio() as minio:
            minio.policy_add(user, policy=access_policy(BUCKET, self._study, site))
            minio.user_add(user, secret)
            minio.policy_set(user, user=user)

    @contextmanager
    def _minio(self) -> Iterator[MinioAdmin]:
        root = StaticProvider(ROOT_USER, self._state.root_secret)
        try:
            yield MinioAdmin(endpoint=f"127.0.0.1:{self._state.s3_port}", credentials=root, secure=False)
        except (MinioAdminException, HTTPError) as error:
            raise ServiceError(f"MinIO did not change the study's users: {error}") from error
