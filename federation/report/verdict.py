"""Did federation help? The answer in words, from each site's paired comparison."""

import math
from collections.abc import Iterator, Mapping
from statistics import NormalDist

from federation.evaluation.results import Accuracy, Comparison
from federation.report.estimates import Estimate, Mean, difference, mean_difference
from federation.report.wording import fixed, percent, sites_named
from federation.stats.curves import Z_95
from federation.study.problems import counted

NEGLIGIBLE = 0.01
"""A gain in C or AUC that is surely below this counts as no help, rather than as unknown."""


def ranking(concordance: float, binary: bool) -> str:
    """A C-index or an AUC in plain words, without a full stop."""
    pair = (
        "Of one patient with the outcome and one without, the model gives the first the higher risk"
        if binary
        else "Of two patients, the model picks the one whose event comes first"
    )
    return f"{pair} {percent(concordance)} of the time"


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
        alike = f"The federated model has the same {metric} as the local one wherever both were judged."
        return f"Federation did not help the {model}: it changed nothing.", [alike, *unjudged]

    better, worse = _clear(gains, Z_95)
    where = f"Averaged over {len(gains)} sites" if len(gains) > 1 else f"At {sites_named(gains)}"
    change = f"{fixed(abs(overall.value))} {'higher' if overall.value > 0 else 'lower'} with federation than"
    same = "the same with federation as"
    details = [
        f"{where}, the {metric} on held-out patients was "
        f"{change if round(overall.value, 3) else same} with a site's own data alone "
        f"(95% interval {fixed(overall.lower, signed=True)} to {fixed(overall.upper, signed=True)})."
    ]
    if len(gains) > 1:
        details.append(_by_site(better, worse, [name for name in gains if name not in (*better, *worse)]))
    if (brier := mean_difference(map(_last_brier, sites.values()))) and brier.lower > 0:
        details.append(f"Predicted risks became less accurate: the Brier score rose by {fixed(brier.value)}.")
    # Among many sites some look clear by chance, so a headline names one only after Bonferroni's correction.
    headline = _headline(overall, model, *_clear(gains, NormalDist().inv_cdf(1 - 0.025 / len(gains))))
    return headline, [*details, *unjudged]


def _clear(gains: Mapping[str, Estimate], z: float) -> tuple[list[str], list[str]]:
    """The sites that are better, and those that are worse. An interval of no width rests on too few pairs."""
    margins = {name: (gain.upper - gain.lower) / 2 * z / Z_95 or math.inf for name, gain in gains.items()}
    return (
        [name for name, gain in gains.items() if gain.value > margins[name]],
        [name for name, gain in gains.items() if gain.value < -margins[name]],
    )


def _headline(overall: Mean, model: str, better: list[str], worse: list[str]) -> str:
    if overall.lower > 0 and worse:
        return f"Federation helped the {model} on average, but harmed it at {sites_named(worse, 3)}."
    if overall.lower > 0:
        return f"Federation helped the {model}{', though only slightly' * (overall.upper < NEGLIGIBLE)}."
    but = f", but helped at {sites_named(better, 3)}" if better else ""
    if overall.upper < 0:
        return f"Federation did not help the {model}: on average it did worse than the sites' own{but}."
    if overall.upper < NEGLIGIBLE:
        return f"Federation did not help the {model} on average{but}."
    if better or worse:
        verbs = [(verb, names) for verb, names in (("helped", better), ("harmed", worse)) if names]
        found = " and ".join(f"{verb} the {model} at {sites_named(names, 3)}" for verb, names in verbs)
        return f"Federation {found}; on average, this round cannot tell."
    return f"Whether federation helped the {model} cannot be told from this round."


def _by_site(better: list[str], worse: list[str], unclear: list[str]) -> str:
    found = [
        f"clearly {word} at {sites_named(names)}"
        for word, names in (("better", better), ("worse", worse))
        if names
    ]
    if not found:
        return "At no single site is the difference larger than chance could explain."
    others = sites_named(unclear) if len(unclear) <= 3 else counted(len(unclear), "other site")
    rest = f"; at {others} the difference could be chance" if unclear else ""
    return f"It was {', and '.join(found)}{rest}."


def _unjudged(sites: Mapping[str, Comparison]) -> Iterator[str]:
    gained = [name for name, item in sites.items() if item.local is None and item.federated is not None]
    if gained:
        yield f"Without federation there would be no model at {sites_named(gained, 4)}."
    if others := [name for name in sites if name not in gained]:
        yield f"The difference could not be estimated at {sites_named(others, 4)}."


def _last_brier(site: Accuracy) -> Comparison:
    """The Brier score of a binary outcome, or that at the latest horizon which the site could judge."""
    judged = [horizon.brier for horizon in site.horizons if horizon.brier.difference is not None]
    return site.brier or (judged[-1] if judged else Comparison())
