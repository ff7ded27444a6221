"""What `analyses: {rules: ...}` may hold."""

from typing import Literal, Self

from pydantic import Field

from federation.study.settings import Settings

MAX_CONDITIONS = 3


class RulesSettings(Settings):
    max_rules: int = Field(default=100, ge=1, le=300)
    """The most rows that the model's table may have, linear terms included."""
    max_conditions: int = Field(default=MAX_CONDITIONS, ge=1, le=MAX_CONDITIONS)
    cutoffs: Literal["histogram", "grid"] = "histogram"
    """Quantiles of the study's noisy histograms, or round numbers across each declared range."""
    penalty: float | None = Field(default=None, gt=0)
    """The lasso's lambda, on the mean loss. Without it, `newton` takes posterior means."""
    solver: Literal["newton", "fedda"] = "newton"
    """Newton steps on noisy sums, or the paper's boosting at each site and exact dual averaging."""
    trees: int = Field(default=300, ge=0, le=5000)
    """For `fedda`, the boosted trees of all sites. With either solver, zero leaves main effects alone."""
    local_steps: int = Field(default=1, ge=1, le=100)
    """Dual averaging's steps at a site per round trip. More than one drifts when sites differ."""
    max_iterations: int | None = Field(default=None, ge=1)
    """The most gradients that the fit may ask for."""
    epsilon: float | None = Field(default=None, gt=0)
    """Stored study files may give it. It has no effect, since each site's policy sets the noise."""

    def for_cause(self, cause: int) -> Self:
        """A competing event gets a simple ensemble, since it only sets how long patients stay at risk."""
        return self.model_copy(update={"max_conditions": 1}) if cause else self
