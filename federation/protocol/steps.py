"""A step: the unit of work that a coordinator can ask of a site."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal, Protocol, TypeVar, get_args, get_type_hints

from federation.protocol.messages import Message
from federation.protocol.site import Site

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)

Stage = Literal["align", "describe", "train", "aggregate", "filter", "evaluate", "report"]


class Model(Protocol):
    def save(self, path: str | Path) -> None: ...


@dataclass(frozen=True)
class Release(Generic[R]):
    """A step's reply, with what the gate needs to judge it. Only `message` leaves the site."""

    message: R
    smallest_cell: int | None
    """The fewest patients that any figure in the message rests on, empty cells apart. None when no
    figure comes straight from patients."""
    epsilon: float = 0.0
    """What a differentially private release spends."""
    models: Mapping[str, Model] = field(default_factory=dict)
    """The site's own results, by file name. They replace the last ones when the round completes."""


@dataclass(frozen=True)
class Step(Generic[Q, R]):
    name: str
    stage: Stage
    run: Callable[[Site, Q], Release[R]]
    request: type[Q]
    reply: type[R]
    summed: bool
    reusable: bool

    @property
    def analysis(self) -> str:
        return self.name.partition(".")[0]


def step(
    name: str, *, stage: Stage, summed: bool = False, reusable: bool = False
) -> Callable[[Callable[[Site, Q], Release[R]]], Step[Q, R]]:
    """Declare `def work(site: Site, request: Q) -> Release[R]` as the step "analysis.work".

    A step is deterministic: its reply follows from the site and the round's requests so far.

    summed: the reply is masked, and the coordinator learns only its total over sites. Its fields are
        all `Float64s`, of the same shape at every site.
    reusable: the reply follows from this request alone, and the step neither uses `site.memory` nor
        leaves a model. The site stores it, and resends it in later rounds until its data change.
    """

    def declare(run: Callable[[Site, Q], Release[R]]) -> Step[Q, R]:
        hints = get_type_hints(run)
        (reply,) = get_args(hints["return"])
        return Step(name, stage, run, hints["request"], reply, summed, reusable)

    return declare
