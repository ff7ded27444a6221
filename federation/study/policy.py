"""What a site is willing to release. The policy is the site's own: no request can loosen it."""

from typing import Any

from pydantic import Field, model_validator

from federation.study.settings import Settings


class Policy(Settings):
    """A site's limits on what it releases, as under `policy` in its site file.

    Args:
        min_cell: no released figure rests on fewer patients.
        events_per_term: a model's exact sums can be read only if the study has so many events for each of its
            terms.
        noise: scales the noise in noisy sums. The disclosure that has been measured is that of 1.
        allow_local_leaves: whether the site shares finished trees, whose leaves describe its own patients.
        allow_exact_rules: whether the site proposes rules and adds to their exact gradients, which tell who
            took part.
        allow_periods: whether shared trees may hold a hazard ratio per period, which says more about when
            events fell.
        min_change: a site releases anew only once at least this many patients differ from each earlier
            release. With zero, it compares nothing with earlier rounds.

    Examples:
        >>> import fedsurv
        >>> from sksurv.datasets import load_gbsg2
        >>> curves = fedsurv.fit_curves({"north": load_gbsg2()}, policy=fedsurv.Policy(min_cell=10))
    """

    min_cell: int = Field(default=5, ge=1)
    events_per_term: int = Field(default=10, ge=1, le=1000)
    noise: float = Field(default=1.0, ge=0, le=100)
    allow_local_leaves: bool = False
    allow_exact_rules: bool = False
    allow_periods: bool = False
    min_change: int = Field(default=20, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _from_first_release(cls, given: Any) -> Any:
        """Its site files and audit logs may hold two keys for a noise that `noise` has replaced."""
        retired = ("max_epsilon", "epsilon_budget")
        return {key: given[key] for key in given if key not in retired} if isinstance(given, dict) else given

    def is_small(self, count: int) -> bool:
        return 0 < count < self.min_cell

    def count(self, count: int, out_of: int | None = None) -> int | None:
        """The count, or None when it, or what it leaves of a released total, is a small cell."""
        hidden = self.is_small(count) or (out_of is not None and self.is_small(out_of - count))
        return None if hidden else int(count)
