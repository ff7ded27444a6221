"""Which rows of a file are a site's patients, with one row for each."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from federation.intake.columns import Column, Table
from federation.intake.layout import is_blank
from federation.intake.repeats import MAX_SEARCHED, PatientRows, find_id
from federation.study.files import SiteFile
from federation.study.mapping import Criterion, Endpoint, Source

NO_SITE = "no site recorded"
NOT_ELIGIBLE = "outside the site's inclusion criteria"
STRAY = 0.1
"""Up to this share of rows, repeats and gaps in an identifier are mistakes, and not the file's design."""


def select_patients(
    whole_file: Table, site_file: SiteFile, sources: Iterable[Source]
) -> tuple[Table, dict[str, int]]:
    """The site's patients, and how many were excluded by reason. Problems are noted in the table."""
    share, excluded = site_file.site_rows, {}
    features = [source.column for source in sources]
    name = site_file.id
    if name is None:
        name = patient_column(whole_file, site_file.outcome, [*features, share.column if share else ""])
    rows = PatientRows.of(whole_file, ids := whole_file.column(name) if name else None)
    if share and (column := whole_file.column(share.column)):
        own, blank = column.is_in(share.value), column.codes() < 0
        assigned = rows.where(own | ~blank, blank & site_file.merge_rows)
        unassigned = rows.count - assigned.count if site_file.merge_rows else int((blank & ~own).sum())
        excluded[NO_SITE] = unassigned * share.count_unassigned
        rows = rows.where(own, blank & site_file.merge_rows)
    eligible = keep_rows(rows, site_file.keep)
    excluded[NOT_ELIGIBLE] = rows.count - eligible.count
    if ids is not None:
        _refuse_unnamed(eligible.table, ids.name, site_file.outcome[0].event)
    if ids is None or not eligible.repeated.any():
        return eligible.table, excluded
    allowed = site_file.merge_rows and bool(site_file.id)
    return merge_rows(eligible, ids.name, site_file.outcome, features, allowed), excluded


def _refuse_unnamed(table: Table, name: str, event: str) -> None:
    """Listings and merged cells name a patient in the first of their rows only."""
    ids = table.at(table.matches(name)[0])
    if table.matches(event) and is_blank(pd.Series(ids.values[: MAX_SEARCHED[0]])).sum() > 2:
        unnamed = is_blank(pd.Series(ids.values)) & ~table.at(table.matches(event)[0]).is_missing()
        ids.refuse(
            unnamed & (unnamed.mean() > STRAY),
            "is empty in {} with an outcome, which may repeat a patient",
            "name the patient in every row or, if each row is a patient, give `id: false` (`--id none`)",
        )


def patient_column(table: Table, endpoints: Sequence[Endpoint], others: Iterable[str]) -> str | None:
    """The column that seems to name the patient, apart from the outcome's and `others`."""

    def headers(names: Iterable[str | None]) -> list[str]:
        return [table.headers[found[0]] for name in names if name and len(found := table.matches(name)) == 1]

    follow_up = headers(name for each in endpoints for name in (each.time, each.end, each.last_contact))
    taken = headers([*others, *(name for each in endpoints for name in each.columns)])
    return find_id(table, follow_up, set(taken))


def keep_rows(rows: PatientRows, criteria: Mapping[str, Criterion]) -> PatientRows:
    for name, criterion in criteria.items():
        if column := rows.table.column(name):
            rows = rows.where(_meets(column, criterion), column.is_missing())
    return rows


def _meets(column: Column, criterion: Criterion) -> np.ndarray:
    """A row whose value is missing does not."""
    if criterion.values:
        return column.is_in(criterion.values)
    values = column.numbers(column.missing_codes)
    low = -np.inf if criterion.min is None else criterion.min
    high = np.inf if criterion.max is None else criterion.max
    return (low <= values) & (values <= high)


def merge_rows(
    rows: PatientRows, name: str, endpoints: Sequence[Endpoint], features: Sequence[str], allowed: bool
) -> Table:
    """A row for each patient of the column `name`. Rows that disagree, or are not `allowed`, are refused."""
    table = rows.table
    ids = table.at(table.matches(name)[0])
    outcome = [found for each in endpoints for found in map(table.column, each.columns) if found]
    columns = [column for column in map(table.column, filter(table.matches, features)) if column]
    disputed = np.any([rows.conflicts(column) for column in outcome], axis=0)
    if disputed.any():
        rows.refuse_outcomes(ids, disputed, [column.name for column in outcome])
    elif not allowed:
        ids.refuse(
            rows.repeated,
            "has a duplicate patient id in {}",
            f"if they are one patient's visits or treatments, give `id: {name}` and `merge_rows: true`; "
            "if the column names no patient, `id: false`",
        )
    else:
        for column in columns:
            column.refuse(
                rows.conflicts(column),
                f"differs between rows with a duplicate patient id, `{name}`, in {{}}",
                "correct it, choose the baseline rows under `keep`, or remove it from `columns`",
            )
    return rows.merged([*outcome, *columns])
