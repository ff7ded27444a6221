"""The Prefect task that every stage runs in, at the coordinator and at the sites."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE

from federation.protocol.steps import Stage
from tasks.labels import run_name

T = TypeVar("T")

STAGE_NAMES: dict[Stage, str] = {
    "align": "align schema",
    "describe": "describe cohort",
    "train": "train locally",
    "aggregate": "aggregate",
    "filter": "filter",
    "evaluate": "evaluate",
    "report": "report",
}


def _work(label: str, work: Callable[[], Any]) -> Any:
    return work()


# A server can switch result persistence on, which would pickle what a task returns; saying no here wins.
_TASKS = {
    stage: Task(_work, name=name, task_run_name="{label}", persist_result=False, cache_policy=NO_CACHE)
    for stage, name in STAGE_NAMES.items()
}


@dataclass(frozen=True)
class StageTasks:
    """Runs one party's stages as tasks. The server learns their names and the text of any exception."""

    study: str
    round: int
    party: str

    def __call__(self, stage: Stage, name: str, work: Callable[[], T]) -> T:
        return cast(T, _TASKS[stage](run_name(self.study, self.round, self.party, name), work))
