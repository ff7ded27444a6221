"""What the coordinator and the sites tell each other about a round, around its requests and replies.

A round is opened once, and then tried in attempts. Each attempt has a call and, when it is over, a closing.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from federation.protocol.messages import Message, UInt8s

EXCHANGE_FORMAT = 2
MAX_REASON = 8000


class Process(Message):
    """Where an attempt's coordinator runs, so that others can tell when it has died."""

    flow_run: Annotated[str, Field(pattern="^[0-9a-f-]{36}$")]
    run_count: int = 0
    """Retry in Prefect runs the same flow run again, in another process."""
    host: str
    pid: int
    created: float


class Opening(Message):
    """Writing it claims the round's number."""

    format: int = 1
    """A round of an earlier `EXCHANGE_FORMAT` can be read, but not resumed."""
    round: int
    nonce: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    started: float
    study: dict[str, Any]
    """Everything in the study file that decides the results."""
    version: str
    coordinator: Process


class Announcement(Message):
    """A study's attempts are announced under consecutive numbers, so an idle site watches a single key."""

    round: PositiveInt
    attempt: PositiveInt


class Fault(Message):
    """Why a site gave no reply."""

    kind: Literal["failed", "crashed", "absent", "held"]
    """Only `crashed` is tried again unasked."""
    reason: Annotated[str, Field(max_length=MAX_REASON)]


class Call(Message):
    attempt: int
    participants: tuple[str, ...]
    left_out: dict[str, Fault]
    """The sites that the quorum let the round go on without."""
    tries: dict[str, int]
    """For each site, one more than the number of times that its work had to be tried again."""
    deadline: float
    heartbeat: PositiveFloat = 5
    """The seconds between the signs of life of a site that is at work."""
    coordinator: Process


class Closing(Message):
    state: Literal["completed", "failed", "continued"]
    """After `continued`, the sites without a fault go on to the next attempt."""
    finished: float
    error: str = ""
    cancelled: bool = False
    """Whether the sites drop the step that they are in. Otherwise they finish it, for the retry."""
    faults: dict[str, Fault] = Field(default_factory=dict)
    retries: dict[str, int] = Field(default_factory=dict)
    """How often each site's work was tried again within the attempt."""
    unchanged_cohort: tuple[str, ...] = ()


class Delivery(Message):
    """The next item in a site's inbox: a request or, with no hash, the end of the requests."""

    request_hash: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    request: UInt8s | None = None
    """None when the request is large and for several sites, and so stored once for all."""
    reply_hash: str | None = None
    """The reply that the coordinator holds from an earlier attempt. The site need only catch up."""


class Receipt(Message):
    """The site has answered everything, and has its models ready for when the round completes."""

    unchanged_cohort: bool
    restarts: NonNegativeInt = 0
