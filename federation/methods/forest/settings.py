"""What a study, or a caller of the Python API, may choose about its forest."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from federation.models.trees.settings import Growth
from federation.study.settings import Settings

EVENTS_TO_SEARCH = 50
"""Among fewer events the best threshold mostly follows single patients, so a shared tree tries a random one.
That tells less about them, and the forest predicts as well."""


class Selection(Settings):
    """Which of the pooled trees a site keeps."""

    compatibility: Literal["marginalize", "strict"] = "marginalize"
    """At a split on a feature that the site lacks, follow both branches, or drop the tree."""
    min_overlap: float | None = Field(default=None, ge=0, le=1)
    """The share of a tree's features that the site must hold: by default any of them, or all if strict."""
    update: Literal["all", "constant"] = "all"
    """Add the other sites' trees to one's own, or draw `n_estimators` trees from them and one's own."""
    weighting: Literal["equal", "site_size"] = "equal"
    """A tree's chance in the draw of a constant update."""
    max_received: PositiveInt | None = None
    """About the most trees that a site takes from others; by default ten times `n_estimators`."""

    @model_validator(mode="after")
    def _weighting_applies(self) -> Self:
        if self.weighting != "equal" and self.update != "constant":
            raise ValueError("`weighting` applies to `update: constant` only")
        return self

    @property
    def overlap_needed(self) -> float:
        return float(self.compatibility == "strict") if self.min_overlap is None else self.min_overlap


class ForestSettings(Growth, Selection):
    """The keys of `analyses: {forest: ...}`."""

    @property
    def growth(self) -> Growth:
        return Growth(**self.model_dump(include=set(Growth.model_fields)))
