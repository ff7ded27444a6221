"""Finds the columns that must not become features: identifiers, and those that give the outcome away."""

import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from federation.study.names import is_named, names_a_number, names_date, names_patient, words

LEAK = "gives the outcome away"
IDENTIFIER = "is an identifier"
DATES = "holds dates"

_OTHER_ID = re.compile(
    r".* (id|identifier|uuid|barcode)|(first |last |full |patient |given |family |sur)?name"
    r"|(doctor|physician|surgeon) name|(pr[eé])?nom|(vor|nach)name|apellidos?|(voor|achter)?naam"
    r"|initials|address|(tele)?phone"
    r"|(.* )?(sample|specimen|biopsy|hospital|registry|accession) ?(id|no|nr|num|number)"
    r"|(site|study|inv|centre|center|visit|encounter)id"
    r"|e ?mail|post(al)? ?code|zip( code)?|dob|unnamed \d+|rownames"
)
_PERSON = re.compile(r"\w@\w[\w-]*\.\w|^(Dr|Prof|Mrs?|Ms)\.? [^\W\d]")
_SPLIT = re.compile(r"(cv )?fold|split|train test")
_OUTCOME = re.compile(
    r"\b(death|dead|died|deceased|alive|vital status|recur|recurrence|relapse|progression|event|censored"
    r"|survival|os (months|days|time|status)|dfs|pfs|rfs|dss|follow ?up|futime|fustat|cnsr|aval|evntdesc"
    r"|last (contact|seen|known))\b|^(time|os|pfi|dfi|cod)( time)?$"
)
_BEFORE = re.compile(r"\b(prior|previous|history|family|score|risk|predicted|baseline)\b")

LONG_CODE = 1e7
"""From here on, whole numbers of one length are codes or dates like 20190327, which may repeat."""
RECENT = (32_874, 51_136), (6e8, 2.2e9), (6e11, 2.2e12)
"""1990 to 2039 in a spreadsheet's days, and in Unix's seconds and milliseconds."""
MAX_TESTED = 50_000
MIN_PER_OUTCOME = 10
"""With fewer patients on either side, a column can separate them by chance."""
MIN_PER_OUTCOME_FOR_A_CUT = 30
"""With fewer, the best cut of a strong but honest measurement can."""


def excluded_by_name(name: str) -> str | None:
    if names_patient(name) or is_named(_OTHER_ID, name):
        return IDENTIFIER
    return "assigns patients to training and test sets" if is_named(_SPLIT, name) else None


def names_an_outcome(name: str) -> bool:
    text = " ".join(words(name))
    return bool(_OUTCOME.search(text)) and not _BEFORE.search(text)


def names_people(levels: Iterable[object]) -> bool:
    return any(_PERSON.search(str(level)) for level in levels)


