"""What `analyses: {rules: ...}` may hold."""

from typing import Literal

from pydantic import Field

from federation.study.settings import Settings

MAX_CONDITIONS = 3


class RulesSettings(Settings):
    cutoffs: Literal["histogram", "grid"] = "histogram"
    """Quantiles of differentially private histograms, or a public grid that needs no histogram."""
    epsilon: float = Field(default=1.0, ge=0.001, le=1000)
    """What each site's histograms spend together, unless its policy allows less."""
    trees: int = Field(default=300, ge=0, le=5000)
    """Boosted trees, shared out among the sites by size. Zero leaves linear terms and levels."""
    max_conditions: int = Field(default=MAX_CONDITIONS, ge=1, le=MAX_CONDITIONS)
    max_rules: int = Field(default=100, ge=1, le=300)
    """The most rows that the model's table may have, linear terms included."""
    penalty: float | None = Field(default=None, gt=0)
    """The lasso's lambda, on the mean loss. By default cross-validation chooses it."""
    solver: Literal["newton", "fedda"] = "newton"
    """Which of proximal Newton and Federated Dual Averaging makes the final fit."""
    local_steps: int = Field(default=1, ge=1, le=100)
    """Dual averaging's steps at a site per round trip. More than one drifts when sites differ."""
    max_iterations: int | None = Field(default=None, ge=1)
    """The most round trips that the final fit may take: by default 100 for Newton and 10,000 for FedDA."""

    @property
    def iterations(self) -> int:
        return self.max_iterations or (100 if self.solver == "newton" else 10_000)
