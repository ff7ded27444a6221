"""Tables and times in the terminal."""

from collections.abc import Mapping, Sequence
from datetime import datetime


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Never wrapped or cut short, so that it reads the same in a terminal and in a file."""
    if not rows:
        return
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def local_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"
