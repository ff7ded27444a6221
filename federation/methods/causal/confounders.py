"""The confounders' means, as the coordinator asks for them: to standardise terms, and to show balance."""

from collections.abc import Mapping, Sequence

import numpy as np

from federation.methods.causal.messages import Basis, MeansRequest, Question, Request
from federation.methods.causal.patients import design_of, term_name
from federation.methods.causal.results import Balance
from federation.methods.causal.steps import independent_terms, sum_by_arm, sum_confounders
from federation.models.design import NUMBER, Design
from federation.protocol.sites import Sites
from federation.study.dictionary import Feature

LEAST_SPREAD = 0.2
"""Of a level or a flag, so that a rare one does not count as far out of balance."""
AMPLE = 3
"""With so many times the patients that means need, squares and balance are released too."""


def features_of(sites: Sites, question: Question) -> dict[str, Feature]:
    return {name: sites.study.features[name] for name in question.confounders}


def all_terms(features: Mapping[str, Feature], flags: bool = False) -> Design:
    """Not centred, and scaled by the public ranges alone, so that their sums can be masked."""
    design = design_of(features)
    sizes = [max(map(abs, feature.range)) / 30 if feature.range else 1.0 for feature in features.values()]
    scale = np.array([*sizes, *[1.0] * len(sizes)])[design.column]
    return design.model_copy(update={"scale": scale}).take(flags | (design.column < len(features)))


def patients_needed(sites: Sites, question: Question) -> int:
    """For the confounders' means to be released."""
    design = all_terms(features_of(sites, question))
    return sites.members.events_per_term * independent_terms(design)


def ask_basis(sites: Sites, names: Sequence[str], question: Question, squares: bool) -> Basis:
    """Terms centred at these sites' means. A level or value that only a few patients have gets none.

    Without `squares`, a number's scale is a guess from its public range.
    """
    features = features_of(sites, question)
    design = all_terms(features, flags=question.pooled)
    while True:
        asked = MeansRequest(request=Request(question=question), design=design, squares=squares)
        total = sites.total(sum_confounders, asked, only=names)
        locked = [column for column in np.unique(design.column) if str(column) not in total]
        if not locked:
            break
        # Small levels go unnamed. If those are few even together, the last level joins them.
        keep = np.ones(len(design.column), dtype=bool)
        for column in locked:
            terms = np.flatnonzero(design.column == column)
            small = total.small[str(column)][: len(terms)]
            keep[terms[small] if small.any() else terms[-1]] = False
        design = design.take(keep & (not total.too_few))

    centre, scale, squared = np.zeros(len(design.column)), np.ones(len(design.column)), []
    for column in np.unique(design.column):
        terms = np.flatnonzero(design.column == column)
        means, unit = total[str(column)] / total["all"], design.scale[terms]
        mean = centre[terms] = means[: len(terms)] * unit
        if design.level[terms[0]] != NUMBER or column >= len(features):
            scale[terms] = _spread(mean)
            continue
        low, high = list(features.values())[column].range or (0, 1)
        variance = means[-1] * unit[0] ** 2 - mean[0] ** 2 if squares else ((high - low) / 6) ** 2
        if np.isclose(variance, mean[0] * (1 - mean[0]), rtol=1e-3, atol=1e-6 * unit[0] ** 2):
            scale[terms] = _spread(mean)
        else:
            scale[terms] = max(np.sqrt(max(variance, 0)), 1e-3 * unit[0])
            squared += [int(terms[0])] * squares
    design = design.model_copy(update={"centre": centre, "scale": scale})
    kept = (design.column < len(features)) | (centre > 0)
    return Basis(design=design.take(kept), squared=tuple(squared))


def _spread(share: np.ndarray) -> np.ndarray:
    return np.maximum(np.sqrt(np.maximum(share * (1 - share), 0)), LEAST_SPREAD)


def ask_balance(sites: Sites, names: Sequence[str], request: Request, basis: Basis) -> list[Balance]:
    """Between the arms or, at a source that is weighted to the target, from the basis's centres."""
    features, design = features_of(sites, request.question), basis.design
    raw = all_terms(features, flags=True)
    units = dict(zip(raw.column.tolist(), raw.scale, strict=True))
    unit = np.array([units[column] for column in design.column.tolist()])
    asked = MeansRequest(
        request=request, design=design.model_copy(update={"centre": 0 * unit, "scale": unit})
    )
    total, found = sites.total(sum_by_arm, asked, only=names), []
    for column in np.unique(design.column):
        if str(column) in total:
            terms, sums = np.flatnonzero(design.column == column), total[str(column)]
            plain, weighted = sums[:, : 1 + len(terms)], sums[:, -1 - len(terms) :]
            means = np.stack([each[:, 1:] / np.maximum(each[:, :1], 1e-9) for each in (plain, weighted)])
            gaps = (means * unit[terms] - design.centre[terms]) / design.scale[terms]
            gaps = gaps[:, 1:] - gaps[:, :1] if len(sums) > 1 else gaps
            largest = np.take_along_axis(gaps, np.abs(gaps).argmax(axis=1)[:, None], axis=1)[:, 0]
            found += [
                Balance(term=term_name(features, design, term), before=before, after=after)
                for term, (before, after) in zip(terms.tolist(), largest.T.round(3), strict=True)
            ]
    return found
