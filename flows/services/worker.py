"""The coordinator's worker, which takes scheduled rounds and those retried in the UI."""

import asyncio
from pathlib import Path

from prefect.workers.process import ProcessWorker

from federation.study.dictionary import Study
from flows.deployments import POOL, register
from flows.services.connection import Connection
from flows.services.health import wait_for_servers


def serve_coordinator(study_file: Path, study: Study, connection: Connection) -> None:
    wait_for_servers(connection, study.name)
    register(study_file)
    print(f"serving the rounds of study {study.name}", flush=True)
    asyncio.run(ProcessWorker(work_pool_name=POOL, prefetch_seconds=0).start())
