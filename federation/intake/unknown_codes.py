"""Values that probably stand for "unknown". They are asked about, and never dropped or used silently."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from federation.intake import cells
from federation.intake.columns import Column

_LONG = [10.0**digits - less for digits in range(2, 9) for less in (1, 2)]
_LONG += [88, 777, 888, 7777, 8888, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_CODES = np.sort([*_LONG, 9, 9.9, 9.99, *(-code for code in (*_LONG, *range(1, 10), 9.9, 77))])
_BESIDE_CODES = np.array([7, 8, 77, *range(95, 98), *range(988, 998), *range(9990, 9998)])
"""Registries number their other reasons for a gap next to a code, as SEER does with 990 to 999."""

MAX_TESTED = 20_000
PANEL = 1000
"""Among this many columns, chance alone sets a 9 or a 99 apart in some."""

_UNKNOWN = re.compile(
    r"(.* )?(unk|unkn|unknown|unspecified|undef|undefined|undetermined|unavailable|unstaged|unrecorded"
    r"|untested|refused|declined|unbekannt|inconnue?|desconocido|onbekend|missing)( .*)?"
    r"|n ?[kdr]|k ?a|u|dk|tbd|blanks?( s)?"
    r"|(not|non) (known|done|reported|recorded|assessed|tested|stated|specified|applicable|evaluated"
    r"|documented|performed|determined|collected|available)( .*)?|no (data|answer|information)"
    r"|(do not|don t|dont) know|cannot be \w+|prefer not .*|[cp]?[tnmg]x|stage x|9{2,}"
)


def says_unknown(level: object) -> bool:
    return _UNKNOWN.fullmatch(" ".join(re.findall(r"\w+", cells.key(level)))) is not None


def are_codes(values: np.ndarray) -> np.ndarray:
    """Small fractions, which most measurements are, need no looking up."""
    found = (np.abs(values) >= 9) | (np.floor(values) == values)
    found[found] = np.isin(values[found], _CODES)
    return found


def sample_rows(values: np.ndarray) -> np.ndarray:
    """Enough rows to show a heap, and the extremes of each column."""
    if len(values) <= MAX_TESTED:
        return values
    extremes = [extreme.reduce(values, keepdims=True) for extreme in (np.fmin, np.fmax)]
    return np.concatenate([values[:: 1 + len(values) // MAX_TESTED], *extremes])


def suspect_numbers(values: np.ndarray, in_panel: bool = False) -> list[float]:
    """Numbers like 99 or -9 that lie apart from the others, or are far commoner than their neighbours."""
    values = sample_rows(values)
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_code = are_codes(distinct)
    if not is_code.any():
        return []
    found = {*_apart(distinct, counts, is_code), *-_apart(-distinct[::-1], counts[::-1], is_code[::-1])}
    ordinary = distinct[~is_code & ~np.isin(distinct, _BESIDE_CODES)]
    for at in np.flatnonzero(is_code) if len(ordinary) else ():
        code = distinct[at]
        near = ~is_code & (np.abs(distinct - code) <= max(3, 0.15 * abs(code)))
        is_heaped = counts[at] > 3 * counts[near].max(initial=1) + 2
        if code < 0:
            is_suspect = ordinary[0] >= 0 and (
                code <= -9 or (ordinary[-1] > 5 and (is_heaped or ordinary[0] > 1))
            )
        else:
            is_suspect = is_heaped and (code > ordinary[-1] or (code > 90 and len(ordinary) >= 10))
        if is_suspect:
            found.add(code)
    if found and max(found) > ordinary.max(initial=0):
        found |= set(
            distinct[np.isin(distinct, _BESIDE_CODES) & (distinct > 1.05 * ordinary.max(initial=0) + 1)]
        )
    return sorted(float(code) for code in found if not in_panel or code < 0 or code > 99)


def _apart(distinct: np.ndarray, counts: np.ndarray, is_code: np.ndarray) -> np.ndarray:
    """The codes at the top that lie farther from the other values than those do from each other."""
    may_be_code = is_code | np.isin(np.abs(distinct), _BESIDE_CODES)
    first = np.flatnonzero(~may_be_code).max(initial=0) + 1
    for at in range(first, len(distinct)):
        spread, size = distinct[at - 1] - distinct[0], distinct[at:].max()
        # One small code may be chance, unless the other values are a scale of two or three.
        is_telling = size > 99 or counts[at:].sum() > 1 or spread <= 2
        is_apart = distinct[at] - distinct[at - 1] > spread and counts[:at].sum() >= 4
        if is_apart and is_telling and size >= 9 and is_code[at:].any():
            return distinct[at:]
    return distinct[:0]


def suspects_in(column: Column, values: np.ndarray, real: Iterable[str] = ()) -> list[str]:
    """The suspect numbers among a column's `values`, and those labelled as unknown, unless `real`."""
    found = set(suspect_numbers(values, len(column.table.headers) > PANEL))
    for cell in column.labelled:
        if says_unknown(cell.label) and (read := cells.number(cell)) and read.value in values:
            found.add(read.value)
    return [code for code in map(cells.spelling, sorted(found)) if code not in set(map(cells.key, real))]


def answer_missing(column: Column, codes: Collection[str], in_outcome: bool) -> str:
    listing = f"[{', '.join(codes)}]"
    line = (
        f"`missing: {{{column.name}: {listing}}}` under `outcome`" if in_outcome else f"`missing: {listing}`"
    )
    return f"If it means unknown, give {line} ({column.option('--missing', codes)})"


def question(column: Column, codes: Collection[str], in_outcome: bool = False) -> str:
    return (
        f"{answer_missing(column, codes, in_outcome)}; if the value is real, `real: [{', '.join(codes)}]` "
        f"({column.option('--real', codes)})"
    )


def refuse_suspects(column: Column, codes: Collection[str], in_outcome: bool = False) -> None:
    if codes:
        column.refuse(
            column.is_in(codes),
            "has a number that looks like a code for unknown in {}",
            "in the site file, list it under `missing` or, if it is a measurement, under `real`",
            question(column, codes, in_outcome),
        )
