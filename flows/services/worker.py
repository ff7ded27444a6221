"""The coordinator's worker, which takes scheduled rounds and those retried in the UI."""

import asyncio
from pathlib import Path

from prefect.settings import PREFECT_WORKER_QUERY_SECONDS, temporary_settings
from prefect.workers.process import ProcessWorker

from flows.deployments import POOL, register

POLL_SECONDS = 1


def serve_coordinator(study_file: Path, study: str) -> None:
    """Register the study's deployment and schedule, and take its runs until stopped."""
    register(study_file)
    with temporary_settings({PREFECT_WORKER_QUERY_SECONDS: POLL_SECONDS}):
        worker = ProcessWorker(POOL, [study], name=f"coordinator of {study}", prefetch_seconds=POLL_SECONDS)
        print(f"serving the rounds of study {study}", flush=True)
        asyncio.run(worker.start())
