"""A comparison's figures with their 95% intervals, at one site and pooled over sites."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from federation.evaluation.pooling import Pooled, pool
from federation.evaluation.results import Candidate, Comparison
from federation.report.wording import interval
from federation.stats.curves import Z_95

CANDIDATES: dict[Candidate, str] = {
    "local": "Local",
    "federated": "Federated",
    "external": "Other sites only",
    "cox": "Local Cox",
}


@dataclass(frozen=True)
class Estimate:
    value: float
    lower: float
    upper: float

    def written(self, *, signed: bool = False) -> str:
        return interval(self.value, self.lower, self.upper, signed=signed)


@dataclass(frozen=True)
class Mean(Estimate):
    pooled: Pooled


def level(item: Comparison, candidate: Candidate) -> Estimate | None:
    """One candidate's score, which lies between 0 and 1."""
    value, margin = getattr(item, candidate), Z_95 * item.se.get(candidate, 0)
    return None if value is None else Estimate(value, max(0, value - margin), min(1, value + margin))


def difference(item: Comparison) -> Estimate | None:
    """Federated minus local."""
    if item.difference is None or item.lower is None or item.upper is None:
        return None
    return Estimate(item.difference, item.lower, item.upper)


def mean_value(items: Iterable[Comparison], candidate: Candidate) -> Mean | None:
    return _mean((getattr(item, candidate), item.se.get(candidate)) for item in items)


def mean_ratio(items: Iterable[Comparison], candidate: Candidate) -> Estimate | None:
    """Pooled on the log scale."""
    ratios = [(ratio, item.se[candidate]) for item in items if (ratio := getattr(item, candidate))]
    found = _mean((math.log(ratio), se / ratio) for ratio, se in ratios)
    return found and Estimate(*(math.exp(min(end, 50)) for end in (found.value, found.lower, found.upper)))


def mean_level(items: Iterable[Comparison], candidate: Candidate) -> Mean | None:
    found = mean_value(items, candidate)
    return found and Mean(found.value, max(0, found.lower), min(1, found.upper), found.pooled)


def mean_difference(items: Iterable[Comparison]) -> Mean | None:
    known = [item for item in items if difference(item)]
    found = _mean((item.difference, item.difference_se) for item in known)
    if found and len(known) == 1 and (only := difference(known[0])):
        # The site's own interval allows for how few events it has.
        return Mean(only.value, only.lower, only.upper, found.pooled)
    return found


def _mean(estimates: Iterable[tuple[float | None, float | None]]) -> Mean | None:
    known = [(value, se) for value, se in estimates if value is not None and se is not None]
    if not known:
        return None
    pooled = pool([value for value, _ in known], [se for _, se in known])
    return Mean(pooled.estimate, pooled.lower, pooled.upper, pooled)
