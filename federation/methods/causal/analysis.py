"""The coordinator's side of the causal analysis."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, cast

import numpy as np

from federation.errors import InputError, ProtocolError
from federation.methods.analysis import Analysis, Findings
from federation.methods.causal.agreement import disagreement, federated, shared_weights
from federation.methods.causal.estimands import BAND_DRAWS, estimands
from federation.methods.causal.grid import Grid
from federation.methods.causal.messages import LeftOut, Moments, Question, SourceQuestion, SourceSummary
from federation.methods.causal.notes import write_notes
from federation.methods.causal.patients import not_recorded
from federation.methods.causal.results import CausalResults, Contribution, Series
from federation.methods.causal.section import section
from federation.methods.causal.settings import CausalSettings, problems
from federation.methods.causal.steps import fit_target, summarise_source, summarise_target
from federation.methods.causal.weights import (
    Evidence,
    density_ratio_weights,
    inverse_variance,
    per_time_weights,
)
from federation.protocol.participants import Profiles
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.study.arms import levels_of, treated_level
from federation.study.dictionary import Study


def estimate(sites: Sites, profiles: Profiles, settings: CausalSettings) -> CausalResults:
    """Two exchanges: the target describes its patients and their outcomes, then each source compares."""
    if settings.target not in profiles:
        raise InputError(f"Site {settings.target} is the causal target, so no round can go on without it.")
    question = _question(sites.study, profiles[settings.target].features, settings)
    target = sites.ask(summarise_target, question, only=[settings.target])[settings.target]
    cells = 2 * len(question.grid)
    _require_size(settings.target, target.moments, 2 * cells)
    try:
        request = SourceQuestion(question=question, anchor=target.anchor)
    except ValueError:
        raise ProtocolError(f"Site {settings.target} sent a model that does not fit the question.") from None

    others = [name for name in sites.names if name != settings.target]
    left_out = {
        name: reason for name in others if (reason := not_recorded(question, profiles[name].features))
    }
    sources = {}
    for name, reply in sites.ask(summarise_source, request, only=set(others) - set(left_out)).items():
        if isinstance(reply.answer, LeftOut):
            left_out[name] = reply.answer.reason
            continue
        _require_size(name, reply.answer.residual, cells)
        _require_size(name, reply.answer.own, cells)
        sources[name] = reply.answer

    def combine() -> CausalResults:
        rng = np.random.default_rng(sites.study.seed)
        grid = question.grid
        evidence = Evidence.of(target.moments, [source.residual for source in sources.values()])
        eta = _weights(evidence, grid, settings, rng)
        contributions = {
            settings.target: Contribution(
                role="target", weight=max(0.0, 1 - eta.mean(axis=1).sum()), diagnostics=target.diagnostics
            ),
            **dict(_contributions(evidence, eta, grid, sources)),
            **{name: Contribution(role="source", weight=0, left_out=why) for name, why in left_out.items()},
        }
        levels = levels_of(sites.study.features[question.treatment])
        return CausalResults(
            treatment=question.treatment,
            treated=levels[question.treated],
            control=levels[1 - question.treated],
            target=settings.target,
            confounders=list(question.confounders),
            times=list(question.times),
            series=list(_series(evidence, eta, grid, sources, rng)),
            sites=contributions,
            notes=write_notes(contributions, question),
        )

    return combine()


def check_site(site: Site, settings: CausalSettings) -> None:
    """Only the target can stop a round: a source that cannot take part is left out."""
    if site.name == settings.target:
        fit_target(site, _question(site.study, site.cohort.features, settings))


def _question(study: Study, held_by_target: Iterable[str], settings: CausalSettings) -> Question:
    others = tuple(name for name in held_by_target if name != settings.treatment)
    treated = treated_level(study.features[settings.treatment], settings.treated)
    return Question(
        treatment=settings.treatment,
        treated=cast(Literal[0, 1], treated),
        confounders=others if settings.confounders is None else settings.confounders,
        times=settings.times or tuple(sorted(set(study.horizons))),
        models=settings.models,
    )


def _require_size(name: str, moments: Moments, size: int) -> None:
    if len(moments.mean) != size:
        raise ProtocolError(f"Site {name} sent causal summaries for another time grid.")


def _weights(
    evidence: Evidence, grid: Grid, settings: CausalSettings, rng: np.random.Generator
) -> np.ndarray:
    if not len(evidence.chi):
        return np.zeros_like(evidence.chi)
    return shared_weights(evidence, grid) if settings.weights == "shared" else per_time_weights(evidence, rng)


def _contributions(
    evidence: Evidence, eta: np.ndarray, grid: Grid, sources: Mapping[str, SourceSummary]
) -> Iterator[tuple[str, Contribution]]:
    scores = np.abs(disagreement(evidence, grid)).max(axis=1)
    for (name, source), weights, chi, score in zip(sources.items(), eta, evidence.chi, scores, strict=True):
        control, treated = chi.reshape(2, -1)[:, grid.even].mean(axis=1)
        yield (
            name,
            Contribution(
                role="source",
                weight=weights.mean(),
                discrepancy_control=control,
                discrepancy_treated=treated,
                discrepancy_z=score,
                diagnostics=source.diagnostics,
            ),
        )


def _series(
    evidence: Evidence,
    eta: np.ndarray,
    grid: Grid,
    sources: Mapping[str, SourceSummary],
    rng: np.random.Generator,
) -> Iterator[Series]:
    alone = evidence.alone
    draws = rng.standard_normal((len(evidence.theta), BAND_DRAWS))
    yield from estimands("federated", federated(evidence, eta, grid), grid, draws)
    yield from estimands("target_only", alone, grid, draws)
    yield from estimands("ivw", inverse_variance([alone, *(source.own for source in sources.values())]), grid)
    yield from estimands("density_ratio_ivw", evidence.combine(density_ratio_weights(evidence)), grid)
    for position, name in enumerate(sources):
        yield from estimands(f"source:{name}", evidence.anchored(position), grid)


ANALYSIS = Analysis(
    name="causal",
    settings=CausalSettings,
    steps=(summarise_target, summarise_source),
    run=lambda sites, profiles, settings: Findings(estimate(sites, profiles, settings)),
    problems=problems,
    check_site=check_site,
    section=section,
)
