"""Decides which columns of different files are the same variable."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import combinations

from federation.intake.columns import fold
from federation.intake.drafting.description import Description, Sketch
from federation.study.names import stem

Group = dict[int, str]
"""One variable: by the position of a file, its column there."""

MAX_COMPARED = 150
"""Comparing spellings is quadratic, and gene names resemble each other without being the same."""


def match_columns(files: Sequence[Description]) -> list[Group]:
    """Columns match if their names differ only in case, punctuation, a unit or a filler word."""
    clashes = {
        folded
        for file in files
        for folded, count in Counter(map(fold, [*file.columns, *file.left_out])).items()
        if count > 1
    }
    by_name: dict[str, Group] = defaultdict(dict)
    for position, file in enumerate(files):
        for column in (*file.columns, *file.left_out):
            by_name[f" {column}" if fold(column) in clashes else fold(column)][position] = column
    by_stem = defaultdict(list)
    for group in by_name.values():
        by_stem[stem(name_of(group))].append(group)
    for alike in by_stem.values():
        kinds = {
            _kind(files[at].columns.get(column))
            for group in alike
            for at, column in group.items()
            if column not in files[at].glimpses
        }
        apart = len({at for group in alike for at in group}) == sum(map(len, alike))
        if apart and (len(kinds) == 1 or kinds == {"two codes", "text"}) and None not in kinds:
            for group in alike[1:]:
                alike[0].update(group)
                group.clear()
    return [group for group in by_name.values() if group]


def name_of(group: Group) -> str:
    return group[min(group)]


def _kind(sketch: Sketch | None) -> str | None:
    """Keeps a receptor's level apart from whether it is positive."""
    if sketch is None or sketch.number is None:
        return "text" if sketch else None
    return "two codes" if sketch.holds_only("0", "1") or sketch.holds_only("1", "2") else "number"


def possible_matches(groups: Sequence[Group], file_count: int) -> list[tuple[Group, Group]]:
    """Variables that no file has both of, and whose names are close. Only a person can tell."""
    partial = [(stem(name_of(group)), group) for group in groups if len(group) < file_count]
    if len(partial) > MAX_COMPARED:
        return []
    return [
        (one, other)
        for (first, one), (second, other) in combinations(partial, 2)
        if not one.keys() & other.keys() and _are_close(first, second)
    ]


def _are_close(first: str, second: str) -> bool:
    if [c for c in first if c.isdigit()] != [c for c in second if c.isdigit()]:
        return False
    short, long = sorted((first, second), key=len)
    abbreviates = len(short) >= 3 and any(word.startswith(short) for word in long.split())
    return abbreviates or SequenceMatcher(None, first, second).ratio() >= 0.8
