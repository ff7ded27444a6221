"""A store in a folder, for rounds on one machine."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from storage.store import Readable, Store


class FolderStore(Store):
    """One file per key under `root`, which is made on the first put."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).absolute()

    def __str__(self) -> str:
        return str(self.root)

    def _create(self, key: str, stored: bytes) -> bool:
        path = self.root / key
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{uuid.uuid4().hex}")
        try:
            with draft.open("xb") as file:
                file.write(stored)
                file.flush()
                os.fsync(file.fileno())
            # Unlike a rename, a link never replaces its target.
            path.hardlink_to(draft)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
        return True

    @contextmanager
    def _open(self, key: str) -> Iterator[tuple[int, Readable] | None]:
        path = self.root / key
        if not path.is_file():
            yield None
            return
        with path.open("rb") as file:
            yield os.fstat(file.fileno()).st_size, file

    def _keys(self, prefix: str) -> Iterator[str]:
        for folder, _, names in os.walk(self.root / prefix.rpartition("/")[0]):
            relative = Path(folder).relative_to(self.root)
            keys = ((relative / name).as_posix() for name in names)
            yield from (key for key in keys if key.startswith(prefix))
