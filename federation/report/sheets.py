"""CSV files in which users' text stays text."""

import csv
import io
import re
from functools import cache

from federation.report.blocks import Sheet

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
"""What makes a spreadsheet evaluate a cell, with the full-width forms that some locales accept."""


def as_text(cell: str) -> str:
    """With an apostrophe in front, if a spreadsheet would evaluate it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def as_written(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def write_csv(sheet: Sheet) -> bytes:
    """UTF-8 with a byte-order mark, without which Excel misreads accented names."""
    output = io.StringIO()
    # A long table repeats a few thousand names.
    safe = cache(as_text)
    csv.writer(output).writerows(
        [safe(cell) if isinstance(cell, str) else cell for cell in row]
        for rows in ([sheet.header], sheet.rows)
        for row in rows
    )
    return output.getvalue().encode("utf-8-sig", errors="replace")
