"""The causal analysis's part of the report: its answer, caveats and methods."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from federation.methods.causal.figures import balance_figure, curves_figure
from federation.methods.causal.results import CausalResults, Series
from federation.methods.causal.settings import ALL_SITES, CausalSettings
from federation.methods.causal.tables import diagnostics_tables, effect_tables, where, whom
from federation.report.blocks import Answer, Heading, Section, Text
from federation.report.results import Results
from federation.report.wording import fixed, interval, listed, p_is, percent, sites_named
from federation.study.problems import counted

NO_WEIGHT = 0.005
MAX_CAVEATS = 3


def section(results: Results) -> Section:
    effect, methods = effect_section(results), _methods(results, results.overall("causal", CausalResults))
    released = (
        "From the target, covariate means and a smooth outcome model; from each site, sums and "
        "cross-products on a coarse time grid, and diagnostics."
        if results.is_format_1
        else "Sums of confounders, and sums of each arm's risks at a few times, each resting on many "
        "patients; and diagnostics. No site's own model."
    )
    return replace(effect, methods={effect.title: methods}, released=released)


def effect_section(results: Results) -> Section:
    """The part that needs no study file."""
    found = results.overall("causal", CausalResults)
    left_out, notes = (
        [name for name, site in found.sites.items() if site.left_out],
        list(_notes(results, found)),
    )
    caveats = [
        "This is the effect of treatment only if the estimate adjusts for everything that influences both "
        "the choice of treatment and the outcome. The data cannot show that."
    ]
    if left_out:
        caveats.append(f"Left out of the causal estimate: {sites_named(left_out)}. Its section says why.")
    caveats += notes[:MAX_CAVEATS]
    if further := notes[MAX_CAVEATS:]:
        caveats.append(f"The causal section ends with {counted(len(further), 'more caution')}.")
    return Section(
        "Causal survival curves",
        [
            *effect_tables(results, found),
            Heading("Weights and diagnostics"),
            *diagnostics_tables(results, found),
            *balance_figure(found, results),
            *[Heading("Further cautions")] * bool(further),
            *map(Text, further),
        ],
        answer=_answer(results, found),
        caveats=caveats,
    )


def _notes(results: Results, found: CausalResults) -> Iterator[str]:
    """Those of the whole estimate, and then those of sites. One that several sites share stands once."""
    sites = defaultdict(list)
    for note in found.notes:
        # Sites that were left out have a table of their own.
        if note.startswith(tuple(f"Site {name} is left out" for name in found.sites)):
            continue
        if name := next((name for name in found.sites if note.startswith(f"Site {name}: ")), None):
            sites[note.removeprefix(f"Site {name}: ")].append(name)
        else:
            yield results.labelled(note)
    for note, names in sorted(sites.items(), key=lambda item: found.target not in item[1]):
        yield f"At {sites_named(names, 3)}, {results.labelled(note)}"


def _points(series: Series, time: float) -> str:
    estimate, lower, upper = (100 * value for value in series.at(time))
    return interval(estimate, lower, upper, 1, signed=True)


def _answer(results: Results, found: CausalResults) -> Answer:
    time, treatment = found.times[-1], results.label(found.treatment, unit=False)
    gaps = {arm: found.get("federated", "difference", arm) for arm in (found.treated, *found.other_arms)}
    clear = {
        "higher": [arm for arm, gap in gaps.items() if gap.at(time)[1] > 0],
        "lower": [arm for arm, gap in gaps.items() if gap.at(time)[2] < 0],
    }
    what, place = (
        f"{'the risk by' if found.competing else 'survival to'} {results.duration(time)}",
        where(found),
    )
    if changes := [f"{way} with {treatment} = {' or '.join(arms)}" for way, arms in clear.items() if arms]:
        headline = f"{place[0].upper()}{place[1:]}, {what} is estimated to be {', and '.join(changes)}."
    else:
        headline = f"Whether {treatment} changes {what} {place} cannot be told."
    details = [" ".join(_against_control(found, arm, gap) for arm, gap in gaps.items())]
    if found.other_arms:
        details.append("The intervals do not allow for the number of arms.")
    if found.confounders:
        details.append(f"The estimate adjusts for {listed(map(results.term, found.confounders))}.")
    if found.external:
        details.append(f"The patients with {treatment} = {listed(found.external)} come from other sites.")
    elif alone := found.find("target_only", "difference"):
        _, lower, upper = gaps[found.treated].at(time)
        details.append(_gain(found, alone, upper - lower))
    bands = (
        ends for gap in gaps.values() for ends in zip(gap.band_lower or (), gap.band_upper or (), strict=True)
    )
    if changes and all(low <= 0 <= high for low, high in bands):
        details.append("Taken over all times at once, the curves could still be the same.")
    return Answer(headline, details, curves_figure(found, results))


def _against_control(found: CausalResults, arm: str, gap: Series) -> str:
    time = found.times[-1]
    treated = percent(found.get("federated", f"{found.curve}_treated", arm).at(time)[0], 1)
    control = percent(found.get("federated", f"{found.curve}_control").at(time)[0], 1)
    estimate, lower, upper = (fixed(100 * value, 1, signed=True) for value in gap.at(time))
    doubt = f"95% interval {lower} to {upper}" + (f"; {p_is(gap.p[-1])}" if gap.p else "")
    if arm != found.treated:
        return f"With “{arm}” it is {treated}, a difference of {estimate} ({doubt})."
    return (
        f"{'The risk' if found.competing else 'Survival'} is {treated} with “{arm}” and {control} with "
        f"“{found.control}”, a difference of {estimate} percentage points ({doubt})."
    )


def _gain(found: CausalResults, alone: Series, width: float) -> str:
    borrowed, (_, lower, upper) = 1 - found.sites[found.target].weight, alone.at(found.times[-1])
    if borrowed < NO_WEIGHT:
        return f"Federation did not help: the estimate rests on the patients of {found.target} alone."
    narrowed = 1 - width / (upper - lower) if upper > lower else 0
    effect = (
        f"narrowed the interval by {percent(narrowed)}" if narrowed >= 0.01 else "did not narrow the interval"
    )
    return (
        f"From {found.target} alone the difference{f' for “{found.treated}”' * bool(found.other_arms)} is "
        f"{_points(alone, found.times[-1])}. "
        f"The other sites carry {percent(borrowed)} of the weight, and {effect}."
    )


def _methods(results: Results, found: CausalResults) -> str:
    settings = results.settings("causal", CausalSettings)
    models = (
        "Cox and logistic regression"
        if settings.models == "cox"
        else "cross-validated ensembles (Kaplan-Meier, Cox and a survival forest; plain and penalised "
        "logistic regression)"
    )
    sentences = [
        f"We estimated {'cumulative incidence' if found.competing else 'survival'} under each level of "
        f"{results.term(found.treatment)} for the patients of {whom(found)}, with a doubly robust "
        "estimator, adjusting for "
        f"{listed(map(results.term, found.confounders), 30) or 'no confounders'}."
    ]
    if found.pooled_weights:
        aim = (
            "all patients, within sites as far as their arms allow"
            if found.target == ALL_SITES
            else found.target
        )
        sentences.append(
            "Exponential-tilt weights, fitted from sums over sites, gave each arm the confounders' "
            f"means of {aim}. "
            "Outcomes were modelled by a pooled Cox model, or at a large site by its own, and "
            "censoring at each site."
        )
    elif found.pooled:
        sentences.append(f"Each site cross-fitted its event, censoring and treatment models with {models}.")
    else:
        sources = sum(site.role == "source" and site.left_out is None for site in found.sites.values())
        weights = "shared by all times" if settings.weights == "shared" else "chosen for each time and arm"
        sentences.append(
            f"Event, censoring and treatment models were cross-fitted with {models}. Following Liu et al. "
            f"(FuseSurv), estimates from {counted(sources, 'source')} were carried over to the target by an "
            "exponential-tilt density ratio, and combined with the target's own by penalised "
            f"weights, {weights}, "
            "which shrink toward zero as sources disagree."
        )
        sentences.append(
            "The intervals can be too narrow when a source differs mildly from the target."
            if results.is_format_1
            else "Intervals follow Kabaila and Giri (2009), and allow for sources that differ."
        )
    if not results.is_format_1:
        kind = "subdistribution hazard" if found.competing else "hazard"
        sentences.append(
            f"The marginal {kind} ratio is an average up to each time, computed from the curves."
        )
    sentences.append(
        "The estimate assumes no unmeasured confounding, a chance of every treatment for every patient, and "
        "censoring that is independent given the confounders."
    )
    if found.external:
        sentences.append("It also assumes that the site itself has no bearing on the outcome.")
    return " ".join(sentences)
