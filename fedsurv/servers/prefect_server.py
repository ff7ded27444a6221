"""`python -m fedsurv.servers.prefect_server PORT`: Prefect's server on loopback, quick to start."""

import asyncio
import gc
import shutil
import sqlite3
import sys
import uuid
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvicorn

from fedsurv.servers.programs import cache_folder

if TYPE_CHECKING:
    from fastapi import FastAPI


def load_app(*, ephemeral: bool) -> "FastAPI":
    """Prefect's application, with its database in place. An ephemeral one has no UI and no scheduler."""
    # Nearly all that is made while loading stays for good, so looking for garbage in it is wasted time.
    gc.disable()
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    _make_transactions_queue()
    _create_database(get_current_settings().home / "prefect.db")
    app = create_app(ephemeral=ephemeral, final=True)
    gc.freeze()
    gc.enable()
    return app


def _make_transactions_queue() -> None:
    """Have each transaction take SQLite's write lock as it begins, where it can wait for its turn.

    Prefect's take it at their first write, which fails outright if another has written since their first
    read. The client then backs off for 2, 4, 8, ... seconds, and with sites polling that can last a minute.
    """
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import set_database_config
    from prefect.settings import PREFECT_API_DATABASE_CONNECTION_URL

    class Queueing(AioSqliteConfiguration):
        def begin_transaction(self, session: Any, with_for_update: bool = False) -> Any:
            return super().begin_transaction(session, with_for_update=True)

    set_database_config(Queueing(connection_url=PREFECT_API_DATABASE_CONNECTION_URL.value()))


def _create_database(database: Path) -> None:
    """Prefect's migrations take longer than the rest of the start, so their empty result is cached."""
    import prefect
    from prefect.server.database import provide_database_interface

    if database.exists():
        return
    empty = cache_folder() / f"prefect-{prefect.__version__}.db"
    if empty.exists():
        shutil.copyfile(empty, database.with_suffix(".part")).replace(database)
        return
    asyncio.run(provide_database_interface().create_db())
    draft = empty.with_name(f".{uuid.uuid4().hex}")
    with suppress(OSError, sqlite3.OperationalError), closing(sqlite3.connect(database)) as source:
        empty.parent.mkdir(parents=True, exist_ok=True)
        source.execute("VACUUM INTO ?", (str(draft),))
        draft.replace(empty)


if __name__ == "__main__":
    port = int(sys.argv[1])
    uvicorn.run(
        load_app(ephemeral=False),
        host="127.0.0.1",
        port=port,
        log_level="warning",
        timeout_graceful_shutdown=3,
    )
