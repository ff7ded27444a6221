"""What every store promises, whatever holds the bytes."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from storage.errors import DamagedObject, KeyTaken, OversizedObject, StoreError

# A leading dot is ruled out: it keeps keys inside a folder, and apart from its half-written files.
_PART = r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*"
_KEY = re.compile(rf"({_PART}/)*{_PART}")
_PREFIX = re.compile(rf"({_PART}/)*({_PART})?")


class Readable(Protocol):
    def read(self) -> bytes: ...


def _header(data: bytes) -> bytes:
    # The hash is the object's first line, not metadata, so it survives any tool that copies or backs up.
    return b"fedsurv-store 1 sha256=%s\n" % hashlib.sha256(data).hexdigest().encode()


_HEADER_BYTES = len(_header(b""))


class Store(ABC):
    """Bytes under keys like `study/public/rounds/1`, each written once. Safe across threads and processes.

    A key must not also be the folder of other keys.
    """

    def put(self, key: str, data: bytes) -> None:
        """Write `key` whole or not at all. Repeating a put is harmless; other bytes raise `KeyTaken`."""
        _check(key, _KEY)
        if self._create(key, _header(data) + data):
            return
        with suppress(DamagedObject, OversizedObject):
            if self.get(key, len(data)) == data:
                return
        raise KeyTaken(f"{key} in {self} already holds something else, and keys are written once.")

    def get(self, key: str, max_bytes: int) -> bytes | None:
        """The bytes that were put, or None if there are none yet. More than `max_bytes` are never read."""
        _check(key, _KEY)
        with self._open(key) as found:
            if found is None:
                return None
            size, stream = found
            if size - _HEADER_BYTES > max_bytes:
                raise OversizedObject(
                    f"{key} in {self} holds {size - _HEADER_BYTES:,} bytes; the limit is {max_bytes:,}."
                )
            stored = stream.read()
        data = stored[_HEADER_BYTES:]
        if stored[:_HEADER_BYTES] != _header(data):
            raise DamagedObject(
                f"{key} in {self} does not match its content hash: it was cut short, altered, "
                "or written in another format."
            )
        return data

    def list(self, prefix: str) -> list[str]:
        """Every whole key that starts with `prefix`, at any depth, sorted."""
        _check(prefix, _PREFIX)
        return sorted(key for key in self._keys(prefix) if _KEY.fullmatch(key))

    @abstractmethod
    def _create(self, key: str, stored: bytes) -> bool:
        """Write atomically unless the key exists, and say whether this call wrote it."""

    @abstractmethod
    def _open(self, key: str) -> AbstractContextManager[tuple[int, Readable] | None]:
        """The object's size and unread contents."""

    @abstractmethod
    def _keys(self, prefix: str) -> Iterable[str]: ...


def _check(key: str, pattern: re.Pattern[str]) -> None:
    if not pattern.fullmatch(key):
        raise StoreError(
            f"{key!r} cannot be a key: no part between slashes may be empty, start with a dot, "
            "or hold a backslash or control character."
        )
