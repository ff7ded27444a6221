"""Gathers what is wrong with an input, so that one error reports all of it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from federation.errors import InputError

MAX_LINES = 200
EXAMPLES = 5


class Problems:
    """Messages may travel to the coordinator. Row numbers and cells go in `private`, which does not."""

    def __init__(self, where: str = "") -> None:
        self.where = f"{where}: " if where else ""
        self.messages: list[str] = []
        self.private: list[str] = []
        self.notes: list[str] = []
        """Doubts that stop nothing. Like `private`, they stay at the site."""
        self.unused: dict[str, str] = {}
        """A file's columns that were not read, each with the reason."""

    def add(self, message: str, private: str = "") -> None:
        self.messages.append(self.where + message)
        if private:
            self.private.append(f"  {self.where}{private}")

    def note(self, doubt: str) -> None:
        self.notes.append(self.where + doubt)

    def include(self, other: "Problems") -> None:
        self.messages += other.messages
        self.private += other.private
        self.notes += other.notes
        self.unused |= other.unused

    @contextmanager
    def gather(self) -> Iterator[None]:
        """Note an InputError from the block, and go on after it."""
        try:
            yield
        except InputError as error:
            self.messages += str(error).splitlines()
            self.private += error.private.splitlines()

    def error(self) -> InputError:
        return InputError(_join(self.messages), private=_join(self.private))

    def stop_if_any(self) -> None:
        if self.messages:
            raise self.error()


def _join(lines: list[str]) -> str:
    distinct = list(dict.fromkeys(lines))
    more = [f"... and {len(distinct) - MAX_LINES:,} more."] if len(distinct) > MAX_LINES else []
    return "\n".join(distinct[:MAX_LINES] + more)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def without_row_counts(message: str) -> str:
    """A message as it may leave a site: "a negative time in 1 row" is a cell of one patient."""
    return re.sub(r"\bin \d[\d,]* rows?\b", "in some rows", message)


def listed(items: Sequence[object], most: int = EXAMPLES) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, with a space before it, or nothing."""
    spellings = {name.casefold(): name for name in known}
    close = get_close_matches(word.casefold(), spellings, n=1, cutoff=0.7)
    return f" Did you mean `{spellings[close[0]]}`?" if close else ""
