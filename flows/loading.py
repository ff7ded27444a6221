"""Quicker imports for the processes of a round, which spend more time loading than working."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """What imports create stays for good, so looking for garbage in it, now or at exit, wastes time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
