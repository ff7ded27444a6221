"""The names of runs and stages, as the Prefect UI and the progress display show them."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from federation.protocol.steps import Stage

T = TypeVar("T")


class Perform(Protocol):
    """Runs `work` as a stage called `name`: in a flow, as a Prefect task."""

    def __call__(self, stage: Stage, name: str, work: Callable[[], T]) -> T: ...


def run_name(study: str, round: int, *parts: str) -> str:
    return " · ".join((study, f"round {round}", *parts))


def stage_label(analysis: str, stage: Stage) -> str:
    return stage if analysis in ("round", stage) else f"{analysis} {stage}"
