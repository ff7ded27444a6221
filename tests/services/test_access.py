"""Each party's S3 credentials, on a real MinIO."""

import pytest
from botocore.exceptions import ClientError

from federation.site.layout import Layout
from storage import AccessDenied

pytestmark = pytest.mark.services

STUDY = "access é*"
KEYS = Layout(STUDY)
# One name starts with another, and one would be a wildcard if it reached a policy as it is.
SITES = ("a", "ab", "*")
PREFIXES = {
    "public": KEYS.public,
    "coordinator": KEYS.coordinator,
    **{f"inbox {site}": KEYS.inbox(site) for site in SITES},
    **{f"outbox {site}": KEYS.outbox(site) for site in SITES},
    "other study": Layout("access éx").public,
}


@pytest.fixture(scope="module")
def stores(minio_only):
    stores = {party: minio_only.connection(STUDY, party).store() for party in (None, *SITES)}
    root = minio_only.root_store()
    for prefix in PREFIXES.values():
        root.put(f"{prefix}key", b"x")
    return stores


def allowed(action):
    def works(prefix):
        try:
            action(prefix)
        except AccessDenied:
            return False
        return True

    return {name for name, prefix in PREFIXES.items() if works(prefix)}


@pytest.mark.parametrize("site", SITES)
def test_a_site_is_refused_on_every_key_but_its_own(stores, site):
    store, readable = stores[site], {"public", f"inbox {site}", f"outbox {site}"}
    assert allowed(lambda prefix: store.get(f"{prefix}key", 1)) == readable
    assert allowed(lambda prefix: store.get(f"{prefix}missing", 1)) == readable
    assert allowed(store.list) == readable
    assert allowed(lambda prefix: store.put(f"{prefix}new", b"")) == {f"outbox {site}"}
    with pytest.raises(AccessDenied):
        store.list(KEYS.root)


def test_the_coordinator_reads_its_study_and_cannot_write_as_a_site(stores):
    store = stores[None]
    assert allowed(lambda prefix: store.get(f"{prefix}key", 1)) == PREFIXES.keys() - {"other study"}
    writable = {"public", "coordinator", *(f"inbox {site}" for site in SITES)}
    assert allowed(lambda prefix: store.put(f"{prefix}new", b"")) == writable


@pytest.mark.parametrize(("party", "prefix"), [("a", KEYS.outbox("a")), (None, KEYS.public)])
def test_nobody_can_delete(stores, party, prefix):
    store = stores[party]
    with pytest.raises(ClientError, match="AccessDenied"):
        store.client.delete_object(Bucket=store.bucket, Key=f"{prefix}key")


def test_revoked_credentials_stay_refused_after_a_new_grant(minio_only, stores):
    old = minio_only.connection(STUDY, "leaver").store()
    assert old.get(f"{KEYS.public}key", 1) == b"x"
    for _ in range(2):
        minio_only.administrator(STUDY).revoke("leaver")
    with pytest.raises(AccessDenied):
        old.get(f"{KEYS.public}key", 1)
    assert minio_only.connection(STUDY, "leaver").store().get(f"{KEYS.public}key", 1) == b"x"
    with pytest.raises(AccessDenied):
        old.get(f"{KEYS.public}key", 1)
