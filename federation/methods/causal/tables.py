"""The report's tables of the causal analysis."""

from collections.abc import Iterator

from federation.methods.causal.results import CausalResults, Diagnostics, Series, e_values
from federation.methods.causal.settings import ALL_SITES
from federation.report.blocks import Indented, Sheet, Table
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, fixed, interval, p_value, percent, sites_named

COLUMNS = ("estimate", "se", "lower", "upper", "band_lower", "band_upper", "p")
MAX_ROWS = 54


def whom(found: CausalResults) -> str:
    return "all sites" if found.target == ALL_SITES else found.target


def where(found: CausalResults) -> str:
    return "over all sites" if found.target == ALL_SITES else f"at {sites_named([found.target])}"


def _cell(series: Series, time: float, scale: float, digits: int) -> str:
    estimate, lower, upper = (scale * value for value in series.at(time))
    return interval(estimate, lower, upper, digits, signed=series.estimand.endswith("difference"))


def effect_tables(results: Results, found: CausalResults) -> Iterator[Table]:
    estimators = {"federated": "Federated"} | (
        {} if found.pooled else {"target_only": f"{found.target} alone"}
    )
    rows = [
        row
        for time in found.times
        for arm in (found.treated, *found.other_arms)
        for row in _rows(results, found, list(estimators), arm, time)
    ]
    starts = [place for place, row in enumerate(rows[: MAX_ROWS + 1]) if not isinstance(row[0], Indented)]
    further = ["arm"] * bool(found.other_arms)
    sheet = Sheet(
        "causal-estimates",
        ["estimator", "estimand", "time", *COLUMNS, *further],
        (
            [
                series.estimator,
                series.estimand,
                time,
                *series.row(point, COLUMNS),
                *[series.arm] * len(further),
            ]
            for series in found.series
            for point, time in enumerate(series.times)
        ),
    )
    arms = " or ".join((found.treated, *found.other_arms))
    note = "The file also holds the whole curves"
    note += "." if found.pooled else ", each source's estimate and the inverse-variance comparators."
    if not results.is_format_1:
        note = (
            "To explain the effect away, an unmeasured confounder would need a risk ratio of the "
            "E-value with both "
            f"treatment and outcome. In brackets is what would bring the interval to no effect. {note}"
        )
    yield Table(
        "causal-estimates",
        f"Effect of {results.label(found.treatment, unit=False)} ({arms} against {found.control}) "
        f"{where(found)}",
        ["Estimate (95% interval)", *estimators.values(), *["p"] * (not results.is_format_1)],
        rows,
        note,
        limit=len(rows) if len(rows) <= MAX_ROWS else max(starts),
        sheet=sheet,
    )
    if found.subgroups:
        yield _subgroups(results, found)


def _rows(
    results: Results, found: CausalResults, estimators: list[str], arm: str, time: float
) -> Iterator[list[str]]:
    curve, treatment = "Risk" if found.competing else "Survival", results.label(found.treatment, unit=False)
    divisor, unit = results.times.handy(time)
    digits, has_p, unit = 1 if time / divisor > 20 else 2, not results.is_format_1, f", {unit}" * bool(unit)
    measures = {
        f"{found.curve}_treated": (f"{curve} with {treatment} = {arm}, %", 100, 1),
        f"{found.curve}_control": (f"{curve} with {treatment} = {found.control}, %", 100, 1),
        "difference": ("Difference, percentage points", 100, 1),
        "ratio": (f"Ratio of {curve.lower()}", 1, 2),
        "rmst_difference": (f"Difference in mean time free of the event{unit}", 1 / divisor, digits),
        "time_lost_difference": (f"Difference in time lost to the event{unit}", 1 / divisor, digits),
        "hazard_ratio": (f"Marginal {'subdistribution ' * found.competing}hazard ratio", 1, 2),
        "risk_ratio": ("Ratio of the risks of the event", 1, 2),
    }
    yield [
        f"At {results.duration(time)}" + f", {arm}" * bool(found.other_arms),
        *[""] * (len(estimators) + has_p),
    ]
    for estimand, (label, scale, places) in measures.items():
        if found.find("federated", estimand, arm):
            series = [found.get(estimator, estimand, arm) for estimator in estimators]
            p = p_value(series[0].p[series[0].times.index(time)]) if series[0].p else ""
            yield [Indented(label), *(_cell(each, time, scale, places) for each in series), *[p] * has_p]
    if has_p:
        values = (e_values(*found.get(estimator, "risk_ratio", arm).at(time)) for estimator in estimators)
        yield [
            Indented("E-value"),
            *(f"{fixed(point, 2)} ({fixed(limit, 2)})" for point, limit in values),
            "",
        ]


