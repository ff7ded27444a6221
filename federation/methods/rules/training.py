"""From shared cut-offs to fitted ensembles: the same code for a federation and for one site alone."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from federation.errors import ProtocolError
from federation.methods.rules.candidates import Candidates, Plan, Proposal, count, propose
from federation.methods.rules.conditions import UNUSED, Rules, screen_twins
from federation.methods.rules.cutoffs import Cutoffs
from federation.methods.rules.derivatives import Basis, derive
from federation.methods.rules.ensemble import Condition, Ensemble, Linear, Rule
from federation.methods.rules.newton import Descent, Newton
from federation.methods.rules.outcome import FITS, FULL
from federation.methods.rules.results import PathPoint
from federation.methods.rules.settings import RulesSettings
from federation.protocol.participants import Profiles
from federation.protocol.steps import Q, R, Step
from federation.stats.splitting import MISSING_BIT
from federation.study.dictionary import Feature, Study

CANDIDATES = (500, 2000)
COVERAGE_BITS = 4e8
"""A fit keeps as many candidate rules as fill so many bits at the largest site, within the limits above."""


class Members(Protocol):
    """What training needs of `Sites`."""

    study: Study

    def ask(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> dict[str, R]: ...

    def total(self, step: Step[Q, R], request: Q, only: Iterable[str] | None = None) -> R: ...


@dataclass(frozen=True)
class CrossValidated:
    """Every fit at the chosen penalty. The full fit is one Newton step from the last penalty's."""

    features: Mapping[str, Feature]
    cutoffs: Cutoffs
    newton: Newton
    proposed: int
    withheld: list[str]
    """Features that only sites with too few events hold."""
    path: list[PathPoint]
    penalty: float
    fits: list[Descent]

    def ensemble(self, fit: int, beta: np.ndarray) -> Ensemble:
        """A fit's coefficients, in the dictionary's terms."""
        basis, cutoffs, bins = self.newton.basis, self.cutoffs, self.cutoffs.bins
        on_linear, on_rules = np.split(beta[1:], [len(basis.linear)])
        terms: list[Rule | Linear] = []
        for term in np.flatnonzero(on_linear):
            feature = basis.linear[term]
            low, high = cutoffs.low[feature], cutoffs.high[feature]
            centre, scale = low + (high - low) * basis.centre[term], (high - low) * basis.scale[term]
            name, slope = bins.features[feature], on_linear[term] / scale
            terms.append(
                Linear(feature=name, coefficient=slope, low=low, high=high, centre=centre, scale=scale)
            )
        cuts, rules = np.split(bins.cuts, np.cumsum(bins.counts, dtype=np.int64)), basis.rules[fit]
        for term in np.flatnonzero(on_rules):
            conditions = [
                Condition.of(
                    name := bins.features[feature], self.features[name], cuts[feature], int(admitted)
                )
                for feature, admitted in zip(rules.features[term], rules.admitted[term], strict=True)
                if feature != UNUSED
            ]
            terms.append(
                Rule(conditions=conditions[::-1], coefficient=on_rules[term], support=basis.shares[fit][term])
            )
        return Ensemble(intercept=beta[0], terms=tuple(sorted(terms, key=lambda term: -term.spread)))

    def fold_ensembles(self) -> tuple[Ensemble, ...]:
        return tuple(self.ensemble(fit, self.fits[fit].beta) for fit in FITS if fit != FULL)


def cross_validate(
    sites: Members, profiles: Profiles, cutoffs: Cutoffs, settings: RulesSettings
) -> CrossValidated:
    """`profiles` lists the sites that take part."""
    patients = sum(profile.patients or 0 for profile in profiles.values())
    plan = Plan(
        cutoffs=cutoffs,
        patients=patients,
        min_cell=max(profile.min_cell for profile in profiles.values()),
        trees=settings.trees,
        max_conditions=settings.max_conditions,
    )
    proposals = sites.ask(propose, plan, only=profiles)
    basis, proposed, withheld = _agree_on_terms(sites, profiles, plan, proposals)
    newton = Newton(lambda points: sites.total(derive, points, only=profiles), basis, patients)
    intercept = _log_odds(profiles) if sites.study.outcome == "binary" else None
    path, penalty, fits = newton.follow_path(intercept, settings.max_rules, settings.penalty)
    return CrossValidated(sites.study.features, cutoffs, newton, proposed, withheld, path, penalty, fits)


