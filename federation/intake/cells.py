"""What one cell means. No rule here looks at another row, so neither does a prediction."""

import math
import re
import unicodedata
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

MISSING_SPELLINGS = (
    *("", "NA", "N/A", "n.a.", "NaN", "NaT", "<NA>", "#N/A", "null", r"\N", ".", "-", "--", "?"),
    *("missing", "unknown", "not available", "[Not Available]", "[Not Applicable]", "[Not Evaluated]"),
    *("[Unknown]", "'--", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
MISSING = frozenset({"n.a", *map(str.casefold, MISSING_SPELLINGS)})
"""A declared level or code comes first, so `-` can mean negative and `NA` North America."""

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.ASCII)
_EITHER_MARK = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_GROUPED = re.compile(r"([-+]?[1-9]\d{0,2}([., '])\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d+))?", re.ASCII)
_BOOKKEEPING = re.compile(r"\((\d[\d., ']*)\)|(\d[\d., ']*[.,]\d+)-", re.ASCII)
"""Negative numbers like (1.5) and 1.5-. A whole number before a dash may be a class, as in 0-, 5-, 10-."""
_INVISIBLE = dict.fromkeys(map(ord, "\0\N{ZERO WIDTH SPACE}\N{BYTE ORDER MARK}"))
_WORDS = {"true": 1.0, "false": 0.0, "none": math.nan}


@dataclass(frozen=True, slots=True)
class Number:
    value: float
    mark: str = ""
    """The decimal mark that the cell was read with, if it has one."""
    ambiguous: bool = False
    """The mark could also group thousands, as in 1,234."""


@dataclass(frozen=True, slots=True)
class Labelled:
    """A value of SPSS or Stata, which is spelled as its label and also answers to its code."""

    code: Any
    label: str


def labelled(code: Any, label: str | None) -> Any:
    """A label that is itself a number is the value, as after Stata's `encode`."""
    return code if not label else label if _parse(spelling(label)) else Labelled(code, label)


def is_blank(cell: Any) -> bool:
    return (
        cell is None
        or cell is pd.NA
        or cell is pd.NaT
        or (isinstance(cell, float | np.floating) and cell != cell)
    )


def spelling(cell: Any) -> str:
    """The cell as text without stray spaces. A number is spelled alike whatever type held it."""
    if isinstance(cell, str):
        if cell.isascii() and cell.isalnum():
            return cell
        return " ".join(unicodedata.normalize("NFKC", cell).translate(_INVISIBLE).split())
    if isinstance(cell, Labelled):
        return spelling(cell.label)
    if is_blank(cell):
        return ""
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float | np.floating):
        return repr(float(cell) + 0.0).removesuffix(".0")
    if isinstance(cell, bytes):
        return spelling(cell.decode(errors="replace"))
    return str(cell)


def key(cell: Any) -> str:
    """Equal for cells that differ only in spaces, letter case, a full stop or the spelling of a number."""
    text = spelling(cell).casefold()
    text = text.removesuffix(".") if text[-2:-1].isalpha() else text
    number = None if text in MISSING or text in _WORDS else _parse(text)
    # Past 2**53 a float would merge neighbouring identifiers.
    return text if number is None or not abs(number.value) < 2**53 else spelling(number.value)


def keys(cell: Any) -> tuple[str, ...]:
    """Every name of the cell, the preferred one first."""
    return (key(cell), key(cell.code)) if isinstance(cell, Labelled) else (key(cell),)


def number(cell: Any) -> Number | None:
    """NaN for a missing cell, and None for one that is no number. A duration is in days."""
    if isinstance(cell, Labelled):
        return Number(math.nan) if key(cell) in MISSING else number(cell.code)
    if isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64):
        return Number(float(cell))
    if isinstance(cell, timedelta):
        return Number(cell.total_seconds() / 86400)
    if isinstance(cell, date) and cell is not pd.NaT:
        return None
    text = spelling(cell).casefold()
    if text in MISSING or text in _WORDS:
        return Number(_WORDS.get(text, math.nan))
    return _parse(text)


def _parse(text: str) -> Number | None:
    text = (
        f"-{found[1] or found[2]}"
        if (found := _BOOKKEEPING.fullmatch(text))
        else text.replace("\N{MINUS SIGN}", "-")
    )
    if _PLAIN.fullmatch(pointed := text.replace(",", ".")):
        mark = "," if "," in text else "." if "." in text else ""
        return Number(float(pointed), mark, _EITHER_MARK.fullmatch(text) is not None)
    if grouped := _GROUPED.fullmatch(text):
        whole, separator, mark, fraction = grouped.groups("")
        return Number(float(f"{whole.replace(separator, '')}.{fraction}"), mark)
    return None