def _subgroups(results: Results, found: CausalResults) -> Table:
    time, rows = found.times[-1], []
    values: list[list[str | float | None]] = []
    for each in found.subgroups:
        name = each.subgroup + f", {each.arm}" * bool(found.other_arms)
        rows.append(
            [name, _cell(each.inside, time, 100, 1), _cell(each.outside, time, 100, 1), p_value(each.p)]
        )
        values.append([each.subgroup, each.arm, *each.inside.at(time), *each.outside.at(time), each.p])
    sides = [f"{side}{end}" for side in ("inside", "outside") for end in ("", "_lower", "_upper")]
    return Table(
        "causal-subgroups",
        f"Difference at {results.duration(time)} by subgroup, in percentage points",
        ["Subgroup", "Inside", "Outside", "p for\ntheir difference"],
        rows,
        "The p-values are not adjusted for the number of subgroups."
        + f" The figures rest on the patients of {found.target} alone." * (not found.pooled),
        sheet=Sheet("causal-subgroups", ["subgroup", "arm", *sides, "p"], values),
    )


def diagnostics_tables(results: Results, found: CausalResults) -> Iterator[Table]:
    yield from _pooled(found, found.pooled) if found.pooled else [_sites(found)]
    if left_out := [
        [name, results.labelled(site.left_out)] for name, site in found.sites.items() if site.left_out
    ]:
        yield Table("causal-left-out", "Sites left out", ["Site", "Why"], left_out, words=(0, 1))


def _pooled(found: CausalResults, checks: Diagnostics) -> Iterator[Table]:
    arms = zip(
        (found.control, found.treated, *found.other_arms),
        checks.arms,
        strict=True,
    )
    yield Table(
        "causal-overlap",
        "Overlap of the arms",
        ["Arm", "Patients", "Effective size"],
        [[level, fixed(arm.patients, 0), fixed(arm.effective_size, 0)] for level, arm in arms],
        "The effective size is the number of patients that an arm is worth once weighted. The less the arms "
        "overlap, the smaller it is.",
    )
    used = [[name, percent(site.weight)] for name, site in found.sites.items() if not site.left_out]
    yield Table("causal-sites", "Each site's part in the estimate", ["Site", "Weight"], used)


def _sites(found: CausalResults) -> Table:
    rows, values = [], []
    for name, site in sorted(
        found.sites.items(), key=lambda item: (item[1].role != "target", -item[1].weight)
    ):
        if (checks := site.diagnostics) is None:
            continue
        gaps = site.discrepancy_treated, site.discrepancy_control
        sizes = checks.treated.effective_size, checks.control.effective_size
        rows.append(
            [
                f"{name} (target)" if site.role == "target" else name,
                percent(site.weight),
                NO_FIGURE
                if None in gaps
                else " / ".join(fixed(100 * (gap or 0), 1, signed=True) for gap in gaps),
                fixed(site.discrepancy_z, 1),
                " / ".join(fixed(size, 0) for size in sizes),
                fixed(checks.largest_imbalance, 2),
                "few" if checks.extreme_propensity is None else percent(checks.extreme_propensity),
            ]
        )
        figures = [site.weight, *gaps, site.discrepancy_z, *sizes, checks.largest_imbalance]
        values.append([name, site.role, *figures, checks.extreme_propensity])
    columns = ["site", "role", "weight", "discrepancy_treated", "discrepancy_control", "discrepancy_z"]
    columns += ["effective_treated", "effective_control", "largest_imbalance", "extreme_propensity"]
    return Table(
        "causal-sites",
        "Each site's part in the estimate",
        ["Site", "Weight", "Discrepancy", "z", "Effective size", "Largest\nimbalance", "Extreme\npropensity"],
        rows,
        "The target is the site whose patients the estimate is about, and the others are sources. Pairs are "
        "treated / control. Discrepancy is a source's estimate of survival minus the target's, in "
        "percentage points, and z the strongest disagreement in standard errors. Imbalance is the largest "
        "standardised difference between arms after weighting; under 0.1 is good. Extreme propensity is the "
        "share of patients who had almost no chance of one arm.",
        sheet=Sheet("causal-sites", columns, values),
    )
