"""The `curves` part of results.json."""

from pydantic import BaseModel

from federation.models.characteristics import Column
from federation.models.curve_estimates import Estimate, SampledCurve


class LogRank(BaseModel):
    statistic: float
    df: int
    p: float


class Group(BaseModel):
    patients: int
    events: int | None
    """None where the number was not released."""
    curve: SampledCurve
    median: Estimate
    restricted_mean: Estimate


class Comparison(BaseModel):
    subgroup: str | None
    """None for all patients."""
    groups: list[Group]
    test: LogRank | None
    restricted_to: float
    notes: list[str]
    """What is left out, and why."""


class CurveResults(BaseModel):
    by: str | None
    incidence: bool
    """Whether events compete, so that the curves are the event's cumulative incidence."""
    comparisons: list[Comparison]
    """All patients, then each subgroup."""
    characteristics: list[Column]
    """A column for each group."""
    blurred: bool
