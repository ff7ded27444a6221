"""Keeps two exact totals from giving away the few patients by whom they differ.

A round's subgroups are all present at once, so what subtracting them would leave is counted, and goes into
the locks. A site that has left cannot be counted, nor can the patients, subgroups or times of an earlier
round. So a sum that follows one for other sites, patients, subgroups or times is blurred, by about as much as
a few more patients would move it.
"""

import json
import math
from itertools import combinations

import numpy as np
from pydantic import BaseModel, TypeAdapter

from federation.protocol.envelopes import Question
from federation.protocol.releases import Cells, ExactSum, Products
from federation.protocol.site import Site

MOVED = 2.0
"""The variance of the number of patients that blurring moves between two neighbouring cells."""
HIDING_CELLS = 2
"""Blurring moves a sum as much as would so many times `min_cell` further contributors."""


def left_by_subtracting(site: Site, among: tuple[str, np.ndarray] | None) -> list[int]:
    """The patients left when any one or two of the round's earlier subgroups are set against this one."""
    if among is None:
        return []
    subgroups: dict[str, np.ndarray] = site.memory.setdefault(
        "subgroups", {"": np.ones(len(site.cohort), "i1")}
    )
    new = subgroups.setdefault(among[0], among[1].astype("i1"))
    earlier = list(subgroups.values())[: list(subgroups).index(among[0])]
    remainders = [new, *(new - other for other in earlier)]
    for first, second in combinations(earlier, 2):
        remainders += [new - first - second, new + first - second, new - first + second]
    return [int(np.count_nonzero(remainder)) for remainder in remainders]


class Summed(BaseModel):
    """Whose patients a step has summed. A site keeps a list of these for each step."""

    sites: dict[str, tuple[str, int, int]]
    """By name: what stands for the site's patients, their number, and their number of events."""
    subgroup: str
    cut_at: str
    endpoint: str

    def apart(self, other: "Summed") -> tuple[int, int]:
        """At least so many patients, and events, are in only one of the two."""
        pairs = [
            [each.sites.get(name, ("", 0, 0)) for each in (self, other)] for name in self.sites | other.sites
        ]
        return sum(abs(a[1] - b[1]) for a, b in pairs), sum(abs(a[2] - b[2]) for a, b in pairs)


_HISTORY = TypeAdapter(list[Summed])


def events_differing(site: Site, question: Question, release: ExactSum) -> float:
    """At least so many events separate this sum's patients from any others that this step has summed."""
    peers, step = question.envelope.peers, question.step.name
    subgroup = release.among[0] if release.among else ""
    site.memory.setdefault("cuts", {""}).add(release.cut_at)
    memo = ("events differing", step, subgroup, release.cut_at, *peers)
    if memo not in site.memory:
        sites = {
            name: (site.members.sites[name].patients, size.patients, size.events)
            for name, size in peers.items()
        }
        now = Summed(sites=sites, subgroup=subgroup, cut_at=release.cut_at, endpoint=site.endpoint)
        differing = [
            now.apart(then)[1] for then in _earlier(site, step, now) if _subtractable(site, now, then)
        ]
        site.memory[memo] = min(differing) if differing and site.policy.min_change else math.inf
    return float(site.memory[memo])


def _earlier(site: Site, step: str, now: Summed) -> list[Summed]:
    """A sum counts from when it is first drafted, even if it is never sent, which can only blur too much."""
    key = site.key("summed with", step).hex()
    with site.records.lock():
        history = _HISTORY.validate_json(site.records.recall(key) or "[]")
        if now not in history:
            history.append(now)
            site.records.store(key, _HISTORY.dump_json(history))
    return history[: history.index(now)]


def _subtractable(site: Site, now: Summed, then: Summed) -> bool:
    """Whether the difference between two sums could describe a few patients, unseen by the locks."""
    if now.endpoint != then.endpoint:
        patients, events = now.apart(then)
        few = HIDING_CELLS * site.members.min_cell
        return 0 < patients < few or events < few
    other_subgroup = bool(now.subgroup) and then.subgroup not in site.memory["subgroups"]
    return now.sites != then.sites or other_subgroup or then.cut_at not in site.memory["cuts"]


def blur_cells(site: Site, question: Question, name: str, part: Cells, total: np.ndarray, few: bool) -> None:
    """Move patients between neighbouring cells that hold some. If `few` differ, add and drop some too."""
    peers = question.envelope.peers
    rng = site.rng("blur", _who(site, question), question.step.name, name, str(part.shape))
    flat = total.reshape(-1, total.shape[-1])
    means = flat / np.maximum(flat[:, :1], 1)
    if part.values is not None:
        rows = np.flatnonzero(part.cell >= 0)
        cell = part.cell[rows]
        variance = HIDING_CELLS * site.members.min_cell / len(peers)
        weight = rng.normal(size=len(rows)) * np.sqrt(variance / np.maximum(flat[cell, 0], variance))
        np.add.at(flat[:, 1:], cell, weight[:, None] * (part.values[rows] - means[cell, 1:]))
    for row in np.arange(len(flat)).reshape(-1, part.shape[-1]):
        held = row[means[row, 0] > 0]
        # The difference of two Poisson counts stays whole, however many sites share the variance.
        crossing = np.subtract(*rng.poisson(MOVED / len(peers) / 2, (2, len(held))))
        crossing[-1:] *= few
        flat[held] += np.diff(crossing, prepend=0)[:, None] * means[held]


def blurring_weights(site: Site, question: Question, part: Products, crowd: int) -> np.ndarray:
    """Random weights for the rows, the same in every step of a fit, so that it still converges."""
    rng = site.rng("blur", _who(site, question), question.step.analysis)
    variance = min(0.25, HIDING_CELLS * site.members.min_cell / max(crowd, 1))
    return np.asarray(1 + math.sqrt(3 * variance) * rng.uniform(-1, 1, len(part.left)))


def _who(site: Site, question: Question) -> str:
    """The same patients get the same blur, so that asking again does not average it away."""
    return json.dumps({name: site.members.sites[name].patients for name in question.envelope.peers})
