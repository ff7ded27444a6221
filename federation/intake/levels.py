"""The levels that a column's cells suggest."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher

import numpy as np

from federation.intake import cells
from federation.intake.columns import Column
from federation.study.limits import MAX_LEVELS

SHORT_SCALE = 12
"""The most whole numbers that could just as well be levels."""


def holds_numbers(values: np.ndarray, text: np.ndarray, ambiguous: np.ndarray) -> bool:
    """A few words among numbers are mistakes, which are refused later. Many on a short scale are levels."""
    if not text.any():
        return True
    numbers = values[~np.isnan(values)]
    if text.sum() >= len(numbers) + ambiguous.sum():
        return False
    is_scale = len(np.unique(numbers)) <= SHORT_SCALE and (numbers == np.floor(numbers)).all()
    return not is_scale or bool(text.sum() < max(5, 0.02 * len(numbers)))


def count_levels(column: Column) -> dict[str, int]:
    """The column's levels with their patients, without the codes that its site declares as missing."""
    return merge_spellings(count_spellings(column, column.missing_codes))


def count_spellings(column: Column, missing: Collection[str] = ()) -> Counter[str]:
    positions, found = column.distinct
    counts: Counter[str] = Counter()
    for cell, count in zip(found, np.bincount(positions % len(found), minlength=len(found)), strict=True):
        if not (missing and any(key in missing for key in cells.keys(cell))):
            counts[cells.spelling(cell)] += int(count)
    return +counts


def merge_spellings(counts: Mapping[str, int]) -> dict[str, int]:
    """Each level in its commonest spelling, in natural order, with its patients. Missing is no level."""
    groups = defaultdict(list)
    for spelled in counts:
        groups[cells.key(spelled)].append(spelled)
    levels: dict[str, int] = {}
    for key, spellings in groups.items():
        if key in cells.MISSING and not (key == "-" and "+" in groups):
            continue
        if _are_genotypes(key, spellings):
            levels |= {spelled: counts[spelled] for spelled in spellings}
        else:
            commonest = min(spellings, key=lambda spelled: (-counts[spelled], spelled))
            levels[commonest] = sum(counts[spelled] for spelled in spellings)
    return {level: levels[level] for level in natural_order(levels)}


def _are_genotypes(key: str, spellings: list[str]) -> bool:
    """AA, Aa and aa differ only in letter case, which is their whole meaning. Stage II is no genotype."""
    return len(key) == 2 and key[0] == key[1] != "i" and key.capitalize() in spellings


def natural_order(levels: Iterable[str]) -> list[str]:
    """2 before 10, whatever the letter case."""

    def parts(level: str) -> tuple[list[tuple[int, str]], str]:
        pieces = re.split(r"([0-9]+)", cells.key(level))
        return [(len(piece) * (place % 2), piece) for place, piece in enumerate(pieces)], level

    return sorted(levels, key=parts)


def too_varied(distinct: int, recorded: int) -> bool:
    """Whether text with this many different values is an identifier or free text, not a category."""
    return distinct > MAX_LEVELS or distinct > max(10, recorded / 2)


def is_mostly_labelled(column: Column) -> bool:
    """Labels on a few of the numbers, such as "90 or older", do not make a category."""
    if not (labelled := set(column.labelled)):
        return False
    recorded = {cell for cell in column.distinct[1] if cells.key(cell) not in cells.MISSING}
    return len(labelled & recorded) > len(recorded) / 2


def differ_by_a_slip(one: str, other: str) -> bool:
    """Positve and Positive do, and so do `non smoker` and `Non-smoker.`, but not Stage II and Stage III."""
    first, second = (
        re.findall(r"[^\W\d_]+|\d+(?:\.\d+)?|[+<>=≤≥]|-(?!\w)|^-", cells.key(level)) for level in (one, other)
    )
    if cells.key(one) == cells.key(other) or not first:
        return False
    if first == second or ("".join(first).isalpha() and "".join(first) == "".join(second)):
        return True
    changed = [pair for pair in zip(first, second, strict=False) if pair[0] != pair[1]]
    if len(first) != len(second) or len(changed) != 1:
        return False
    short, long = sorted(changed[0], key=len)
    is_word = len(long) >= 5 and long.isalpha() and short[0] == long[0] and not re.match("[ivx]{2}", long)
    same = sum(block.size for block in SequenceMatcher(None, short, long).get_matching_blocks())
    return is_word and same >= len(long) - 1
