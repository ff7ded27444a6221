"""The table of characteristics, as the page and the CSV file show it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from federation.models.characteristics import Column, Entry
from federation.report.blocks import Indented, Sheet, Table
from federation.report.results import Results
from federation.report.wording import NO_FIGURE, fixed, percent
from federation.study.problems import counted

MAX_FEATURES, MAX_LEVELS, MAX_COLUMNS = 50, 10, 21
NOT_COLLECTED, ABOUT, AT_MOST, HIDDEN = "n/c", "≈", "≤", "*"

_MARKS = {
    NOT_COLLECTED: "not collected",
    NO_FIGURE: "the study has too few patients to release this",
    ABOUT: "an estimate, since the exact figure would tell too much of who took part",
    HIDDEN: "hidden in every group, since one of them has too few such patients",
    AT_MOST: "includes the patients of the hidden rows",
}


def characteristics_table(results: Results, columns: Sequence[Column], caption: str) -> Table:
    """The first column is that of all patients."""
    described = [
        name for name in results.study.features if any(column.entries.get(name) for column in columns)
    ]
    largest = sorted(columns, key=lambda column: -column.patients)[:MAX_COLUMNS]
    shown = [column for column in columns if any(column is each for each in largest)]
    rows = [row for name in described[:MAX_FEATURES] for row in _rows(results, name, shown)]
    cells = {cell for row in rows for cell in row[1:]}
    note = "Numbers are mean (SD), or the mean alone, and categories n (% of those recorded)."
    for mark, meaning in _MARKS.items():
        if any(cell.startswith(mark) or f"({mark}" in cell for cell in cells):
            note += f" {mark}: {meaning}."
    if left_out := len(columns[0].entries) - len(described):
        note += f" The study is too small to describe the rest: {counted(left_out, 'feature')}."
    if len(described) > MAX_FEATURES or len(shown) < len(columns):
        note += " The file holds the features and columns that do not fit here."
    header = ["Feature", *(f"{column.name}\nn = {column.patients:,}" for column in shown)]
    sheet = characteristics_sheet(columns)
    return Table("characteristics", caption, header, rows, note, limit=len(rows), sheet=sheet)


def _rows(results: Results, name: str, columns: Sequence[Column]) -> Iterator[list[str]]:
    entries = [entry for column in columns if (entry := column.entries.get(name))]

    def row(label: str, write: Callable[[Column, Entry], str], lead: bool = False) -> list[str]:
        cells = [label]
        for column in columns:
            if entry := column.entries.get(name):
                text = write(column, entry)
                cells.append(ABOUT + text if entry.approximate and text[:1].isdigit() else text)
            else:
                cells.append("" if not lead else NO_FIGURE if name in column.entries else NOT_COLLECTED)
        return cells

    levels = list(dict.fromkeys(level for entry in entries for level in entry.levels))
    if levels == ["0", "1"]:
        yield row(f"{results.label(name)} = 1", partial(_level, "1"), lead=True)
    else:
        first = entries[0]
        size = first.sd or abs(first.mean or 0) / 5 or 1
        digits = max(0, 1 - math.floor(math.log10(size / 2)) - first.approximate)
        yield row(results.label(name), lambda _, entry: "" if levels else _number(entry, digits), lead=True)
        commonest = sorted(levels, key=lambda level: -(first.levels.get(level) or 0))[:MAX_LEVELS]
        for level in filter(commonest.__contains__, levels):
            yield row(Indented(level), partial(_level, level))
        if rarer := len(levels) - len(commonest):
            yield [Indented(f"and {counted(rarer, 'rarer level')}"), *[""] * len(columns)]
    if any(entry.missing != 0 for entry in entries):
        yield row(Indented("missing"), lambda column, entry: _count(column, entry.missing, entry.patients))


def _number(entry: Entry, digits: int) -> str:
    return fixed(entry.mean, digits) + (
        "" if entry.sd is None else f" ({ABOUT * entry.approximate_sd}{fixed(entry.sd, digits)})"
    )


def _level(level: str, column: Column, entry: Entry) -> str:
    if level not in entry.levels:
        return NO_FIGURE
    return AT_MOST * (level == entry.at_most) + _count(column, entry.levels[level], _recorded(entry))


def _recorded(entry: Entry) -> int:
    return entry.patients - (entry.missing or 0)


def _count(column: Column, count: int | None, out_of: int) -> str:
    if count is None:
        return HIDDEN if column.kind == "group" else f"<{column.min_cell}"
    return f"{count:,} ({percent(min(count / max(out_of, 1), 1))})"


def characteristics_sheet(columns: Sequence[Column]) -> Sheet:
    """A row for each feature, and one for each of its levels. A hidden count is empty."""

    def rows() -> Iterator[list[str | float | None]]:
        for column in columns:
            hidden = "hidden" if column.kind == "group" else f"fewer than {column.min_cell}"
            for name, entry in column.entries.items():
                if entry is None:
                    continue
                usual = "approximate" if entry.approximate else None
                notes = [
                    usual,
                    "sd: approximate" * entry.approximate_sd,
                    f"missing: {hidden}" * (entry.missing is None),
                ]
                note = "; ".join(filter(None, notes)) or None
                yield [
                    column.name,
                    name,
                    None,
                    _recorded(entry),
                    None,
                    entry.missing,
                    entry.mean,
                    entry.sd,
                    note,
                ]
                for level, count in entry.levels.items():
                    share = None if count is None else round(100 * count / max(_recorded(entry), 1), 2)
                    note = hidden if count is None else "at most" if level == entry.at_most else usual
                    yield [column.name, name, level, count, share, None, None, None, note]

    header = ["group", "feature", "level", "count", "percent", "missing", "mean", "sd", "note"]
    return Sheet("characteristics", header, rows())
