"""The coordinator's side of the causal analysis."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from federation.errors import InputError
from federation.methods.analysis import Analysis, Findings
from federation.methods.causal import borrowing, pooled_steps, steps
from federation.methods.causal.borrowing import Estimate, ask_target, cannot_be_target
from federation.methods.causal.estimands import BAND_DRAWS, estimands
from federation.methods.causal.local import OwnFit
from federation.methods.causal.messages import Question, Request
from federation.methods.causal.notes import quoted, write_notes
from federation.methods.causal.patients import Patients, Unsupported, arm_name
from federation.methods.causal.pooling import ask_pooled
from federation.methods.causal.results import CausalResults, Contribution, upgrade
from federation.methods.causal.section import section
from federation.methods.causal.settings import ALL_SITES, CausalSettings, problems
from federation.methods.causal.subgroups import compare_subgroups
from federation.models import life_table
from federation.protocol.participants import Profiles
from federation.protocol.site import Site
from federation.protocol.sites import Sites
from federation.report.wording import BLURRED
from federation.study.arms import arms_of, levels_of
from federation.study.dictionary import Study

EVEN_HAZARD = 0.01
"""The share of the study's hazard that is spread evenly over time, so that it rises everywhere."""


@dataclass(frozen=True)
class FirstEstimate:
    """All the asking that can end in a refusal. `sites.once` makes it once for equal settings."""

    settings: CausalSettings

    def __call__(self, sites: Sites) -> Estimate:
        question, left_out = _settle_question(sites, self.settings)
        table = life_table.life_table(sites)
        question = question.model_copy(update={"further_times": tuple(table.knots[table.knots > 0].tolist())})
        times = question.grid.times
        hazard = -np.log1p(-np.minimum(table.incidence(times), 1 - 1e-6))
        hazard = hazard + EVEN_HAZARD * max(hazard[-1], 1e-3) * times / times[-1]
        if not question.pooled:
            return ask_target(sites, Request(question=question), hazard)
        request = Request(question=question, hazard=table.cumulative_hazard(times) + EVEN_HAZARD * hazard)
        return ask_pooled(sites, request, hazard, table.cumulative_hazard(times, "competing"), left_out)


def check(sites: Sites, profiles: Profiles, settings: CausalSettings) -> None:
    """Refuses a question that the data cannot answer."""
    sites.once(FirstEstimate(settings))


def estimate(sites: Sites, profiles: Profiles, settings: CausalSettings) -> CausalResults:
    first = sites.once(FirstEstimate(settings))
    question, grid = first.request.question, first.request.question.grid
    levels = [levels_of(sites.study.features[question.treatment])[code] for code in question.arms]
    competing = any(profile.competing for profile in profiles.values())
    rng = np.random.default_rng(sites.study.seed)
    draws = rng.standard_normal((len(levels) * len(grid), BAND_DRAWS))
    series_of = partial(estimands, grid=grid, arms=levels, competing=competing)
    diagnostics, left_out, blurred, shares = first.diagnostics, first.left_out, first.curves.total.blurred, {}

    if question.pooled:
        series = series_of("federated", first.curves.moments(), draws=draws)
        shares = sites.ask(pooled_steps.state_share, first.request, only=first.names)
        total = sum(share.weight or 0 for share in shares.values()) or 1
        parts = {
            name: Contribution(
                role="target" if question.target in (name, ALL_SITES) else "source",
                weight=(share.weight or 0) / total,
            )
            for name, share in shares.items()
        }
    else:
        diagnostics, sources, left_out = borrowing.ask_sources(sites, first)
        blurred = blurred or any(source.blurred for source in sources.values())
        evidence = borrowing.gather(first.curves, sources)
        eta = borrowing.choose_weights(evidence, grid, settings.weights, rng)
        series = series_of(
            "federated", evidence.alone, draws=draws, borrowed=borrowing.borrow(evidence, eta, grid)
        )
        series += series_of("target_only", evidence.alone, draws=draws)
        for name, moments in borrowing.comparators(evidence, sources):
            series += series_of(name, moments)
        own = Contribution(
            role="target", weight=max(0.0, 1 - eta.mean(axis=1).sum()), diagnostics=diagnostics
        )
        parts = {question.target: own, **dict(borrowing.contributions(evidence, eta, grid, sources))}
    parts |= {name: Contribution(role="source", weight=0, left_out=why) for name, why in left_out.items()}

    subgroups, unanswered = compare_subgroups(sites, first, levels, competing)
    notes = [*write_notes(first, diagnostics, parts, shares), *unanswered, *[BLURRED] * blurred]
    if question.target == ALL_SITES and settings.confounders is None:
        recorded = {name for site in first.names for name in profiles[site].features}
        if unused := sorted(recorded - {question.treatment, *question.confounders}):
            notes.insert(
                0, f"Not every site records {quoted(unused)}, so the estimate does not adjust for that."
            )
    return CausalResults(
        treatment=question.treatment,
        control=levels[0],
        treated=levels[1],
        other_arms=levels[2:],
        target=question.target,
        external=[levels[arm] for arm in question.external],
        competing=competing,
        confounders=list(question.confounders),
        times=list(question.times),
        series=series,
        sites=parts,
        pooled=diagnostics if question.pooled else None,
        pooled_weights=first.request.tilts is not None,
        subgroups=subgroups,
        notes=notes,
    )


