"""From a site's file to its cohort, in the study's features, units and codes."""

import numpy as np
import pandas as pd

from federation.intake import cells, unknown_codes
from federation.intake.cohort import Cohort
from federation.intake.columns import Table, fold
from federation.intake.eligibility import eligible_patients, within_window
from federation.intake.inputs import Inputs
from federation.intake.outcomes import COMPETING, EVENT, Outcome, find_entry, read_outcome
from federation.intake.repeats import shared_too_often
from federation.intake.screening import IDENTIFIER
from federation.intake.selection import patient_column, select_patients
from federation.intake.tables import note_encoding
from federation.study.confirmations import unknown_confirmations
from federation.study.dictionary import Study
from federation.study.expressions import Expression
from federation.study.files import SiteFile
from federation.study.mapping import Source
from federation.study.problems import Problems, suggestion
from federation.study.units import DAYS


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
    inputs = _inputs(site_file, study, sources)
    with problems.gather():
        table = _open(site_file, inputs)
        cohort = _align(table, site_file, study, inputs)
        if cohort is not None and site_file.id is None:
            _ask_about_repeats(table, site_file, inputs, cohort)
        _note_unused(table, site_file, inputs)
        problems.include(table.problems)
        if cohort is not None:
            return cohort, inputs.only(cohort.features)
    return None


def _inputs(site_file: SiteFile, study: Study, sources: dict[str, Source]) -> Inputs:
    """A feature is derived at a site that does not map it, and has all that its expression reads."""
    known = study.features | study.auxiliary
    held, derived = set(sources), {}
    for name, text in study.derived.items():
        if name in known and name not in held and Expression(text, known, name).names <= held:
            held.add(name)
            derived[name] = text
    return Inputs.of(
        study,
        site=site_file.name,
        features={name: known[name] for name in sorted(held & study.features.keys())},
        sources=sources,
        reading=site_file.reading,
        derived=derived,
        auxiliary={name: known[name] for name in sorted(held - study.features.keys())},
    )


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
    sources, known = {}, study.features | study.auxiliary
    for name, source in site_file.columns.items():
        if name in study.leave_out and name not in known:
            continue
        if name not in known:
            hint = suggestion(name, study.features) or " Declare it there, or remove it here."
            problems.add(f"`columns.{name}` is not a feature of the study.{hint}")
        elif source.column in reserved or source.column == site_file.id:
            problems.add(f"`columns.{name}` reads the outcome or the patient's id; remove it.")
        elif conflicts := source.conflicts(known[name]):
            for conflict in conflicts:
                problems.add(f"`columns.{name}`: {conflict}")
        else:
            sources[name] = source
    return sources


def _open(site_file: SiteFile, inputs: Inputs) -> Table:
    share = site_file.site_rows
    frame = inputs.read(
        site_file.data,
        also=[name for endpoint in site_file.outcome for name in endpoint.columns] + list(site_file.keep),
        also_labels=[
            *filter(None, (share.column if share else None, site_file.id or None)),
            *(name for name, criterion in site_file.keep.items() if criterion.values),
        ],
    )
    table = inputs.table(frame)
    declared = {name: codes for endpoint in site_file.outcome for name, codes in endpoint.missing.items()}
    declared |= {source.column: source.missing for source in site_file.columns.values() if source.missing}
    table.missing_in = {fold(name): codes for name, codes in declared.items() if codes}
    note_encoding(table)
    return table


