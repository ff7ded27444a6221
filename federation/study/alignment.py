"""From a site's file to its cohort, in the study's features, units and codes."""

import numpy as np
import pandas as pd

from federation.study import cells
from federation.study.cohort import Cohort
from federation.study.columns import Column, fold
from federation.study.dictionary import Study
from federation.study.files import SiteFile
from federation.study.inputs import Inputs
from federation.study.mapping import Criterion, Source
from federation.study.outcomes import read_outcome
from federation.study.problems import Problems, suggestion
from federation.study.scales import unknown_confirmations
from federation.study.units import DAYS

NO_SITE = "no site recorded"
NOT_ELIGIBLE = "outside the site's inclusion criteria"


def read_cohort(site_file: SiteFile, study: Study) -> tuple[Cohort, Inputs]:
    """Raises an InputError with every problem of the site's file and data at once."""
    problems = Problems(f"Site {site_file.name}")
    _check_against_study(site_file, study, problems)
    sources = _usable_sources(site_file, study, problems)
    features = {name: study.features[name] for name in sorted(sources)}
    inputs = Inputs(site=site_file.name, features=features, sources=sources, reading=site_file.reading)
    with problems.gather():
        cohort = _align(site_file, study, inputs)
    problems.stop_if_any()
    return cohort, inputs.only(cohort.features)


def _check_against_study(site_file: SiteFile, study: Study, problems: Problems) -> None:
    if site_file.name not in study.sites:
        problems.add(f"it is not among the study's `sites`.{suggestion(site_file.name, study.sites)}")
    for endpoint in site_file.outcome:
        if study.outcome == "survival" and not endpoint.has_time:
            problems.add("the study's outcome is survival, so `outcome` needs `time`, or `start` and `end`.")
        if study.outcome == "binary" and endpoint.has_time:
            problems.add("the study's outcome is binary, so `outcome` takes no follow-up; remove it.")
        if endpoint.time_unit and endpoint.time_unit not in DAYS:
            problems.add(f"`outcome.time_unit` must be one of {', '.join(DAYS)}.")
    for message in unknown_confirmations(site_file.confirmed, [*study.features, *study.leave_out]):
        problems.add(message)


def _usable_sources(site_file: SiteFile, study: Study, problems: Problems) -> dict[str, Source]:
    reserved = {
        name for endpoint in site_file.outcome for name in (endpoint.event, endpoint.time, endpoint.end)
    }
    sources = {}
    for name, source in site_file.columns.items():
        if name in study.leave_out:
            continue
        if name not in study.features:
            hint = suggestion(name, study.features) or " Declare it there, or remove it here."
            problems.add(f"`columns.{name}` is not a feature of the study.{hint}")
        elif source.column in reserved or source.column == site_file.id:
            problems.add(f"`columns.{name}` reads the outcome or the patient's id; remove it.")
        elif conflicts := source.conflicts(study.features[name]):
            for conflict in conflicts:
                problems.add(f"`columns.{name}`: {conflict}")
        else:
            sources[name] = source
    return sources


def _align(site_file: SiteFile, study: Study, inputs: Inputs) -> Cohort:
    share = site_file.site_rows
    whole_file = inputs.table(
        inputs.read(
            site_file.data,
            also=[name for endpoint in site_file.outcome for name in endpoint.columns] + list(site_file.keep),
            also_labels=[
                *filter(None, (share.column if share else None, site_file.id)),
                *(name for name, criterion in site_file.keep.items() if criterion.values),
            ],
        )
    )
    table, problems, excluded = whole_file, whole_file.problems, {}
    if share and (column := table.column(share.column)):
        own = column.is_in(share.value)
        excluded[NO_SITE] = (
            column.is_in([*cells.MISSING, *table.missing_codes]) & ~own
        ).sum() * share.count_unassigned
        table = table.rows(own)
    eligible = np.ones(len(table), dtype=bool)
    for name, criterion in site_file.keep.items():
        if column := table.column(name):
            eligible &= _meets(column, criterion, site_file)
    excluded[NOT_ELIGIBLE] = (~eligible).sum()
    table = table.rows(eligible)

    if site_file.id and (column := table.column(site_file.id)):
        _refuse_repeats(column)
    outcome = read_outcome(table, site_file.outcome, study.time_unit, whole_file)
    kept = np.ones(len(table), dtype=bool)
    for reason, rows in (outcome.excluded if outcome else {}).items():
        excluded[reason] = rows.sum()
        kept &= ~rows
    X = inputs.code(table.rows(kept))
    if not kept.any():
        problems.add(
            "no patient is left; check that it has rows with an outcome, and `site_rows` and `keep`."
        )
    if outcome is None or problems.messages:
        raise problems.error()
    return Cohort.build(
        inputs.features,
        dict(zip(inputs.features, X.T, strict=True)),
        outcome.event[kept],
        outcome.time[kept],
        {reason: int(count) for reason, count in excluded.items() if count},
        competing=any(endpoint.competing_codes for endpoint in site_file.outcome),
    )


def _meets(column: Column, criterion: Criterion, site_file: SiteFile) -> np.ndarray:
    """A row whose value is missing does not."""
    if criterion.values:
        return column.is_in(criterion.values)
    own = [source for source in site_file.columns.values() if fold(source.column) == fold(column.name)]
    missing = {cells.key(code): np.nan for source in own for code in source.missing}
    values = column.numbers(column.table.missing_codes | missing)
    low = -np.inf if criterion.min is None else criterion.min
    high = np.inf if criterion.max is None else criterion.max
    return (low <= values) & (values <= high)


def _refuse_repeats(column: Column) -> None:
    ids = pd.Series(column.values)
    if not column.is_numeric:
        ids = ids.astype(str).str.strip().str.lower()
        ids = ids.mask(ids.isin(cells.MISSING))
    repeated = (ids.duplicated(keep=False) & ids.notna()).to_numpy()
    column.refuse(repeated, "has a duplicate patient id in {}", "keep one row for each patient")