def check_site(site: Site, settings: CausalSettings) -> None:
    """Only a target can stop a round by itself: another site that cannot take part is left out."""
    if site.name == settings.target:
        question = _question(site.study, [site.cohort.features], settings)
        try:
            if Patients.of(site, question).in_arm.any(axis=0).all() or len(site.study.sites) == 1:
                OwnFit(site, Request(question=question))
        except Unsupported as reason:
            raise InputError(cannot_be_target(site.name, reason)) from None


def _settle_question(sites: Sites, settings: CausalSettings) -> tuple[Question, dict[str, str]]:
    """Finds the arms that the target lacks and, if the sites will pool, those that cannot take part."""
    target = settings.target
    if target not in (*sites.names, ALL_SITES):
        raise InputError(f"Site {target} is the causal target, so no round can go on without it.")
    recorded = [held for name, held in sites.features.items() if target in (name, ALL_SITES)]
    question = _question(sites.study, [held for held in recorded if settings.treatment in held], settings)
    if target != ALL_SITES:
        reply = sites.ask(steps.list_arms, question, only=[target])[target]
        if not reply.arms:
            raise InputError(cannot_be_target(target, reply.problem or "no patient's treatment is recorded"))
        lacking = tuple(arm for arm in range(len(question.arms)) if arm not in reply.arms)
        question = question.model_copy(update={"external": lacking})
    if not question.pooled:
        return question, {}
    names = [arm_name(question, sites.study.features[question.treatment], arm) for arm in question.external]
    unusable = f"it has no {' or '.join(names)} patient" if names else "no patient's treatment is recorded"
    replies = sites.ask(steps.list_arms, question)
    left_out = {name: reply.problem or unusable for name, reply in replies.items() if not reply.arms}
    if len(left_out) == len(replies):
        name, why = next(iter(left_out.items()))
        raise InputError(f"No site can take part in the causal analysis. At site {name}, {why}.")
    return question, left_out


def _question(study: Study, recorded: Iterable[Collection[str]], settings: CausalSettings) -> Question:
    """By default the confounders are the features that are in all of `recorded`."""
    held = [set(features) - {settings.treatment} for features in recorded]
    common = tuple(sorted(set.intersection(*held))) if held else ()
    return Question(
        treatment=settings.treatment,
        arms=arms_of(study.features[settings.treatment], settings.treated, settings.control) or (),
        confounders=common if settings.confounders is None else settings.confounders,
        target=settings.target,
        times=settings.times or study.horizons,
        models=settings.models,
    )


def run(sites: Sites, profiles: Profiles, settings: CausalSettings) -> Findings:
    return Findings(estimate(sites, profiles, settings))


ANALYSIS = Analysis(
    name="causal",
    settings=CausalSettings,
    steps=(
        *life_table.STEPS,
        *(steps.list_arms, steps.fit_models, steps.sum_confounders, steps.sum_by_arm, steps.sum_risks),
        *(
            pooled_steps.count_arms,
            pooled_steps.sum_imbalance,
            pooled_steps.sum_score,
            pooled_steps.state_share,
        ),
    ),
    run=run,
    problems=problems,
    check=check,
    check_site=check_site,
    section=section,
    upgrade=upgrade,
)
