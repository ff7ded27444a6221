"""Describes one data file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from federation.intake import cells
from federation.intake.columns import Column, Table, fold
from federation.intake.counts import Counts
from federation.intake.drafting.description import Description, SiteSketch
from federation.intake.drafting.endpoint import find_endpoint
from federation.intake.drafting.patients import NO_ID, find_patients
from federation.intake.drafting.request import Request
from federation.intake.drafting.sketching import Sketcher
from federation.intake.levels import count_levels
from federation.intake.outcomes import COMPETING, EVENT, Outcome, find_entry, read_outcome
from federation.intake.ranges import round_times
from federation.intake.screening import Leaks
from federation.intake.tables import note_encoding, read_table
from federation.study.limits import MAX_SITES
from federation.study.mapping import Endpoint, Reading
from federation.study.names import safe_name
from federation.study.problems import Problems, counted
from federation.study.units import DAYS

MIN_AT_RISK = 10


def survey(path: Path, request: Request, min_cell: int) -> Description:
    whole_file = _open(path, request)
    endpoint = find_endpoint(whole_file, request)
    if endpoint.time and (time := whole_file.column(endpoint.time)):
        time.refuse_ambiguous(time.parse({})[2])
    patients = find_patients(whole_file, endpoint, request)
    table = patients.table
    site_column = table.column(request.site_column) if request.site_column else None
    unit = endpoint.time_unit or "days"
    outcome, doubts = _read_outcome(table, endpoint, unit)
    values, site_of_row = _sites_in(site_column) if site_column else ([None], np.zeros(len(table), dtype=int))

    asked = [*request.feature_names(lambda name: bool(table.matches(name))), request.treatment or ""]
    wanted = {table.headers[position] for name in asked for position in table.matches(name)}
    leaks = Leaks(outcome.status == EVENT, outcome.duration, outcome.usable)
    sketcher = Sketcher(leaks, site_of_row, min_cell, wanted, request.real_in)
    sketcher.left_out |= patients.left_out
    if not endpoint.entry and (
        entry := find_entry(table, endpoint, outcome, unit, [*endpoint.columns, *wanted])
    ):
        sketcher.left_out[entry] = "looks like delayed entry"
        doubts.append(
            f"`{entry}` looks like delayed entry. If patients came under observation at that time, give "
            f"`--entry {entry}`; if not, add `entry: false` under `outcome` in the site file."
        )
    taken = {*endpoint.columns, *sketcher.left_out, site_column.name if site_column else None}
    for column in table.columns:
        if column.name not in taken:
            sketcher.add(column)
    table.problems.stop_if_any()

    treatment = table.matches(request.treatment or "")
    arms = table.at(treatment[0]).keys() if treatment else np.full(len(table), "all")
    sites = [
        SiteSketch(
            name=safe_name(value or path.name.removesuffix(".gz").rpartition(".")[0] or path.name, "site"),
            value=value,
            follow_up=_follow_up(
                outcome.time[site_of_row == site], arms[site_of_row == site], unit, min_cell, endpoint
            ),
            lacks=tuple(name for name, lacking in sketcher.lacking.items() if lacking[site]),
            counts=_counts(outcome, site_of_row == site),
        )
        for site, value in enumerate(values)
    ]
    notes = [*_outcome_notes(endpoint, outcome, int((site_of_row < 0).sum())), *doubts, *sketcher.notes]
    return Description(
        file=path.name,
        path=path.resolve(),
        reading=table.reading,
        id=next(iter(sketcher.ids), None) if patients.id is None else patients.id,
        merge_rows=patients.merged,
        keep=patients.keep,
        site_column=site_column.name if site_column else None,
        sites=tuple(sites),
        outcome=endpoint,
        has_events=bool((outcome.status == EVENT).any()),
        columns=sketcher.columns,
        missing={name: codes for name in table.headers if (codes := table.missing_in.get(fold(name)))},
        real={name: codes for name in sketcher.columns if (codes := sketcher.real.get(fold(name)))},
        left_out=sketcher.left_out,
        glimpses=sketcher.glimpses,
        notes=(*table.problems.notes, *(f"{path.name}: {note}" for note in notes)),
    )


def _open(path: Path, request: Request) -> Table:
    named = [given.partition("=")[0] for given in request.event]
    named += [*request.time, *request.start, *request.end, *request.entry, *request.age_scale]
    named += [*request.feature_names(lambda name: False)]
    labels = [*filter(None, [request.site_column]), *request.kept, *(set(request.id) - {NO_ID})]
    frame = read_table(path, request.reading, [*named, *labels], labels)
    table = Table(frame, request.reading, Problems(path.name), request.missing_in)
    note_encoding(table)
    if not len(table):
        table.problems.add("it has no rows below its header.")
        raise table.problems.error()
    table.reading = _with_evident_marks(table)
    return table


def _with_evident_marks(table: Table) -> Reading:
    """Record what the whole file shows of its decimal and thousands marks, since one row alone may not."""
    evident: set[str] = set()
    doubtful: set[str] = set()
    for column in table.columns:
        if not column.is_numeric:
            numbers = [cells.number(cell) for cell in column.distinct[1][:200]]
            for read in filter(None, numbers) if numbers.count(None) < len(numbers) / 2 else ():
                (doubtful if read.ambiguous else evident).add(read.mark)
        elif (
            table.decimal not in evident
            and (np.nan_to_num(column.values[:1000], posinf=0, neginf=0) % 1).any()
        ):
            evident.add(table.decimal)
    if len(marks := evident - {""}) != 1 or table.reading.decimal or table.reading.thousands:
        return table.reading
    found = {"decimal": marks - {table.decimal}, "thousands": doubtful - marks}
    return table.reading.model_copy(update={key: mark for key in found for mark in found[key]})


def _read_outcome(table: Table, endpoint: Endpoint, unit: str) -> tuple[Outcome, list[str]]:
    """Bad rows are left to `check`, which can point at the site file's remedy, unless every row is bad."""
    lenient = Table(table.frame, table.reading, Problems(), table.missing_in)
    outcome = read_outcome(lenient, [endpoint], unit, lenient)
    if outcome is None or not outcome.usable.any():
        lenient.problems.add(
            "no row has a usable outcome. For follow-up as two dates, give --start and --end."
        )
        table.problems.messages += [table.problems.where + line for line in lenient.problems.messages]
        table.problems.private += lenient.problems.private
        raise table.problems.error()
    found = lenient.problems
    answers = [line.strip() for line in found.private if "`--" in line]
    return outcome, [*(f"`check` will refuse this: {message}" for message in found.messages), *answers]


