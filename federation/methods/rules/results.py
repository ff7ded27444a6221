"""The rule ensemble's part of results.json."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt

from federation.evaluation.results import Accuracy
from federation.protocol.messages import Message


class TermRow(Message):
    """One row of the rule table."""

    rule: str
    """As people read it: "GCS <= 5 and age > 55 years", or "age, per 10 years" for a linear term."""
    kind: Literal["rule", "linear"]
    features: tuple[str, ...]
    coefficient: float
    """The log of `ratio`."""
    ratio: float
    """The odds or hazard ratio, with the other terms held fixed. The lasso shrinks it toward one."""
    support: float | None
    """The share of patients whom the rule covers, at the sites that hold its features. None if linear."""
    importance: float
    """The standard deviation of the term's contribution, as a share of the sum over terms."""


class PathPoint(Message):
    penalty: float
    terms: int
    held_out_loss: float
    """Per patient, over all sites and folds."""


class RulesOverall(Message):
    ratio: Literal["odds ratio", "hazard ratio"]
    rules: tuple[TermRow, ...]
    """In descending importance. Empty when nothing predicted the outcome in cross-validation."""
    importance: dict[str, float]
    """Each feature's share, in descending order. A rule's importance is split among its features."""
    cutoffs: Literal["histogram", "grid"]
    """What was used, which is the grid when no site sent a histogram."""
    proposed: int
    """Distinct rules that the sites grew for the final fit."""
    candidates: int
    """Those that were left after merging and the disclosure screen."""
    penalty: float | None
    """None when no site could take part."""
    path: tuple[PathPoint, ...]
    solver: Literal["newton", "fedda"]
    objective: float | None
    converged: bool
    round_trips: int
    """Of the whole analysis, from the histograms to the evaluation."""
    fitted_on: tuple[str, ...]
    """The sites whose patients entered the masked totals: all but those smaller than `min_cell`."""
    notes: tuple[str, ...] = ()
    """Whole sentences on anything that did not go as the settings asked."""


class SiteAccuracy(Accuracy):
    terms: NonNegativeInt
    """How many terms of the ensemble this site has the features for."""


class RulesAtSite(SiteAccuracy):
    epsilon: NonNegativeFloat
    """Of the histograms in use, which may be resent from an earlier round. Zero if the site sent none."""
