"""What a site says of its models' accuracy. None marks a figure that could not be estimated."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from federation.protocol.messages import Message
from federation.protocol.releases import CountsEvents, Public

Candidate = Literal["local", "federated", "external", "cox"]
"""The site's own model, the federated one, one from the other sites alone, and a local ridge Cox model."""


class Comparison(Message):
    """One metric for each candidate, on the same held-out patients."""

    local: float | None = None
    federated: float | None = None
    external: float | None = None
    cox: float | None = None
    se: dict[Candidate, float] = Field(default_factory=dict)
    difference: float | None = None
    """Federated minus local, with its paired standard error and 95% interval below."""
    difference_se: float | None = None
    lower: float | None = None
    upper: float | None = None
    note: str = ""
    """Why figures are missing."""


class Calibration(Message):
    """Groups of patients in ascending predicted risk, each with enough who had the event and who did not."""

    share: tuple[float, ...]
    predicted: tuple[float, ...]
    observed: tuple[float, ...]

    @model_validator(mode="after")
    def _aligned(self) -> Self:
        if not 0 < len(self.share) == len(self.predicted) == len(self.observed):
            raise ValueError("each group needs a share, a predicted and an observed risk")
        return self


class AtHorizon(Message):
    time: Annotated[float, Public]
    auc: Comparison
    brier: Comparison
    observed_over_expected: Comparison | None = None
    calibration: dict[Candidate, Calibration] = Field(default_factory=dict)


class Accuracy(Message):
    """A survival outcome fills the first four fields, and a binary outcome all but the first three."""

    c_index: Comparison | None = None
    uno_c: Comparison | None = None
    horizons: tuple[AtHorizon, ...] = ()
    calibration_slope: Comparison | None = None

    auc: Comparison | None = None
    accuracy: Annotated[Comparison | None, CountsEvents] = None
    f1: Annotated[Comparison | None, CountsEvents] = None
    brier: Annotated[Comparison | None, CountsEvents] = None
    observed_over_expected: Comparison | None = None
    calibration: Annotated[dict[Candidate, Calibration], CountsEvents] = Field(default_factory=dict)

    @property
    def discrimination(self) -> Comparison:
        """Harrell's C, or the AUC of a binary outcome."""
        return self.c_index or self.auc or Comparison()
