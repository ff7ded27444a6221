"""A step: the unit of work that a coordinator can ask of a site."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args, get_origin, get_type_hints

from federation.protocol.messages import Message
from federation.protocol.noise import Budget
from federation.protocol.releases import ExactSum, NoisySum, Statement
from federation.protocol.site import Site

Q = TypeVar("Q", bound=Message)
T = TypeVar("T")

Kind = Literal["noisy sum", "exact sum", "statement"]
Permission = Literal["allow_local_leaves", "allow_exact_rules"]


@dataclass(frozen=True)
class Step(Generic[Q, T]):
    name: str
    run: Callable[[Site, Q], T]
    request: type[Q]
    kind: Kind
    says: Any
    """The type of a statement's message."""
    reusable: bool
    budget: Budget | None
    needs: Permission | None

    @property
    def analysis(self) -> str:
        return self.name.partition(".")[0]

    @property
    def summed(self) -> bool:
        return self.kind != "statement"


def step(
    name: str,
    *,
    reusable: bool = False,
    budget: Budget | None = None,
    needs: Permission | None = None,
) -> Callable[[Callable[[Site, Q], T]], Step[Q, T]]:
    """Declare `def work(site: Site, request: Q)` as the step "analysis.work".

    It returns a `NoisySum`, an `ExactSum` or a `Statement[...]`, and its docstring tells the steward what
    leaves the site. A step is deterministic: its reply follows from the site and the round's requests so far.

    Args:
        reusable: the statement follows from this request alone, and the step neither uses `site.memory` nor
            leaves a model. The site stores it, and resends it in later rounds until its data change.
        budget: what a noisy sum draws on. Several steps may share one.
        needs: the key of a site's policy that must allow this step, which shows more than the gate otherwise
            lets out. Its exact sums are not locked.
    """

    def declare(run: Callable[[Site, Q], T]) -> Step[Q, T]:
        hints = get_type_hints(run)
        kinds: dict[Any, Kind] = {NoisySum: "noisy sum", ExactSum: "exact sum", Statement: "statement"}
        kind = kinds[get_origin(hints["return"]) or hints["return"]]
        if (kind == "noisy sum") != (budget is not None) or (reusable and kind != "statement"):
            raise TypeError(f"{name}: only a noisy sum has a budget, and only a statement is reusable.")
        says = next(iter(get_args(hints["return"])), None)
        return Step(name, run, hints["request"], kind, says, reusable, budget, needs)

    return declare
