"""What was understood of a site's file, for its owner to confirm at a glance. No count is suppressed."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Counts:
    patients: int
    events: int
    competing_events: int
    follow_up: float
    """The median time under observation, whatever ended it."""
    features: int = 0
    excluded: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, event: np.ndarray, competing_event: np.ndarray, observed: np.ndarray) -> Self:
        median = float(np.median(observed)) if len(observed) else 0.0
        return cls(len(event), int(event.sum()), int(competing_event.sum()), median)