def holds_numeric_dates(name: str, recorded: np.ndarray) -> bool:
    """Whether numbers are dates like 20190327 or 201903, or count days from a program's first day."""
    if not len(recorded):
        return False
    if names_date(name) and np.median(np.abs(recorded)) > 2100:
        return True
    recorded = recorded[:MAX_TESTED]
    least, most = recorded.min(), recorded.max()
    if len(recorded) >= 20 and least < most and any(low <= least and most <= high for low, high in RECENT):
        return True
    months = np.where(recorded > 1e7, recorded // 100, recorded)
    is_month = (months >= 190001) & (months <= 210012) & (months % 100 >= 1) & (months % 100 <= 12)
    return bool((is_month & (recorded % 1 == 0) & (recorded % 100 <= 31)).mean() > 0.8)


def is_serial(name: str, recorded: np.ndarray) -> bool:
    """Whether numbers count the rows, were handed out in order or are long codes. A few may repeat."""
    if len(recorded) < 10 or (recorded != np.floor(recorded)).any():
        return False
    distinct = np.unique(recorded)
    span = distinct[-1] - distinct[0] + 1
    dense = span == len(distinct) or (len(distinct) >= 50 and span <= 2 * len(distinct))
    long_codes = distinct[0] >= LONG_CODE and distinct[-1] < 10 * distinct[0]
    in_order = distinct[0] >= 1000 and (np.diff(recorded) > 0).all()
    drawn = are_drawn(distinct, 1000 if names_a_number(name) else 1e5)
    return len(distinct) >= 0.98 * len(recorded) and bool(dense or long_codes or in_order or drawn)


def are_drawn(distinct: np.ndarray, least: float) -> bool:
    """Measurements are rounded or crowd around their middle, whereas drawn numbers spread evenly."""
    if len(distinct) < 30 or (distinct % 1).any() or not 0 <= distinct[0] < distinct[-1] < 2**53:
        return False
    low, middle, high = np.quantile(distinct, [0.25, 0.5, 0.75])
    is_even = high - low > 0.4 * np.ptp(distinct) and min(
        middle - distinct[0], distinct[-1] - middle
    ) > 0.35 * np.ptp(distinct)
    return bool(middle >= least and is_even and (distinct % 10).any())


class Leaks:
    """Tests columns against the outcome, on the rows that have one."""

    def __init__(self, event: np.ndarray, time: np.ndarray, usable: np.ndarray) -> None:
        known = np.flatnonzero(usable)
        self.known = known[:: 1 + len(known) // MAX_TESTED]
        self.event, self.time = event[self.known], time[self.known]

    def find(self, values: np.ndarray, is_number: bool) -> str | None:
        """How numbers or level codes, with NaN for missing, give the outcome away, if they do."""
        values = values[self.known]
        recorded = ~np.isnan(values)
        if not recorded.all() and self._tells_event(recorded.astype(int)):
            return f"{LEAK}: whether it is recorded tells who had the event"
        distinct, codes = np.unique(values[recorded], return_inverse=True)
        if len(distinct) == 2 and self._cuts_time(codes, recorded):
            return f"{LEAK}: it tells the early events from the late ones"
        if is_number and len(distinct) > min(20, len(codes) / 10):
            ranks = np.cumsum(np.bincount(codes))[codes]
            if len(distinct) > 20 and self._follows_time(values, ranks, recorded):
                return f"{LEAK}: it follows the follow-up time"
            events = self.event[recorded].sum()
            if min(events, len(ranks) - events) < MIN_PER_OUTCOME_FOR_A_CUT:
                return None
            # Split at the rank that would separate the events if they were all high, or all low.
            codes = (ranks > events).astype(int) + (ranks > len(ranks) - events)
        elif len(distinct) > len(codes) / 10:
            return None
        return f"{LEAK}: it tells who had the event" if self._tells_event(codes, recorded) else None

    def _tells_event(self, codes: np.ndarray, rows: np.ndarray | None = None) -> bool:
        event = self.event if rows is None else self.event[rows]
        rarer = min(event.sum(), (~event).sum())
        if rarer < MIN_PER_OUTCOME:
            return False
        events = np.bincount(codes, event)
        return bool(np.minimum(events, np.bincount(codes) - events).sum() <= 0.05 * rarer)

    def _cuts_time(self, codes: np.ndarray, rows: np.ndarray) -> bool:
        """As a flag for five-year survival does."""
        one, other = (self.time[rows][self.event[rows] & (codes == code)] for code in (0, 1))
        enough = min(len(one), len(other)) >= MIN_PER_OUTCOME
        return enough and bool(one.max() < other.min() or other.max() < one.min())

    def _follows_time(self, values: np.ndarray, ranks: np.ndarray, recorded: np.ndarray) -> bool:
        time_ranks = self._time_ranks[recorded]
        if np.ptp(time_ranks) == 0:
            return False
        equal = (values[recorded] == self.time[recorded]).mean()
        return bool(equal > 0.25 or abs(np.corrcoef(ranks, time_ranks)[0, 1]) > 0.97)

    @cached_property
    def _time_ranks(self) -> np.ndarray:
        return np.searchsorted(np.sort(self.time), self.time)
