"""From a site's file to its cohort, in the study's features, units and codes."""

import numpy as np
import pandas as pd

from federation.intake import cells
from federation.intake.cohort import Cohort
from federation.intake.columns import Column, Table, fold
from federation.intake.inputs import Inputs
from federation.intake.outcomes import COMPETING, EVENT, find_entry, read_outcome
from federation.study.confirmations import unknown_confirmations
from federation.study.dictionary import Study
from federation.study.files import SiteFile
from federation.study.mapping import Criterion, Source
from federation.study.problems import Problems, suggestion
from federation.study.units import DAYS

NO_SITE = "no site recorded"
NOT_ELIGIBLE = "outside the site's inclusion criteria"


def read_cohort(site_file: SiteFile, study: Study) -> tuple[Cohort, Inputs]:
    """Raises an InputError with every problem of the site's file and data at once."""
    problems = Problems()
    found = inspect_cohort(site_file, study, problems)
    if found is None or problems.messages:
        raise problems.error()
    return found


def inspect_cohort(site_file: SiteFile, study: Study, problems: Problems) -> tuple[Cohort, Inputs] | None:
    """Notes every problem. If there is one, the cohort is only what could be read: good for finding more."""
    own = Problems(f"Site {site_file.name}")
    _check_against_study(site_file, study, own)
    sources = _usable_sources(site_file, study, own)
    problems.include(own)
    features = {name: study.features[name] for name in sorted(sources)}
    inputs = Inputs(site=site_file.name, features=features, sources=sources, reading=site_file.reading)
    with problems.gather():
        table = _open(site_file, inputs)
        cohort = _align(table, site_file, study, inputs)
        problems.include(table.problems)
        if cohort is not None:
            return cohort, inputs.only(cohort.features)
    return None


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
    if not any(endpoint.event_codes or not endpoint.competing_codes for endpoint in site_file.outcome):
        problems.add("`outcome` names only competing events; add `event_codes`.")
    has_age = any(endpoint.age for endpoint in site_file.outcome)
    if has_age and study.time_scale != "age":
        problems.add("`outcome.age` needs `time_scale: age` in the study file; add that, or remove it.")
    if study.time_scale == "age" and not has_age and not any(each.entry for each in site_file.outcome):
        problems.add(
            "the study's time scale is age, so `outcome` needs `age`, the column of ages at time zero, or "
            "else `entry`, with every time counted from birth."
        )
    for message in unknown_confirmations(site_file.confirmed, [*study.features, *study.leave_out]):
        problems.add(message)


def _usable_sources(site_file: SiteFile, study: Study, problems: Problems) -> dict[str, Source]:
    reserved = {
        name for each in site_file.outcome for name in (each.event, each.time, each.end, each.last_contact)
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


def _open(site_file: SiteFile, inputs: Inputs) -> Table:
    share = site_file.site_rows
    return inputs.table(
        inputs.read(
            site_file.data,
            also=[name for endpoint in site_file.outcome for name in endpoint.columns] + list(site_file.keep),
            also_labels=[
                *filter(None, (share.column if share else None, site_file.id)),
                *(name for name, criterion in site_file.keep.items() if criterion.values),
            ],
        )
    )


def _align(whole_file: Table, site_file: SiteFile, study: Study, inputs: Inputs) -> Cohort | None:
    """Problems are noted in the table. None if they leave no patient with an outcome."""
    table, share, excluded = whole_file, site_file.site_rows, {}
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
    _ask_about_entry(table, site_file)
    outcome = read_outcome(table, site_file.outcome, study.time_unit, whole_file)
    kept = np.ones(len(table), dtype=bool)
    for reason, rows in (outcome.excluded if outcome else {}).items():
        excluded[reason] = rows.sum()
        kept &= ~rows
    X = inputs.code(table.rows(kept))
    if not kept.any():
        table.problems.add(
            "no patient is left; check that it has rows with an outcome, and `site_rows` and `keep`."
        )
    if outcome is None:
        return None
    readable = outcome.usable
    if not readable[kept].all():
        X, kept = X[readable[kept]], kept & readable
    if not kept.any():
        return None
    competes = any(endpoint.competing_codes for endpoint in site_file.outcome)
    return Cohort.build(
        inputs.features,
        dict(zip(inputs.features, X.T, strict=True)),
        outcome.status[kept] == EVENT,
        outcome.time[kept],
        {reason: int(count) for reason, count in excluded.items() if count},
        outcome.status[kept] == COMPETING if competes else None,
        outcome.entry[kept],
    )


def _ask_about_entry(table: Table, site_file: SiteFile) -> None:
    """Ignoring delayed entry biases every result, and a later export may hold one that `init` never saw."""
    if any(endpoint.entry is not None for endpoint in site_file.outcome):
        return
    taken = [name for endpoint in site_file.outcome for name in endpoint.columns]
    taken += [source.column for source in site_file.columns.values()]
    for endpoint in site_file.outcome:
        found = table.matches(endpoint.time) if endpoint.time else []
        if found and (name := find_entry(table, table.at(found[0]), taken)):
            table.problems.add(
                f"column `{name}` looks like delayed entry (left truncation). If patients came under "
                f"observation at that time, add `entry: {name}` under `outcome` (`--entry {name}` in "
                "`fedsurv init`); if it is something else, add `entry: false`."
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
    column.refuse(
        repeated,
        "has a duplicate patient id in {}",
        "keep one row for each patient or, if it names no patient, remove `id`",
    )
