"""The attack on what sites say for themselves, which is no sum of contributions.

The attacker replays the round's requests to many shadow sites, each a sample of the people in question, and
sees how every number in the statements moves with each person.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.membership.transcript import Exchange
from federation.protocol.messages import Message
from federation.protocol.releases import Statement
from federation.protocol.site import Site

MAX_SHADOWS = 3000
MAX_NUMBERS = 2000
"""A longer array is known by how often each value occurs in it, like the features of many trees' splits."""
RIDGE = 1.0


def numbers(value: Any, path: str = "") -> Iterator[tuple[str, float]]:
    if isinstance(value, Message | dict):
        for key, item in dict(value).items():
            yield from numbers(item, f"{path}.{key}")
    elif isinstance(value, tuple | list):
        for place, item in enumerate(value):
            yield from numbers(item, f"{path}.{place}")
    elif isinstance(value, np.ndarray):
        if value.size <= MAX_NUMBERS:
            yield from ((f"{path}.{place}", item) for place, item in enumerate(value.ravel().tolist()))
        if value.dtype.kind in "iu":
            yield from ((f"{path}={item}", count) for item, count in Counter(value.ravel().tolist()).items())
    elif isinstance(value, int | float):
        yield path, float(value)


def said_by(site: str, exchanges: Sequence[Exchange]) -> dict[str, float]:
    said = {
        each.step.name: each.seen[site] for each in exchanges if not each.step.summed and site in each.sites
    }
    return dict(numbers(said))


class Shadows:
    """Learns from shadow sites, for at most `seconds`, how these exchanges' statements show a person."""

    def __init__(
        self, exchanges: Sequence[Exchange], draw: Callable[[], tuple[Site, np.ndarray]], seconds: float
    ) -> None:
        last = max(place for place, each in enumerate(exchanges) if not each.step.summed)
        exchanges = exchanges[: last + 1]
        statements, inside, started = [], [], time.process_time()
        while len(inside) < MAX_SHADOWS and time.process_time() - started < seconds:
            site, members = draw()
            try:
                releases = {
                    each.step.name: each.step.run(site, each.request)
                    for each in exchanges
                    if site.name in each.sites
                }
            except Exception:  # A request for the real site may not suit this one.
                continue
            said = {name: each.message for name, each in releases.items() if isinstance(each, Statement)}
            statements.append(dict(numbers(said)))
            inside.append(members)
        self.count = len(inside)
        common = Counter(name for each in statements for name in each)
        self._names = [name for name, count in common.most_common(MAX_NUMBERS) if count > self.count / 2]
        table = self._table(statements)
        self._centre, self._spread = np.nanmean(table, axis=0), np.nanstd(table, axis=0) + 1e-12
        table = self._standardised(table)
        membership = np.array(inside) - np.mean(inside, axis=0)
        gram = table.T @ table + RIDGE * self.count * np.eye(len(self._names))
        self._weights = np.linalg.solve(gram, table.T @ membership)

    def score(self, said: dict[str, float]) -> np.ndarray:
        """For each person in question."""
        return np.asarray(self._standardised(self._table([said]))[0] @ self._weights)

    def _table(self, statements: Sequence[dict[str, float]]) -> np.ndarray:
        return np.array([[each.get(name, np.nan) for name in self._names] for each in statements])

    def _standardised(self, table: np.ndarray) -> np.ndarray:
        return np.clip(np.nan_to_num((table - self._centre) / self._spread), -3, 3)
