"""What a site has summed in earlier rounds."""

from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from federation.protocol.site import Site

Entry = TypeVar("Entry", bound=BaseModel)


def earlier(site: Site, subject: tuple[str, ...], now: Entry) -> list[Entry]:
    """Records `now`, and returns the entries on this subject that came before its first time.

    A sum counts from when it is first drafted, even if it is never sent, which can only blur too much.
    """
    key, adapter = site.key("summed", *subject).hex(), _list_of(type(now))
    with site.records.lock():
        history: list[Entry] = adapter.validate_json(site.records.recall(key) or "[]")
        if now not in history:
            history.append(now)
            site.records.store(key, adapter.dump_json(history))
    return history[: history.index(now)]


@cache
def _list_of(kind: Any) -> TypeAdapter:
    return TypeAdapter(list[kind])
