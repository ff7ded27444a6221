"""Files with several rows for a patient: visits, treatments, endpoints or a form's events."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from federation.intake import cells
from federation.intake.cohort import Cohort, hash_rows
from federation.intake.columns import Column, Table
from federation.intake.dates import holds_dates
from federation.intake.levels import count_levels
from federation.intake.screening import Leaks, are_drawn
from federation.study.names import names_a_number, names_patient, words
from federation.study.problems import listed

MAX_SEARCHED = 20_000, 200
"""The rows and columns in which an identifier is looked for by its values."""

_ENDPOINT = re.compile(r"param|endpoint|e(vent)?_?type|outcome", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class PatientRows:
    table: Table
    patients: np.ndarray
    """A number for each row's patient. A row without an identifier is a patient of its own."""

    @classmethod
    def of(cls, table: Table, ids: Column | None) -> Self:
        return cls(table, np.arange(len(table)) if ids is None else _number(ids))

    @cached_property
    def repeated(self) -> np.ndarray:
        return np.bincount(self.patients)[self.patients] > 1

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.patients)))

    def where(self, chosen: np.ndarray, blank: np.ndarray) -> Self:
        """The `chosen` rows, and those of their patients' other rows that leave the question `blank`."""
        kept = chosen | (blank & np.isin(self.patients, self.patients[chosen]))
        return type(self)(self.table.rows(kept), self.patients[kept])

    def within(self, sites: Column) -> Self:
        """Each site may number its patients from one."""
        codes = sites.codes()
        codes = np.where(codes < 0, codes[self._first_recorded(codes)], codes) + 1
        return type(self)(self.table, pd.factorize(self.patients * (codes.max() + 1) + codes)[0])

    def conflicts(self, column: Column) -> np.ndarray:
        """The rows of the patients who have more than one value in this column."""
        codes = column.codes()
        differs = (codes >= 0) & (codes != codes[self._first_recorded(codes)])
        return np.isin(self.patients, self.patients[differs])

    def merged(self, columns: Iterable[Column]) -> Table:
        """A row for each patient, with the first value that any of their rows has in each of `columns`."""
        first = np.unique(self.patients, return_index=True)[1]
        first.sort()
        frame = self.table.frame.iloc[first]
        for column in columns:
            (position, *_) = self.table.matches(column.name)
            rows = self._first_recorded(column.codes())[first]
            frame.isetitem(position, self.table.frame.iloc[rows, position].array)
        return Table(frame, self.table.reading, self.table.problems, self.table.missing_in)

    def _first_recorded(self, codes: np.ndarray) -> np.ndarray:
        """For each row, its patient's first row with a value or, failing that, the first of all."""
        order = np.argsort(codes < 0, kind="stable")
        _, first, places = np.unique(self.patients[order], return_index=True, return_inverse=True)
        rows = np.empty_like(order)
        rows[order] = order[first][places]
        return rows

    def refuse_outcomes(self, ids: Column, wrong: np.ndarray, outcome: Collection[str]) -> None:
        """Name the cause of several outcomes for one patient."""
        remedy, answer = "export one row for each patient, with baseline values and the final outcome", ""
        if kind := self._kind_of_row([ids.name, *outcome]):
            remedy = f"the file has a row for each `{kind.name}`: {remedy}"
            # Choosing among numbered visits or intervals would cut follow-up short by its outcome.
            if _ENDPOINT.search(kind.name) or not kind.is_numeric:
                levels = list(count_levels(kind))
                remedy += " or, if those are endpoints, choose one under `keep`"
                answer = (
                    f"`{kind.name}` holds {listed(levels, 12)}; to choose an endpoint, give `keep: "
                    f"{{{kind.name}: [{levels[0]}]}}` ({kind.option('--keep', levels[:1])})"
                )
        ids.refuse(
            wrong,
            "has a duplicate patient id, with different outcomes, in {}",
            f"{remedy}. If it names no patient, give `id` another column or `false` (`--id COLUMN` or "
            "`--id none`)",
            answer,
        )

    def _kind_of_row(self, taken: Collection[str]) -> Column | None:
        """A column of a few values that tells each patient's rows apart."""
        found = []
        for column in self.table.columns[: MAX_SEARCHED[1]]:
            if column.name not in taken and len(column.distinct[1]) <= min(50, len(self.table) / 2 + 16):
                codes = column.codes()
                is_common = (codes >= 0).all() and np.bincount(codes).max() >= 0.9 * self.count
                if is_common and not pd.Index(self.patients * (codes.max() + 1) + codes).has_duplicates:
                    found.append(column)
        return min(found, key=lambda each: (not _ENDPOINT.search(each.name), each.is_numeric), default=None)


def shared_too_often(cohort: Cohort) -> str | None:
    """Without an identifier, a patient's rows show only as sharing a time and the value of this feature."""
    rows = slice(MAX_SEARCHED[0])
    time, event = np.round(cohort.time[rows] - cohort.entry[rows], 6), cohort.event[rows]

    def repeats(values: np.ndarray) -> int:
        return len(time) - len(pd.unique(hash_rows([time, event, values])))

    if repeats(time) < (least := max(5, 0.05 * len(time))):
        return None
    for name in list(cohort.features)[: MAX_SEARCHED[1]]:
        values = cohort.column(name)[rows]
        is_telling = len(pd.unique(values)) >= 10 and (found := repeats(values)) >= least
        is_shared = is_telling and found > 4 * (repeats(np.random.default_rng(0).permutation(values)) + 1)
        if is_shared and not Leaks(event, time, np.ones(len(time), dtype=bool)).find(values, True):
            return name
    return None


