"""The coordinator's side: find the groups, then their life tables, the test and their characteristics."""

from dataclasses import dataclass, replace

import numpy as np

from federation.errors import InputError
from federation.intake.ranges import round_times
from federation.methods.analysis import Analysis, Findings
from federation.methods.curves.groups import GroupCounter, GroupTables
from federation.methods.curves.results import Comparison, CurveResults, Group, LogRank
from federation.methods.curves.section import section
from federation.methods.curves.settings import CurvesSettings, problems
from federation.methods.curves.steps import Compared, Population, count_groups, log_rank
from federation.models import characteristics, life_table
from federation.models.curve_estimates import CurveEstimator
from federation.models.feature_counts import Grouping, Tabulation, levels_of
from federation.models.life_table import SHARED, FollowUp, follow_up, refined
from federation.models.time_cuts import Resolution
from federation.protocol.participants import Profiles
from federation.protocol.sites import Sites
from federation.report.wording import listed
from federation.stats.log_rank import chi_square

FINE = Resolution(patients=16, least=10, most_intervals=60)
"""For a round that fits no model, and so has the models' share of what may be released to spare."""
LARGE = 5000
"""From so many patients on, finer intervals would change no curve visibly."""


@dataclass(frozen=True)
class Groups:
    names: tuple[str, ...]
    sizes: np.ndarray
    """The patients in each group, and last those whose group is unknown."""
    counted: Grouping | None = None
    tested: Grouping | None = None
    """The same, except that patients who count in a group only to hide them are left out."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fitted:
    results: CurveResults
    estimators: dict[str | None, dict[str, CurveEstimator]]
    """By subgroup and group."""


def fit(sites: Sites, settings: CurvesSettings) -> Fitted:
    study = sites.study
    groups = _find_groups(sites, settings.by)
    alone = study.analyses.keys() <= {"describe", "curves"}
    resolution = FINE if alone and sites.size.patients < LARGE else SHARED
    overall = sites.once(follow_up)
    overall = refined(sites, overall, FINE) if resolution is FINE else overall
    comparisons, estimators = [], {}
    for subgroup in (None, *study.subgroups):
        # Subgroups share one allowance, since each patient may be in all of them.
        own = replace(resolution, patients=resolution.patients * (len(study.subgroups) if subgroup else 1))
        found = _life_tables(sites, overall, groups, subgroup, own)
        comparison, estimators[subgroup] = _compare(sites, settings, groups, subgroup, found)
        comparisons.append(comparison)
    columns = []
    if groups.counted and len(groups.names) > 1:
        columns = characteristics.group_columns(sites, groups.counted, groups.names, groups.sizes)
    results = CurveResults(
        by=settings.by,
        incidence=sites.competing,
        comparisons=comparisons,
        characteristics=columns,
        blurred=overall.blurred,
    )
    return Fitted(results, estimators)


def run(sites: Sites, profiles: Profiles, settings: CurvesSettings) -> Findings:
    return Findings(fit(sites, settings).results)


def _find_groups(sites: Sites, by: str | None) -> Groups:
    """The groups are the cells of the table of characteristics, so that the two hide the same patients."""
    if by is None:
        return Groups((characteristics.ALL,), np.array([sites.size.patients, 0]))
    if not (holding := [name for name, features in sites.features.items() if by in features]):
        raise InputError(f"No site records `{by}`, so curves cannot be compared by it; choose another `by`.")
    found = sites.once(characteristics.exact_features).get(by)
    found = found or characteristics.tabulate(sites, [Tabulation(feature=by)]).get(by)
    if found is None:
        return Groups((), np.zeros(1, dtype=int), notes=(f"Too few patients share any level of {by}.",))
    levels, counts, hidden = levels_of(sites.study.features[by]), found.counts[0], list(found.asked.hidden)
    kept = [cell for cell in range(len(levels)) if counts[cell] and cell not in hidden]
    tested = np.full(len(counts), len(kept))
    tested[kept] = range(len(kept))
    counted = tested.copy()
    counted[hidden] = tested[found.asked.into]
    sizes = np.bincount(counted, counts, len(kept) + 1).astype(np.int64)

    notes = []
    if lacking := [name for name in sites.features if name not in holding]:
        notes.append(f"{by} is not recorded at {listed(lacking)}.")
    if sizes[-1]:
        notes.append(f"{sizes[-1]:,} patients without a value of {by}, or with a rare one, are in no group.")
    if hidden and found.asked.into in kept:
        whose = listed(levels[cell] if cell < len(levels) else "unknown" for cell in hidden)
        notes.append(
            f"The few patients whose {by} is {whose} count as {levels[found.asked.into]}, except in the "
            "test: leaving them out would show their outcomes by subtraction."
        )
    if not kept:
        return Groups((), sizes, notes=tuple(notes))
    as_counted, as_tested = (
        Grouping(feature=by, group_of=tuple(each.tolist()), unknown=len(kept)) for each in (counted, tested)
    )
    return Groups(tuple(levels[cell] for cell in kept), sizes, as_counted, as_tested, tuple(notes))


def _life_tables(
    sites: Sites, overall: FollowUp, groups: Groups, subgroup: str | None, resolution: Resolution
) -> GroupTables:
    if not (groups.names and overall.table.exact):
        return GroupTables({}, frozenset())
    counter = GroupCounter(sites, overall, Population(by=groups.counted, subgroup=subgroup), resolution)
    return (
        counter.all_patients(groups.sizes)
        if subgroup is None
        else counter.in_subgroup(range(len(groups.names)))
    )


def _compare(
    sites: Sites, settings: CurvesSettings, groups: Groups, subgroup: str | None, found: GroupTables
) -> tuple[Comparison, dict[str, CurveEstimator]]:
    study, notes = sites.study, list(groups.notes if subgroup is None else ())
    estimators = {
        name: CurveEstimator(table, sites.competing)
        for number, name in enumerate(groups.names)
        if (table := found.tables.get(number)) and table.exact and table.end
    }
    if without := [name for name in groups.names if name not in estimators]:
        notes.append(
            f"There is no curve{f' for {listed(without)}' if estimators else ''}, since it would describe "
            "too few patients or events, by itself or once subtracted from another."
        )
    end = min((each.table.end for each in estimators.values()), default=0.0)
    reached = [time for time in study.horizons if time <= end] or round_times(end, study.time_unit) or [end]
    limit = settings.restricted_to or (end // 5 * 5 if study.time_scale == "age" else reached[-1])
    described = [
        Group(
            patients=round(estimator.table.entered.sum()),
            events=round(estimator.table.events.sum()) if groups.names.index(name) in found.counted else None,
            curve=estimator.sampled(name, study.horizons),
            median=estimator.median(),
            restricted_mean=estimator.restricted_mean(limit),
        )
        for name, estimator in estimators.items()
    ]
    test = _log_rank(sites, groups, subgroup, notes) if len(groups.names) > 1 else None
    return Comparison(
        subgroup=subgroup, groups=described, test=test, restricted_to=limit, notes=notes
    ), estimators


def _log_rank(sites: Sites, groups: Groups, subgroup: str | None, notes: list[str]) -> LogRank | None:
    """Adds to `notes` why there is none, or which groups it leaves out."""
    tested = np.arange(len(groups.names))
    while len(tested) > 1:
        total = sites.total(
            log_rank, Compared(by=groups.tested, subgroup=subgroup, tested=tuple(tested.tolist()))
        )
        if total.arrays:
            statistic, df, p = chi_square(total["excess"], total["covariance"] * total.variance_factor)
            if not df:
                notes.append("There is no log-rank test, since no site had two groups at risk at an event.")
                return None
            if left_out := [name for number, name in enumerate(groups.names) if number not in tested]:
                notes.append(f"The log-rank test leaves out {listed(left_out)}, with too few patients.")
            return LogRank(statistic=statistic, df=df, p=p)
        if not (small := total.small["excess"]).any():
            break
        tested = tested[~small]
    needed = sites.members.events_per_term * max(len(tested) - 1, 1)
    notes.append(f"The sites withheld the log-rank test, which needs {needed} events and no small group.")
    return None


ANALYSIS = Analysis(
    name="curves",
    settings=CurvesSettings,
    steps=(count_groups, log_rank, *characteristics.STEPS, *life_table.STEPS),
    run=run,
    problems=problems,
    section=section,
)
