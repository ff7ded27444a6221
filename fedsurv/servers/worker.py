"""The coordinator's worker, which takes scheduled rounds and those retried in the UI."""

import asyncio
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
from prefect import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.exceptions import PrefectException
from prefect.settings import PREFECT_WORKER_QUERY_SECONDS, temporary_settings
from prefect.workers.process import ProcessWorker

from federation.errors import FedsurvError
from federation.site.exchange import Exchange
from federation.study.dictionary import Study
from flows.dead_runs import end_dead_round, end_orphaned_tasks
from flows.deployment import described, register

POLL_SECONDS = 2
SWEEP_SECONDS = 5


def serve_coordinator(study_path: Path, study: Study, exchange: Exchange) -> None:
    """Register the study's deployment and schedule, and take its runs until stopped."""
    register(study_path, study)
    pool = described(study_path, study)["work_pool"]
    # A run that died with the host must give up its concurrency slot before a missed round asks for it.
    with get_client(sync_client=True) as client:
        end_dead_round(client, exchange)
    threading.Thread(target=_sweep, args=(exchange,), daemon=True).start()
    with temporary_settings({PREFECT_WORKER_QUERY_SECONDS: POLL_SECONDS}):
        worker = ProcessWorker(
            pool["name"], [pool["work_queue_name"]], name=f"coordinator of {study.name}", prefetch_seconds=1
        )
        print(f"serving the rounds of study {study.name}", flush=True)
        asyncio.run(worker.start())


def _sweep(exchange: Exchange) -> None:
    """The store is read only while a run is under way or has just ended, since a cloud store bills it."""
    ours = DeploymentFilter.model_validate({"name": {"any_": [exchange.layout.study]}})
    under_way = FlowRunFilter.model_validate({"state": {"type": {"any_": ["RUNNING", "CANCELLING"]}}})
    runs: list[FlowRun] = []
    with get_client(sync_client=True) as client:
        while True:
            time.sleep(SWEEP_SECONDS)
            with suppress(httpx.HTTPError, PrefectException, FedsurvError):
                before, runs = runs, client.read_flow_runs(deployment_filter=ours, flow_run_filter=under_way)
                if before or runs:
                    end_dead_round(client, exchange)
                end_orphaned_tasks(client, exchange.layout.study)
