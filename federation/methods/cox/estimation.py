"""From the settings to the table of ratios: which patients are fitted, and what is tested."""

import math
from collections.abc import Iterator

import numpy as np

from federation.errors import InputError
from federation.methods.cox.checks import heterogeneity, proportional_hazards
from federation.methods.cox.design import Design
from federation.methods.cox.imputation import find_missing, fit_imputation
from federation.methods.cox.messages import Specification
from federation.methods.cox.results import CoxOverall, Estimates, Subgroup, TermTests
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


def estimate(
    sites: Sites, profiles: Profiles, settings: CoxSettings, *, brief: bool = False
) -> tuple[CoxOverall, Run]:
    """The results, and the fits behind the adjusted ratios. Raises if that model has no estimate.

    A `brief` one has no unadjusted ratios, and tests no assumption.
    """
    specification, trips = _specify(sites, settings), sites.round_trips
    compared, share = _large_sites(sites, specification.design)
    competing = specification.model == "cox" and any(profile.competing for profile in profiles.values())
    lacking, incomplete = find_missing(sites, specification)

    # The gate lets no sum leave out just a few patients, so their values are filled in instead.
    unimputed = specification.but(missing="left out" if incomplete else "filled")
    main = first = Run(sites, unimputed, None if brief else compared)
    if not first.opened:
        among = f" Only patients with a value for {_named(lacking)} count toward this." if incomplete else ""
        raise InputError(first.problem() + among)
    if competing:
        first.add_competing()
    notes = []
    if settings.imputations and incomplete >= first.opening.needed:
        first.finish()
        if imputation := fit_imputation(sites, first, lacking, settings.imputations):
            main = Run(sites, specification.but(missing=imputation))
            _stop_if_failed(main)
            if competing:
                main.add_competing()
        else:
            notes.append("Nothing was imputed, since the complete patients have too few events for that.")
    elif settings.imputations and incomplete:
        notes.append(
            f"Nothing was imputed: with fewer than {first.opening.needed:,} incomplete patients, the "
            "differences between imputations would describe them."
        )
    if not brief:
        main.add_unadjusted()
    main.finish()
    _stop_if_failed(main)
    subgroups = fit_subgroups(sites, main.specification)

    design, estimates = main.specification.design, main.fits[ADJUSTED].estimates()
    checked = {} if first.problem() else first.fits[ADJUSTED].totals
    everything = range(first.specification.design.size)
    overall = CoxOverall(
        model=specification.model,
        design=design,
        robust=specification.robust,
        counts=main.counts,
        adjusted=estimates,
        unadjusted=main.unadjusted(),
        competing=main.estimates(COMPETING),
        tests=dict(_tests(design, estimates, first.specification.design, checked, share)),
        proportional_hazards=proportional_hazards(checked, everything),
        missing="imputed"
        if main is not first
        else "left out"
        if incomplete
        else "filled"
        if lacking
        else "none",
        incomplete=incomplete,
        imputed=tuple(lacking) if main is not first else (),
        complete_cases=first.subset() if main is not first else None,
        subgroups=subgroups,
        blurred=main.fits[ADJUSTED].variance_factor > 1,
        notes=(*notes, *_notes(main, specification.design, subgroups)),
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


def _large_sites(sites: Sites, design: Design) -> tuple[tuple[str, ...], float]:
    """The sites whose heterogeneity is tested, and their share of the events at sites with every feature."""
    lacking = {name: sorted(design.variables.keys() - set(sites.features[name])) for name in sites.names}
    if all(lacking.values()):
        nearest = min(lacking, key=lambda name: len(lacking[name]))
        raise InputError(
            f"No site records every feature of the model, so none can tell how they go together. Leave "
            f"out {_named(lacking[nearest])}, and site {nearest} records the rest."
        )
    events = {name: sites.peers[name].events for name in sites.names if not lacking[name]}
    large = {name: count for name, count in events.items() if count >= sites.members.events_per_term}
    # The scores add up to zero, so a single large site's would be that of the few patients elsewhere.
    return (tuple(large), sum(large.values()) / sum(events.values())) if len(large) > 1 else ((), 0)


def _named(features: list[str]) -> str:
    return listed([f"`{name}`" for name in features])


def _stop_if_failed(run: Run) -> None:
    if problem := run.problem():
        raise InputError(problem)


def _tests(
    design: Design, estimates: Estimates, checked_design: Design, totals: dict[str, np.ndarray], share: float
) -> Iterator[tuple[str, TermTests]]:
    """`totals` are those of the fit that was checked, which with imputation is that of the complete cases."""
    for term, (name, span) in enumerate(zip(design.names, design.spans, strict=True)):
        labels, columns = design.labels[span.start : span.stop], checked_design.spans[term]
        is_spline = name in design.variables and design.variables[name].knots
        tests = TermTests(
            effect=estimates.wald(labels),
            nonlinearity=estimates.wald(labels[1:]) if is_spline else None,
            proportional_hazards=proportional_hazards(totals, columns),
            heterogeneity=heterogeneity(totals, term, len(columns), share),
        )
        yield name, tests


def _notes(run: Run, asked: Design, subgroups: dict[str, Subgroup]) -> Iterator[str]:
    design = run.specification.design
    for name, variable in asked.variables.items():
        if empty := [level for level in variable.levels if level not in design.variables[name].levels]:
            yield f"`{name}` has {counted(len(empty), 'level')} without patients: {listed(empty)}."
    for name, fit in run.fits.items():
        if problem := run.problem(name):
            model = "the competing events" if name == COMPETING else f"`{design.names[fit.terms[0]]}` alone"
            yield f"The model of {model} has no estimate. {problem}"
    for name, subgroup in subgroups.items():
        for side, subset in (("in", subgroup.inside), ("outside", subgroup.outside)):
            if subset.problem:
                yield f"There is no estimate {side} the subgroup `{name}`. {subset.problem}"
