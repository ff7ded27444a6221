"""The rule ensemble, from the coordinator's side."""

from functools import partial

from federation.methods.analysis import Analysis, Findings
from federation.methods.rules.assessment import Fitted, Loan, assess, lend
from federation.methods.rules.candidates import count, propose
from federation.methods.rules.cutoffs import (
    Cutoffs,
    Spend,
    choose_cutoffs,
    histogram_size,
    histograms,
    pool_histograms,
)
from federation.methods.rules.derivatives import average_duals, derive
from federation.methods.rules.ensemble import Ensemble
from federation.methods.rules.fedda import dual_averaging
from federation.methods.rules.newton import Solution
from federation.methods.rules.outcome import FOLDS, FULL
from federation.methods.rules.results import RulesAtSite, RulesOverall
from federation.methods.rules.section import section
from federation.methods.rules.settings import RulesSettings
from federation.methods.rules.training import CrossValidated, cross_validate
from federation.protocol.messages import Nothing
from federation.protocol.participants import Profiles
from federation.protocol.sites import Sites


def federate(
    sites: Sites, profiles: Profiles, settings: RulesSettings, evaluate: bool = True
) -> tuple[RulesOverall, dict[str, RulesAtSite]]:
    study, trips_before = sites.study, sites.round_trips
    members = _members(profiles)
    cutoffs, epsilons, notes = share_cutoffs(sites, members, settings)

    validated = solution = None
    ensemble, folds = Ensemble(), (Ensemble(),) * FOLDS
    if members:
        validated = cross_validate(sites, members, cutoffs, settings)
        solution = _solve(sites, members, validated, settings)
        ensemble, folds = validated.ensemble(FULL, solution.beta), validated.fold_ensembles()
    fitted = Fitted(
        ensemble=ensemble,
        folds=folds if evaluate else None,
        members=tuple(members),
        loans=_loans(sites, profiles),
        settings=settings,
    )
    accuracy = sites.ask(assess, fitted)

    if not validated:
        notes.append("The study has too few patients for any model to be fitted.")
    elif withheld := validated.withheld:
        named = ", ".join(withheld[:10]) + (f" and {len(withheld) - 10} more" if len(withheld) > 10 else "")
        notes.append(f"Left out, because the sites that hold them have too few events: {named}.")
    if solution and not solution.converged:
        notes.append("The final fit stopped before it converged; raise `max_iterations`.")
    overall = RulesOverall(
        ratio="odds ratio" if study.outcome == "binary" else "hazard ratio",
        rules=ensemble.table(study.features),
        importance=ensemble.importance(),
        cutoffs="histogram" if any(epsilons.values()) else "grid",
        proposed=validated.proposed if validated else 0,
        candidates=len(validated.newton.basis.rules[FULL]) if validated else 0,
        penalty=validated.penalty if validated else None,
        path=tuple(validated.path) if validated else (),
        solver=settings.solver,
        objective=solution.objective if solution else None,
        converged=solution is None or solution.converged,
        round_trips=sites.round_trips - trips_before,
        fitted_on=tuple(members),
        notes=tuple(notes),
    )
    by_site = {
        name: RulesAtSite(**dict(found), epsilon=epsilons.get(name, 0.0)) for name, found in accuracy.items()
    }
    return overall, by_site


def _members(profiles: Profiles) -> Profiles:
    """The sites whose patients enter the totals. The others still receive the model.

    They are those large enough to give their size, provided that together they can spare a fold.
    """
    members = {name: profile for name, profile in profiles.items() if profile.patients}
    patients = sum(profile.patients or 0 for profile in members.values())
    return members if all(patients >= 2 * profile.min_cell for profile in members.values()) else {}


def _loans(sites: Sites, profiles: Profiles) -> tuple[Loan, ...]:
    """Hazards are asked for only when some site may need to borrow one."""
    lenders = [name for name, profile in profiles.items() if profile.events]
    if sites.study.outcome == "binary" or len(lenders) in (0, len(profiles)):
        return ()
    return tuple(sites.ask(lend, Nothing(), only=lenders).values())


def share_cutoffs(
    sites: Sites, members: Profiles, settings: RulesSettings
) -> tuple[Cutoffs, dict[str, float], list[str]]:
    """The cut-offs, the epsilon of each site's histograms, and notes on sites that could spend less."""
    held = {name for profile in members.values() for name in profile.features}
    features = {name: feature for name, feature in sorted(sites.study.features.items()) if name in held}
    counted = {name for name, feature in features.items() if histogram_size(feature)}
    asked = [name for name, profile in members.items() if counted.intersection(profile.features)]
    if settings.cutoffs == "grid" or not asked:
        return choose_cutoffs(features, {}), {}, []
    replies = sites.ask(histograms, Spend(epsilon=settings.epsilon), only=asked)
    notes = [
        f"Site {name}'s policy allowed epsilon {reply.epsilon:g}, not {settings.epsilon:g}."
        if reply.epsilon
        else f"Site {name} sent no histograms: its `epsilon_budget` is spent."
        for name, reply in replies.items()
        if reply.epsilon < settings.epsilon - 0.001 or not reply.epsilon
    ]
    cutoffs = choose_cutoffs(features, pool_histograms(features, replies))
    return cutoffs, {name: reply.epsilon for name, reply in replies.items()}, notes


def _solve(sites: Sites, members: Profiles, validated: CrossValidated, settings: RulesSettings) -> Solution:
    fit, penalty, newton = validated.fits[FULL], validated.penalty, validated.newton
    if settings.solver == "newton":
        return newton.refine(fit, penalty, settings.iterations)
    drift = partial(sites.total, average_duals, only=members)
    return dual_averaging(drift, fit, penalty, newton.patients, settings.local_steps, settings.iterations)


ANALYSIS = Analysis(
    name="rules",
    settings=RulesSettings,
    steps=(histograms, propose, count, derive, average_duals, lend, assess),
    run=lambda sites, profiles, settings: Findings(*federate(sites, profiles, settings)),
    section=section,
)
