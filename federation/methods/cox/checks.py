"""Score tests of a fitted model: do its ratios hold over time, and at every site?"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from federation.intake.cohort import Cohort
from federation.methods.cox.results import ChiSquared
from federation.protocol.releases import Products
from federation.stats.efron import Contributions, EfronLikelihood

_NEGLIGIBLE = 1e-9


def trend_sums(
    likelihood: EfronLikelihood, cohort: Cohort, Z: np.ndarray, coefficients: np.ndarray
) -> Iterator[tuple[str, Products]]:
    """The score and information of further terms, each a column times the logarithm of time."""
    # An event at time zero counts as one at the site's first later time. Its unit keeps totals small.
    g = np.log10(np.maximum(cohort.time, cohort.time[cohort.time > 0].min(initial=cohort.time[-1] or 1))) / 4
    eta = Z @ coefficients
    once, twice = (likelihood.contributions(Z, eta, weight) for weight in (g, g**2))
    yield "trend score", Products(once.score)
    yield "trend cross", Products(Z, once.curvature)
    yield "trend information", Products(Z, twice.curvature)


def proportional_hazards(totals: Mapping[str, np.ndarray], columns: Sequence[int]) -> ChiSquared | None:
    """Grambsch and Therneau's test for these columns, as R's `cox.zph(transform="log")` gives it."""
    if "trend score" not in totals:
        return None
    information, cross, own = (
        (totals[part] + totals[part].T) / 2 for part in ("information", "trend cross", "trend information")
    )
    explained = np.linalg.solve(information, cross[:, columns]).T
    variance = own[np.ix_(columns, columns)] - explained @ cross[:, columns]
    score = totals["trend score"][columns] - explained @ totals["score"]
    if np.linalg.eigvalsh(variance).min() <= _NEGLIGIBLE * np.diag(own)[columns].min():
        return None
    return ChiSquared.of(score @ np.linalg.solve(variance, score), len(columns))


def heterogeneity_sums(
    spans: Sequence[range], Z: np.ndarray, found: Contributions, events: np.ndarray
) -> Iterator[tuple[str, Products]]:
    """For each term, the site's squared score over its variance, and that statistic's expectation.

    Without `events`, the site takes no part.
    """
    solved, ranks = np.zeros((Z.shape[1], len(spans))), np.zeros(len(spans))
    # Either estimate of the variance alone makes the test reject too often when a level is rare here.
    diagonal = np.einsum("ij,ij->j", Z, found.curvature) + np.einsum("ij,ij->j", found.score, found.score)
    score = np.ones(len(Z)) @ found.score
    for term, span in enumerate(spans if events.any() else ()):
        own = slice(span.start, span.stop)
        variance = np.diag(diagonal[own])
        if len(span) > 1:
            variance = Z[:, own].T @ found.curvature[:, own] + found.score[:, own].T @ found.score[:, own]
        values, vectors = np.linalg.eigh(variance / 2)
        kept = values > _NEGLIGIBLE * max(1, values.max())
        solved[own, term] = vectors[:, kept] / values[kept] @ (score[own] @ vectors[:, kept])
        ranks[term] = kept.sum()
    yield "site scores", Products(found.score @ solved)
    rows = np.flatnonzero(events)
    yield (
        "site ranks",
        Products(np.broadcast_to(ranks / max(len(rows), 1), (len(rows), len(ranks))), None, rows),
    )


def heterogeneity(
    totals: Mapping[str, np.ndarray], term: int, columns: int, share: float
) -> ChiSquared | None:
    """Whether a term's coefficients differ between sites that hold this `share` of the events."""
    df = totals["site ranks"][term] - columns * share if "site ranks" in totals else 0
    return ChiSquared.of(totals["site scores"][term], round(df, 1)) if df >= 0.9 else None
