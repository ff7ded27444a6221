"""Did federation help? The answer in words, from each site's paired comparison."""

from collections.abc import Iterator, Mapping

from federation.evaluation.results import Accuracy, Comparison
from federation.report.estimates import Estimate, Mean, difference, mean_difference
from federation.report.wording import counted, fixed, listed

NEGLIGIBLE = 0.01
"""A gain in C or AUC that is surely below this counts as no help, rather than as unknown."""


def verdict(sites: Mapping[str, Accuracy], model: str, metric: str) -> tuple[str, list[str]]:
    """A headline, and the sentences that support it."""
    judged = {name: site.discrimination for name, site in sites.items()}
    gains = {name: gain for name, item in judged.items() if (gain := difference(item))}
    overall = mean_difference(judged.values())
    if overall is None:
        headline = f"Whether federation helped the {model} cannot be told."
        return headline, ["No site could compare the federated model with its own."]
    unjudged = list(_unjudged({name: item for name, item in judged.items() if name not in gains}))
    if set(gains.values()) == {Estimate(0, 0, 0)}:
        same = f"The federated model has the same {metric} as the local one wherever both were judged."
        return f"Federation did not help the {model}: it changed nothing.", [same, *unjudged]

    better = [name for name, gain in gains.items() if gain.lower > 0]
    worse = [name for name, gain in gains.items() if gain.upper < 0]
    where = f"Averaged over {len(gains)} sites" if len(gains) > 1 else f"At {listed(gains)}"
    details = [
        f"{where}, the {metric} on held-out patients was {fixed(abs(overall.value))} "
        f"{'higher' if overall.value >= 0 else 'lower'} with federation than with a site's own data alone "
        f"(95% interval {fixed(overall.lower, signed=True)} to {fixed(overall.upper, signed=True)})."
    ]
    if len(gains) > 1:
        details.append(_by_site(better, worse, [name for name in gains if name not in (*better, *worse)]))
    if (brier := mean_difference(map(_last_brier, sites.values()))) and brier.lower > 0:
        details.append(f"Predicted risks became less accurate: the Brier score rose by {fixed(brier.value)}.")
    return _headline(overall, model, better, worse), [*details, *unjudged]


def _headline(overall: Mean, model: str, better: list[str], worse: list[str]) -> str:
    if overall.lower > 0 and worse:
        return f"Federation helped the {model} on average, but harmed it at {listed(worse, 3)}."
    if overall.lower > 0:
        return f"Federation helped the {model}{', though only slightly' * (overall.upper < NEGLIGIBLE)}."
    if overall.upper < 0:
        return f"Federation did not help the {model}: on average it did worse than the sites' own models."
    if overall.upper < NEGLIGIBLE:
        return f"Federation did not help the {model} on average."
    # Among many sites, one in forty looks clearly better by chance alone.
    if not worse and len(better) >= max(1, overall.pooled.sites / 4):
        return f"Federation helped the {model} at {listed(better, 3)}; on average, this round cannot tell."
    return f"Whether federation helped the {model} cannot be told from this round."


def _by_site(better: list[str], worse: list[str], unclear: list[str]) -> str:
    found = [
        f"clearly {word} at {listed(names)}"
        for word, names in (("better", better), ("worse", worse))
        if names
    ]
    if not found:
        return "At no single site is the difference larger than chance could explain."
    others = listed(unclear) if len(unclear) <= 3 else counted(len(unclear), "other site")
    rest = f"; at {others} the difference could be chance" if unclear else ""
    return f"It was {', and '.join(found)}{rest}."


def _unjudged(sites: Mapping[str, Comparison]) -> Iterator[str]:
    gained = [name for name, item in sites.items() if item.local is None and item.federated is not None]
    if gained:
        yield f"Without federation there would be no model at {listed(gained, 4)}."
    if others := [name for name in sites if name not in gained]:
        yield f"The difference could not be estimated at {listed(others, 4)}."


def _last_brier(site: Accuracy) -> Comparison:
    """The Brier score of a binary outcome, or that at the latest horizon which the site could judge."""
    judged = [horizon.brier for horizon in site.horizons if horizon.brier.difference is not None]
    return site.brier or (judged[-1] if judged else Comparison())
