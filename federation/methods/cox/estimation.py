"""From the settings to the table of ratios: which patients are fitted, and what is tested."""

import math
from collections.abc import Iterator

import numpy as np

from federation.errors import InputError
from federation.methods.cox.checks import heterogeneity, proportional_hazards
from federation.methods.cox.design import Design
from federation.methods.cox.imputation import find_missing, fit_imputation
from federation.methods.cox.messages import Imputation, Specification
from federation.methods.cox.results import CoxOverall, Estimates, Missing, TermTests
from federation.methods.cox.run import ADJUSTED, COMPETING, Run
from federation.methods.cox.settings import MAX_COLUMNS, CoxSettings
from federation.methods.cox.subgroups import fit_subgroups
from federation.models.marginals import marginals
from federation.protocol.participants import Profiles
from federation.protocol.sites import Sites
from federation.study.problems import counted, listed

LARGEST_TOTAL = 1e7
"""Columns are scaled so that the information stays under this, far from either end of the fixed point."""
_OUTER_KNOT = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05, 7: 0.025}
"""Harrell's lowest quantile for each number of knots. The others follow at even steps."""


def estimate(sites: Sites, profiles: Profiles, settings: CoxSettings) -> tuple[CoxOverall, Run]:
    """The results, and the fits behind the adjusted ratios. Raises if that model has no estimate."""
    specification, trips = _specify(sites, settings), sites.round_trips
    holders = _holders(sites, specification.design)
    compared = tuple(name for name in holders if sites.peers[name].events >= sites.members.events_per_term)
    # The scores add up to zero, so one large site's would be that of the few patients elsewhere.
    compared = compared if len(compared) > 1 else ()
    first = _complete_cases(sites, specification, compared)
    incomplete = round(first.opening.arrays.get("incomplete", np.zeros(1)).item())
    competing = specification.model == "cox" and any(profile.competing for profile in profiles.values())

    main, notes = first, []
    if competing:
        first.add_competing()
    if settings.imputations and incomplete >= first.opening.needed:
        first.finish()
        if imputation := fit_imputation(sites, first, settings.imputations):
            main = Run(sites, specification.but(missing=imputation))
            _stop_if_failed(main)
            if competing:
                main.add_competing()
        else:
            notes.append(
                "Nothing was imputed, since the patients with every value have too few events for it."
            )
    elif settings.imputations and incomplete:
        notes.append(
            f"Nothing was imputed: with fewer than {first.opening.needed:,} incomplete patients, the "
            "differences between imputations would describe them."
        )
    main.add_unadjusted()
    main.finish()
    _stop_if_failed(main)

    design, adjusted, missing = main.specification.design, main.fits[ADJUSTED], main.specification.missing
    estimates = adjusted.estimates()
    checked = first.fits[ADJUSTED].totals if not first.problem() else {}
    share = sum(sites.peers[name].events for name in compared) / max(
        sum(sites.peers[name].events for name in holders), 1
    )
    unadjusted = {
        name: main.estimates(str(term) if len(design.terms) > 1 else ADJUSTED)
        for term, name in enumerate(design.names)
    }
    subgroups = fit_subgroups(sites, main.specification)
    notes += [
        f"There is no estimate {side} the subgroup `{name}`. {subset.problem}"
        for name, subgroup in subgroups.items()
        for side, subset in (("in", subgroup.inside), ("outside", subgroup.outside))
        if subset.problem
    ]
    everything = range(first.specification.design.size)
    overall = CoxOverall(
        model=specification.model,
        design=design,
        robust=specification.robust,
        counts=main.counts,
        adjusted=estimates,
        unadjusted={name: found for name, found in unadjusted.items() if found},
        competing=main.estimates(COMPETING),
        tests=dict(_tests(design, estimates, first.specification.design, checked, share)),
        proportional_hazards=proportional_hazards(checked, everything) if "trend score" in checked else None,
        missing=_treatment_of_missing(main.specification, incomplete),
        incomplete=incomplete,
        imputed=tuple(missing.regressions) if isinstance(missing, Imputation) else (),
        complete_cases=first.subset() if main is not first else None,
        subgroups=subgroups,
        blurred=adjusted.blurred,
        notes=(*notes, *_notes(main, specification.design)),
        round_trips=sites.round_trips - trips,
    )
    return overall, main


