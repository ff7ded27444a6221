"""The rule ensemble's part of results.json."""

from typing import Any, Literal

from pydantic import NonNegativeInt

from federation.evaluation.results import Accuracy
from federation.methods.rules.ensemble import Ensemble, TermRow
from federation.models.baseline import Baseline
from federation.protocol.messages import Message


class RulesOverall(Message):
    ratio: Literal["odds ratio", "hazard ratio"]
    rules: tuple[TermRow, ...]
    """In descending importance. Empty when nothing stood out from chance."""
    importance: dict[str, float]
    """Each feature's share, in descending order. A rule's importance is split among its features."""
    ensembles: tuple[Ensemble, ...] = ()
    """The consortium's model: the event's score, and that of a competing event."""
    baseline: Baseline | None = None
    cutoffs: Literal["histogram", "grid"]
    solver: Literal["newton", "fedda"]
    exact: bool
    """Whether the sites proposed rules and added up exact gradients."""
    own_rows: bool = False
    """Whether noise hid so much that each site refitted its model, with its own patients free of noise."""
    proposed: int
    """The distinct rules that they proposed."""
    penalty: float | None
    """The lasso's lambda. None when the coefficients are posterior means."""
    converged: bool
    round_trips: int
    """Of the fit, with any histograms and life table that no earlier analysis had asked for."""
    notes: tuple[str, ...] = ()
    """Whole sentences on anything that did not go as the settings asked."""


class RulesAtSite(Accuracy):
    terms: NonNegativeInt
    """How many terms of the ensemble this site has the features for."""


def upgrade(document: dict[str, Any]) -> None:
    """Format 1 always took exact sums, and had no model of the consortium."""
    kept = {key: value for key, value in document["rules"].items() if key in RulesOverall.model_fields}
    document["rules"] = kept | {"exact": True}
    for site in document["sites"].values():
        site.get("rules", {}).pop("epsilon", None)
