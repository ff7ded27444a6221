"""Writing files so that a crash never leaves half of one, and a folder never mixes two rounds."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from filelock import FileLock
from pydantic import BaseModel

LOG_BYTES = 5 * 2**20
RENAME_PAUSES = (0.01, 0.03, 0.1, 0.3, 1, 1, 0)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on disk.

    Only its owner can ever read a `private` one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        draft.touch(0o600 if private else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def rename(old: Path, new: Path) -> None:
    """Windows refuses while any program has either open, as a virus scanner has for a moment."""
    for pause in RENAME_PAUSES:
        with suppress(PermissionError):
            old.replace(new)
            return
        time.sleep(pause)
    raise PermissionError(errno.EACCES, "Cannot replace this; close any program that has it open", str(new))


def write_file(path: Path, data: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(data)


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


def state_folder(beside: Path) -> Path:
    """The owner-only `.fedsurv` folder beside a study or site file, which Git ignores."""
    folder = private_folder(beside.absolute().parent / ".fedsurv")
    if not (folder / ".gitignore").exists():
        write_file(folder / ".gitignore", b"*\n")
    return folder


def rotate(log: Path) -> None:
    """Once a log is long, move its lines to LOG.1, and those to LOG.2. Its writer may keep it open."""
    if log.exists() and log.stat().st_size > LOG_BYTES:
        newer, older = (log.with_name(f"{log.name}.{age}") for age in (1, 2))
        if newer.exists():
            rename(newer, older)
        shutil.copy(log, newer)
        os.truncate(log, 0)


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
