"""Tables and progress in the terminal."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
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


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show what is logged to "fedsurv.progress" on standard error: live in a terminal, else line by line."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    started, shown = time.monotonic(), set()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as live:
        line = live.add_task("")

        class Display(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                text = record.getMessage()
                if record.levelno >= logging.WARNING:
                    console.print(text)
                elif console.is_terminal:
                    live.update(line, description=text)
                elif text not in shown:
                    shown.add(text)
                    console.print(f"{time.monotonic() - started:5.1f} s  {text}")

        logger, display = logging.getLogger("fedsurv.progress"), Display()
        logger.setLevel(logging.INFO)
        logger.addHandler(display)
        try:
            yield
        finally:
            logger.removeHandler(display)
