"""The layout of every table: which columns stand together on a page, and how they stand on a telephone."""

import math
from collections.abc import Sequence

from federation.report.blocks import Table
from federation.report.lettering import FONT_SIZE, text_width

PAGE, TELEPHONE, WORDS, GAP = 63, 26, 9.7, 1
"""The widths in report.css, in ems. A column of words wraps at `WORDS`, and so does a heading's word."""
MOST_SIDE_BY_SIDE = 4
"""The columns of figures that a telephone can show under their row's label."""


def column_groups(table: Table) -> list[list[int]]:
    """The table's columns, in groups of about equal size that each fit the page and repeat the first."""
    others = range(1, len(table.header))
    widths = [least_width(table, column) for column in range(len(table.header))]
    for size in sorted({math.ceil(len(others) / count) for count in others}, reverse=True):
        groups = [[0, *others[start : start + size]] for start in range(0, len(others), size)]
        if size == 1 or all(sum(widths[column] for column in group) <= PAGE for group in groups):
            return groups
    return [[0]]


def on_a_telephone(table: Table, columns: Sequence[int]) -> str:
    """The class in report.css: the table as it is, figures under their row's label, or lists."""
    if sum(least_width(table, column) for column in columns) <= TELEPHONE and not _is_prose(
        table, columns[1:]
    ):
        return "plain"
    words = any(column in table.words for column in columns[1:])
    return "stack" if words or len(columns) > 1 + MOST_SIDE_BY_SIDE else "under"


def _is_prose(table: Table, columns: Sequence[int]) -> bool:
    return any(_widest(table, column) > WORDS for column in columns)


def _widest(table: Table, column: int) -> float:
    return max((text_width(row[column]) for row in table.rows[: table.limit]), default=0) / FONT_SIZE


def least_width(table: Table, column: int) -> float:
    """In ems, the least at which a column reads well. Figures never wrap."""
    heading = max((text_width(word, bold=True) for word in table.header[column].split()), default=0)
    cells = min(_widest(table, column), WORDS) if column in table.words else _widest(table, column)
    return GAP + max(cells, min(heading / FONT_SIZE, WORDS))
