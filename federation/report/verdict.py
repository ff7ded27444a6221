"""Did federation help? The answer in words, from each site's paired comparison."""

from collections.abc import Iterable, Mapping

from federation.evaluation.pooling import Pooled, pool
from federation.evaluation.results import Accuracy, Comparison
from federation.report.wording import counted, fixed, listed

NEGLIGIBLE = 0.01
"""A gain in C or AUC that is surely below this counts as no help, rather than as unknown."""


def pooled_difference(comparisons: Iterable[Comparison]) -> Pooled | None:
    """Federated minus local, over the sites that could estimate it."""
    return pool_known((item.difference, item.difference_se) for item in comparisons)


def pool_known(estimates: Iterable[tuple[float | None, float | None]]) -> Pooled | None:
    known = [(value, se) for value, se in estimates if value is not None and se is not None]
    return pool(*zip(*known, strict=True)) if known else None


def verdict(sites: Mapping[str, Accuracy], model: str, metric: str) -> tuple[str, list[str]]:
    """A headline, and the sentences that support it."""
    judged = {name: site.discrimination for name, site in sites.items()}
    overall = pooled_difference(judged.values())
    if overall is None:
        return (
            f"Whether federation helped the {model} cannot be told.",
            ["No site could compare the federated model with its own."],
        )
    if all(item.difference in (None, 0) and not item.difference_se for item in judged.values()):
        return (
            f"Federation did not help the {model}: it changed nothing.",
            [f"The federated model has the same {metric} as the local one wherever both were judged."],
        )

    better, worse = _clearly(judged, 1), _clearly(judged, -1)
    change = "higher" if overall.estimate >= 0 else "lower"
    where = f"Averaged over {overall.sites} sites" if overall.sites > 1 else "At the one site that could tell"
    details = [
        f"{where}, the {metric} on held-out patients was {fixed(abs(overall.estimate))} {change} with "
        f"federation than with a site's own data alone (95% interval for the difference "
        f"{fixed(overall.lower, signed=True)} to {fixed(overall.upper, signed=True)})."
    ]
    unclear = overall.sites - len(better) - len(worse)
    if better or worse:
        found = [
            f"clearly {word} at {listed(names)}"
            for word, names in (("better", better), ("worse", worse))
            if names
        ]
        rest = f"; at {counted(unclear, 'other site')} the difference could be chance" if unclear else ""
        details.append(f"It was {', and '.join(found)}{rest}.")
    elif overall.sites > 1:
        details.append("At no single site is the difference larger than chance could explain.")
    if (brier := pooled_difference(map(last_brier, sites.values()))) and brier.lower > 0:
        details.append(
            f"Predicted risks were less accurate, though: the Brier score rose by {fixed(brier.estimate)}."
        )
    return _headline(overall, model, better, worse), details


def last_brier(site: Accuracy) -> Comparison:
    """The Brier score of a binary outcome, or that at the latest horizon which the site could judge."""
    judged = [horizon.brier for horizon in site.horizons if horizon.brier.difference is not None]
    return site.brier or (judged[-1] if judged else Comparison())


def _clearly(judged: Mapping[str, Comparison], sign: int) -> list[str]:
    """The sites whose whole interval lies on this side of zero."""
    return [
        name for name, item in judged.items() if min(sign * (item.lower or 0), sign * (item.upper or 0)) > 0
    ]


def _headline(overall: Pooled, model: str, better: list[str], worse: list[str]) -> str:
    if overall.lower > 0:
        harm = f" on average, but harmed it at {listed(worse, 3)}" if worse else ""
        size = ", though only slightly" if overall.upper < NEGLIGIBLE and not worse else ""
        return f"Federation helped the {model}{harm}{size}."
    if overall.upper < 0:
        return f"Federation did not help the {model}: on average it did worse than the sites' own models."
    if overall.upper < NEGLIGIBLE:
        return f"Federation did not help the {model} on average."
    if better:
        return f"Federation helped the {model} at {listed(better, 3)}; on average, this round cannot tell."
    return f"Whether federation helped the {model} cannot be told from this round."
