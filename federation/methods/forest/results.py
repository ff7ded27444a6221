"""The forest's part of results.json."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from federation.evaluation.results import Accuracy
from federation.protocol.messages import Message

Abstention = Literal["too few events", "too few patients to split", "no features"]
"""Why a site shared no trees."""


class Received(Message):
    """What became of one other site's trees at this site."""

    offered: NonNegativeInt
    compatible: NonNegativeInt
    """Those that passed the compatibility filter."""
    marginalized: NonNegativeInt
    """Those of the compatible trees that split on a feature which this site lacks."""
    used: NonNegativeInt
    """Those in this site's model: fewer than `compatible` under a constant update or `max_received`."""
    blocked_by: dict[str, NonNegativeInt] = Field(default_factory=dict)
    """For the features that blocked most, how many of the dropped trees split on each."""


class Receipt(Message):
    """A site's account of its filter. It follows from the pool and the site's columns, not its patients."""

    own_trees: NonNegativeInt
    received: dict[str, Received]
    """By the site that grew the trees."""


class Assessment(Accuracy):
    """Cross-validated accuracy. The `external` candidate has learnt from the other sites' patients alone."""

    importance: dict[str, float] = Field(default_factory=dict)
    """The federated model's loss in Harrell's C when a feature is permuted, largest first."""


class SiteForest(Assessment, Receipt):
    """`sites.NAME.forest`."""

    shared_trees: NonNegativeInt
    min_leaf: NonNegativeInt | None
    """The fewest patients in a leaf that the site shared, if it shared leaves."""
    abstained: Abstention | None
    periods_withheld: bool
    """The study asked for periods, but the site's policy allows one hazard ratio to a leaf."""


class ForestResults(Message):
    """`forest`."""

    pooled_trees: int
    contributors: tuple[str, ...]
    importance: dict[str, float]
    """Averaged by their events over the sites that measured the feature, largest first."""
    depth: int | None = None
    """Of the shapes, if leaves were pooled."""


def upgrade(document: dict[str, Any]) -> None:
    """Format 1 had only local leaves, and no setting for them."""
    if "forest" in document:
        document["study"]["analyses"]["forest"]["leaves"] = "local"
