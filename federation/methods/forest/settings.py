"""What a study, or a caller of the Python API, may choose about its forest."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from federation.models.trees.settings import FeaturesTried, Growth
from federation.study.settings import Settings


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

    leaves: Literal["pooled", "local"] = "pooled"
    """Share the shapes of trees and fit their leaves on all sites' patients, or exchange finished trees."""
    max_features: FeaturesTried = "auto"

    @property
    def growth(self) -> Growth:
        """For the trees that a site shares."""
        return Growth(**self.model_dump(include=set(Growth.model_fields)))

    @property
    def local_growth(self) -> Growth:
        """For a forest with the site's own leaves, which is too deep to afford many features at a split."""
        return self.growth.model_copy(update={"max_features": "sqrt"} if self.max_features == "auto" else {})

    def trees_from_each(self, sites: int) -> int:
        """The most trees that a site takes from each of the others."""
        return min(self.n_estimators, -(-(self.max_received or 10 * self.n_estimators) // max(sites - 1, 1)))
