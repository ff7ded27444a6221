"""What every store promises, checked on a folder, on MinIO and on SeaweedFS."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from federation.site.layout import Layout
from storage import DamagedObject, FolderStore, KeyTaken, OversizedObject, StoreError


def tamper(store, key, change):
    if isinstance(store, FolderStore):
        path = store.root / key
        path.write_bytes(change(path.read_bytes()))
    else:
        stored = store.client.get_object(Bucket=store.bucket, Key=key)["Body"].read()
        store.client.put_object(Bucket=store.bucket, Key=key, Body=change(stored))


@pytest.mark.parametrize("size", [0, 1, 3_000_000])
def test_bytes_come_back_as_they_were_put(store, root, size):
    data = random.Random(size).randbytes(size)
    store.put(f"{root}a/b", data)
    assert store.get(f"{root}a/b", max_bytes=size) == data


def test_a_missing_key_is_none(store, root):
    store.put(f"{root}a/b", b"x")
    assert store.get(f"{root}c", 10) is None
    assert store.get(f"{root}a/c", 10) is None
    assert store.list(f"{root}c/") == []


@pytest.mark.parametrize("other", [b"", b"FIRST", b"much longer"])
def test_a_key_is_written_once(store, root, other):
    store.put(f"{root}key", b"first")
    store.put(f"{root}key", b"first")
    with pytest.raises(KeyTaken):
        store.put(f"{root}key", other)
    assert store.get(f"{root}key", 100) == b"first"


def test_one_of_many_simultaneous_writers_wins(store, root):
    def wins(writer):
        try:
            store.put(f"{root}key", bytes([writer]) * 50_000)
        except KeyTaken:
            return False
        return True

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(wins, range(8)))
    assert sum(won) == 1
    assert store.get(f"{root}key", 50_000) == bytes([won.index(True)]) * 50_000
    assert store.list(root) == [f"{root}key"]


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored[:-1],
        lambda stored: stored[:-1] + b"!",
        lambda stored: b"",
        lambda stored: b"written by another tool",
        lambda stored: stored.replace(b"store 1", b"store 2"),
    ],
    ids=["truncated", "altered", "emptied", "foreign", "newer"],
)
def test_damage_is_found_on_reading(store, root, change):
    store.put(f"{root}key", b"contents")
    tamper(store, f"{root}key", change)
    with pytest.raises(DamagedObject, match=f"{root}key") as caught:
        store.get(f"{root}key", 100)
    assert "contents" not in str(caught.value)
    with pytest.raises(KeyTaken):
        store.put(f"{root}key", b"contents")


def test_an_oversized_object_is_refused(store, root):
    store.put(f"{root}key", bytes(1001))
    with pytest.raises(OversizedObject, match="1,001 bytes; the limit is 1,000"):
        store.get(f"{root}key", 1000)


def test_listing_matches_the_start_of_whole_keys(store, root):
    for key in ("round/10/a", "round/1/b/c", "round/1/a", "round/2", "rounds"):
        store.put(root + key, b"")

    def listed(prefix):
        return [key.removeprefix(root) for key in store.list(root + prefix)]

    assert listed("round/1/") == ["round/1/a", "round/1/b/c"]
    assert listed("round/1") == ["round/1/a", "round/1/b/c", "round/10/a"]
    assert listed("") == ["round/1/a", "round/1/b/c", "round/10/a", "round/2", "rounds"]


def test_listing_goes_past_one_page(store, root):
    keys = [f"{root}{number:04}" for number in range(1005)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store.put, keys, [b""] * len(keys)))
    assert store.list(root) == keys


def test_any_site_name_gets_its_own_prefix(store, root):
    layout = Layout(root[:-1])
    names = ["Zürich Süd", "a/b", "a", "a%2Fb", "..", "*", "a+b&c=d?", "東京"]
    for name in names:
        store.put(f"{layout.outbox(name)}key", name.encode())
    for name in names:
        assert [store.get(key, 100) for key in store.list(layout.outbox(name))] == [name.encode()]


@pytest.mark.parametrize("key", ["", "/a", "a/", "a//b", "../a", "a/../b", "a\\b", "a\n", ".hidden"])
def test_a_key_cannot_leave_the_store(store, key):
    with pytest.raises(StoreError, match="cannot be a key"):
        store.put(key, b"")
    with pytest.raises(StoreError, match="cannot be a key"):
        store.get(key, 1)
