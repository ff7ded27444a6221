"""The causal analysis's part of the report."""

from collections.abc import Iterator
from itertools import repeat

from federation.methods.causal.figures import balance_figure, curves_figure
from federation.methods.causal.results import CausalResults, Estimand, Series
from federation.methods.causal.settings import CausalSettings
from federation.report.blocks import Answer, Block, Heading, Indented, Section, Sheet, Table, Text
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, fixed, interval, listed, percent, sites_named
from federation.study.problems import counted

NO_WEIGHT = 0.005
MAX_CAVEATS = 3


def section(results: Results) -> Section:
    found = results.overall("causal", CausalResults)
    # Sources that were left out have a table of their own.
    left_out = {name: f"{site.left_out}." for name, site in found.sites.items() if site.left_out}
    notes = [note.replace("`", "") for note in found.notes if not note.endswith(tuple(left_out.values()))]
    notes.sort(key=lambda note: f"Site {found.target}:" not in note)
    caveats = [
        f"The effect of {found.treatment} is causal only if nothing but the declared confounders influences "
        "both treatment and outcome. The data cannot show that.",
        *(
            [f"Left out of the causal estimate: {sites_named(left_out)}. Its section says why."]
            if left_out
            else []
        ),
        *notes[:MAX_CAVEATS],
    ]
    if further := notes[MAX_CAVEATS:]:
        caveats.append(f"The causal section ends with {counted(len(further), 'more caution')}.")
    return Section(
        "Causal survival curves",
        [
            _estimates(results, found),
            Heading("Weights and diagnostics"),
            *_diagnostics(found),
            *map(Text, further),
        ],
        methods={"Causal survival curves": _methods(results, found)},
        released="From the target, covariate means and a smooth outcome model; from each site, sums and "
        "cross-products on a coarse time grid, and diagnostics.",
        answer=_answer(results, found),
        caveats=caveats,
    )


def _at(series: Series, time: float) -> tuple[float, float, float]:
    point = series.times.index(time)
    return series.estimate[point], series.lower[point], series.upper[point]


def _points(series: Series, time: float) -> str:
    estimate, lower, upper = (100 * value for value in _at(series, time))
    return interval(estimate, lower, upper, 1, signed=True)


def _answer(results: Results, found: CausalResults) -> Answer:
    time, when = found.times[-1], results.duration(found.times[-1])
    federated, alone = found.get("federated", "difference"), found.get("target_only", "difference")
    _, lower, upper = _at(federated, time)
    _, lower_alone, upper_alone = _at(alone, time)
    treated, control = (f"{found.treatment} = {level}" for level in (found.treated, found.control))
    if lower > 0 or upper < 0:
        direction = "higher" if lower > 0 else "lower"
        headline = f"At {found.target}, survival to {when} is estimated to be {direction} with {treated}."
    else:
        headline = f"Whether {treated} changes survival to {when} at {found.target} cannot be told."
    shares = [
        percent(_at(found.get("federated", arm), time)[0], 1)
        for arm in ("survival_treated", "survival_control")
    ]
    details = [
        f"Survival is {shares[0]} with {treated} and {shares[1]} with {control}: "
        f"a difference, in percentage points with a 95% interval, of {_points(federated, time)}."
    ]
    lent = 1 - found.sites[found.target].weight
    narrowed = 1 - (upper - lower) / (upper_alone - lower_alone) if upper_alone > lower_alone else 0
    if lent < NO_WEIGHT:
        details.append(
            f"Federation did not help: the estimate rests on the patients of {found.target} alone."
        )
    else:
        effect = (
            f"narrowed the interval by {percent(narrowed)}"
            if narrowed >= 0.01
            else "did not narrow the interval"
        )
        details.append(
            f"From {found.target} alone the difference is {_points(alone, time)}. "
            f"The other sites carry {percent(lent)} of the weight, and {effect}."
        )
    band = zip(federated.band_lower or (), federated.band_upper or (), strict=True)
    if (lower > 0 or upper < 0) and all(low <= 0 <= high for low, high in band):
        details.append("Taken over all times at once, the curves could still be the same.")
    return Answer(headline, details, curves_figure(found, results.study.time_unit))