def _number(ids: Column) -> np.ndarray:
    keys = pd.Series(ids.values)
    if not ids.is_numeric:
        keys = keys.astype(str).str.strip().str.lower()
        if len(keys) > MAX_SEARCHED[0] and _endings_differ(keys.fillna("")):
            return np.arange(len(keys))
        keys = keys.mask(keys.isin(cells.MISSING))
    numbers, found = pd.factorize(keys)
    blank = numbers < 0
    numbers[blank] = len(found) + np.arange(blank.sum())
    return numbers


def _endings_differ(keys: pd.Series) -> bool:
    """Sorting their last eight bytes shows most identifiers to be unique, in a tenth of hashing's time."""
    padded = pc.ascii_lpad(pa.chunked_array(keys), 8).cast(pa.large_binary())
    endings = pc.binary_slice(padded, -8).cast(pa.binary(8)).combine_chunks()
    return bool(np.diff(np.sort(endings.view(pa.uint64()).to_numpy())).all())


def find_id(table: Table, follow_up: Collection[str], taken: Collection[str]) -> str | None:
    """The column that names the patient, to judge by its name or by what is constant among its rows."""
    free = [name for name in table.headers if name not in taken and len(table.matches(name)) == 1]
    named = [name for name in free if names_patient(name)]
    if table.matches("redcap_event_name") or table.matches("redcap_repeat_instrument"):
        named += free[:1]
    counts = {name: PatientRows.of(table, table.column(name)).count for name in named}
    named = [name for name in named if counts[name] > 2 or counts[name] >= len(table) / 5]
    # CDISC's SUBJID is unique only within a centre. Otherwise the finer identifier is a visit's.
    best = min(named, key=lambda name: (name.casefold() != "usubjid", counts[name]), default=None)
    if best and counts[best] < len(table):
        return best
    head = table.rows(np.arange(len(table)) < MAX_SEARCHED[0])
    ages = [] if best else [name for name in free[: MAX_SEARCHED[1]] if "age" in words(name)]
    constants = [column for name in (*follow_up, *ages) if (column := head.column(name))]
    candidates = [
        column
        for name in free[: MAX_SEARCHED[1]]
        if name not in ages and (column := head.column(name)) and _groups_rows(column, constants)
    ]
    if candidates:
        return min(candidates, key=lambda column: len(column.distinct[1])).name
    numbered = [
        name
        for at, name in enumerate(free)
        if re.search(r"\b(id|identifier|barcode)$", " ".join(words(name)))
        or (at < MAX_SEARCHED[1] and _repeats_drawn_numbers(head.at(head.matches(name)[0])))
    ]
    counts = {name: PatientRows.of(table, table.column(name)).count for name in numbered[: MAX_SEARCHED[1]]}
    # With a few rows for each value it names patients who repeat, rather than wards or doctors.
    enough = min(0.9 * len(table), max(20, len(table) / 4))
    return best or max(
        (name for name in counts if counts[name] > enough), key=counts.__getitem__, default=None
    )


def _repeats_drawn_numbers(column: Column) -> bool:
    """So few numbers from so wide a range do not repeat by chance."""
    if not column.is_numeric:
        return False
    values = column.parse({})[0]
    distinct = np.unique(values := values[np.isfinite(values)])
    is_named = names_a_number(column.name)
    is_sparse = len(distinct) < 0.9 * len(values) and np.ptp(distinct) > (5 if is_named else 50) * len(values)
    return is_sparse and are_drawn(distinct, 1000)


def _groups_rows(column: Column, constants: Collection[Column]) -> bool:
    """Whether codes repeat, and the follow-up or the age, which they do not measure, repeats with them."""
    found = [cell for cell in column.distinct[1][:50] if cells.key(cell) not in cells.MISSING]
    is_code = all(re.fullmatch(r"[^\s.]+|\D.+", cells.spelling(cell)) for cell in found)
    if len(found) < 3 or not is_code:
        return False
    rows = PatientRows.of(column.table, column)
    if (column.codes() < 0).mean() > 0.1 or rows.repeated.sum() < 6 or holds_dates(found):
        return False
    for constant in constants:
        shared = pd.DataFrame({"patient": rows.patients, "value": constant.codes()}).query("value >= 0")
        agreed = shared[shared.duplicated()]["value"].nunique()
        # GDC gives a patient's second tumour its own follow-up, so a few may disagree.
        if agreed >= 3 and rows.conflicts(constant).sum() <= 0.05 * rows.repeated.sum():
            numbers = pd.DataFrame({"one": column.parse({})[0], "other": constant.parse({})[0]})
            if not abs(numbers.corr("spearman").iloc[0, 1]) > 0.97:
                return True
    return False
