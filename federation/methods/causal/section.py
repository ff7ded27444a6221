"""The causal analysis's part of the report: its answer, caveats and methods."""

from federation.methods.causal.figures import balance_figure, curves_figure
from federation.methods.causal.results import CausalResults, Series
from federation.methods.causal.settings import ALL_SITES, CausalSettings
from federation.methods.causal.tables import diagnostics_tables, effect_tables, whom
from federation.report.blocks import Answer, Heading, Section, Text
from federation.report.results import Results
from federation.report.wording import interval, listed, p_value, percent, sites_named
from federation.study.problems import counted

NO_WEIGHT = 0.005
MAX_CAVEATS = 3


def section(results: Results) -> Section:
    found = results.overall("causal", CausalResults)
    # Sites that were left out have a table of their own.
    left_out = {name: f"{site.left_out}." for name, site in found.sites.items() if site.left_out}
    notes = [note.replace("`", "") for note in found.notes if not note.endswith(tuple(left_out.values()))]
    notes.sort(key=lambda note: note.startswith("Site ") and not note.startswith(f"Site {found.target}:"))
    caveats = [
        f"The effect of {results.label(found.treatment, unit=False)} is causal only if nothing but "
        "the declared "
        "confounders influences both treatment and outcome. The data cannot show that."
    ]
    if left_out:
        caveats.append(f"Left out of the causal estimate: {sites_named(left_out)}. Its section says why.")
    caveats += notes[:MAX_CAVEATS]
    if further := notes[MAX_CAVEATS:]:
        caveats.append(f"The causal section ends with {counted(len(further), 'more caution')}.")
    released = (
        "From the target, covariate means and a smooth outcome model; from each site, sums and "
        "cross-products on a coarse time grid, and diagnostics."
        if results.is_format_1
        else "Sums of confounders, and sums of each arm's risks at a few times, each resting on many "
        "patients; and diagnostics. No site's own model."
    )
    return Section(
        "Causal survival curves",
        [
            *effect_tables(results, found),
            Heading("Weights and diagnostics"),
            *diagnostics_tables(found),
            *balance_figure(found),
            *map(Text, further),
        ],
        methods={"Causal survival curves": _methods(results, found)},
        released=released,
        answer=_answer(results, found),
        caveats=caveats,
    )


def _points(series: Series, time: float) -> str:
    estimate, lower, upper = (100 * value for value in series.at(time))
    return interval(estimate, lower, upper, 1, signed=True)


def _answer(results: Results, found: CausalResults) -> Answer:
    time, when = found.times[-1], results.duration(found.times[-1])
    federated = found.get("federated", "difference")
    _, lower, upper = federated.at(time)
    treatment = results.label(found.treatment, unit=False)
    treated, control = (f"{treatment} = {level}" for level in (found.treated, found.control))
    what, place = "the risk by" if found.competing else "survival to", whom(found)
    if lower > 0 or upper < 0:
        direction = "higher" if lower > 0 else "lower"
        headline = f"At {place}, {what} {when} is estimated to be {direction} with {treated}."
    else:
        headline = f"Whether {treated} changes {what} {when} at {place} cannot be told."
    shares = [
        percent(found.get("federated", f"{found.curve}_{arm}").at(time)[0], 1)
        for arm in ("treated", "control")
    ]
    tested = f"; its p-value is {p_value(federated.p[-1])}" if federated.p else ""
    details = [
        f"{'The risk' if found.competing else 'Survival'} is {shares[0]} with {treated} and {shares[1]} with "
        f"{control}: a difference, in percentage points with a 95% interval, of "
        f"{_points(federated, time)}{tested}."
    ]
    if found.external:
        details.append(f"The patients with {listed(found.external)} come from other sites.")
    elif alone := found.find("target_only", "difference"):
        details.append(_gain(found, alone, upper - lower))
    band = zip(federated.band_lower or (), federated.band_upper or (), strict=True)
    if (lower > 0 or upper < 0) and all(low <= 0 <= high for low, high in band):
        details.append("Taken over all times at once, the curves could still be the same.")
    return Answer(headline, details, curves_figure(found, results))


def _gain(found: CausalResults, alone: Series, width: float) -> str:
    borrowed, (_, lower, upper) = 1 - found.sites[found.target].weight, alone.at(found.times[-1])
    if borrowed < NO_WEIGHT:
        return f"Federation did not help: the estimate rests on the patients of {found.target} alone."
    narrowed = 1 - width / (upper - lower) if upper > lower else 0
    effect = (
        f"narrowed the interval by {percent(narrowed)}" if narrowed >= 0.01 else "did not narrow the interval"
    )
    return (
        f"From {found.target} alone the difference is {_points(alone, found.times[-1])}. "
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
        f"{found.treatment} for the patients of {whom(found)}, with a doubly robust estimator, adjusting for "
        f"{listed(found.confounders, 30) or 'no confounders'}."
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