def _estimates(results: Results, found: CausalResults) -> Table:
    unit = results.study.time_unit
    measures: dict[Estimand, tuple[str, float, int]] = {
        "survival_treated": (f"Survival with {found.treatment} = {found.treated}, %", 100, 1),
        "survival_control": (f"Survival with {found.treatment} = {found.control}, %", 100, 1),
        "difference": ("Difference, percentage points", 100, 1),
        "ratio": ("Ratio", 1, 2),
        "rmst_difference": (f"Difference in restricted mean, {unit}", 1, 1 if found.times[-1] > 20 else 2),
    }
    rows = []
    for time in found.times:
        rows.append([f"At {results.duration(time)}", "", ""])
        for estimand, (label, scale, digits) in measures.items():
            cells = []
            for estimator in ("federated", "target_only"):
                estimate, lower, upper = (
                    scale * value for value in _at(found.get(estimator, estimand), time)
                )
                cells.append(interval(estimate, lower, upper, digits, signed=estimand.endswith("difference")))
            rows.append([Indented(label), *cells])
    sheet = Sheet(
        "causal-estimates",
        ["estimator", "estimand", "time", "estimate", "se", "lower", "upper", "band_lower", "band_upper"],
        (
            [series.estimator, series.estimand, *point]
            for series in found.series
            for point in zip(
                *(series.times, series.estimate, series.se, series.lower, series.upper),
                *(band or repeat(None) for band in (series.band_lower, series.band_upper)),
                strict=False,
            )
        ),
    )
    caption = f"Effect of {found.treatment} ({found.treated} against {found.control}) at {found.target}"
    header = ["Estimate (95% interval)", "Federated", f"{found.target} alone"]
    note = (
        "The file also holds the whole curves, each source's estimate and the inverse-variance comparators."
    )
    return Table("causal-estimates", caption, header, rows, note, limit=36, sheet=sheet)


def _diagnostics(found: CausalResults) -> Iterator[Block]:
    rows, values, left_out = [], [], []
    for name, site in sorted(
        found.sites.items(), key=lambda item: (item[1].role != "target", -item[1].weight)
    ):
        if (checks := site.diagnostics) is None:
            left_out.append([name, (site.left_out or NO_FIGURE).replace("`", "")])
            continue
        gaps = site.discrepancy_treated, site.discrepancy_control
        sizes = checks.treated.effective_size, checks.control.effective_size
        imbalance = max((abs(term.after) for term in checks.arm_balance), default=None)
        rows.append(
            [
                f"{name} (target)" if site.role == "target" else name,
                percent(site.weight),
                NO_FIGURE
                if None in gaps
                else " / ".join(fixed(100 * (gap or 0), 1, signed=True) for gap in gaps),
                fixed(site.discrepancy_z, 1),
                " / ".join(fixed(size, 0) for size in sizes),
                fixed(imbalance, 2),
                "few" if checks.extreme_propensity is None else percent(checks.extreme_propensity),
            ]
        )
        values.append(
            [
                name,
                site.role,
                site.weight,
                *gaps,
                site.discrepancy_z,
                *sizes,
                imbalance,
                checks.extreme_propensity,
            ]
        )
    columns = ["site", "role", "weight", "discrepancy_treated", "discrepancy_control", "discrepancy_z"]
    columns += ["effective_treated", "effective_control", "largest_imbalance", "extreme_propensity"]
    yield Table(
        "causal-sites",
        "Each site's part in the estimate",
        ["Site", "Weight", "Discrepancy", "z", "Effective size", "Largest\nimbalance", "Extreme\npropensity"],
        rows,
        "Pairs are treated / control. Discrepancy is a source's estimate of survival minus the target's, in "
        "percentage points, and z the strongest disagreement in standard errors. Imbalance is the largest "
        "standardised difference between arms after weighting; under 0.1 is good. Extreme propensity is the "
        "share of patients who had almost no chance of one arm.",
        sheet=Sheet("causal-sites", columns, values),
    )
    if left_out:
        yield Table("causal-left-out", "Sources left out", ["Site", "Why"], left_out, words=(0, 1))
    yield from balance_figure(found)


def _methods(results: Results, found: CausalResults) -> str:
    settings = results.settings("causal", CausalSettings)
    models = (
        "Cox and logistic regression"
        if settings.models == "cox"
        else "cross-validated ensembles (Kaplan-Meier, Cox and a survival forest; plain and penalised "
        "logistic regression)"
    )
    weights = (
        "shared by all times (unlike the paper's)"
        if settings.weights == "shared"
        else "chosen for each time and arm"
    )
    sources = sum(site.role == "source" and site.left_out is None for site in found.sites.values())
    return (
        f"We estimated survival under each level of {found.treatment} for the patients of {found.target}, "
        "with the doubly robust federated estimator of Liu et al. (FuseSurv), adjusting for "
        f"{listed(found.confounders, 30) or 'no confounders'}. Event, censoring and treatment models were "
        f"cross-fitted with {models}. Estimates from {counted(sources, 'source')} were carried over to the "
        "target by an exponential-tilt density ratio, and combined with the target's own by penalised "
        f"weights, {weights}, which shrink toward zero as sources disagree. The estimate assumes no "
        "unmeasured confounding, a chance of either treatment for every patient, and censoring that is "
        "independent given the confounders. The intervals can be too narrow when a source differs mildly "
        "from the target."
    )