def _counts(outcome: Outcome, rows: np.ndarray) -> Counts:
    excluded = {reason: int((rows & these).sum()) for reason, these in outcome.excluded.items()}
    rows = rows & ~np.any(list(outcome.excluded.values()), axis=0)
    excluded["outcome not readable"] = int((rows & ~outcome.usable).sum())
    rows &= outcome.usable
    status, observed = outcome.status[rows], (outcome.time - outcome.entry)[rows]
    counts = Counts.of(status == EVENT, status == COMPETING, observed)
    return replace(counts, excluded={reason: count for reason, count in excluded.items() if count})


def _sites_in(column: Column) -> tuple[list[str | None], np.ndarray]:
    """The values that name a site, and each row's position among them, or -1."""
    spellings = count_levels(column)
    values = {cells.key(value): cells.key(value) if cells.number(value) else value for value in spellings}
    if not 0 < len(values) <= MAX_SITES:
        column.table.problems.add(
            f"column `{column.name}` names {counted(len(values), 'site')}, and a study has from 1 to the "
            f"limit of {MAX_SITES}; check --site-column."
        )
        raise column.table.problems.error()
    positions = column.levels({key: float(position) for position, key in enumerate(values)})
    return list(values.values()), np.where(np.isfinite(positions), positions, -1).astype(int)


def _follow_up(time: np.ndarray, arms: np.ndarray, unit: str, min_cell: int, endpoint: Endpoint) -> float:
    """The last round time at which each arm still has a tenth of its patients at risk, and enough."""
    limits = []
    for arm in set(arms) - cells.MISSING:
        descending = -np.sort(-time[(arms == arm) & np.isfinite(time)])
        at_risk = max(min_cell, len(descending) // 10, min(MIN_AT_RISK, len(descending) // 2))
        if len(descending) >= at_risk:
            limits.append(descending[at_risk - 1])
    if endpoint.age:
        five_years = 5 * DAYS["years"] / DAYS[unit]
        return float(min(limits, default=0) // five_years * five_years)
    return max(round_times(min(limits, default=0), unit), default=0)


def _outcome_notes(endpoint: Endpoint, outcome: Outcome, unassigned: int) -> list[str]:
    notes = []
    if unassigned:
        notes.append(
            f"no site is recorded for {counted(unassigned, 'row')}, which the report counts as excluded."
        )
    if not (outcome.status == EVENT).any():
        notes.append(f"nobody has the event in `{endpoint.event}`. If that is unexpected, check its code.")
    return notes
