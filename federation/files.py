"""Writing files so that a crash never leaves half of one, and a folder never mixes two rounds."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

from filelock import FileLock
from pydantic import BaseModel


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def read_folder(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


class _Manifest(BaseModel):
    format: Literal[1] = 1
    started: float = 0
    files: list[str] = []


def publish(folder: Path, files: Mapping[str, bytes], started: float, *, over_newer: bool = False) -> None:
    """Replace an earlier round's files with those of the round that began at `started`.

    Files that no round wrote are left alone. A round that was overtaken by a later one writes nothing.
    """
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / ".round.json"
    with FileLock(folder / ".round.lock"):
        earlier = _Manifest.model_validate_json(record.read_bytes()) if record.exists() else _Manifest()
        if earlier.started > started and not over_newer:
            return
        for name, data in files.items():
            write_file(folder / name, data)
        for name in set(earlier.files) - set(files):
            if (folder / name).resolve().is_relative_to(folder.resolve()):
                (folder / name).unlink(missing_ok=True)
        write_file(record, _Manifest(started=started, files=sorted(files)).model_dump_json().encode())