def _align(whole_file: Table, site_file: SiteFile, study: Study, inputs: Inputs) -> Cohort | None:
    """Problems are noted in the table. None if they leave no patient with an outcome."""
    table, excluded = select_patients(whole_file, site_file, inputs.sources.values())
    table, ineligible = eligible_patients(table, study, inputs)
    excluded |= ineligible
    outcome = read_outcome(table, site_file.outcome, study.time_unit, whole_file)
    kept = np.ones(len(table), dtype=bool)
    if outcome:
        _ask_about_entry(table, site_file, outcome, study.time_unit)
        outcome = within_window(outcome, study)
        for reason, rows in outcome.excluded.items():
            excluded[reason] = int(rows.sum())
            kept &= ~rows
    X = inputs.code(patients := table.rows(kept))
    _ask_about_codes(patients, inputs, X)
    if not kept.any():
        table.problems.add(
            "no patient is left; check that it has rows with an outcome, and the criteria that choose them."
        )
    if outcome is None:
        return None
    if not (readable := outcome.usable)[kept].all():
        X, kept = X[readable[kept]], kept & readable
    if not kept.any():
        return None
    competes = any(endpoint.competing_codes for endpoint in site_file.outcome)
    return Cohort.build(
        inputs.features,
        dict(zip(inputs.features, X.T, strict=True)),
        outcome.status[kept] == EVENT,
        outcome.time[kept],
        {reason: count for reason, count in excluded.items() if count},
        outcome.status[kept] == COMPETING if competes else None,
        outcome.entry[kept],
    )


def _note_unused(table: Table, site_file: SiteFile, inputs: Inputs) -> None:
    outcomes = (site_file.outcome, *site_file.secondary_outcomes.values())
    names = [name for outcome in outcomes for endpoint in outcome for name in endpoint.columns]
    names += [*site_file.keep, *(source.column for source in inputs.sources.values())]
    names += [site_file.site_rows.column] if site_file.site_rows else []
    reasons = site_file.not_used | {site_file.id or "": IDENTIFIER}
    used = {position for name in names for position in table.matches(name)}
    for position, name in enumerate(table.headers):
        if position not in used:
            table.problems.unused[name] = reasons.get(name, "gives none of the study's features")


def _ask_about_repeats(table: Table, site_file: SiteFile, inputs: Inputs, cohort: Cohort) -> None:
    if (name := shared_too_often(cohort)) and not patient_column(table, site_file.outcome, inputs.columns):
        table.problems.add(
            f"rows share their outcome and `{name}` far more often than by chance, so a patient may have "
            "several. Export the patient's identifier too, and name it as `id`; if each row is a patient, "
            "give `id: false` (`--id none`)."
        )


def _ask_about_entry(table: Table, site_file: SiteFile, outcome: Outcome, unit: str) -> None:
    """Ignoring delayed entry biases every result, and a later export may hold one that `init` never saw."""
    if any(endpoint.entry is not None for endpoint in site_file.outcome):
        return
    taken = [name for endpoint in site_file.outcome for name in endpoint.columns]
    taken += [source.column for source in site_file.columns.values()]
    if name := find_entry(table, site_file.outcome[0], outcome, unit, taken):
        table.problems.add(
            f"column `{name}` looks like delayed entry (left truncation). If patients came under "
            f"observation at that time, add `entry: {name}` under `outcome` (`--entry {name}` in "
            "`fedsurv init`); if it is something else, add `entry: false`."
        )


def _ask_about_codes(table: Table, inputs: Inputs, X: np.ndarray) -> None:
    """A range that is wide enough for one site's values may also admit another's code for unknown."""
    has_code = unknown_codes.are_codes(unknown_codes.sample_rows(X)).sum(axis=0)
    is_labelled = [isinstance(dtype, pd.CategoricalDtype) for dtype in table.frame.dtypes]
    clean = {name for name, found in zip(inputs.features, has_code, strict=True) if not found}
    known = inputs.features | inputs.auxiliary
    for name, source in inputs.sources.items():
        feature = known[name]
        if not (found := table.matches(source.column)) or (feature.is_category and not source.bins):
            continue
        if name not in clean or source.bins or source.is_converted or is_labelled[found[0]]:
            column = table.at(found[0])
            values = column.parse(column.missing_codes | dict.fromkeys(map(cells.key, source.codes), np.nan))[
                0
            ]
            unknown_codes.refuse_suspects(column, unknown_codes.suspects_in(column, values, source.real))