def _log_odds(profiles: Profiles) -> float:
    """A starting point, from the counts that the sites did not suppress."""
    counts = [(each.events, each.patients or 0) for each in profiles.values() if each.events is not None]
    events, patients = np.sum([(0.5, 1.0), *counts], axis=0)
    return float(np.log(events / (patients - events)))


def _agree_on_terms(
    sites: Members, profiles: Profiles, plan: Plan, proposals: Mapping[str, Proposal]
) -> tuple[Basis, int, list[str]]:
    """The terms of every fit, how many rules were proposed for the full one, and the withheld features.

    Each fit's rules are merged and screened apart from the others', which know its held-out outcomes.
    """
    bins, sizes = plan.cutoffs.bins, [profile.patients or 0 for profile in profiles.values()]
    held = {name: np.isin(bins.features, profile.features) for name, profile in profiles.items()}
    for name, proposal in proposals.items():
        _check(name, proposal, held[name], bins.is_category)
    # With few events behind it, a feature's gradient would be little else than those patients' values.
    allowed = (
        np.sum([held[name] * proposal.cases for name, proposal in proposals.items()], axis=0) >= plan.margin
    )
    ranked = [_rank([proposal.rules[fit] for proposal in proposals.values()]) for fit in FITS]
    ranked = [rules[rules.usable(allowed)] for rules in ranked]
    most = int(np.clip(COVERAGE_BITS / max(sizes), *CANDIDATES))
    shortlists = [_simplest_first(rules[np.arange(min(most, len(rules)))]) for rules in ranked]
    distinct, positions = Rules.union(shortlists)
    linear = (
        np.any([proposal.linear for proposal in proposals.values()], axis=0) & ~bins.is_category & allowed
    )

    counts = sites.total(count, Candidates(rules=distinct, linear=linear), only=profiles)
    if (len(counts.covered), counts.moments.shape[1]) != (len(distinct), linear.sum()):
        raise ProtocolError("The sites sent counts that do not fit the terms of the rule ensemble.")
    covered = np.rint(counts.covered)
    holders = np.sum(
        [size * distinct.usable(mask) for size, mask in zip(sizes, held.values(), strict=True)], axis=0
    )
    kept = [at[screen_twins(distinct[at], covered[at], holders[at], plan.margin)] for at in positions]

    _, mean, square = counts.moments / np.maximum(counts.moments[0], 1)
    varies = square - mean**2 > 1e-9
    basis = Basis(
        linear=np.flatnonzero(linear)[varies],
        centre=mean[varies],
        scale=np.sqrt((square - mean**2)[varies]),
        rules=tuple(distinct[at] for at in kept),
        shares=tuple(covered[at] / holders[at] for at in kept),
    )
    return basis, len(ranked[FULL]), [bins.features[position] for position in np.flatnonzero(~allowed)]


def _check(site: str, proposal: Proposal, held: np.ndarray, is_category: np.ndarray) -> None:
    for rules in proposal.rules:
        if (
            proposal.linear.shape != held.shape
            or rules.features.max(initial=-1) >= len(held)
            or not rules.usable(held).all()
        ):
            raise ProtocolError(f"Site {site} proposed terms on features that it does not hold.")
        # Adding its lowest bit to one run of bits clears the run.
        bins = rules.admitted[~np.append(is_category, True)[rules.features]] & ~MISSING_BIT
        if (bins & (bins + (bins & -bins))).any():
            raise ProtocolError(f"Site {site} proposed a condition on a number that is not an interval.")


def _rank(proposed: Sequence[Rules]) -> Rules:
    """The distinct rules, those of the most sites first."""
    distinct, positions = Rules.union(proposed)
    votes = np.bincount(np.concatenate(positions), minlength=len(distinct))
    # The sort is stable, and a fixed shuffle keeps a cap from favouring the first features.
    shuffled = np.random.default_rng(0).permutation(len(distinct))
    return distinct[shuffled[np.lexsort((distinct.lengths[shuffled], -votes[shuffled]))]]


def _simplest_first(rules: Rules) -> Rules:
    """Of two twins the screen keeps the earlier, so short rules that say nothing of missing values lead."""
    or_missing = ((rules.admitted > MISSING_BIT) & (rules.features != UNUSED)).sum(axis=1)
    return rules[np.lexsort((or_missing, rules.lengths))]
