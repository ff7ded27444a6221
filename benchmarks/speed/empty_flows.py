"""The yardstick of a round on running services: a flow that fans out to flows that do nothing.

`serve NAME POLL_SECONDS` serves one of those as a site serves its flow, and `run NAME...` runs one of each.
"""

import asyncio
import sys
import time

from prefect import flow, get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.deployments import run_deployment
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType


@flow(persist_result=False)
def empty() -> None:
    pass


@flow(persist_result=False)
def fan_out(names: list[str]) -> None:
    runs = [run_deployment(f"empty/{name}", timeout=0).id for name in names]
    ours = FlowRunFilter(id=FlowRunFilterId(any_=runs))
    with get_client(sync_client=True) as client:
        while not all(run.state.is_final() for run in client.read_flow_runs(flow_run_filter=ours)):
            time.sleep(0.25)
        assert all(run.state.is_completed() for run in client.read_flow_runs(flow_run_filter=ours))


async def serve(name: str, poll_seconds: float) -> None:
    # Under its importable name, as the process that runs it will look for it.
    from benchmarks.speed.empty_flows import empty

    runner = Runner(name, query_seconds=poll_seconds, pause_on_shutdown=False)
    await runner.aadd_flow(empty, name=name, entrypoint_type=EntrypointType.MODULE_PATH)
    print("serving", flush=True)
    await runner.start()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        asyncio.run(serve(sys.argv[2], float(sys.argv[3])))
    else:
        fan_out(sys.argv[2:])