def _specify(sites: Sites, settings: CoxSettings) -> Specification:
    knots = {name: _knots(sites, name, given) for name, given in settings.splines.items()}
    design = Design.of(sites.study, settings, knots)
    if design.size > MAX_COLUMNS:
        raise InputError(
            f"The model has {design.size:,} coefficients, past the limit of {MAX_COLUMNS}; list fewer terms."
        )
    return Specification(
        design=design,
        model="logistic" if sites.study.outcome == "binary" else settings.model,
        strata=settings.strata,
        # Fine and Gray's weights leave no other variance valid.
        robust=settings.robust or settings.model == "fine_gray",
        gain=math.sqrt(LARGEST_TOTAL / max(sites.size.patients, len(sites.names) * sites.members.min_cell)),
    )


def _knots(sites: Sites, name: str, given: int | tuple[float, ...]) -> tuple[float, ...]:
    if isinstance(given, tuple):
        return given
    knots = marginals(sites).cutoffs(name, np.linspace(_OUTER_KNOT[given], 1 - _OUTER_KNOT[given], given))
    if len(knots) < 3:
        raise InputError(f"`{name}` has too few distinct values for a spline; take it out of `splines`.")
    return tuple(knots.tolist())


def _holders(sites: Sites, design: Design) -> list[str]:
    """The sites that record every feature of the model."""
    lacking = {name: sorted(design.variables.keys() - set(sites.features[name])) for name in sites.names}
    if all(lacking.values()):
        nearest = min(lacking, key=lambda name: len(lacking[name]))
        raise InputError(
            f"No site records every feature of the model, so none can tell how they go together. Leave "
            f"out {listed([f'`{name}`' for name in lacking[nearest]])}, and site {nearest} records the rest."
        )
    return [name for name in sites.names if not lacking[name]]


def _complete_cases(sites: Sites, specification: Specification, compared: tuple[str, ...]) -> Run:
    """The gate lets no sum leave out just a few patients, so their values are filled in instead."""
    # Usually this first try succeeds. But the gate would set every subgroup against it, even if it failed.
    if not sites.study.subgroups and (run := Run(sites, specification, compared)).opened:
        return run
    lacking, few = find_missing(sites, specification)
    run = Run(sites, specification.but(missing="filled" if few else "left out"), compared)
    if not run.opened:
        names = listed([f"`{name}`" for name in lacking])
        among = f" Only patients with a value for {names} count toward this." if lacking and not few else ""
        raise InputError(run.problem() + among)
    return run


def _stop_if_failed(run: Run) -> None:
    if problem := run.problem():
        raise InputError(problem)


def _treatment_of_missing(specification: Specification, incomplete: int) -> Missing:
    if isinstance(specification.missing, Imputation):
        return "imputed"
    return specification.missing if incomplete or specification.missing == "filled" else "none"


def _tests(
    design: Design, estimates: Estimates, checked_design: Design, totals: dict[str, np.ndarray], share: float
) -> Iterator[tuple[str, TermTests]]:
    """`totals` are those of the fit that was checked, which with imputation is that of the complete cases."""
    for term, (name, span) in enumerate(zip(design.names, design.spans, strict=True)):
        labels, columns = design.labels[span.start : span.stop], checked_design.spans[term]
        is_spline = name in design.variables and design.variables[name].knots
        between = totals.get("heterogeneity")
        tests = TermTests(
            effect=estimates.wald(labels),
            nonlinearity=estimates.wald(labels[1:]) if is_spline else None,
            proportional_hazards=proportional_hazards(totals, columns) if "trend score" in totals else None,
            heterogeneity=None if between is None else heterogeneity(between, term, len(columns), share),
        )
        yield name, tests


def _notes(run: Run, asked: Design) -> Iterator[str]:
    design = run.specification.design
    for name, variable in asked.variables.items():
        if empty := [level for level in variable.levels if level not in design.variables[name].levels]:
            yield f"`{name}` has {counted(len(empty), 'level')} without patients: {listed(empty)}."
    for name, fit in run.fits.items():
        if problem := run.problem(name):
            model = "the competing events" if name == COMPETING else f"`{design.names[fit.terms[0]]}` alone"
            yield f"The model of {model} has no estimate. {problem}"
